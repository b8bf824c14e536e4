//! Scans of the catalogs, under a chosen snapshot.

use std::marker::PhantomData;
use std::ptr::null_mut;

use pgrx::pg_sys;
use walfeed_core::Oid;
use walfeed_core::value::binary::bytes_at;

use crate::pg::storage::{Form, Layout, Tuple};
use crate::pg::{array_texts, ffi, name_bytes, text_bytes, until_nul, version};

/// False after a concurrent abort, when the server still calls `stream_stop_cb` or `prepare_cb`.
pub fn is_readable() -> bool {
    // SAFETY: has no precondition.
    unsafe { pg_sys::IsTransactionState() && pg_sys::HistoricSnapshotActive() }
}

/// A catalog and one of its indexes, which starts with the catalog's columns of these numbers.
#[derive(Clone, Copy)]
pub(super) struct Index<const N: usize = 1> {
    pub catalog: u32,
    pub index: u32,
    pub columns: [i16; N],
}

/// An index and the keys to find in it, or else every row.
type Search<'a> = Option<(u32, &'a mut [pg_sys::ScanKeyData])>;

/// The catalogs as one snapshot sees them. `'a` is that snapshot's lifetime.
#[derive(Clone, Copy)]
pub struct Catalogs<'a>(pg_sys::Snapshot, PhantomData<&'a ()>);

/// Equal for two historic snapshots that see the same.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Fingerprint {
    commits: Commits,
    own: [u32; 4],
}

/// Which other transactions' commits a historic snapshot sees.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Commits {
    xmin: u32,
    xmax: u32,
    count: u32,
}

impl Commits {
    /// A snapshot lists every commit from its `xmin` on, and `xmin` never goes back.
    pub fn precedes(self, other: Self) -> bool {
        (self.xmin.wrapping_sub(other.xmin) as i32, self.count) < (0, other.count)
    }
}

impl Catalogs<'_> {
    /// The present; or while decoding, the time of the change.
    pub const NOW: Self = Self(null_mut(), PhantomData);

    /// # Safety
    /// The snapshot outlives the result.
    pub(in crate::pg) unsafe fn of(snapshot: pg_sys::Snapshot) -> Self {
        Self(snapshot, PhantomData)
    }

    /// Only while decoding.
    #[inline]
    pub fn commits(self) -> Commits {
        let snapshot = self.historic();
        Commits { xmin: snapshot.xmin.into(), xmax: snapshot.xmax.into(), count: snapshot.xcnt }
    }

    /// Only while decoding: whether the transaction has changed catalogs before this point.
    pub fn sees_own_changes(self) -> bool {
        self.historic().curcid > 0
    }

    /// Only while decoding.
    #[inline]
    pub fn fingerprint(self) -> Fingerprint {
        let pg_sys::SnapshotData { curcid, subxcnt, subxip, .. } = *self.historic();
        // SAFETY: a snapshot lists `subxcnt` xids: here, those of the transaction being decoded.
        let xid = |index: i32| unsafe { (*subxip.add(index as usize)).into() };
        let [first, last] = if subxcnt > 0 { [0, subxcnt - 1].map(xid) } else { [0; 2] };
        Fingerprint { commits: self.commits(), own: [curcid, subxcnt as u32, first, last] }
    }

    #[inline]
    fn historic(&self) -> &pg_sys::SnapshotData {
        // SAFETY: while decoding, the call only returns the historic snapshot, which outlasts the
        // callback.
        unsafe { self.0.as_ref().unwrap_or_else(|| &*ffi::GetCatalogSnapshot(pg_sys::InvalidOid)) }
    }

    /// The rows of a catalog whose indexed columns hold `keys`.
    pub(super) fn find<T, const N: usize>(
        self,
        Index { catalog, index, columns }: Index<N>,
        keys: [Oid; N],
        read: impl FnMut(&Row) -> Option<T>,
    ) -> Vec<T> {
        const EQUAL: u16 = 3;
        const OID_EQ: pg_sys::Oid = pg_sys::Oid::from_u32(184);
        let mut search = [pg_sys::ScanKeyData::default(); N];
        for ((key, column), oid) in search.iter_mut().zip(columns).zip(keys) {
            // SAFETY: it only fills in the key, with a built-in function.
            unsafe { pg_sys::ScanKeyInit(key, column, EQUAL, OID_EQ, oid.into()) };
        }
        self.scan_catalog(catalog, Some((index, &mut search)), read)
    }

    pub(super) fn all<T>(self, catalog: u32, read: impl FnMut(&Row) -> Option<T>) -> Vec<T> {
        self.scan_catalog(catalog, None, read)
    }

    fn scan_catalog<T>(
        self,
        catalog: u32,
        search: Search,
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
    pub(super) unsafe fn scan<T>(
        self,
        table: pg_sys::Relation,
        search: Search,
        mut read: impl FnMut(&Row) -> Option<T>,
    ) -> Vec<T> {
        let (index, keys) = search.unwrap_or_default();
        let (count, keys) = (keys.len() as i32, keys.as_mut_ptr());
        let mut found = Vec::new();
        // SAFETY: the server's order of calls; each tuple is read before the next is fetched.
        unsafe {
            let layout = Layout::new((*table).rd_att);
            let scan =
                pg_sys::systable_beginscan(table, index.into(), count > 0, self.0, count, keys);
            loop {
                let tuple = pg_sys::systable_getnext(scan);
                let Some(stored) = Tuple::from_heap(tuple) else { break };
                let descriptor = (*table).rd_att;
                let columns = version::attributes(descriptor);
                let cells = layout.deform(stored).map(|(_, form)| form).collect();
                found.extend(read(&Row { columns, cells, tuple, descriptor }));
            }
            pg_sys::systable_endscan(scan);
        }
        found
    }
}

/// A catalog's row. Columns go by name, so one that this version lacks reads as null.
pub(super) struct Row<'a> {
    columns: &'a [pg_sys::FormData_pg_attribute],
    cells: Vec<Option<Form<'a>>>,
    tuple: pg_sys::HeapTuple,
    descriptor: pg_sys::TupleDesc,
}

impl Row<'_> {
    fn position(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| name_bytes(&column.attname) == name.as_bytes())
    }

    /// `None` also for a value that is stored out of line.
    pub fn value(&self, name: &str) -> Option<Form<'_>> {
        self.cells[self.position(name)?].filter(|form| !matches!(form, Form::OnDisk(_)))
    }

    /// A column of type `text` or the like, fetched if it is stored out of line.
    pub fn text(&self, name: &str) -> Option<Vec<u8>> {
        // SAFETY: the column's type is known, and a catalog's TOAST table is kept for decoding.
        self.datum(name).map(|datum| unsafe { text_bytes(datum) })
    }

    /// A column of type `text[]`.
    pub fn texts(&self, name: &str) -> Option<Vec<Option<Vec<u8>>>> {
        let is_array = self.columns[self.position(name)?].atttypid == pg_sys::TEXTARRAYOID;
        // SAFETY: the column's type is checked.
        self.datum(name).filter(|_| is_array).map(|datum| unsafe { array_texts(datum) })
    }

    fn datum(&self, name: &str) -> Option<pg_sys::Datum> {
        let (number, mut is_null) = (self.position(name)? as i32 + 1, false);
        // SAFETY: the tuple is of this descriptor.
        let datum =
            unsafe { pg_sys::SPI_getbinval(self.tuple, self.descriptor, number, &mut is_null) };
        (!is_null).then_some(datum)
    }

    pub fn oid(&self, name: &str) -> Oid {
        self.value(name).map_or(0, |value| Oid::from_le_bytes(value.fixed()))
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
