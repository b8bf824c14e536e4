//! What lasts as long as one connection to the target.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use walfeed_client::Lsn;
use walfeed_client::error::{Error, Result, one_line};
use walfeed_client::event::TableName;
use walfeed_client::pq::{Database, literal, unless_refused};

use super::catalog;
use super::known_types::KnownTypes;
use super::metadata::Metadata;
use crate::schema::description::TargetTable;
use crate::schema::tables::Policy;
use crate::scope;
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
    pub(super) types: KnownTypes,
    /// What this connection has stored in the column of that name, by the table's OID.
    pub(super) hidden_types: HashMap<u32, String>,
    /// Whether it has any of the source's constraints, indexes or partitions.
    pub has_mirrors: bool,
    /// The tables that the user has asked for by name.
    pub(super) named: BTreeSet<TableName>,
    /// The extensions whose tables the user has been told are not copied.
    pub(super) skipped_extensions: BTreeSet<String>,
}

impl Target<'_> {
    /// Commits what has been done, with the position that it brings the copy to. That is stored
    /// even if nothing was done: the slot will advance to it, and a slot that is later found past
    /// the stored position means that changes are missing. `last` has the `commit_lsn` and the time of
    /// the last transaction, if it brings any.
    pub fn commit(
        &mut self,
        timeline: u32,
        position: Lsn,
        last: Option<(Lsn, &str)>,
    ) -> Result<()> {
        if !self.session.has_work() && position == self.metadata.position {
            return Ok(());
        }
        self.session.refuse_duplicates(None)?;
        let store = self.metadata.store_position(timeline, position, last.map(|(lsn, _)| lsn));
        // Deferred constraints are checked first. From PostgreSQL 16, `RecordTransactionAbort`
        // advances the origin too, once `pg_replication_origin_xact_setup` has given it a position.
        // That position is confirmed as soon as the commit returns, so it must be flushed, whatever a
        // reload of the settings has said meanwhile.
        self.session.commit(&format!(
            "SET CONSTRAINTS ALL IMMEDIATE; {store};
             SELECT pg_replication_origin_xact_setup('{position}', {}),
                    CASE current_setting('synchronous_commit')
                    WHEN 'off' THEN set_config('synchronous_commit', 'local', true) END",
            literal(last.map_or("now", |(_, time)| time))
        ))
    }

    /// False for a table that does not hold users' data; see [`scope`].
    pub fn is_copied(&mut self, name: &TableName) -> Result<bool> {
        if scope::is_excluded(name) {
            return Ok(false);
        } else if self.metadata.get(name).is_some() || self.named.contains(name) {
            return Ok(true);
        }
        let extension =
            scope::extension_to_skip(self.source.connection()?, self.session.sql()?, name)?;
        if let Some(extension) =
            extension.as_ref().filter(|it| self.skipped_extensions.insert((*it).clone()))
        {
            self.session.control().info(one_line(&format!(
                "table {name} belongs to extension {extension}, and is not copied; [[reload]] copies it"
            )));
        }
        Ok(extension.is_none())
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
        self.session.end_attempt(done.is_some()).map(|()| done)
    }
}
