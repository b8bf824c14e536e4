//! `jsonb`, read in its stored form.
//!
//! A `JsonbContainer` is a header, a `JEntry` for each child (an object's keys, then its values),
//! and the children's data. An entry holds its child's kind, and either its length or its end.

use super::binary::bytes_at;
use super::number::Numeric;
use crate::json::Buffer;

const COUNT_BITS: u32 = 0x0FFF_FFFF;
const IS_SCALAR: u32 = 0x1000_0000;
const IS_OBJECT: u32 = 0x2000_0000;
const ENTRY_HOLDS_END: u32 = 0x8000_0000;

/// A position in a run of children: the next one's entry, and its offset in the container's data.
#[derive(Clone, Copy)]
struct Cursor {
    entry: usize,
    offset: usize,
}

/// A container that is being written. All positions are offsets in the whole document.
#[derive(Clone, Copy)]
pub struct Container {
    data: usize,
    left: u32,
    /// Only an object has keys.
    keys: Option<Cursor>,
    values: Cursor,
}

#[inline(always)]
fn word(document: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(bytes_at(document, at))
}

/// The content of the uncompressed varlena that `data` starts with.
fn without_header(data: &[u8]) -> &[u8] {
    match data[0] & 1 {
        1 => &data[1..usize::from(data[0] >> 1)],
        _ => &data[4..word(data, 0) as usize >> 2],
    }
}

impl Cursor {
    /// The next child's kind and the offsets of its start and end.
    #[inline(always)]
    fn advance(&mut self, document: &[u8]) -> (u32, usize, usize) {
        let (entry, start) = (word(document, self.entry), self.offset);
        let amount = (entry & COUNT_BITS) as usize;
        self.offset = if entry & ENTRY_HOLDS_END == 0 { start + amount } else { amount };
        self.entry += 4;
        (entry >> 28 & 7, start, self.offset)
    }
}

impl Container {
    #[inline]
    fn at(document: &[u8], start: usize) -> Self {
        let header = word(document, start);
        let count = header & COUNT_BITS;
        let mut values = Cursor { entry: start + 4, offset: 0 };
        let keys = (header & IS_OBJECT != 0).then_some(values);
        if keys.is_some() {
            (0..count).for_each(|_| _ = values.advance(document));
        }
        Self { data: values.entry + 4 * count as usize, left: count, keys, values }
    }

    fn brackets(&self) -> [u8; 2] {
        if self.keys.is_some() { *b"{}" } else { *b"[]" }
    }
}

/// `text` writes a string. `outer` is a stack of the open containers, in place of recursion: a
/// document can nest deeper than the C stack allows.
pub fn write<E>(
    out: &mut Buffer,
    document: &[u8],
    outer: &mut Vec<Container>,
    text: impl Fn(&mut Buffer, &[u8]) -> Result<(), E>,
) -> Result<(), E> {
    let mut current = Container::at(document, 0);
    // A lone scalar is stored as an array of one.
    let is_scalar = word(document, 0) & IS_SCALAR != 0;
    if !is_scalar {
        out.push(current.brackets()[0]);
    }
    outer.clear();
    loop {
        if current.left == 0 {
            if !is_scalar {
                out.push(current.brackets()[1]);
            }
            let Some(parent) = outer.pop() else { return Ok(()) };
            current = parent;
        } else {
            current.left -= 1;
            let data = &document[current.data..];
            if let Some(keys) = &mut current.keys {
                let (_, start, end) = keys.advance(document);
                text(out, &data[start..end])?;
                out.push(b':');
            }
            let (kind, start, end) = current.values.advance(document);
            let aligned = start.next_multiple_of(4);
            match kind {
                0 => text(out, &data[start..end])?,
                1 => Numeric(without_header(&data[aligned..])).write(out),
                2 => out.extend(b"false"),
                3 => out.extend(b"true"),
                4 => out.extend(b"null"),
                _ => {
                    outer.push(current);
                    current = Container::at(document, current.data + aligned);
                    out.push(current.brackets()[0]);
                    continue;
                }
            }
        }
        if current.left > 0 {
            out.push(b',');
        }
    }
}
