//! What lasts as long as one connection to the target.

use std::collections::BTreeSet;
use std::rc::Rc;

use walfeed_client::Lsn;
use walfeed_client::error::{Error, Result};
use walfeed_client::event::TableName;
use walfeed_client::pq::{Database, literal, unless_refused};

use super::catalog;
use super::metadata::Metadata;
use crate::schema::composites::Composite;
use crate::schema::description::TargetTable;
use crate::schema::tables::Policy;
use crate::session::Session;
use crate::source::SourceQueries;

pub struct Target<'a> {
    pub session: Session,
    pub metadata: Metadata,
    pub source: SourceQueries<'a>,
    pub(super) policy: Policy,
    pub(super) database: Rc<Database>,
    /// For loads, while none uses it.
    pub(super) second_session: Option<Session>,
    /// The tables that have become stale, of which the loader has yet to hear.
    pub requests: BTreeSet<TableName>,
    /// The OID of a table that [`crate::schema::tables::Action::CreateBeforeDdl`] made in this
    /// source transaction.
    pub created_before_ddl: Option<u32>,
    /// The source's composite types, as last compared with the target's. `None` if a table may have
    /// brought in others since.
    pub(super) composites: Option<Vec<Composite>>,
}

impl Target<'_> {
    /// Commits what has been done, with the position that it brings the copy to. That is stored
    /// even if nothing was done: the slot will advance to it, and a slot that is later found past
    /// the stored position means that changes are missing.
    pub fn commit(&mut self, timeline: u32, position: Lsn, time: &str) -> Result<()> {
        if !self.session.has_work() && position == self.metadata.position {
            return Ok(());
        }
        let store = self.metadata.store_position(timeline, position);
        // Deferred constraints are checked first. From PostgreSQL 16, `RecordTransactionAbort`
        // advances the origin too, once `pg_replication_origin_xact_setup` has given it a position.
        self.session.commit(&format!(
            "SET CONSTRAINTS ALL IMMEDIATE; {store};
             SELECT pg_replication_origin_xact_setup('{position}', {})",
            literal(time)
        ))
    }

    /// For a table that must exist.
    pub fn describe(&mut self, name: &TableName) -> Result<TargetTable> {
        catalog::describe(&mut self.session, name)?.ok_or_else(|| {
            Error::new(format!("table {name} is not in the target"))
                .hint("Have it created and loaded with [[reload]].")
        })
    }

    /// `None` if the target refuses the work, which is then undone.
    pub(super) fn attempt<T>(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<Option<T>> {
        self.session.execute("SAVEPOINT attempt")?;
        let done = unless_refused(work(self))?;
        let undo = if done.is_some() { "" } else { "ROLLBACK TO attempt;" };
        self.session.execute(&format!("{undo} RELEASE attempt")).map(|()| done)
    }
}
