//! Tries what a run needs of the target, without writing to it or taking its origin.

use std::collections::BTreeSet;

use walfeed_client::error::{Error, Result};
use walfeed_client::event::TableName;
use walfeed_client::pq::Connection;
use walfeed_client::selection::Listing;
use walfeed_client::source::Source;
use walfeed_client::{Client, Lsn};

use super::metadata::{self, origin_name};
use super::open::refuse_same_database;
use super::privileges::require_grants;
use crate::scope::{METADATA_SCHEMA, extension_to_skip};
use crate::session::Session;

const MISSING_FUNCTIONS: &str = "
    SELECT format('GRANT EXECUTE ON FUNCTION %s TO %I;', string_agg(proname, ', '), current_user)
    FROM pg_proc WHERE pronamespace = 'pg_catalog'::regnamespace AND proname = ANY ($1::name[])
    AND NOT has_function_privilege(oid, 'EXECUTE') HAVING count(*) > 0";
const ORIGIN_FUNCTIONS: &str = "{pg_replication_origin_create, pg_replication_origin_oid,
    pg_replication_origin_session_setup, pg_replication_origin_xact_setup}";

/// What the target has of the source.
#[derive(Default)]
pub struct Stored {
    pub timeline: u32,
    pub position: Lsn,
    pub selection: Option<String>,
}

pub fn check(mut target: Connection, client: &Client, source: &Source) -> Result<Stored> {
    let mut source_connection = client.database.connect()?;
    refuse_same_database(&mut target, &mut source_connection)?;
    let mut session = Session::new(target);
    if let Some(grant) = session.column(MISSING_FUNCTIONS, &[ORIGIN_FUNCTIONS])?.pop() {
        return Err(Error::new("the target's role may not use a replication origin")
            .hint(format!("As a superuser of the target, run: {grant}")));
    }
    let mut tables = vec![TableName::new(METADATA_SCHEMA, "sources")];
    let selected = Listing::read(client)?.tables.into_iter().filter_map(|table| table.reported);
    for name in BTreeSet::from_iter(selected) {
        if extension_to_skip(&mut source_connection, session.sql()?, &name)?.is_none() {
            tables.push(name);
        }
    }
    require_grants(&mut session, &tables)?;
    if !metadata::exists(&mut session)? {
        return Ok(Stored::default());
    }
    // Through JSON, since release 1.0.0 stored no selection.
    let own = "SELECT timeline, position, to_jsonb(own) ->> 'selection'
               FROM walfeed_apply.sources own WHERE origin = $1";
    let own = session.sql()?.query(own, &[&origin_name(source.system, &source.slot)])?;
    let Some(row) = own.iter().next() else { return Ok(Stored::default()) };
    Ok(Stored {
        timeline: row.parse(0)?,
        position: row.parse(1)?,
        selection: row.get(2).map(String::from),
    })
}
