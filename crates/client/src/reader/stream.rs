//! A connection after `START_REPLICATION`. A thread of its own sends status updates, so that
//! `wal_sender_timeout` does not expire however long a sink blocks.

use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::{Duration, Instant};

use walfeed_core::Lsn;

use super::protocol::{start_command, status_update};
use crate::error::{Error, Result};
use crate::mutex::lock;
use crate::options::PluginOptions;
use crate::pq::{Awaiting, Connection, CopyData, OBJECT_IN_USE, Received, wait_for_input};
use crate::settings::Settings;

const STATUS_INTERVAL: Duration = Duration::from_secs(1);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);
/// Waking the reader for each small message costs the server more than sending it. So after one,
/// the reader lets a few gather, for less time than they need to fill the socket.
const SMALL_MESSAGE_BYTES: usize = 2048;
const GATHERING_TIME: Duration = Duration::from_micros(400);

pub struct Stream {
    shared: Arc<Mutex<Shared>>,
    socket: OwnedFd,
    last_was_small: bool,
    /// Held from when there is nothing to read until more comes, so that the watchdog counts
    /// silence.
    awaiting: Option<Awaiting>,
}

struct Shared {
    connection: Connection,
    confirmed: Lsn,
}

impl Stream {
    /// The server begins at `start` or at the slot's position, whichever is later.
    pub fn start(
        connection: Connection,
        settings: &Settings,
        options: &PluginOptions,
        start: Lsn,
    ) -> Result<Self> {
        let batching = options.get("batch-bytes").is_none().then_some(("batch-bytes", "64kB"));
        let command = start_command(&settings.slot, start, options.iter().chain(batching));
        Self::open(connection, settings, &command)
    }

    /// Confirms a position after the stream has failed. The server is asked to begin past the end
    /// of the log, so that it replays no transaction and cannot meet the same error.
    pub fn confirm_only(connection: Connection, settings: &Settings, position: Lsn) -> Result<()> {
        const PAST_THE_END: Lsn = Lsn(u64::MAX >> 1);
        let command = start_command(&settings.slot, PAST_THE_END, [("format", "1")].into_iter());
        let mut stream = Self::open(connection, settings, &command)?;
        stream.confirm(position);
        stream.close()
    }

    fn open(mut connection: Connection, settings: &Settings, command: &str) -> Result<Self> {
        let timeout = limit_wal_sender_timeout(&mut connection, settings.receive_timeout)?;
        let interval = timeout.map_or(STATUS_INTERVAL, |timeout| STATUS_INTERVAL.min(timeout / 4));
        connection.start_streaming(command).map_err(|error| error.taken_if(OBJECT_IN_USE))?;
        let socket = connection.socket()?;
        let shared = Arc::new(Mutex::new(Shared { connection, confirmed: Lsn::default() }));
        let weak = Arc::downgrade(&shared);
        thread::spawn(move || send_status_regularly(&weak, interval));
        Ok(Self { shared, socket, last_was_small: false, awaiting: None })
    }

    /// The next message, or `None` if none came in time.
    pub fn next(&mut self, timeout: Duration) -> Result<Option<CopyData>> {
        loop {
            let received = lock(&self.shared).connection.receive()?;
            match received {
                Received::Data(data) => {
                    self.awaiting = None;
                    self.last_was_small = data.len() < SMALL_MESSAGE_BYTES;
                    return Ok(Some(data));
                }
                Received::NothingYet if std::mem::take(&mut self.last_was_small) => {
                    thread::sleep(GATHERING_TIME);
                }
                Received::NothingYet if wait_for_input(&self.socket, timeout) => {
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

    /// Answers a keepalive without confirming anything more. At shutdown, `WalSndDone` waits until
    /// the client has flushed all that was sent, or, if it reports no flush position, received it.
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
        while start.elapsed() < CLOSE_TIMEOUT {
            if wait_for_input(&self.socket, CLOSE_TIMEOUT / 10)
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
        let status = status_update(received, flushed, wants_reply);
        let _ = self.connection.send(&status).and_then(|()| self.connection.flush());
    }
}

/// Each update asks for a keepalive in reply. A walsender that is working through unselected
/// changes would not otherwise say how far it has come.
fn send_status_regularly(shared: &Weak<Mutex<Shared>>, interval: Duration) {
    loop {
        thread::sleep(interval);
        let Some(shared) = shared.upgrade() else { return };
        let mut shared = lock(&shared);
        let confirmed = shared.confirmed;
        shared.send_status(confirmed, confirmed, true);
    }
}

/// Lowers the setting to our own timeout, and returns its value. A walsender that is replaying a
/// large transaction reads our status only after half of it (`WalSndWriteData`), and one whose
/// network has failed keeps the slot for the whole of it.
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
