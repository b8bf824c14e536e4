//! The replication protocol. A thread of its own sends the status, so the server does not time out
//! however long a sink blocks.

use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use super::Arguments;
use crate::error::{Error, Result};
use crate::lsn::Lsn;
use crate::pq::{Awaiting, Chunk, Connection, Received, identifier, wait_for_input};
use crate::wait::lock;

const STATUS_INTERVAL: Duration = Duration::from_secs(1);
const WAIT_FOR_GOODBYE: Duration = Duration::from_secs(3);
const DATA_HEADER_BYTES: usize = 25;
/// Waking the reader for each small message costs the server more than sending it. So after one,
/// the reader lets a few gather, for less time than they need to fill the socket.
const SMALL_MESSAGE_BYTES: usize = 2048;
const GATHERING_TIME: Duration = Duration::from_micros(400);

pub struct Stream {
    shared: Arc<Mutex<Shared>>,
    socket: OwnedFd,
    last_was_small: bool,
    /// From when the connection runs dry until more comes.
    awaiting: Option<Awaiting>,
}

struct Shared {
    connection: Connection,
    confirmed: Lsn,
}

pub enum Message {
    Events(Batch),
    Keepalive { position: Lsn, wants_reply: bool },
}

pub struct Batch(Chunk);

impl Message {
    /// No unit that it ends, and no position that it tells of, lies beyond this.
    pub fn position(&self) -> Lsn {
        match self {
            Self::Events(Batch(chunk)) => {
                Lsn(chunk[1..].first_chunk().copied().map_or(0, u64::from_be_bytes))
            }
            Self::Keepalive { position, .. } => *position,
        }
    }
}

impl Batch {
    pub fn lines(&self) -> impl Iterator<Item = &[u8]> {
        let (bytes, mut start) = (&self.0[DATA_HEADER_BYTES..], 0);
        let ends = memchr::memchr_iter(b'\n', bytes).chain([bytes.len()]);
        ends.map(move |end| &bytes[std::mem::replace(&mut start, end + 1)..end])
    }
}

impl Stream {
    /// The server begins at `start` or at the slot's position, whichever is later.
    pub fn start(connection: Connection, arguments: &Arguments, start: Lsn) -> Result<Self> {
        let batching = arguments.option("batch-bytes").is_none().then_some(("batch-bytes", "64kB"));
        let options = arguments.options.iter().map(|(name, value)| (&**name, &**value));
        let command = start_command(&arguments.slot, start, options.chain(batching));
        Self::open(connection, arguments, &command)
    }

    /// Confirms a position after the stream has failed. The server is asked to begin past the end
    /// of the log, so that it replays no transaction and cannot meet the same error.
    pub fn confirm_alone(
        connection: Connection,
        arguments: &Arguments,
        position: Lsn,
    ) -> Result<()> {
        const PAST_THE_END: Lsn = Lsn(u64::MAX >> 1);
        let command = start_command(&arguments.slot, PAST_THE_END, [("format", "1")].into_iter());
        let mut stream = Self::open(connection, arguments, &command)?;
        stream.confirm(position);
        stream.close()
    }

    fn open(mut connection: Connection, arguments: &Arguments, command: &str) -> Result<Self> {
        let timeout = limit_wal_sender_timeout(&mut connection, arguments.receive_timeout())?;
        let interval = timeout.map_or(STATUS_INTERVAL, |timeout| STATUS_INTERVAL.min(timeout / 4));
        connection.start_streaming(command)?;
        let socket = connection.socket()?;
        let shared = Arc::new(Mutex::new(Shared { connection, confirmed: Lsn::default() }));
        let weak = Arc::downgrade(&shared);
        thread::spawn(move || keep_answering(&weak, interval));
        Ok(Self { shared, socket, last_was_small: false, awaiting: None })
    }

    /// `None` if nothing came in time.
    pub fn next(&mut self, patience: Duration) -> Result<Option<Message>> {
        loop {
            let received = lock(&self.shared).connection.receive()?;
            match received {
                Received::Data(chunk) => {
                    self.awaiting = None;
                    self.last_was_small = chunk.len() < SMALL_MESSAGE_BYTES;
                    return decode(chunk).map(Some);
                }
                Received::NothingYet if std::mem::take(&mut self.last_was_small) => {
                    thread::sleep(GATHERING_TIME);
                }
                Received::NothingYet if wait_for_input(&self.socket, patience) => {
                    self.awaiting = None
                }
                Received::NothingYet => {
                    if self.awaiting.is_none() {
                        self.awaiting = lock(&self.shared).connection.awaiting();
                    }
                    return Ok(None);
                }
                Received::End => {
                    lock(&self.shared).connection.finish_copy()?;
                    return Err(Error::new("the server is shutting down").transient());
                }
            }
        }
    }

