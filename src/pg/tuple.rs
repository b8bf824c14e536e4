//! Rows: from stored bytes to one cell per column.

use pgrx::pg_sys;

use super::datum::{Cell, Storage, Value, bytes_at};
use super::version;

/// A table's row or a composite value, from just after its first word, where the two agree.
#[derive(Clone, Copy)]
pub struct Tuple<'a>(&'a [u8]);

impl<'a> Tuple<'a> {
    /// # Safety
    /// `tuple` is null or stays valid for `'a`.
    #[inline]
    pub(super) unsafe fn from_heap(tuple: *const pg_sys::HeapTupleData) -> Option<Self> {
        // SAFETY: the caller's promise; `t_len` counts the bytes at `t_data`.
        unsafe {
            let tuple = tuple.as_ref()?;
            Some(Self(&std::slice::from_raw_parts(tuple.t_data.cast(), tuple.t_len as usize)[4..]))
        }
    }

    pub fn from_composite(value: Value<'a>) -> Self {
        Self(value.bytes())
    }
}

/// The server's `AttrMissing`, which pgrx leaves opaque.
#[repr(C)]
struct Missing {
    is_present: bool,
    value: pg_sys::Datum,
}

/// What it takes to find the columns of a table's rows, dropped ones included.
pub struct Layout {
    storage: Box<[Storage]>,
    /// For rows older than a column: the default that it was added with.
    defaults: Box<[Option<Box<[u8]>>]>,
}

impl Layout {
    /// # Safety
    /// `descriptor` is valid.
    pub(super) unsafe fn new(descriptor: pg_sys::TupleDesc) -> Self {
        // SAFETY: the caller's promise; `missing`, where it is set, has an entry for each column.
        unsafe {
            let storage: Box<[Storage]> = version::attributes(descriptor)
                .iter()
                .map(|column| Storage::new(column.attlen, column.attalign, column.attbyval))
                .collect();
            let missing = (*descriptor).constr.as_ref().map(|constraints| constraints.missing);
            let missing =
                missing.filter(|missing| !missing.is_null()).map(<*mut _>::cast::<Missing>);
            let default = |index: usize| {
                let entry = &*missing?.add(index);
                entry.is_present.then(|| storage[index].copy(entry.value))
            };
            Self { defaults: (0..storage.len()).map(default).collect(), storage }
        }
    }

    pub fn storage(&self, index: usize) -> Storage {
        self.storage[index]
    }

    #[inline(always)]
    pub fn cells<'a>(&'a self, tuple: Tuple<'a>) -> impl Iterator<Item = Cell<'a>> {
        let [count, flags] =
            [14, 16].map(|at| u32::from(u16::from_le_bytes(bytes_at(tuple.0, at))));
        let count = (count & pg_sys::HEAP_NATTS_MASK) as usize;
        let (header, data) = tuple.0.split_at(usize::from(tuple.0[18]) - 4);
        let present = (flags & pg_sys::HEAP_HASNULL != 0).then(|| &header[19..]);
        let mut offset = 0;
        self.storage.iter().enumerate().map(move |(index, storage)| {
            if index >= count {
                self.default(index)
            } else if present.is_some_and(|bits| bits[index / 8] & (1 << (index % 8)) == 0) {
                Cell::Null
            } else {
                storage.read(data, &mut offset)
            }
        })
    }

    /// The value that the column has in rows that are older than it.
    #[inline(never)]
    pub fn default(&self, index: usize) -> Cell<'_> {
        let stored = self.defaults[index].as_deref();
        stored.map_or(Cell::Null, |stored| self.storage[index].read(stored, &mut 0))
    }
}

/// Room for one row's cells, used again for each row.
#[derive(Default)]
pub struct RowBuffer(Vec<Cell<'static>>);

impl RowBuffer {
    #[inline]
    pub fn deform<'a>(&'a mut self, layout: &'a Layout, tuple: Tuple<'a>) -> &'a mut [Cell<'a>] {
        self.0.clear();
        // SAFETY: only the lifetime changes. The cells are reachable through the returned borrow
        // alone, and the next call clears them unread.
        let cells = unsafe { &mut *(&raw mut self.0).cast::<Vec<Cell<'a>>>() };
        cells.extend(layout.cells(tuple));
        cells
    }
}
