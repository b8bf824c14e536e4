//! The events around an initial load.

use super::Event;
use super::table::names;
use crate::json::Buffer;
use crate::plan::Reported;

pub fn begin<'a>(out: &mut Buffer, tables: impl Iterator<Item = &'a Reported>) {
    let mut event = Event::new(out, "snapshot_begin");
    names(event.field("tables"), tables);
    event.end();
}

pub fn end(out: &mut Buffer, rows: u64) {
    Event::new(out, "snapshot_end").number("rows", rows).end();
}
