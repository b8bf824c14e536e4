//! Arrays, read in place.

use super::datum::{Cell, Storage, Value, bytes_at};

#[derive(Clone, Copy)]
pub struct Dimension {
    pub len: usize,
    pub lower_bound: i32,
}

/// An array, and a place among its elements, which come in row-major order.
pub struct Array<'a> {
    dimensions: [Dimension; 6],
    rank: usize,
    storage: Storage,
    present: Option<&'a [u8]>,
    data: &'a [u8],
    index: usize,
    offset: usize,
}

impl<'a> Array<'a> {
    #[inline]
    pub fn new(value: Value<'a>, storage: Storage) -> Self {
        // Stored offsets count a four-byte header, which these bytes lack.
        const HEADER: usize = 4;
        let bytes = value.bytes();
        let word = |index: usize| i32::from_le_bytes(bytes_at(bytes, index * 4));
        let rank = word(0) as usize;
        let mut dimensions = [Dimension { len: 0, lower_bound: 1 }; 6];
        for (index, dimension) in dimensions[..rank].iter_mut().enumerate() {
            *dimension =
                Dimension { len: word(3 + index) as usize, lower_bound: word(3 + rank + index) };
        }
        let after_bounds = 12 + 8 * rank;
        let (present, data_start) = match word(1) as usize {
            0 => (None, (after_bounds + HEADER).next_multiple_of(8)),
            start => (Some(&bytes[after_bounds..]), start),
        };
        let is_empty = dimensions[..rank].iter().any(|dimension| dimension.len == 0);
        let rank = if is_empty { 0 } else { rank };
        let data = &bytes[data_start - HEADER..];
        Self { dimensions, rank, storage, present, data, index: 0, offset: 0 }
    }

    /// None for an empty array.
    pub fn dimensions(&self) -> &[Dimension] {
        &self.dimensions[..self.rank]
    }

    pub fn starts_at_one(&self) -> bool {
        self.dimensions().iter().all(|dimension| dimension.lower_bound == 1)
    }

    #[inline]
    pub fn next_element(&mut self) -> Cell<'a> {
        let index = self.index;
        self.index += 1;
        if self.present.is_some_and(|bits| bits[index / 8] & (1 << (index % 8)) == 0) {
            return Cell::Null;
        }
        self.offset = self.storage.align(self.offset);
        self.storage.read(self.data, &mut self.offset)
    }
}
