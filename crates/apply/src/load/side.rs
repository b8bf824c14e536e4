//! A load that readers of the target see only once it is whole.

use std::rc::Rc;

use walfeed_client::error::Result;
use walfeed_client::event::{Relation, TableName};

use super::sweep::Sweep;
use super::written;
use crate::rows::Writer;
use crate::session::Session;
use crate::target::{Target, create_keys_table};

/// The target cannot see that the second connection waits for the first, so it would find no
/// deadlock that runs through both.
const LIMIT_WAITS: &str = "SET lock_timeout = '30s'";

pub enum OldRows {
    None,
    /// With a condition for them.
    DeletedFirst(String),
    Overwritten,
}

pub struct Side {
    pub relation: Rc<Relation>,
    /// Whether `load_begin` has come. The table's changes then go here too.
    pub has_begun: bool,
    /// Present once it is ready to write over old rows.
    pub written_keys: Option<Rc<Relation>>,
    session: Session,
    writer: Writer,
    /// What is left to do before the first row, and after the last.
    before: OldRows,
    sweep: Option<Sweep>,
    /// How many other sources fed the table at the start.
    other_sources: usize,
}

impl Side {
    pub fn open(target: &mut Target, relation: Rc<Relation>, before: OldRows) -> Result<Self> {
        let mut session = target.take_second_session()?;
        target.session.execute(LIMIT_WAITS)?;
        session.execute(LIMIT_WAITS)?;
        let other_sources = target.count_other_sources(&relation.name)?;
        let (has_begun, written_keys, writer, sweep) = Default::default();
        Ok(Self {
            relation,
            has_begun,
            written_keys,
            session,
            writer,
            before,
            sweep,
            other_sources,
        })
    }

    pub fn name(&self) -> &TableName {
        &self.relation.name
    }

    /// Returns whether it can take rows. The first connection must have committed what it altered.
    pub fn get_ready(&mut self, target: &mut Target) -> Result<bool> {
        match std::mem::replace(&mut self.before, OldRows::None) {
            OldRows::None => {}
            OldRows::DeletedFirst(condition) => {
                self.sweep = Some(Sweep::new(self.name(), condition))
            }
            OldRows::Overwritten => {
                let name = TableName::new("pg_temp", "walfeed_written_keys");
                self.session.execute(&create_keys_table(
                    &name,
                    &self.relation,
                    &target.describe(&self.relation.name)?,
                ))?;
                self.written_keys = Some(written::describe(name, &self.relation));
            }
        }
        self.go_on_sweeping(target)
    }

    /// For after the last chunk. Returns whether only the rows that were written are left.
    pub fn delete_the_rest(&mut self, target: &mut Target) -> Result<bool> {
        self.flush(target)?;
        if let (Some(keys), None) = (&self.written_keys, &self.sweep) {
            let table = target.describe(&self.relation.name)?;
            self.sweep = Some(written::sweep_others(&keys.name, &self.relation, &table));
        }
        self.go_on_sweeping(target)
    }

    fn go_on_sweeping(&mut self, target: &mut Target) -> Result<bool> {
        let Some(sweep) = &mut self.sweep else { return Ok(true) };
        let is_done = sweep.step(&mut self.session)?;
        target.check_other_sources(&self.relation.name, self.other_sources)?;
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
            writer.finish(&mut target.session)?;
            target.session.sql().map(drop)
        })
    }

    pub fn commit(mut self, target: &mut Target) -> Result<()> {
        self.flush(target)?;
        self.session.refuse_duplicates(None)?;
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
