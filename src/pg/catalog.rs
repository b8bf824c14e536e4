//! Reading the catalogs. While decoding, they appear as they were at the change.
//!
//! Everything here needs a transaction, and locks nothing but catalogs.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, Datum, Oid, SysCacheIdentifier};

use super::datum::{Cell, Value, bytes_at};
use super::tuple::{Layout, Tuple};
use super::{c_bytes, c_string, until_nul, version};
use crate::error::{Error, Result, SqlState};

/// A catalog and one of its indexes, whose first column is the catalog's column number `column`.
#[derive(Clone, Copy)]
pub(super) struct Index {
    pub catalog: u32,
    pub index: u32,
    pub column: i16,
}

const PG_CLASS: u32 = 1259;
const INHERITS_BY_CHILD: Index = Index { catalog: 2611, index: 2680, column: 1 };
const INHERITS_BY_PARENT: Index = Index { catalog: 2611, index: 2187, column: 2 };
const PARTITION_KEYS: Index = Index { catalog: 3350, index: 3351, column: 1 };
const INDEXES: Index = Index { catalog: 2610, index: 2679, column: 1 };

/// A catalog's row. Columns go by name, so one that this version lacks reads as null.
pub(super) struct Row<'a> {
    columns: &'a [pg_sys::FormData_pg_attribute],
    cells: Vec<Cell<'a>>,
    tuple: pg_sys::HeapTuple,
    descriptor: pg_sys::TupleDesc,
}

impl Row<'_> {
    fn position(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| name_bytes(&column.attname) == name.as_bytes())
    }

    pub fn value(&self, name: &str) -> Option<Value<'_>> {
        match self.cells[self.position(name)?] {
            Cell::Value(value) => Some(value),
            Cell::Null | Cell::OnDisk => None,
        }
    }

    /// A column of type `text` or the like, fetched if it is stored out of line.
    pub fn text(&self, name: &str) -> Option<Vec<u8>> {
        let mut is_null = false;
        let number = self.position(name)? as i32 + 1;
        // SAFETY: the tuple is of this descriptor, and a catalog's TOAST table is kept for decoding.
        unsafe {
            let datum = pg_sys::SPI_getbinval(self.tuple, self.descriptor, number, &mut is_null);
            (!is_null).then(|| c_bytes(pg_sys::text_to_cstring(datum.cast_mut_ptr())).to_vec())
        }
    }

    pub fn oid(&self, name: &str) -> Oid {
        self.value(name).map_or(Oid::INVALID, |value| u32::from_le_bytes(value.fixed()).into())
    }

    pub fn byte(&self, name: &str) -> u8 {
        self.value(name).map_or(0, |value| value.fixed::<1>()[0])
    }

    pub fn flag(&self, name: &str) -> bool {
        self.byte(name) != 0
    }

    pub fn name(&self, name: &str) -> Vec<u8> {
        self.value(name).map(|value| until_nul(value.bytes()).to_vec()).unwrap_or_default()
    }

    /// A column of type `int2vector`.
    pub fn numbers(&self, name: &str) -> Option<Vec<i16>> {
        const HEADER: usize = 20;
        let items = self.value(name)?.bytes().get(HEADER..).unwrap_or_default();
        Some(items.chunks_exact(2).map(|item| i16::from_le_bytes(bytes_at(item, 0))).collect())
    }
}

/// The rows of a catalog whose indexed column is `key`.
pub(super) fn find<T>(index: Index, key: Oid, read: impl FnMut(&Row) -> Option<T>) -> Vec<T> {
    scan(index.catalog, Some((index, key)), read)
}

pub(super) fn all<T>(catalog: u32, read: impl FnMut(&Row) -> Option<T>) -> Vec<T> {
    scan(catalog, None, read)
}

fn scan<T>(
    catalog: u32,
    search: Option<(Index, Oid)>,
    mut read: impl FnMut(&Row) -> Option<T>,
) -> Vec<T> {
    const EQUAL: u16 = 3;
    const OID_EQ: Oid = Oid::from_u32(184);
    let lock = pg_sys::AccessShareLock as pg_sys::LOCKMODE;
    let mut found = Vec::new();
    // SAFETY: the server's order of calls; each tuple is read before the next is fetched. After an
    // error, the abort closes the scan and the table.
    unsafe {
        let table = pg_sys::table_open(catalog.into(), lock);
        let descriptor = (*table).rd_att;
        let layout = Layout::new(descriptor);
        let mut key = pg_sys::ScanKeyData::default();
        let scan = match search {
            Some((index, oid)) => {
                pg_sys::ScanKeyInit(&mut key, index.column, EQUAL, OID_EQ, Datum::from(oid));
                pg_sys::systable_beginscan(table, index.index.into(), true, null_mut(), 1, &mut key)
            }
            None => {
                pg_sys::systable_beginscan(table, Oid::INVALID, false, null_mut(), 0, null_mut())
            }
        };
        loop {
            let tuple = pg_sys::systable_getnext(scan);
            let Some(stored) = Tuple::from_heap(tuple) else { break };
            let (columns, cells) =
                (version::attributes(descriptor), layout.cells(stored).collect());
            found.extend(read(&Row { columns, cells, tuple, descriptor }));
        }
        pg_sys::systable_endscan(scan);
        pg_sys::table_close(table, lock);
    }
    found
}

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

pub fn schema_name(schema: Oid) -> Result<Vec<u8>> {
    // SAFETY: returns a string, or null for no such schema.
    unsafe {
        let name = pg_sys::get_namespace_name(schema);
        if name.is_null() { Err(vanished(schema)) } else { Ok(c_bytes(name).to_vec()) }
    }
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

pub struct TableEntry {
    pub oid: Oid,
    pub schema: Oid,
    pub name: Vec<u8>,
}

/// Every ordinary and partitioned table that users made.
pub fn user_tables() -> Vec<TableEntry> {
    all(PG_CLASS, |row| {
        let oid = row.oid("oid");
        (matches!(row.byte("relkind"), b'r' | b'p') && !super::is_built_in(oid))
            .then(|| TableEntry { oid, schema: row.oid("relnamespace"), name: row.name("relname") })
    })
}

/// A partition has one parent; one that is being detached has none.
pub fn parents(table: Oid) -> Vec<Oid> {
    find(INHERITS_BY_CHILD, table, |row| {
        (!row.flag("inhdetachpending")).then(|| row.oid("inhparent"))
    })
}

pub fn children(table: Oid) -> Vec<Oid> {
    find(INHERITS_BY_PARENT, table, |row| {
        (!row.flag("inhdetachpending")).then(|| row.oid("inhrelid"))
    })
}

/// The column numbers that a table is partitioned by, with 0 for an expression.
pub fn partition_key(table: Oid) -> Vec<i16> {
    find(PARTITION_KEYS, table, |row| row.numbers("partattrs")).concat()
}

/// The numbers of a unique index's key columns, unless it is deferrable and so may hold duplicates.
pub(super) fn immediate_key(index: Oid) -> Option<Vec<i16>> {
    let read = |row: &Row| {
        let mut columns = row.numbers("indkey")?;
        columns.truncate(i16::from_le_bytes(row.value("indnkeyatts")?.fixed()) as usize);
        row.flag("indimmediate").then_some(columns)
    };
    (index != Oid::INVALID).then(|| find(INDEXES, index, read).pop())?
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
