//! What is known of each topic, and how cautiously to send to it.

use std::collections::HashMap;
use std::ops::{Index, IndexMut};
use std::time::{Duration, Instant};

use rdkafka::error::RDKafkaErrorCode as Code;

use super::record::{Record, TopicId};

/// The most that Kafka adds to a record's key and value, in a batch.
const FRAMING_BYTES: usize = 36;
/// Each refusal costs a new producer. After this many alike, the next are refused without asking,
/// for a while.
const STRIKES: u32 = 3;
const STRIKE_TIME: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Topics {
    all: Vec<Topic>,
    ids: HashMap<String, TopicId>,
}

#[derive(Default)]
pub struct Topic {
    pub name: String,
    /// For when it is created.
    pub wants_compaction: bool,
    pub is_compacted: Option<bool>,
    /// `None` until the brokers have been asked, and after they have denied knowing it.
    pub partitions: Option<i32>,
    pub has_existed: bool,
    /// It was waited for in vain.
    pub is_missing: bool,
    /// The partitions that have had no record from this producer, and how many those are.
    is_untried: Vec<bool>,
    untried: usize,
    /// The most bytes to have in flight, once a batch has been too large for the topic.
    window: Option<usize>,
    in_window: usize,
    strikes: Option<Strikes>,
}

struct Strikes {
    code: Code,
    count: u32,
    last: Instant,
    /// Of the smallest record among them.
    size: usize,
    are_keyless: bool,
}

impl Topics {
    pub fn add(&mut self, name: &str, wants_compaction: bool) -> TopicId {
        *self.ids.entry(name.into()).or_insert_with(|| {
            self.all.push(Topic { name: name.into(), wants_compaction, ..Topic::default() });
            TopicId(self.all.len() as u32 - 1)
        })
    }

    pub fn find(&mut self, name: &str) -> Option<&mut Topic> {
        self.all.get_mut(self.ids.get(name)?.0 as usize)
    }

    /// For when the brokers may not know the producer.
    pub fn start_afresh(&mut self) {
        self.all.iter_mut().for_each(Topic::start_afresh);
    }
}

impl Index<TopicId> for Topics {
    type Output = Topic;

    #[inline]
    fn index(&self, id: TopicId) -> &Topic {
        &self.all[id.0 as usize]
    }
}

impl IndexMut<TopicId> for Topics {
    #[inline]
    fn index_mut(&mut self, id: TopicId) -> &mut Topic {
        &mut self.all[id.0 as usize]
    }
}

impl Topic {
    pub fn set_partitions(&mut self, count: i32) {
        if self.partitions.replace(count) != Some(count) {
            self.start_afresh();
        }
        (self.is_missing, self.has_existed) = (false, true);
    }

    fn start_afresh(&mut self) {
        self.untried = self.partitions.unwrap_or_default() as usize;
        self.is_untried = vec![true; self.untried];
    }

    /// Whether it is the producer's first for its partition. A broker takes any sequence number from
    /// a producer that it does not know, so if that one failed, the next would be written before it.
    #[inline]
    pub fn is_first(&mut self, record: &Record) -> bool {
        if self.untried == 0 {
            return false;
        }
        let hashed = || {
            murmur2::murmur2(record.key.unwrap_or_default(), murmur2::KAFKA_SEED) & i32::MAX as u32
        };
        let partition = record.partition.map_or_else(hashed, |partition| partition as u32);
        let index = partition as usize % self.is_untried.len();
        let is_first = std::mem::take(&mut self.is_untried[index]);
        self.untried -= usize::from(is_first);
        is_first
    }

    /// Whether all that is in flight must be acknowledged first, so that no batch is too large.
    #[inline]
    pub fn overflows(&mut self, record: &Record) -> bool {
        let Some(window) = self.window else { return false };
        let size = record.size() + FRAMING_BYTES;
        let overflows = self.in_window + size > window;
        self.in_window = if overflows { size } else { self.in_window + size };
        overflows
    }

    /// A batch of this many records and bytes was too large.
    pub fn narrow(&mut self, records: usize, bytes: usize) {
        let half = (bytes + records * FRAMING_BYTES) / 2;
        self.window = Some(self.window.map_or(half, |window| window.min(half)));
    }

    /// The brokers have refused this very record.
    pub fn strike(&mut self, record: &Record, code: Code) {
        let (size, are_keyless) = (record.size(), record.key.is_none());
        let earlier = self.strikes.take().filter(|strikes| strikes.code == code);
        let mut strikes =
            earlier.unwrap_or(Strikes { code, count: 0, last: Instant::now(), size, are_keyless });
        (strikes.count, strikes.last) = (strikes.count + 1, Instant::now());
        (strikes.size, strikes.are_keyless) =
            (strikes.size.min(size), strikes.are_keyless && are_keyless);
        self.strikes = Some(strikes);
    }

    pub fn strike_out(&mut self, record: &Record, code: Code) {
        (0..STRIKES).for_each(|_| self.strike(record, code));
    }

    /// Why the brokers are sure to refuse it. A compressed record's size says nothing.
    #[inline]
    pub fn known_refusal(&self, record: &Record, compresses: bool) -> Option<Code> {
        let strikes = self.strikes.as_ref().filter(|strikes| strikes.count >= STRIKES)?;
        let is_alike = match strikes.code {
            Code::TopicAuthorizationFailed => true,
            Code::MessageSizeTooLarge => !compresses && record.size() >= strikes.size,
            Code::InvalidRecord => {
                strikes.are_keyless && record.key.is_none() && self.is_compacted == Some(true)
            }
            _ => false,
        };
        (is_alike && strikes.last.elapsed() < STRIKE_TIME).then_some(strikes.code)
    }
}
