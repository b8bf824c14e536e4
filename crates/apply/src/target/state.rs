//! What lasts as long as one connection to the target.

use walfeed_client::Lsn;
use walfeed_client::error::{Error, Result};
use walfeed_client::event::TableName;
use walfeed_client::pq::literal;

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

    /// Reads a name as SQL does, with `public` as the default schema.
    pub fn parse_name(&mut self, text: &str) -> Result<TableName> {
        match &self.session.column("SELECT unnest(parse_ident($1))", &[text])?[..] {
            [table] => Ok(TableName::new("public", table)),
            [schema, table] => Ok(TableName::new(schema, table)),
            _ => Err(Error::new(format!("\"{text}\" is not the name of a table"))),
        }
    }
}
