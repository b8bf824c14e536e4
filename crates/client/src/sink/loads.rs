//! What incremental loads need from a destination.

use std::collections::{BTreeMap, HashMap};

use super::entry::{Entry, Reason};
use crate::error::Result;
use crate::event::{Payload, Relation, TableName};

/// A table's new entry, or `None` if it has none any more.
pub type Change = (TableName, Option<Entry>);

#[derive(Default)]
pub struct StoredLoads {
    pub entries: Vec<(TableName, Entry)>,
    /// The tables, with their OIDs, that the sink knows to be complete although they have no entry.
    pub complete: HashMap<TableName, u32>,
    /// Whether the sink may have lost changes to any table.
    pub are_all_outdated: bool,
}

/// Each table's entry, in memory.
#[derive(Default)]
pub struct Loads(BTreeMap<TableName, Entry>);

impl Loads {
    pub fn change(&mut self, changes: &[Change]) {
        for (name, entry) in changes.iter().cloned() {
            match entry {
                Some(entry) => self.0.insert(name, entry),
                None => self.0.remove(&name),
            };
        }
    }

    /// The changes that would make them all.
    pub fn as_changes(&self) -> Vec<Change> {
        self.0.iter().map(|(name, entry)| (name.clone(), Some(entry.clone()))).collect()
    }

    pub fn stored(&self) -> StoredLoads {
        StoredLoads { entries: self.0.clone().into_iter().collect(), ..StoredLoads::default() }
    }
}

/// A load goes in *steps*, between the units of the stream. A step is some events for
/// [`crate::sink::Sink::write`], and then [`LoadSink::end_load_step`]:
///
/// ```text
/// prepare_load ... | relation, load_begin, read ... | relation, read ... | finish_load ... | load_end
/// ```
///
/// The rows of a partition that was attached come without the two calls and the two markers. A sink
/// that only passes events on needs just the first three methods.
pub trait LoadSink {
    /// Whether the sink keeps a copy itself. It then decides which `resync` needs a load, and its
    /// events are completed only where the copy may lack the values.
    const KEEPS_COPY: bool = false;

    /// Called for each connection, after [`crate::sink::Sink::open`].
    fn stored_loads(&mut self) -> Result<StoredLoads>;

    /// Comes before a `commit`. These must be durable no later than that transaction. They may be
    /// so earlier: it does no harm if the transaction then comes again.
    fn note_loads(&mut self, changes: Vec<Change>) -> Result<()>;

    /// Makes the step's events durable, with all before them, and then or at once these.
    fn end_load_step(&mut self, changes: Vec<Change>) -> Result<()>;

    /// The tables that the sink wants loaded from their start. Asked between units, very often.
    #[inline]
    fn take_requests(&mut self) -> Result<Vec<TableName>> {
        Ok(Vec::new())
    }

    /// For a sink that keeps a copy: how many of its selected tables pass the test.
    fn count_copied(&self, _test: &dyn Fn(&TableName) -> bool) -> Option<usize> {
        None
    }

    /// The table is to be loaded from its start, so its changes until then do not matter.
    fn expect_load(&mut self, _: &TableName) -> Result<()> {
        Ok(())
    }

    /// Comes before `load_begin`, until it returns true. Each call does a bounded piece of work.
    fn prepare_load(&mut self, _: Payload<Relation>, _: Reason) -> Result<bool> {
        Ok(true)
    }

    /// Whether it still has the rows that came since the table's `load_begin`.
    fn can_resume_load(&mut self, _: &TableName) -> Result<bool> {
        Ok(true)
    }

    /// Comes before `load_end`, until it returns true. Each call does a bounded piece of work.
    fn finish_load(&mut self, _: &TableName) -> Result<bool> {
        Ok(true)
    }

    /// The source refuses to read the table, for this cause. It will be asked again.
    fn fail_load(&mut self, _: &TableName, _cause: &str) -> Result<()> {
        Ok(())
    }

    /// The source no longer selects the table, or no longer has it.
    fn omit_load(&mut self, _: &TableName) -> Result<()> {
        Ok(())
    }

    /// While a table is *unsettled*, its events may be for rows that the sink lacks or has already,
    /// and a row with `unchanged` is one that a later event deletes or moves. It becomes so at any
    /// time, and settles between units.
    fn set_unsettled(&mut self, _: &TableName, _is_unsettled: bool) -> Result<()> {
        Ok(())
    }
}
