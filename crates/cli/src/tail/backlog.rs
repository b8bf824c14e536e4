//! Turns a destination's progress, counted in bytes or records, into a position in the log.

use std::collections::VecDeque;

use crate::lsn::Lsn;
use crate::wait::Wait;

pub struct Backlog {
    /// For each unit that is not yet delivered: the count at its end, and its position.
    waiting: VecDeque<(u64, Lsn)>,
    delivered: Lsn,
    /// What is being waited for while a unit is not delivered.
    destination: &'static str,
    /// With the count that had arrived when it began.
    wait: Option<(u64, Wait)>,
}

impl Backlog {
    pub fn new(destination: &'static str) -> Self {
        Self { waiting: VecDeque::new(), delivered: Lsn::default(), destination, wait: None }
    }

    /// The units that are not delivered never will be.
    pub fn rewind(&mut self) {
        (self.waiting, self.wait) = Default::default();
    }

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
            self.wait.get_or_insert_with(|| (arrived, Wait::begin(self.destination)));
        }
        self.delivered
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_unit_is_delivered_only_whole() {
        let mut backlog = Backlog::new("a test");
        backlog.push(3, Lsn(10));
        backlog.push(5, Lsn(20));
        backlog.push(5, Lsn(30));
        assert_eq!(backlog.end(), Lsn(30));
        assert_eq!([2, 3, 4, 5].map(|count| backlog.delivered(count).0), [0, 10, 10, 30]);
    }
}
