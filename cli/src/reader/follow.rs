//! The loop of one connection: when to flush, when to sync and confirm, and when to end.

use std::thread;
use std::time::{Duration, Instant};

use super::assemble::Assembler;
use super::confirm::Confirmer;
use super::stream::{Message, Stream};
use super::{Arguments, Event, Sink};
use crate::error::Result;
use crate::lsn::Lsn;
use crate::stop;

/// A pause of this length in the stream makes the sink flush.
const PAUSE: Duration = Duration::from_millis(2);
/// A stream with no pause makes it flush this often.
const FLUSH_INTERVAL: Duration = Duration::from_millis(50);
/// The least time between syncs, which is also how soon a signal is seen.
const TICK: Duration = Duration::from_millis(100);
/// The time between syncs when the stream has no pause, or nothing but keepalives.
const SYNC_INTERVAL: Duration = Duration::from_secs(1);

pub enum Ending {
    CaughtUp,
    Stopped,
}

pub struct Follower<'a, S> {
    stream: Stream,
    sink: &'a mut S,
    assembler: Assembler,
    durable: Lsn,
    unflushed_since: Option<Instant>,
    last_sync: Instant,
}

impl<'a, S: Sink> Follower<'a, S> {
    /// The slot is at `confirmed`, the stream was asked for from `start`, the sink is at `held`.
    pub fn new(
        stream: Stream,
        sink: &'a mut S,
        arguments: &Arguments,
        confirmed: Lsn,
        start: Lsn,
        held: Lsn,
    ) -> Self {
        Self {
            stream,
            sink,
            assembler: Assembler::new(arguments, Confirmer::new(confirmed, start), held),
            durable: Lsn::default(),
            unflushed_since: None,
            last_sync: Instant::now(),
        }
    }

    pub fn run(mut self, goal: Option<Lsn>) -> Result<Ending> {
        let ending = loop {
            let reached = self.assembler.confirmer.reached();
            if goal.is_some_and(|goal| reached >= goal) && self.sink.is_complete() {
                break Ending::CaughtUp;
            }
            if stop::is_requested() {
                break Ending::Stopped;
            }
            self.step()?;
        };
        self.sink.abandon()?;
        self.sync()?;
        while !self.is_settled() {
            thread::sleep(PAUSE * 5);
            self.sync()?;
        }
        self.stream.close()?;
        Ok(ending)
    }

    fn step(&mut self) -> Result<()> {
        let patience = if self.unflushed_since.is_some() { PAUSE } else { TICK };
        let message = match self.stream.next(patience) {
            Ok(message) => message,
            // What came before the error is good, and need not come again.
            Err(error) => {
                self.sink.abandon()?;
                self.sink.sync()?;
                return Err(error);
            }
        };
        let now = Instant::now();
        match &message {
            Some(Message::Events(batch)) => {
                self.unflushed_since.get_or_insert(now);
                for line in batch.lines() {
                    self.assembler.accept(Event::new(line)?, self.sink)?;
                }
            }
            &Some(Message::Keepalive { position, wants_reply }) => {
                self.assembler.confirmer.keepalive(position);
                if wants_reply {
                    self.sync()?;
                    self.stream.reply(position);
                }
            }
            None => {}
        }
        // The server sends a keepalive when it has caught up.
        let has_paused = !matches!(message, Some(Message::Events(_)));
        if has_paused {
            self.sink.reach(self.assembler.confirmer.reached())?;
        }
        if self
            .unflushed_since
            .is_some_and(|since| message.is_none() || now - since >= FLUSH_INTERVAL)
        {
            self.unflushed_since = None;
            self.sink.flush()?;
        }
        let interval = if has_paused && !self.is_settled() { TICK } else { SYNC_INTERVAL };
        if now - self.last_sync >= interval {
            self.sync()?;
        }
        Ok(())
    }

    fn sync(&mut self) -> Result<()> {
        self.durable = self.sink.sync()?;
        if let Some(position) = self.assembler.confirmer.advance(self.durable) {
            let position = self.sink.before_confirming(position)?;
            self.stream.confirm(position);
        }
        self.last_sync = Instant::now();
        Ok(())
    }

    fn is_settled(&self) -> bool {
        self.assembler.confirmer.is_settled(self.durable)
    }
}
