//! Sends statements (in libpq's pipeline mode) and COPY data from a thread of its own, so that the next
//! batch is prepared while the target works on the last.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::thread;

use walfeed_client::error::{Error, Result};
use walfeed_client::pq::Connection;

const MAX_AWAITED: usize = 500;
const MAX_PREPARED: usize = 1000;
/// With this much unsent, further work waits.
const MAX_UNSENT_BYTES: usize = 1 << 20;
const BINARY_COPY_HEADER: &[u8] = b"PGCOPY\n\xFF\r\n\0\0\0\0\0\0\0\0\0";

/// SQL, and its binary parameters.
pub type Statement = (String, Vec<Vec<u8>>);

pub enum Work {
    Statement(Arc<Statement>),
    /// The COPY stays open, so that more rows for the same statement join it.
    Copy {
        sql: String,
        is_binary: bool,
        rows: Vec<u8>,
    },
}

/// What some work has led to, if anything: the first row that it returned, or an error.
pub type Outcome<T> = (T, Result<[String; 3]>);

/// Each piece of work has a tag `T`, which comes back with its outcome.
pub struct Sender<T> {
    /// `None` while the thread has it.
    state: Option<Box<State<T>>>,
    orders: mpsc::Sender<Order<T>>,
    replies: Receiver<Reply<T>>,
    unsent_bytes: usize,
    has_failed: bool,
}

enum Order<T> {
    Take(Box<State<T>>),
    Send(T, Work),
    GiveBack,
}

enum Reply<T> {
    Sent(usize),
    /// The work since an error is dropped.
    HasFailed,
    State(Box<State<T>>),
}

struct State<T> {
    connection: Connection,
    mode: Mode<T>,
    /// The names of the prepared statements, by their SQL.
    prepared: HashMap<String, String>,
    outcomes: Vec<Outcome<T>>,
    has_failed: bool,
}

enum Mode<T> {
    Plain,
    /// With each statement's tag, and whether the result of its preparation comes first.
    Pipeline(Vec<(T, bool)>),
    Copy(T, String),
}

impl<T: Clone + Send + 'static> Sender<T> {
    pub fn new(connection: Connection) -> Self {
        let (prepared, outcomes, has_failed) = Default::default();
        let state = State { connection, mode: Mode::Plain, prepared, outcomes, has_failed };
        let ((orders, inbox), (outbox, replies)) = (mpsc::channel(), mpsc::channel());
        thread::spawn(move || serve(&inbox, &outbox));
        Self { state: Some(state.into()), orders, replies, unsent_bytes: 0, has_failed: false }
    }

    /// Returns false if earlier work has failed, which [`Self::finish`] then tells of.
    pub fn send(&mut self, tag: T, work: Work) -> bool {
        self.state.take().into_iter().for_each(|state| _ = self.orders.send(Order::Take(state)));
        while self.unsent_bytes > MAX_UNSENT_BYTES && !self.has_failed {
            self.note(self.replies.recv().unwrap_or(Reply::HasFailed));
        }
        self.unsent_bytes += work.bytes();
        !self.has_failed && self.orders.send(Order::Send(tag, work)).is_ok()
    }

    /// Whether the target is about to run out of work.
    pub fn is_idle(&mut self) -> bool {
        while let Ok(reply) = self.replies.try_recv() {
            self.note(reply);
        }
        self.unsent_bytes == 0 || self.has_failed
    }

    fn note(&mut self, reply: Reply<T>) {
        match reply {
            Reply::Sent(bytes) => self.unsent_bytes -= bytes,
            _ => self.has_failed = true,
        }
    }

    /// Waits until the target has done all the work. An error is the last outcome.
    pub fn finish(&mut self) -> Result<Vec<Outcome<T>>> {
        if self.state.is_none() {
            _ = self.orders.send(Order::GiveBack);
            let given = |reply| if let Reply::State(state) = reply { Some(state) } else { None };
            self.state = self.replies.iter().find_map(given);
            (self.unsent_bytes, self.has_failed) = (0, false);
        }
        Ok(std::mem::take(&mut self.state()?.outcomes))
    }

    /// Comes after [`Self::finish`].
    pub fn connection(&mut self) -> Result<&mut Connection> {
        Ok(&mut self.state()?.connection)
    }

    pub fn into_connection(self) -> Result<Connection> {
        self.state.map(|state| state.connection).ok_or_else(ended)
    }

    /// The name of a statement that the caller runs by EXECUTE. Its one parameter is text.
    pub fn prepare(&mut self, sql: &str) -> Result<String> {
        let State { connection, prepared, .. } = self.state()?;
        if !prepared.contains_key(sql) {
            let name = format!("s{}", prepared.len());
            connection.execute(&format!("PREPARE {name} (text) AS {sql}"))?;
            prepared.insert(sql.into(), name);
        }
        Ok(prepared[sql].clone())
    }

    fn state(&mut self) -> Result<&mut State<T>> {
        self.state.as_deref_mut().ok_or_else(ended)
    }
}

