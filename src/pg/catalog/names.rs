//! Between names and ids.

use std::ptr::null_mut;

use pgrx::pg_sys;
use walfeed_core::Oid;

use super::scan::{Catalogs, Row};
use crate::pg::{c_bytes, c_string};

/// The relation of this name, whatever the search path and the reader's privileges.
pub fn relation_by_name(schema: &[u8], name: &[u8]) -> Option<Oid> {
    let (schema, name) = (c_string(schema), c_string(name));
    // SAFETY: the strings are valid, and a missing schema matches no relation.
    let oid = unsafe {
        pg_sys::get_relname_relid(name.as_ptr(), pg_sys::get_namespace_oid(schema.as_ptr(), true))
    };
    (oid != pg_sys::InvalidOid).then_some(oid.into())
}

pub fn is_table(relation: Oid) -> bool {
    // SAFETY: only reads the catalogs.
    matches!(unsafe { pg_sys::get_rel_relkind(relation.into()) } as u8, b'r' | b'p')
}

/// Whether an event trigger of this name exists and fires.
pub fn event_trigger_is_on(name: &[u8]) -> bool {
    const PG_EVENT_TRIGGER: u32 = 3466;
    let is_on =
        |row: &Row| (row.name("evtname") == name && row.byte("evtenabled") != b'D').then_some(());
    !Catalogs::NOW.all(PG_EVENT_TRIGGER, is_on).is_empty()
}

/// A name as SQL would need it written.
pub fn qualified(schema: &[u8], name: &[u8]) -> Vec<u8> {
    let (schema, name) = (c_string(schema), c_string(name));
    // SAFETY: the strings are valid, and so is the result.
    unsafe { c_bytes(pg_sys::quote_qualified_identifier(schema.as_ptr(), name.as_ptr())).to_vec() }
}

/// The name of a replication origin, unless it was dropped.
pub fn origin_name(origin: u16) -> Option<Vec<u8>> {
    const RESERVED: [u16; 2] = [0, u16::MAX];
    let mut name = null_mut();
    // SAFETY: the id is a real origin's, and the name is set when the call returns true.
    unsafe {
        (!RESERVED.contains(&origin) && pg_sys::replorigin_by_oid(origin, true, &mut name))
            .then(|| c_bytes(name).to_vec())
    }
}

/// As [`origin_name`], also for the callback of a non-transactional message. That has a historic
/// snapshot but, on a replication connection, no transaction.
pub fn origin_name_anywhere(origin: u16) -> Option<Vec<u8>> {
    in_transaction(|| origin_name(origin))
}

/// Lets `read` use the catalogs in a callback that has no transaction on a replication connection.
pub fn in_transaction<T>(read: impl FnOnce() -> T) -> T {
    // SAFETY: the transaction that starts here ends here, or in the server's error handling.
    unsafe {
        if pg_sys::IsTransactionOrTransactionBlock() {
            return read();
        }
        let (memory, owner) = (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner);
        pg_sys::StartTransactionCommand();
        let result = read();
        pg_sys::AbortCurrentTransaction();
        (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner) = (memory, owner);
        result
    }
}
