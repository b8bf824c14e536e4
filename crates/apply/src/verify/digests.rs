//! The first pass over a table. Each side puts its rows into groups by the hash of their key, and sends
//! only a sum of hashes for each group.

use std::thread;

use walfeed_client::control::LoadProgress;
use walfeed_client::error::Result;
use walfeed_client::pq::Connection;

use super::pair::Pair;
use super::query::{Detail, Side};
use super::readings::{Content, joined};
use super::selection::Size;
use crate::copy::Copy;

const ROWS_PER_GROUP: u64 = 256;
const MAX_GROUPS: u64 = 1 << 16;
/// A table is read by this many pages at a time, so that there is progress to show.
const SLICE_PAGES: u64 = 32_768;

pub struct Digests {
    /// The source's.
    pub rows: u64,
    /// A key's hash, under this mask, is the number of its group.
    pub mask: u64,
    pub unequal: Vec<usize>,
    /// What the source had in those groups.
    pub source_content: Content,
}

impl Digests {
    pub fn compare(copy: &mut Copy, pair: &Pair, progress: &mut dyn LoadProgress) -> Result<Self> {
        let mask = (pair.size.rows / ROWS_PER_GROUP).next_power_of_two().min(MAX_GROUPS) - 1;
        let ([source, target], size) = (&pair.sides, pair.size);
        let (source, target) = thread::scope(|scope| {
            let target = scope.spawn(|| sums(&mut copy.target, target, size, mask, &mut |_| {}));
            let source =
                sums(&mut copy.source, source, size, mask, &mut |rows| progress.count_rows(rows));
            (source, joined(target))
        });
        let (source, target) = (source?, target?);
        let unequal: Vec<_> =
            (0..source.len()).filter(|&group| source[group] != target[group]).collect();
        let mut source_content = Content::default();
        unequal.iter().for_each(|&group| source_content.add(source[group]));
        Ok(Self {
            rows: source.iter().map(|group| group.count).sum(),
            mask,
            unequal,
            source_content,
        })
    }
}

/// The slices go by the source's size. The last has no end, so they cover a target of any size too.
fn sums(
    connection: &mut Connection,
    side: &Side,
    size: Size,
    mask: u64,
    count: &mut dyn FnMut(u64),
) -> Result<Vec<Content>> {
    let (mut groups, slices) =
        (vec![Content::default(); mask as usize + 1], size.pages.div_ceil(SLICE_PAGES).max(1));
    let start = |slice: u64| format!("'({},0)'", size.most_pages_of_a_part * slice / slices);
    // The planner might prefer to read the whole table for each slice.
    let by_pages = if slices > 1 { "SET LOCAL enable_seqscan = off" } else { "" };
    connection.execute(&format!("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {by_pages}"))?;
    for slice in 0..slices {
        let test = match slices - slice {
            _ if slices == 1 => "true".into(),
            1 => format!("ctid >= {}", start(slice)),
            _ => format!("ctid >= {} AND ctid < {}", start(slice), start(slice + 1)),
        };
        let rows = side.rows(Detail::Digest, None, &test);
        // The planner cannot know how few groups there are, and would sort.
        let query = format!(
            "SET LOCAL enable_sort = off; SELECT id & {mask}, count(*), sum(digest) FROM {rows} GROUP BY 1"
        );
        let mut read = 0;
        for row in connection.execute_for("to compare rows", &query)?.iter() {
            let content = Content::of(row)?;
            groups[row.parse::<usize>(0)?].add(content);
            read += content.count;
        }
        count(read);
    }
    connection.execute("COMMIT").map(|_| groups)
}
