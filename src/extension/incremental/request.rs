//! `walfeed.request_reload`: a signed record in the log, which readers turn into a `resync`.

use walfeed_core::ddl_record::{self, Request};
use walfeed_core::{Error, Result, SqlState};

use crate::extension::arguments::number;
use crate::pg::catalog::Catalogs;
use crate::pg::charset::Charset;
use crate::pg::settings::{cluster_secret, logs_for_decoding};
use crate::pg::sql::{Call, event_trigger, privileges};

pub fn request_reload(call: &Call) -> Result<Option<Vec<u8>>> {
    let mut arguments = call.arguments()?;
    let (slot, table) = (arguments.pop().flatten(), arguments.pop().flatten());
    let Some(table) = number(&table)?.and_then(|table| Catalogs::NOW.table(table)) else {
        return Err(Error::new(SqlState::UNDEFINED_TABLE, "there is no such table to reload")
            .hint("Name one, as in walfeed.request_reload('orders')."));
    };
    let name = table.named(&Charset::of_database()).name;
    if !privileges::owns(table.oid) {
        return Err(Error::new(
            SqlState::INSUFFICIENT_PRIVILEGE,
            format!("must be owner of table {name}"),
        )
        .hint("Ask its owner, or run the walfeed command once with --reload."));
    }
    if !table.is_logged_table {
        return Err(Error::new(
            SqlState::WRONG_OBJECT_TYPE,
            format!("{name} is not a logged table"),
        )
        .hint("No reader is sent views, or unlogged, temporary or foreign tables."));
    }
    if !logs_for_decoding() {
        return Err(Error::new(
            SqlState::NOT_IN_PREREQUISITE_STATE,
            "this server writes no log that a slot can read",
        )
        .hint("Call it on the primary, with wal_level = logical."));
    }
    let request = Request::Reload { table: table.oid, slot };
    let sealed = request.seal(&cluster_secret(), event_trigger::transaction_id());
    event_trigger::log_message(ddl_record::PREFIX, &sealed);
    Ok(None)
}
