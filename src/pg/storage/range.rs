//! Ranges and multiranges, read in their stored form.

use walfeed_core::value::binary::bytes_at;

use super::{Form, Storage};

const EMPTY: u8 = 0x01;
const INCLUSIVE: [u8; 2] = [0x02, 0x04];
const INFINITE: [u8; 2] = [0x08, 0x10];

pub struct Bound<V> {
    /// `None` where the range has no end.
    pub value: Option<V>,
    pub is_inclusive: bool,
}

/// The lower and the upper bound, or `None` for an empty range.
pub type Range<V> = Option<[Bound<V>; 2]>;

/// `storage` is the subtype's. A range holds its type's oid, its bounds, and a byte of flags.
pub fn range(bytes: &[u8], storage: Storage) -> Range<Form<'_>> {
    bounds(&bytes[4..], &mut 0, bytes[bytes.len() - 1], storage)
}

/// A multirange holds its type's oid, a count, an offset for each range but the first, each one's
/// flags, and then their bounds.
pub fn multirange(bytes: &[u8], storage: Storage) -> impl Iterator<Item = Range<Form<'_>>> {
    // Alignment counts a four-byte header, which these bytes lack.
    const HEADER: usize = 4;
    let count = u32::from_le_bytes(bytes_at(bytes, 4)) as usize;
    let flags = 8 + 4 * count.saturating_sub(1);
    let data = bytes.get(storage.align(flags + count + HEADER) - HEADER..).unwrap_or_default();
    let mut offset = 0;
    bytes[flags..flags + count].iter().map(move |&flags| {
        offset = storage.align(offset);
        bounds(data, &mut offset, flags, storage)
    })
}

fn bounds<'a>(data: &'a [u8], offset: &mut usize, flags: u8, storage: Storage) -> Range<Form<'a>> {
    (flags & EMPTY == 0).then(|| {
        [0, 1].map(|end| Bound {
            value: (flags & INFINITE[end] == 0).then(|| storage.read(data, offset)),
            is_inclusive: flags & INCLUSIVE[end] != 0,
        })
    })
}
