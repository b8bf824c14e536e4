//! Changes to one table with the same action and columns, gathered for a single statement.

use super::binary::{Encoder, array_header};

/// A table's batches are sent in this order, so one row can be deleted, inserted and updated
/// without a round trip in between.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Action {
    Delete,
    Insert,
    Update,
    /// An update, or an insert where that finds no row.
    Upsert,
}

/// A column, by its index in the source's description, and its value.
pub type Cell<'a> = (usize, Option<&'a str>);

/// One change: the cells that find its row, and those to write.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub action: Action,
    pub key: &'a [Cell<'a>],
    pub values: &'a [Cell<'a>],
}

const NULL: [u32; 2] = [1, 0];

pub struct Batch {
    pub action: Action,
    /// This and the next field are indexes into the source's columns.
    pub key: Vec<usize>,
    pub values: Vec<usize>,
    pub row_count: usize,
    text: String,
    /// Row by row, the key first: where each value starts and ends in `text`, or [`NULL`]. An event has
    /// at most 1 GB, and a batch is sent long before it has another.
    cells: Vec<[u32; 2]>,
}

impl Batch {
    pub fn new(row: Row) -> Self {
        Self {
            action: row.action,
            key: indexes(row.key).collect(),
            values: indexes(row.values).collect(),
            row_count: 0,
            text: String::new(),
            cells: Vec::new(),
        }
    }

    pub fn suits(&self, row: Row) -> bool {
        self.action == row.action
            && indexes(row.key).eq(self.key.iter().copied())
            && indexes(row.values).eq(self.values.iter().copied())
    }

    /// Returns the row's number.
    pub fn push(&mut self, row: Row) -> usize {
        for &(_, value) in row.key.iter().chain(row.values) {
            let cell = self.store(value);
            self.cells.push(cell);
        }
        self.row_count += 1;
        self.row_count - 1
    }

    /// Writes a later change of the same row over an earlier one. Returns false if it has further
    /// columns, or the keys differ, as after a collision of their hashes.
    pub fn merge(&mut self, number: usize, row: Row) -> bool {
        let (start, values) = (number * self.width(), number * self.width() + self.key.len());
        let place = |columns: &[usize], index| columns.binary_search(index).ok();
        let keys = if self.action == Action::Insert { &self.values } else { &self.key };
        let is_same = |(index, value): &Cell| {
            keys.iter()
                .position(|each| each == index)
                .is_some_and(|at| self.value(start + at) == *value)
        };
        if !row.key.iter().all(is_same)
            || row.values.iter().any(|(index, _)| place(&self.values, index).is_none())
        {
            return false;
        }
        for (index, value) in row.values {
            let cell = values + place(&self.values, index).unwrap_or_default();
            if self.value(cell) != *value {
                self.cells[cell] = self.store(*value);
            }
        }
        true
    }

    /// The memory that it takes.
    pub fn bytes(&self) -> usize {
        self.text.len() + size_of_val(&self.cells[..])
    }

    /// Each column's index in the source's description, the key first.
    pub fn columns(&self) -> impl Iterator<Item = usize> {
        self.key.iter().chain(&self.values).copied()
    }

    /// The values at one place of [`Self::columns`], as a binary array. `None` if the encoder leaves
    /// one of them to the server.
    pub fn array(&self, place: usize, element_oid: u32, encoder: Encoder) -> Option<Vec<u8>> {
        let mut array = Vec::from_iter(array_header(element_oid, self.row_count));
        let mut cells = (place..self.cells.len()).step_by(self.width());
        cells.try_for_each(|cell| encoder.write(&mut array, self.value(cell))).map(|()| array)
    }

    /// In the binary format of COPY. `None` as for [`Self::array`].
    pub fn tuples(&self, encoders: &[Encoder]) -> Option<Vec<u8>> {
        let mut tuples = Vec::with_capacity(self.text.len() + 12 * self.cells.len());
        for row in 0..self.row_count {
            tuples.extend((encoders.len() as u16).to_be_bytes());
            for (encoder, cell) in encoders.iter().zip(row * self.width()..) {
                encoder.write(&mut tuples, self.value(cell))?;
            }
        }
        Some(tuples)
    }

    /// In the text format of COPY.
    pub fn lines(&self) -> String {
        let mut lines = String::with_capacity(self.text.len() + 3 * self.cells.len());
        for row in 0..self.row_count {
            for cell in row * self.width()..(row + 1) * self.width() {
                match self.value(cell) {
                    None => lines.push_str("\\N"),
                    Some(text) => push_escaped(&mut lines, text),
                }
                lines.push('\t');
            }
            lines.pop();
            lines.push('\n');
        }
        lines
    }

    fn width(&self) -> usize {
        self.key.len() + self.values.len()
    }

    fn value(&self, cell: usize) -> Option<&str> {
        let [start, end] = self.cells[cell];
        self.text.get(start as usize..end as usize)
    }

    fn store(&mut self, value: Option<&str>) -> [u32; 2] {
        let (Some(value), start) = (value, self.text.len()) else { return NULL };
        self.text.push_str(value);
        [start as u32, self.text.len() as u32]
    }
}

fn indexes(cells: &[Cell]) -> impl Iterator<Item = usize> {
    cells.iter().map(|&(index, _)| index)
}

fn push_escaped(out: &mut String, text: &str) {
    let mut start = 0;
    for (index, byte) in text.bytes().enumerate() {
        let escaped = match byte {
            b'\\' => "\\\\",
            b'\n' => "\\n",
            b'\r' => "\\r",
            b'\t' => "\\t",
            _ => continue,
        };
        out.push_str(&text[start..index]);
        out.push_str(escaped);
        start = index + 1;
    }
    out.push_str(&text[start..]);
}
