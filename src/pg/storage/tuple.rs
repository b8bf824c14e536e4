//! Deforming a tuple, as `heap_deform_tuple` does.

use pgrx::pg_sys;
use walfeed_core::value::binary::bytes_at;

use super::{Form, Storage};
use crate::pg::version;

/// A `HeapTupleHeader` without its first word. In a composite value that word is the varlena
/// header, which may have been shortened.
#[derive(Clone, Copy)]
pub struct Tuple<'a>(pub &'a [u8]);

impl<'a> Tuple<'a> {
    /// # Safety
    /// `tuple` is null or stays valid for `'a`.
    #[inline]
    pub unsafe fn from_heap(tuple: *const pg_sys::HeapTupleData) -> Option<Self> {
        // SAFETY: the caller's promise; `t_len` counts the bytes at `t_data`.
        unsafe {
            let tuple = tuple.as_ref()?;
            Some(Self(&std::slice::from_raw_parts(tuple.t_data.cast(), tuple.t_len as usize)[4..]))
        }
    }
}

/// A cursor over the columns that a tuple stores.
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
    fn next(&mut self, index: usize, storage: Storage) -> Option<Form<'a>> {
        match self.present.get(index / 8) {
            Some(bits) if bits & (1 << (index % 8)) == 0 => None,
            _ => Some(storage.read(self.data, &mut self.offset)),
        }
    }
}

/// The server's `AttrMissing`, which pgrx leaves opaque.
#[repr(C)]
struct Missing {
    is_present: bool,
    value: pg_sys::Datum,
}

/// A copy of a tuple descriptor, with a `C` for each column, dropped ones included.
pub struct Layout<C = Storage> {
    pub columns: Box<[C]>,
    /// Each column's `attmissingval`: its value in the rows that are older than it.
    missing: Box<[Option<Box<[u8]>>]>,
}

impl Layout {
    /// # Safety
    /// `descriptor` is valid.
    pub unsafe fn new(descriptor: pg_sys::TupleDesc) -> Self {
        // SAFETY: the caller's promise; `missing`, where it is set, has an entry for each column.
        unsafe {
            let columns: Box<[Storage]> = version::attributes(descriptor)
                .iter()
                .map(|column| Storage::new(column.attlen, column.attalign, column.attbyval))
                .collect();
            let entries = (*descriptor).constr.as_ref().map(|constraints| constraints.missing);
            let missing = |index: usize| {
                let entry =
                    &*entries.filter(|first| !first.is_null())?.cast::<Missing>().add(index);
                entry.is_present.then(|| columns[index].copy(entry.value))
            };
            Self { missing: (0..columns.len()).map(missing).collect(), columns }
        }
    }

    pub fn has_missing_values(&self) -> bool {
        self.missing.iter().any(Option::is_some)
    }

    pub fn map<C>(self, column: impl FnMut(Storage) -> C) -> Layout<C> {
        Layout { columns: self.columns.into_iter().map(column).collect(), missing: self.missing }
    }
}

impl<C: AsRef<Storage>> Layout<C> {
    /// Each column with its value, or `None` for a null. `tuple` must be of this descriptor.
    pub fn deform<'a>(
        &'a self,
        tuple: Tuple<'a>,
    ) -> impl Iterator<Item = (&'a C, Option<Form<'a>>)> {
        let mut stored = Columns::new(tuple);
        self.columns.iter().enumerate().map(move |(index, column)| match index < stored.count {
            true => (column, stored.next(index, *column.as_ref())),
            false => (column, self.missing(index)),
        })
    }

    /// As [`Layout::deform`], into one cell for each column. Its loops are tighter.
    #[inline(always)]
    pub fn deform_into<'a, T>(
        &'a self,
        tuple: Tuple<'a>,
        cells: &mut [T],
        cell: impl Fn(&'a C, Option<Form<'a>>) -> T,
    ) {
        let mut stored = Columns::new(tuple);
        let count = stored.count.min(cells.len());
        for (index, (to, column)) in cells[..count].iter_mut().zip(&self.columns).enumerate() {
            *to = cell(column, stored.next(index, *column.as_ref()));
        }
        for (index, to) in cells.iter_mut().enumerate().skip(count) {
            *to = cell(&self.columns[index], self.missing(index));
        }
    }

    #[inline(never)]
    pub fn missing(&self, index: usize) -> Option<Form<'_>> {
        Some(self.columns[index].as_ref().read(self.missing[index].as_deref()?, &mut 0))
    }
}
