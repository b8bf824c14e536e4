//! A record with its topic, and the event that it was made from.

use rdkafka::message::{Header as KafkaHeader, OwnedHeaders};
use serde::{Deserialize, Serialize};
use walfeed_client::Lsn;

use crate::output::Header;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct TopicId(pub(super) u32);

/// An event's place in its transaction, which is the same when it is sent again. Outside one, `seq`
/// is 0 and `commit_lsn` is where the stream is.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    pub commit_lsn: Lsn,
    pub seq: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Table,
    /// Any role can emit one, so none may stop the stream.
    Message,
    /// One for the state topic. It has no event.
    State,
}

#[derive(Clone, Copy)]
pub struct Origin<'a> {
    pub kind: Kind,
    pub event: &'a [u8],
    pub position: Position,
}

#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub topic: TopicId,
    /// `None` leaves the choice to the partitioner.
    pub partition: Option<i32>,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    /// From [`encode_headers`].
    pub headers: &'a [u8],
    pub origin: Origin<'a>,
}

/// Stands for a length where there are no bytes at all.
const ABSENT: u32 = u32::MAX;

impl<'a> Record<'a> {
    /// What counts towards Kafka's limits, less the few bytes of framing.
    #[inline]
    pub fn size(&self) -> usize {
        [self.key, self.value, Some(self.headers)].iter().flatten().map(|bytes| bytes.len()).sum()
    }

    #[inline]
    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        let Origin { kind, event, position } = self.origin;
        const FIXED_BYTES: usize = 41;
        out.reserve_exact(FIXED_BYTES + self.size() + event.len());
        out.push(kind as u8);
        out.extend(self.topic.0.to_ne_bytes());
        out.extend(self.partition.unwrap_or(-1).to_ne_bytes());
        out.extend(position.commit_lsn.0.to_ne_bytes());
        out.extend(position.seq.to_ne_bytes());
        [self.key, self.value, Some(self.headers), Some(event)]
            .into_iter()
            .for_each(|bytes| put(out, bytes));
    }

    pub(super) fn decode(mut bytes: &'a [u8]) -> Option<Self> {
        let bytes = &mut bytes;
        let kind = [Kind::Table, Kind::Message, Kind::State]
            [usize::from(u8::from_ne_bytes(fixed(bytes)?))];
        let topic = TopicId(u32::from_ne_bytes(fixed(bytes)?));
        let partition = Some(i32::from_ne_bytes(fixed(bytes)?)).filter(|&partition| partition >= 0);
        let commit_lsn = Lsn(u64::from_ne_bytes(fixed(bytes)?));
        let position = Position { commit_lsn, seq: u64::from_ne_bytes(fixed(bytes)?) };
        let (key, value, headers, event) =
            (take(bytes)?, take(bytes)?, take(bytes)??, take(bytes)??);
        Some(Self {
            topic,
            partition,
            key,
            value,
            headers,
            origin: Origin { kind, event, position },
        })
    }

    #[inline]
    pub(super) fn kafka_headers(&self) -> Option<OwnedHeaders> {
        let (mut rest, mut headers) = (self.headers, None);
        while let (Some(Some(name)), Some(value)) = (take(&mut rest), take(&mut rest)) {
            let header = KafkaHeader { key: &String::from_utf8_lossy(name), value };
            headers = Some(headers.unwrap_or_else(OwnedHeaders::new).insert(header));
        }
        headers
    }
}

#[inline]
pub fn encode_headers(headers: &[Header]) -> Vec<u8> {
    let mut out = Vec::new();
    for (name, value) in headers {
        put(&mut out, Some(name.as_bytes()));
        put(&mut out, *value);
    }
    out
}

#[inline]
fn put(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    out.extend(bytes.map_or(ABSENT, |bytes| bytes.len() as u32).to_ne_bytes());
    out.extend_from_slice(bytes.unwrap_or_default());
}

fn take<'a>(bytes: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match u32::from_ne_bytes(fixed(bytes)?) {
        ABSENT => Some(None),
        len => bytes.split_off(..len as usize).map(Some),
    }
}

fn fixed<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}