    pub fn confirm(&mut self, position: Lsn) {
        let mut shared = lock(&self.shared);
        shared.confirmed = position;
        shared.send_status(position, position, false);
    }

    /// A server that is shutting down waits until all it sent is flushed, or, if the reader names
    /// no flushed position, received. So this lets it go without confirming anything more.
    pub fn reply(&mut self, received: Lsn) {
        let mut shared = lock(&self.shared);
        let flushed = if shared.confirmed >= received { shared.confirmed } else { Lsn::default() };
        shared.send_status(received, flushed, false);
    }

    /// Waits briefly for the server to take in the last status and let go of the slot.
    pub fn close(self) -> Result<()> {
        lock(&self.shared).connection.end_sending()?;
        drop(self.shared);
        // The server's end of the socket closes when its process has gone.
        let (start, mut ignored) = (Instant::now(), [0; 8192]);
        while start.elapsed() < WAIT_FOR_GOODBYE {
            if wait_for_input(&self.socket, WAIT_FOR_GOODBYE / 10)
                && matches!(rustix::io::read(&self.socket, &mut ignored), Ok(0) | Err(_))
            {
                break;
            }
        }
        Ok(())
    }
}

impl Shared {
    /// A failure is left for the next read to find, along with the server's reason.
    fn send_status(&mut self, received: Lsn, flushed: Lsn, wants_reply: bool) {
        let epoch = SystemTime::UNIX_EPOCH + Duration::from_secs(946_684_800);
        let now = epoch.elapsed().unwrap_or_default().as_micros() as u64;
        let mut status = vec![b'r'];
        status.extend([received.0, flushed.0, flushed.0, now].map(u64::to_be_bytes).as_flattened());
        status.push(wants_reply.into());
        let _ = self.connection.send(&status).and_then(|()| self.connection.flush());
    }
}

/// It asks for a keepalive in return: a server that is working through other tables' changes would
/// not otherwise say how far it has come.
fn keep_answering(shared: &Weak<Mutex<Shared>>, interval: Duration) {
    loop {
        thread::sleep(interval);
        let Some(shared) = shared.upgrade() else { return };
        let mut shared = lock(&shared);
        let confirmed = shared.confirmed;
        shared.send_status(confirmed, confirmed, true);
    }
}

/// A walsender that is working through a transaction reads our status only after half of this
/// setting, and one whose network has failed keeps the slot for the whole of it. So it must not be
/// longer than our own timeout. Returns what it is now.
fn limit_wal_sender_timeout(
    connection: &mut Connection,
    limit: Option<Duration>,
) -> Result<Option<Duration>> {
    let setting = "SELECT setting FROM pg_catalog.pg_settings WHERE name = 'wal_sender_timeout'";
    let own = Duration::from_millis(connection.execute(setting)?.one()?.parse(0)?);
    let own = Some(own).filter(|own| !own.is_zero());
    let Some(limit) = limit.filter(|&limit| own.is_none_or(|own| own > limit)) else {
        return Ok(own);
    };
    connection.execute(&format!("SET wal_sender_timeout = {}", limit.as_millis()))?;
    Ok(Some(limit))
}

fn decode(chunk: Chunk) -> Result<Message> {
    match *chunk {
        [b'w', ..] if chunk.len() > DATA_HEADER_BYTES => Ok(Message::Events(Batch(chunk))),
        [b'k', a, b, c, d, e, f, g, h, .., reply] => Ok(Message::Keepalive {
            position: Lsn(u64::from_be_bytes([a, b, c, d, e, f, g, h])),
            wants_reply: reply != 0,
        }),
        _ => Err(Error::new("unexpected message in the replication stream")),
    }
}

/// Unlike SQL, this language has no backslash escapes.
fn start_command<'a>(
    slot: &str,
    start: Lsn,
    options: impl Iterator<Item = (&'a str, &'a str)>,
) -> String {
    let options: Vec<_> = options
        .map(|(name, value)| format!("{} '{}'", identifier(name), value.replace('\'', "''")))
        .collect();
    let slot = identifier(slot);
    format!("START_REPLICATION SLOT {slot} LOGICAL {start} ({})", options.join(", "))
}
