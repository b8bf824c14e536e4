//! The messages of PostgreSQL's streaming replication protocol.

use std::time::{Duration, SystemTime};

use walfeed_core::Lsn;

use crate::error::{Error, Result};
use crate::pq::identifier;

/// The type byte, two positions and a timestamp.
const XLOG_DATA_HEADER_BYTES: usize = 25;
/// From the Unix epoch to PostgreSQL's, 2000-01-01.
const POSTGRES_EPOCH: Duration = Duration::from_secs(946_684_800);

#[derive(Clone, Copy)]
pub enum Message<'a> {
    XLogData { position: Lsn, events: Lines<'a> },
    Keepalive { position: Lsn, wants_reply: bool },
}

/// One or more events, with line breaks between them.
#[derive(Clone, Copy)]
pub struct Lines<'a>(&'a [u8]);

impl<'a> Message<'a> {
    #[inline]
    pub fn decode(bytes: &'a [u8]) -> Result<Self> {
        let unexpected = || Error::new("unexpected message in the replication stream");
        let position = bytes.get(1..).and_then(<[u8]>::first_chunk).ok_or_else(unexpected)?;
        let position = Lsn(u64::from_be_bytes(*position));
        match (bytes[0], &bytes[9..]) {
            (b'w', _) if bytes.len() > XLOG_DATA_HEADER_BYTES => {
                Ok(Self::XLogData { position, events: Lines(&bytes[XLOG_DATA_HEADER_BYTES..]) })
            }
            (b'k', [.., reply]) => Ok(Self::Keepalive { position, wants_reply: *reply != 0 }),
            _ => Err(unexpected()),
        }
    }

    /// No position that the message mentions lies beyond this.
    pub fn position(self) -> Lsn {
        let (Self::XLogData { position, .. } | Self::Keepalive { position, .. }) = self;
        position
    }
}

impl<'a> Lines<'a> {
    pub fn iter(self) -> impl Iterator<Item = &'a [u8]> {
        let (bytes, mut start) = (self.0, 0);
        let ends = memchr::memchr_iter(b'\n', bytes).chain([bytes.len()]);
        ends.map(move |end| &bytes[std::mem::replace(&mut start, end + 1)..end])
    }
}

/// A standby status update. `flushed` is what advances a logical slot.
pub(super) fn status_update(received: Lsn, flushed: Lsn, wants_reply: bool) -> Vec<u8> {
    let now = (SystemTime::UNIX_EPOCH + POSTGRES_EPOCH).elapsed().unwrap_or_default();
    let fields = [received.0, flushed.0, flushed.0, now.as_micros() as u64];
    let mut message = vec![b'r'];
    message.extend(fields.map(u64::to_be_bytes).as_flattened());
    message.push(wants_reply.into());
    message
}

pub(super) fn start_command<'a>(
    slot: &str,
    start: Lsn,
    options: impl Iterator<Item = (&'a str, &'a str)>,
) -> String {
    // Unlike SQL, the replication grammar has no backslash escapes.
    let options: Vec<_> = options
        .map(|(name, value)| format!("{} '{}'", identifier(name), value.replace('\'', "''")))
        .collect();
    let slot = identifier(slot);
    format!("START_REPLICATION SLOT {slot} LOGICAL {start} ({})", options.join(", "))
}