fn ended() -> Error {
    Error::new("the sending of rows has ended early")
}

/// When the `Sender` is dropped, this ends and closes the connection.
fn serve<T: Clone>(orders: &Receiver<Order<T>>, replies: &mpsc::Sender<Reply<T>>) -> Option<()> {
    while let Order::Take(mut state) = orders.recv().ok()? {
        while let Order::Send(tag, work) = orders.recv().ok()? {
            if !state.has_failed {
                let sent = state.send(&tag, &work);
                state.note_failure(sent);
            }
            replies
                .send(if state.has_failed { Reply::HasFailed } else { Reply::Sent(work.bytes()) })
                .ok()?;
        }
        let collected = if state.has_failed { Ok(()) } else { state.collect() };
        state.note_failure(collected);
        state.has_failed = false;
        replies.send(Reply::State(state)).ok()?;
    }
    None
}

impl Work {
    fn bytes(&self) -> usize {
        match self {
            Self::Statement(it) => it.0.len() + it.1.iter().map(Vec::len).sum::<usize>(),
            Self::Copy { rows, .. } => rows.len(),
        }
    }
}

impl<T: Clone> State<T> {
    fn note_failure(&mut self, outcome: std::result::Result<(), (T, Error)>) {
        if let Err((tag, error)) = outcome {
            self.outcomes.push((tag, Err(error)));
            (self.has_failed, self.mode) = (true, Mode::Plain);
        }
    }

    fn send(&mut self, tag: &T, work: &Work) -> std::result::Result<(), (T, Error)> {
        let joins = match (&self.mode, work) {
            (Mode::Pipeline(awaited), Work::Statement(_)) => {
                awaited.len() < MAX_AWAITED && self.prepared.len() < MAX_PREPARED
            }
            (Mode::Copy(_, open), Work::Copy { sql, .. }) => open == sql,
            _ => false,
        };
        if !joins {
            self.collect()?;
        }
        let sent = match work {
            Work::Statement(statement) => self.queue(tag, statement),
            Work::Copy { sql, is_binary, rows } => self.copy(tag, sql, *is_binary, rows),
        };
        sent.map_err(|error| (tag.clone(), error))
    }

    fn queue(&mut self, tag: &T, (sql, parameters): &Statement) -> Result<()> {
        if matches!(self.mode, Mode::Plain) {
            if self.prepared.len() >= MAX_PREPARED {
                self.connection.execute("DEALLOCATE ALL")?;
                self.prepared.clear();
            }
            self.connection.enter_pipeline()?;
            self.mode = Mode::Pipeline(Vec::new());
        }
        let is_new = !self.prepared.contains_key(sql);
        if is_new {
            let name = format!("s{}", self.prepared.len());
            self.connection.queue_prepare(&name, sql)?;
            self.prepared.insert(sql.clone(), name);
        }
        if let Mode::Pipeline(awaited) = &mut self.mode {
            awaited.push((tag.clone(), is_new));
        }
        self.connection.queue_prepared(&self.prepared[sql], parameters)
    }

    fn copy(&mut self, tag: &T, sql: &str, is_binary: bool, rows: &[u8]) -> Result<()> {
        if matches!(self.mode, Mode::Plain) {
            self.connection.execute(sql)?;
            self.mode = Mode::Copy(tag.clone(), sql.into());
            if is_binary {
                self.connection.send(BINARY_COPY_HEADER)?;
            }
        }
        // The server reads a message whole before it begins on it, and libpq copies it.
        rows.chunks(64 << 10).try_for_each(|piece| self.connection.send(piece))
    }

    fn collect(&mut self) -> std::result::Result<(), (T, Error)> {
        let connection = &mut self.connection;
        match std::mem::replace(&mut self.mode, Mode::Plain) {
            Mode::Plain => Ok(()),
            Mode::Copy(tag, _) => connection
                .end_sending()
                .and_then(|()| connection.finish_copy())
                .map_err(|error| (tag, error)),
            Mode::Pipeline(awaited) => {
                let Some((first, _)) = awaited.first().cloned() else { return Ok(()) };
                connection.sync_pipeline().map_err(|error| (first.clone(), error))?;
                for (tag, is_new) in awaited {
                    let prepared = if is_new { connection.next_result().map(drop) } else { Ok(()) };
                    match prepared.and_then(|()| connection.next_result()) {
                        Ok(rows) => self.outcomes.extend(rows.iter().next().map(|row| {
                            (
                                tag,
                                Ok(std::array::from_fn(|at| {
                                    rows.has_column(at)
                                        .then(|| row.get(at))
                                        .flatten()
                                        .unwrap_or_default()
                                        .into()
                                })),
                            )
                        })),
                        Err(error) => return Err((tag, error)),
                    }
                }
                connection.exit_pipeline().map_err(|error| (first, error))
            }
        }
    }
}
