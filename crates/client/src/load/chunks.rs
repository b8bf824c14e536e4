//! Reads a table's chunks in a thread of its own, so that the source works on the next one while the
//! sink takes the last.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use serde::Deserialize;
use walfeed_core::Lsn;

use super::extension;
use crate::error::{Error, Result};
use crate::event::{Event, EventBuffer, Op, TableName};
use crate::mutex::lock;
use crate::pq::{Connection, literal};
use crate::sink::visibility::Snapshot;

/// A table that comes in one piece is passed on in batches of at most this size.
const BATCH_BYTES: usize = 1 << 20;
/// Room for the messages of two chunks, so that neither keeps its transaction open for the reader.
const CHANNEL_SIZE: usize = 8;

/// Where the connection rests between tables.
pub type Spare = Arc<Mutex<Option<Connection>>>;

pub struct Request {
    pub name: TableName,
    pub partition: Option<u32>,
    pub cursor: Option<String>,
    pub max_rows: u64,
    /// How long a chunk may wait for a commit to become visible.
    pub patience: Duration,
    /// As the arguments of a function.
    pub options: Arc<str>,
}

#[derive(Deserialize)]
pub struct Header {
    pub snapshot: Snapshot,
    /// Every commit that the snapshot sees is before this.
    pub lsn: Lsn,
    /// Every transaction that has written so far has an earlier id.
    pub next_xid: u64,
    /// `None` if no table is selected under the name.
    pub table_id: Option<u32>,
    /// Whether it is all of a table that has no key.
    pub whole: bool,
    /// Whether the request's cursor or partition was of no use.
    pub restarts: bool,
}

#[derive(Deserialize)]
pub struct Footer {
    pub next: Option<String>,
    pub scanned: u64,
}

#[derive(Default)]
pub struct Batch {
    /// `relation` and `read` events.
    pub events: EventBuffer,
    pub rows: u64,
    /// Present in a chunk's last batch.
    pub footer: Option<Footer>,
    /// Of the whole table. It comes once, with the first batch that others follow.
    pub estimated_rows: Option<u64>,
}

impl Batch {
    /// Returns whether a piece should be passed on now.
    pub fn add(&mut self, event: Event, max_rows: u64) -> bool {
        self.rows += u64::from(event.op() == Op::Read);
        self.events.push(event);
        self.rows >= max_rows || self.events.bytes() >= BATCH_BYTES
    }
}

pub enum Message {
    /// It is sent before the source is asked. So a chunk for which this has not come yet will see
    /// every transaction that has been received.
    Asking,
    Header(Header),
    Batch(Batch),
}

/// To drop it ends the thread, after the chunk that it is reading.
pub struct Chunks {
    messages: Receiver<Result<Message>>,
    permits: Sender<()>,
}

impl Chunks {
    pub fn start(connection: Connection, spare: Spare, request: Request) -> Self {
        let (sender, messages) = mpsc::sync_channel(CHANNEL_SIZE);
        let (permits, permitted) = mpsc::channel();
        let worker = Worker { request, sender, spare, has_estimated: false };
        thread::spawn(move || worker.run(connection, &permitted));
        Self { messages, permits }
    }

    /// For one piece that `read` sends, under a snapshot that has been taken already.
    pub fn of_piece(
        read: impl FnOnce(&dyn Fn(Message) -> Result<()>) -> Result<()> + Send + 'static,
    ) -> Self {
        let (sender, messages) = mpsc::sync_channel(CHANNEL_SIZE);
        // The snapshot has been taken, so this must be there before the stream goes on.
        _ = sender.send(Ok(Message::Asking));
        thread::spawn(move || {
            let outcome = read(&|message| send(&sender, message));
            outcome.err().into_iter().for_each(|error| _ = sender.send(Err(error)));
        });
        Self { messages, permits: mpsc::channel().0 }
    }

    /// Lets it read one more chunk, if there is one.
    pub fn permit(&self) {
        _ = self.permits.send(());
    }

    /// `None` if nothing came in time.
    pub fn next(&self, timeout: Duration) -> Result<Option<Message>> {
        match self.messages.recv_timeout(timeout) {
            Ok(message) => message.map(Some),
            Err(RecvTimeoutError::Timeout) => Ok(None),
            Err(RecvTimeoutError::Disconnected) => {
                Err(Error::new("the reading of chunks has ended early"))
            }
        }
    }
}

struct Worker {
    request: Request,
    sender: SyncSender<Result<Message>>,
    spare: Spare,
    has_estimated: bool,
}

impl Worker {
    /// The connection is put back before the last message, so that the next table finds it.
    fn run(mut self, mut connection: Connection, permitted: &Receiver<()>) {
        let mut last = None;
        while last.is_none() && permitted.recv().is_ok() {
            match self.read(&mut connection) {
                Ok(batch) if self.request.cursor.is_some() => _ = self.send(Message::Batch(batch)),
                Ok(batch) => last = Some(Ok(Message::Batch(batch))),
                Err(error) if error.sqlstate.is_some() && connection.is_alive() => {
                    last = Some(Err(error))
                }
                Err(error) => return drop(self.sender.send(Err(error))),
            }
        }
        *lock(&self.spare) = Some(connection);
        last.into_iter().for_each(|message| _ = self.sender.send(message));
    }

    /// Returns the chunk's last batch.
    fn read(&mut self, connection: &mut Connection) -> Result<Batch> {
        let Request { name, partition, cursor, max_rows, patience, options } = &self.request;
        let partition = partition.map_or("NULL".into(), |oid| literal(&oid.to_string()));
        let query = format!(
            "SELECT walfeed.read_chunk({}, {}, {partition}, {}, {max_rows}, {options})",
            literal(&name.schema),
            literal(&name.table),
            cursor.as_deref().map_or("NULL".into(), literal),
        );
        let setting = format!("SET LOCAL lock_timeout = {};", patience.as_millis());
        let (mut batch, mut is_whole, mut table_id) = (Batch::default(), false, None);
        self.send(Message::Asking)?;
        connection.copy_events(&setting, &query, |event: Event| {
            match event.op() {
                Op::Unknown if event.op_name() == b"chunk_begin" => {
                    let header: Header = event.parse()?;
                    (is_whole, table_id) = (header.whole, header.table_id);
                    return self.send(Message::Header(header));
                }
                Op::Unknown => batch.footer = Some(event.parse()?),
                _ if batch.add(event, *max_rows) && is_whole => {
                    self.send(Message::Batch(std::mem::take(&mut batch)))?;
                }
                _ => {}
            }
            Ok(())
        })?;
        let footer = batch.footer.as_ref().ok_or_else(|| Error::new("a chunk has no end"))?;
        self.request.cursor = footer.next.clone();
        if let Some(table) = table_id.filter(|_| footer.next.is_some() && !self.has_estimated) {
            let table = format!("SELECT {}::oid", self.request.partition.unwrap_or(table));
            (batch.estimated_rows, self.has_estimated) =
                (Some(extension::estimate(connection, &table)?), true);
        }
        Ok(batch)
    }

    fn send(&self, message: Message) -> Result<()> {
        send(&self.sender, message)
    }
}

fn send(sender: &SyncSender<Result<Message>>, message: Message) -> Result<()> {
    sender.send(Ok(message)).map_err(|_| Error::new("the load was given up"))
}
