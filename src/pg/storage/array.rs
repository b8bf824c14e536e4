//! `ArrayType`, read in its stored form.

use walfeed_core::value::binary::bytes_at;

use super::{Form, Storage};

#[derive(Clone, Copy)]
pub struct Dimension {
    pub len: usize,
    pub lower_bound: i32,
}

/// Iterates over the elements in row-major order, with `None` for a null.
pub struct Array<'a> {
    dimensions: [Dimension; 6],
    rank: usize,
    storage: Storage,
    present: Option<&'a [u8]>,
    data: &'a [u8],
    indexes: std::ops::Range<usize>,
    offset: usize,
}

impl<'a> Array<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8], storage: Storage) -> Self {
        // Stored offsets count a four-byte header, which these bytes lack.
        const HEADER: usize = 4;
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
        let count = dimensions[..rank].iter().map(|dimension| dimension.len).product();
        let (rank, indexes) = if rank == 0 || count == 0 { (0, 0..0) } else { (rank, 0..count) };
        let data = &bytes[data_start - HEADER..];
        Self { dimensions, rank, storage, present, data, indexes, offset: 0 }
    }

    /// Empty for an empty array.
    pub fn dimensions(&self) -> &[Dimension] {
        &self.dimensions[..self.rank]
    }
}

impl<'a> Iterator for Array<'a> {
    type Item = Option<Form<'a>>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let index = self.indexes.next()?;
        Some(self.present.is_none_or(|bits| bits[index / 8] & (1 << (index % 8)) != 0).then(|| {
            self.offset = self.storage.align(self.offset);
            self.storage.read(self.data, &mut self.offset)
        }))
    }
}
