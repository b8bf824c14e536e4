//! Deletes a table's rows a few pages at a time, so that other tables' changes get their turn.

use walfeed_client::error::Result;
use walfeed_client::event::TableName;
use walfeed_client::pq::identifier;

use crate::session::Session;

const PAGES: u64 = 128;

/// Each table that holds rows, with its file and its pages. Rows that come later lie anywhere, and
/// are not to be deleted.
const HEAPS: &str = "
    SELECT oid::regclass, pg_relation_filenode(oid),
           pg_relation_size(oid) / current_setting('block_size')::int
    FROM pg_class WHERE relkind = 'r' AND oid = ANY (ARRAY(
        SELECT to_regclass($1) UNION SELECT relid FROM pg_partition_tree(to_regclass($1))))";

pub struct Sweep {
    name: TableName,
    /// For the rows to delete. It may qualify a column with the table's own name.
    condition: String,
    /// Read at the first step.
    heaps: Option<Vec<Heap>>,
}

struct Heap {
    name: String,
    file: String,
    /// The pages from here on are done.
    end: u64,
}

impl Sweep {
    pub fn new(name: &TableName, condition: String) -> Self {
        Self { name: name.clone(), condition, heaps: None }
    }

    /// Returns whether it is done.
    pub fn step(&mut self, session: &mut Session) -> Result<bool> {
        let heaps = match &mut self.heaps {
            Some(heaps) => heaps,
            unread => unread.insert(heaps(session, &self.name)?),
        };
        let Some(heap) = heaps.last_mut() else { return Ok(true) };
        let start = heap.end.saturating_sub(PAGES);
        session.execute(&format!(
            "DELETE FROM ONLY {} AS {} WHERE ctid >= '({start},0)' AND ctid < '({},0)' AND {}",
            heap.name,
            identifier(&self.name.table),
            heap.end,
            self.condition
        ))?;
        // VACUUM FULL, between two steps, moves the rows to other pages.
        if session.column("SELECT pg_relation_filenode($1)", &[&heap.name])? != [&*heap.file] {
            self.heaps = None;
            return Ok(false);
        }
        heap.end = start;
        heaps.pop_if(|heap| heap.end == 0);
        Ok(heaps.is_empty())
    }
}

fn heaps(session: &mut Session, name: &TableName) -> Result<Vec<Heap>> {
    let rows = session.sql()?.query(HEAPS, &[&name.sql()])?;
    let heaps = rows
        .iter()
        .map(|row| Ok(Heap { name: row.parse(0)?, file: row.parse(1)?, end: row.parse(2)? }));
    heaps.filter(|heap| heap.as_ref().map_or(true, |heap| heap.end > 0)).collect()
}
