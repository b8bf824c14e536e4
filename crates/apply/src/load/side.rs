//! A load that readers of the target see only once it is whole.

use std::rc::Rc;

use walfeed_client::error::{Error, Result};
use walfeed_client::event::{Relation, TableName};

use super::sweep::Sweep;
use crate::rows::Writer;
use crate::session::Session;
use crate::target::Target;

/// The target cannot see that the second connection waits for the first, so it would find no
/// deadlock that runs through both.
const LIMIT_WAITS: &str = "SET lock_timeout = '30s'";

pub struct Side {
    pub relation: Rc<Relation>,
    /// Whether the old rows are gone and `load_begin` has come. The table's changes then go here too.
    pub has_begun: bool,
    session: Session,
    writer: Writer,
    /// With how many other sources fed the table when its condition was made.
    sweep: Option<(Sweep, usize)>,
}

impl Side {
    /// `old_rows` is a condition for those to delete.
    pub fn open(
        target: &mut Target,
        relation: Rc<Relation>,
        old_rows: Option<String>,
    ) -> Result<Self> {
        let mut session = target.take_second_session()?;
        target.session.execute(LIMIT_WAITS)?;
        session.execute(LIMIT_WAITS)?;
        let others = target.count_other_sources(&relation.name)?;
        let sweep = old_rows.map(|condition| (Sweep::new(&relation.name, condition), others));
        Ok(Self { relation, has_begun: false, session, writer: Writer::default(), sweep })
    }

    pub fn name(&self) -> &TableName {
        &self.relation.name
    }

    /// Returns whether the old rows are gone.
    pub fn sweep(&mut self, target: &mut Target) -> Result<bool> {
        let Some((sweep, others)) = &mut self.sweep else { return Ok(true) };
        let is_done = sweep.step(&mut self.session)?;
        if target.count_other_sources(&self.relation.name)? != *others {
            let message = format!("table {} has got another source during its reload", self.name());
            return Err(Error::new(message).transient());
        }
        self.sweep.take_if(|_| is_done);
        Ok(is_done)
    }

    /// Lends its writer, and the target with its session in place of the first.
    pub fn with<T>(
        &mut self,
        target: &mut Target,
        work: impl FnOnce(&mut Writer, &mut Target) -> Result<T>,
    ) -> Result<T> {
        std::mem::swap(&mut self.session, &mut target.session);
        let outcome = work(&mut self.writer, target);
        std::mem::swap(&mut self.session, &mut target.session);
        if outcome.is_err() {
            target.session.last_table = Some(self.relation.clone());
        }
        outcome
    }

    /// Sends the queued changes, and waits until the target has taken them.
    pub fn flush(&mut self, target: &mut Target) -> Result<()> {
        self.with(target, |writer, target| {
            writer.send(&mut target.session)?;
            target.session.sql().map(drop)
        })
    }

    pub fn commit(mut self, target: &mut Target) -> Result<()> {
        self.flush(target)?;
        self.end(target, "COMMIT")
    }

    /// It waits for the rollback, since the first connection may want the table's lock next.
    pub fn roll_back(self, target: &mut Target) -> Result<()> {
        self.end(target, "ROLLBACK")
    }

    fn end(mut self, target: &mut Target, statement: &str) -> Result<()> {
        self.session.end_transaction(statement)?;
        target.put_second_session(self.session);
        target.session.execute("SET lock_timeout = 0")
    }
}
