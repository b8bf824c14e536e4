//! Reading the catalogs. While decoding, they appear as they were at the change.
//!
//! Everything here needs a transaction, and locks nothing but catalogs.

pub mod defaults;
pub mod publication;
mod tables;
mod view;

use std::ptr::null_mut;

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, Datum, Oid, SysCacheIdentifier};
pub use tables::{TableEntry, immediate_key, index_key, partition_key};
pub use view::{Fingerprint, Row, View};

use super::{c_bytes, c_string};
use crate::error::{Error, Result, SqlState};

/// Reads the fixed part of a row in one of the server's caches.
///
/// # Safety
/// The cache has one key, an oid, and its rows are `R`.
pub(super) unsafe fn cached<R, T>(
    cache: SysCacheIdentifier::Type,
    oid: Oid,
    read: impl FnOnce(&R) -> T,
) -> Result<T> {
    // SAFETY: the caller's promise; the row is held until it has been read.
    unsafe {
        let tuple = pg_sys::SearchSysCache1(cache as i32, Datum::from(oid));
        if tuple.is_null() {
            return Err(vanished(oid));
        }
        let header = (*tuple).t_data;
        let result = read(&*header.byte_add((*header).t_hoff.into()).cast());
        pg_sys::ReleaseSysCache(tuple);
        Ok(result)
    }
}

pub(super) fn vanished(oid: Oid) -> Error {
    Error::new(SqlState::INTERNAL_ERROR, format!("object {} is not in the catalogs", oid.to_u32()))
}

pub(super) fn name_bytes(name: &pg_sys::NameData) -> &[u8] {
    // SAFETY: a name ends in a NUL within its array.
    unsafe { c_bytes(name.data.as_ptr()) }
}

/// The relation of this name, whatever the search path and the reader's privileges.
pub fn relation_by_name(schema: &[u8], name: &[u8]) -> Option<Oid> {
    let (schema, name) = (c_string(schema), c_string(name));
    // SAFETY: the strings are valid, and a missing schema matches no relation.
    let oid = unsafe {
        pg_sys::get_relname_relid(name.as_ptr(), pg_sys::get_namespace_oid(schema.as_ptr(), true))
    };
    (oid != Oid::INVALID).then_some(oid)
}

pub fn is_table(relation: Oid) -> bool {
    // SAFETY: only reads the catalogs.
    matches!(unsafe { pg_sys::get_rel_relkind(relation) } as u8, b'r' | b'p')
}

/// Whether the table belongs to our extension. A schema of that name proves nothing: any role with
/// CREATE on the database could make one.
pub fn is_extension_table(table: Oid) -> bool {
    unsafe extern "C-unwind" {
        fn getExtensionOfObject(catalog: Oid, object: Oid) -> Oid;
    }
    // SAFETY: these only read the catalogs, and give null or no oid for what is missing.
    unsafe {
        let is_ours = |name: *mut std::ffi::c_char| !name.is_null() && c_bytes(name) == b"walfeed";
        let extension =
            || pg_guard_ffi_boundary(|| getExtensionOfObject(pg_sys::RelationRelationId, table));
        is_ours(pg_sys::get_namespace_name(pg_sys::get_rel_namespace(table)))
            && is_ours(pg_sys::get_extension_name(extension()))
    }
}

/// Whether an event trigger of this name exists and fires.
pub fn event_trigger_is_on(name: &[u8]) -> bool {
    const PG_EVENT_TRIGGER: u32 = 3466;
    let is_on =
        |row: &Row| (row.name("evtname") == name && row.byte("evtenabled") != b'D').then_some(());
    !View::NOW.all(PG_EVENT_TRIGGER, is_on).is_empty()
}

/// A name as SQL would need it written.
pub fn qualified(schema: &[u8], name: &[u8]) -> Vec<u8> {
    let (schema, name) = (c_string(schema), c_string(name));
    // SAFETY: the strings are valid, and so is the result.
    unsafe { c_bytes(pg_sys::quote_qualified_identifier(schema.as_ptr(), name.as_ptr())).to_vec() }
}

/// False after a concurrent abort, when the server still ends the block or the prepare.
pub fn is_readable() -> bool {
    // SAFETY: has no precondition.
    unsafe { pg_sys::IsTransactionState() && pg_sys::HistoricSnapshotActive() }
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

/// Runs `body` in a transaction, for a callback that has a historic snapshot but, on a replication
/// connection, no transaction.
pub fn in_transaction<T>(body: impl FnOnce() -> T) -> T {
    // SAFETY: the transaction that starts here ends here, or in the server's error handling.
    unsafe {
        if pg_sys::IsTransactionOrTransactionBlock() {
            return body();
        }
        let (memory, owner) = (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner);
        pg_sys::StartTransactionCommand();
        let result = body();
        pg_sys::AbortCurrentTransaction();
        (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner) = (memory, owner);
        result
    }
}
