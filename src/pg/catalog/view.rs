//! Scans of the catalogs, as of some moment.

use std::marker::PhantomData;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, Datum, Oid};

use super::name_bytes;
use crate::pg::datum::{Cell, Value, bytes_at};
use crate::pg::relation::Relation;
use crate::pg::tuple::{Layout, Tuple};
use crate::pg::{c_bytes, until_nul, version};

/// A catalog and one of its indexes, whose first column is the catalog's column number `column`.
#[derive(Clone, Copy)]
pub(super) struct Index {
    pub catalog: u32,
    pub index: u32,
    pub column: i16,
}

/// A moment at which to read.
#[derive(Clone, Copy)]
pub struct View<'a>(pg_sys::Snapshot, PhantomData<&'a ()>);

/// Equal for two historic views that see the same.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Fingerprint([u32; 7]);

impl Fingerprint {
    /// The part that tells which other transactions' commits are seen.
    pub(in crate::pg) fn commits(self) -> [u32; 3] {
        [self.0[0], self.0[1], self.0[2]]
    }
}

impl View<'_> {
    /// The present; or while decoding, the time of the change.
    pub const NOW: Self = Self(null_mut(), PhantomData);

    /// # Safety
    /// The snapshot outlives the view.
    pub(in crate::pg) unsafe fn of(snapshot: pg_sys::Snapshot) -> Self {
        Self(snapshot, PhantomData)
    }

    pub(in crate::pg) fn snapshot(self) -> pg_sys::Snapshot {
        self.0
    }

    /// Only while decoding.
    #[inline]
    pub fn fingerprint(self) -> Fingerprint {
        // SAFETY: a snapshot lists `subxcnt` xids: here, those of the transaction being decoded.
        unsafe {
            let snapshot =
                if self.0.is_null() { pg_sys::GetCatalogSnapshot(Oid::INVALID) } else { self.0 };
            let pg_sys::SnapshotData { xmin, xmax, xcnt, curcid, subxcnt, subxip, .. } = *snapshot;
            let own =
                |index: i32| if subxcnt > 0 { (*subxip.add(index as usize)).into() } else { 0 };
            Fingerprint([
                xmin.into(),
                xmax.into(),
                xcnt,
                curcid,
                subxcnt as u32,
                own(0),
                own(subxcnt - 1),
            ])
        }
    }

    /// The rows of a catalog whose indexed column is `key`.
    pub(super) fn find<T>(
        self,
        index: Index,
        key: Oid,
        read: impl FnMut(&Row) -> Option<T>,
    ) -> Vec<T> {
        self.scan_catalog(index.catalog, Some((index, key)), read)
    }

    pub(super) fn all<T>(self, catalog: u32, read: impl FnMut(&Row) -> Option<T>) -> Vec<T> {
        self.scan_catalog(catalog, None, read)
    }

    /// The rows of a user catalog table, which is not locked.
    pub fn rows<T>(self, table: &Relation, read: impl FnMut(&Row) -> Option<T>) -> Vec<T> {
        // SAFETY: the table is open.
        unsafe { self.scan(table.raw(), None, read) }
    }

    fn scan_catalog<T>(
        self,
        catalog: u32,
        search: Option<(Index, Oid)>,
        read: impl FnMut(&Row) -> Option<T>,
    ) -> Vec<T> {
        let lock = pg_sys::AccessShareLock as pg_sys::LOCKMODE;
        // SAFETY: the table is open for the scan. After an error, the abort closes it.
        unsafe {
            let table = pg_sys::table_open(catalog.into(), lock);
            let found = self.scan(table, search, read);
            pg_sys::table_close(table, lock);
            found
        }
    }

    /// # Safety
    /// The table is open, and the index is one of its own.
    unsafe fn scan<T>(
        self,
        table: pg_sys::Relation,
        search: Option<(Index, Oid)>,
        mut read: impl FnMut(&Row) -> Option<T>,
    ) -> Vec<T> {
        const EQUAL: u16 = 3;
        const OID_EQ: Oid = Oid::from_u32(184);
        let mut found = Vec::new();
        // SAFETY: the server's order of calls; each tuple is read before the next is fetched.
        unsafe {
            let layout = Layout::new((*table).rd_att);
            let mut key = pg_sys::ScanKeyData::default();
            let scan = match search {
                Some((index, oid)) => {
                    pg_sys::ScanKeyInit(&mut key, index.column, EQUAL, OID_EQ, Datum::from(oid));
                    pg_sys::systable_beginscan(table, index.index.into(), true, self.0, 1, &mut key)
                }
                None => {
                    pg_sys::systable_beginscan(table, Oid::INVALID, false, self.0, 0, null_mut())
                }
            };
            loop {
                let tuple = pg_sys::systable_getnext(scan);
                let Some(stored) = Tuple::from_heap(tuple) else { break };
                let descriptor = (*table).rd_att;
                let (columns, cells) =
                    (version::attributes(descriptor), layout.cells(stored).collect());
                found.extend(read(&Row { columns, cells, tuple, descriptor }));
            }
            pg_sys::systable_endscan(scan);
        }
        found
    }
}

/// A catalog's row. Columns go by name, so one that this version lacks reads as null.
pub struct Row<'a> {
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
            Cell::Null | Cell::OnDisk(_) => None,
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
