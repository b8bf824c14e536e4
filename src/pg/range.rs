//! Ranges and multiranges, read in place.

use super::datum::{Cell, Storage, Value, bytes_at};

const EMPTY: u8 = 0x01;
const INCLUSIVE: [u8; 2] = [0x02, 0x04];
const INFINITE: [u8; 2] = [0x08, 0x10];

pub struct Bound<'a> {
    /// Null where the range has no end.
    pub value: Cell<'a>,
    pub is_inclusive: bool,
}

/// The lower and the upper bound, or `None` for an empty range.
pub type Range<'a> = Option<[Bound<'a>; 2]>;

/// `storage` is the subtype's. A range holds its type's oid, its bounds, and a byte of flags.
pub fn range(value: Value<'_>, storage: Storage) -> Range<'_> {
    let bytes = value.bytes();
    bounds(&bytes[4..], &mut 0, bytes[bytes.len() - 1], storage)
}

/// A multirange holds its type's oid, a count, an offset for each range but the first, each one's
/// flags, and then their bounds.
pub fn multirange(value: Value<'_>, storage: Storage) -> impl Iterator<Item = Range<'_>> {
    // Alignment counts a four-byte header, which these bytes lack.
    const HEADER: usize = 4;
    let bytes = value.bytes();
    let count = u32::from_le_bytes(bytes_at(bytes, 4)) as usize;
    let flags = 8 + 4 * count.saturating_sub(1);
    let data = bytes.get(storage.align(flags + count + HEADER) - HEADER..).unwrap_or_default();
    let mut offset = 0;
    bytes[flags..flags + count].iter().map(move |&flags| {
        offset = storage.align(offset);
        bounds(data, &mut offset, flags, storage)
    })
}

fn bounds<'a>(data: &'a [u8], offset: &mut usize, flags: u8, storage: Storage) -> Range<'a> {
    (flags & EMPTY == 0).then(|| {
        [0, 1].map(|end| Bound {
            value: if flags & INFINITE[end] == 0 { storage.read(data, offset) } else { Cell::Null },
            is_inclusive: flags & INCLUSIVE[end] != 0,
        })
    })
}
