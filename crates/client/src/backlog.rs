//! Turns a sink's progress, counted in bytes or records, into the WAL position that may be
//! confirmed.

use std::collections::VecDeque;

use walfeed_core::Lsn;

use crate::control::{Control, Wait};

pub struct Backlog {
    /// For each [unit](crate::sink::Sink) not yet delivered: the count at its end, and its
    /// position.
    waiting: VecDeque<(u64, Lsn)>,
    delivered: Lsn,
    /// It follows the words "waiting for" in the report of a slow delivery.
    destination: &'static str,
    /// The current wait, with the count that had arrived when it began. Progress starts a new one.
    wait: Option<(u64, Wait)>,
    control: Control,
}

impl Backlog {
    pub fn new(destination: &'static str, control: &Control) -> Self {
        let (waiting, delivered, wait) = Default::default();
        Self { waiting, delivered, destination, wait, control: control.clone() }
    }

    /// Forgets the units that end after this count, so that the reader sends them again.
    pub fn truncate(&mut self, count: u64) {
        while self.waiting.pop_back_if(|(last, _)| *last > count).is_some() {}
        self.wait = None;
    }

    /// The count at the end of the last unit that is not delivered.
    pub fn last_count(&self) -> Option<u64> {
        self.waiting.back().map(|&(count, _)| count)
    }

    /// A unit ends at `end`, and brings the total of bytes or records sent to `count`.
    pub fn push(&mut self, count: u64, end: Lsn) {
        self.waiting.pop_back_if(|(last, _)| *last == count);
        self.waiting.push_back((count, end));
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// The end of the last unit, delivered or not.
    pub fn end(&self) -> Lsn {
        self.waiting.back().map_or(self.delivered, |&(_, end)| end)
    }

    /// The end of the last unit that is whole once this many have arrived.
    pub fn delivered(&mut self, arrived: u64) -> Lsn {
        while let Some((_, end)) = self.waiting.pop_front_if(|(count, _)| *count <= arrived) {
            self.delivered = end;
        }
        self.wait.take_if(|(before, _)| *before != arrived || self.waiting.is_empty());
        if !self.waiting.is_empty() {
            self.wait.get_or_insert_with(|| (arrived, self.control.wait(self.destination)));
        }
        self.delivered
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_unit_is_delivered_only_whole() {
        let mut backlog = Backlog::new("a test", &Control::silent());
        backlog.push(3, Lsn(10));
        backlog.push(5, Lsn(20));
        backlog.push(5, Lsn(30));
        assert_eq!(backlog.end(), Lsn(30));
        assert_eq!([2, 3, 4, 5].map(|count| backlog.delivered(count).0), [0, 10, 10, 30]);
    }
}
