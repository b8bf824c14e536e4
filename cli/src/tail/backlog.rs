//! Turns a destination's progress, counted in bytes or records, into a position in the log.

use std::collections::VecDeque;

use crate::lsn::Lsn;

#[derive(Default)]
pub struct Backlog {
    /// For each unit that is not yet delivered: the count at its end, and its position.
    waiting: VecDeque<(u64, Lsn)>,
    delivered: Lsn,
}

impl Backlog {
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
        self.delivered
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_unit_is_delivered_only_whole() {
        let mut backlog = Backlog::default();
        backlog.push(3, Lsn(10));
        backlog.push(5, Lsn(20));
        backlog.push(5, Lsn(30));
        assert_eq!(backlog.end(), Lsn(30));
        assert_eq!([2, 3, 4, 5].map(|count| backlog.delivered(count).0), [0, 10, 10, 30]);
    }
}
