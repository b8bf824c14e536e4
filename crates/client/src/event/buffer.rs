//! Keeping events in memory, for a sink that acts on them later.

use super::raw::{Event, Head};

#[derive(Default)]
pub struct EventBuffer {
    json: Vec<u8>,
    /// Each event's head, and where its JSON ends.
    events: Vec<(Head, usize)>,
}

impl EventBuffer {
    pub fn push(&mut self, event: Event) {
        self.json.extend(event.json());
        self.events.push((event.head, self.json.len()));
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.events.is_empty()
    }

    /// The size of the events as JSON lines.
    pub fn bytes(&self) -> usize {
        self.json.len() + self.events.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = Event<'_>> {
        let mut start = 0;
        self.events.iter().map(move |&(head, end)| Event {
            head,
            json: &self.json[std::mem::replace(&mut start, end)..end],
        })
    }

    pub fn clear(&mut self) {
        self.json.clear();
        self.events.clear();
    }
}
