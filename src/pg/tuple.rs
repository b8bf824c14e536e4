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

/// A place among the columns that a tuple stores.
struct Columns<'a> {
    count: usize,
    /// A bit for each column; empty when none is null.
    present: &'a [u8],
    data: &'a [u8],
    offset: usize,
}

impl<'a> Columns<'a> {
    #[inline(always)]
    fn new(Tuple(bytes): Tuple<'a>) -> Self {
        let word = |at| u32::from(u16::from_le_bytes(bytes_at(bytes, at)));
        let (header, data) = bytes.split_at(usize::from(bytes[18]) - 4);
        let present = if word(16) & pg_sys::HEAP_HASNULL == 0 { &[] } else { &header[19..] };
        Self { count: (word(14) & pg_sys::HEAP_NATTS_MASK) as usize, present, data, offset: 0 }
    }

    #[inline(always)]
    fn next(&mut self, index: usize, storage: Storage) -> Cell<'a> {
        match self.present.get(index / 8) {
            Some(bits) if bits & (1 << (index % 8)) == 0 => Cell::Null,
            _ => storage.read(self.data, &mut self.offset),
        }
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

    pub fn cells<'a>(&'a self, tuple: Tuple<'a>) -> impl Iterator<Item = Cell<'a>> {
        let mut columns = Columns::new(tuple);
        self.storage.iter().enumerate().map(move |(index, &storage)| {
            if index < columns.count { columns.next(index, storage) } else { self.backfill(index) }
        })
    }

    /// The value that the column has in rows that are older than it.
    #[inline(never)]
    pub fn backfill(&self, index: usize) -> Cell<'_> {
        let stored = self.defaults[index].as_deref();
        stored.map_or(Cell::Null, |stored| self.storage[index].read(stored, &mut 0))
    }
}

/// Room for one row's cells, used again for each row.
#[derive(Default)]
pub struct RowBuffer(Vec<Cell<'static>>);

impl RowBuffer {
    pub fn deform<'a>(&'a mut self, layout: &'a Layout, tuple: Tuple<'a>) -> &'a mut [Cell<'a>] {
        let count = layout.storage.len();
        if self.0.len() < count {
            self.0.resize(count, Cell::Null);
        }
        // SAFETY: only the lifetime changes. Each cell is overwritten below before it is read, and
        // is reachable through the returned borrow alone.
        let cells = unsafe {
            std::slice::from_raw_parts_mut(self.0.as_mut_ptr().cast::<Cell<'a>>(), count)
        };
        let mut columns = Columns::new(tuple);
        let stored = columns.count.min(count);
        for (index, (cell, &storage)) in cells[..stored].iter_mut().zip(&layout.storage).enumerate()
        {
            *cell = columns.next(index, storage);
        }
        for (index, cell) in cells.iter_mut().enumerate().skip(stored) {
            *cell = layout.backfill(index);
        }
        cells
    }
}
