//! The loop of one connection: when to flush, when to sync and confirm, and when to end.

use std::thread;
use std::time::{Duration, Instant};

use super::assemble::Assembler;
use super::stall::Stall;
use super::stream::{Message, Stream};
use super::timeline::Timeline;
use super::{Event, Sink};
use crate::error::{Error, Result};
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
/// How long a server that is shutting down is kept waiting for the sink. `pg_upgrade` refuses a slot
/// that has anything left to send.
const WAIT_AT_SHUTDOWN: Duration = Duration::from_secs(5);

pub enum Ending {
    CaughtUp,
    Stopped,
}

/// How far a connection came, however it ended.
pub struct Outcome {
    pub ending: Result<Ending>,
    pub timeline: u32,
    pub reached: Lsn,
    /// The last position that was fit to confirm. After an error, the server may not have read it.
    pub to_confirm: Option<Lsn>,
}

pub struct Follower<'a, S> {
    stream: Stream,
    sink: &'a mut S,
    assembler: Assembler,
    timeline: Timeline,
    stall: Stall,
    durable: Lsn,
    to_confirm: Option<Lsn>,
    unflushed_since: Option<Instant>,
    last_sync: Instant,
}

impl<'a, S: Sink> Follower<'a, S> {
    pub fn new(
        stream: Stream,
        sink: &'a mut S,
        assembler: Assembler,
        timeline: Timeline,
        stall: Stall,
    ) -> Self {
        let (durable, to_confirm, unflushed_since) = Default::default();
        let last_sync = Instant::now();
        Self {
            stream,
            sink,
            assembler,
            timeline,
            stall,
            durable,
            to_confirm,
            unflushed_since,
            last_sync,
        }
    }

    pub fn run(mut self, goal: Option<Lsn>) -> Outcome {
        let followed = self.follow(goal).map_err(|error| self.keep_what_came_before(error));
        let (timeline, reached) = (self.timeline.number, self.assembler.confirmer.reached());
        let ending = followed.and_then(|ending| self.stream.close().map(|()| ending));
        Outcome { ending, timeline, reached, to_confirm: self.to_confirm }
    }

    fn follow(&mut self, goal: Option<Lsn>) -> Result<Ending> {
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
        self.settle(Duration::MAX).map(|()| ending)
    }

    /// What came before the error is good, and need not come again. Returns the error that comes
    /// first in the log: the sink may fail on a unit that it had only buffered.
    fn keep_what_came_before(&mut self, mut error: Error) -> Error {
        if error.is_transient {
            match self.sink.abandon().and_then(|()| self.sink.sync()) {
                Ok(_) => return error,
                Err(earlier) if earlier.is_transient => return earlier,
                Err(earlier) => error = earlier,
            }
        }
        let durable = match self.sink.salvage() {
            Ok(durable) => durable,
            Err(_) if stop::is_requested() => return error,
            Err(earlier) if earlier.is_transient => return earlier,
            Err(earlier) => {
                error = earlier;
                self.sink.salvage().unwrap_or_default()
            }
        };
        // The first error is the one to report. Whatever is not confirmed comes again.
        _ = self.advance(durable);
        error
    }

    fn step(&mut self) -> Result<()> {
        let patience = if self.unflushed_since.is_some() { PAUSE } else { TICK };
        let message = self.stream.next(patience)?;
        if let Some(message) = &message
            && self.timeline.changes_by(message.position())?
        {
            self.sink.enter_timeline(self.timeline.number)?;
        }
        let now = Instant::now();
        match &message {
            Some(Message::Events(batch)) => {
                self.unflushed_since.get_or_insert(now);
                self.stall.note_progress(now);
                for line in batch.lines() {
                    self.assembler.accept(Event::new(line)?, self.sink)?;
                }
            }
            &Some(Message::Keepalive { position, wants_reply }) => {
                self.assembler.confirmer.keepalive(position);
                self.stall.note_keepalive(position, now);
                if wants_reply {
                    self.settle(WAIT_AT_SHUTDOWN)?;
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

    /// Syncs until the sink has every whole unit, or the time is up.
    fn settle(&mut self, patience: Duration) -> Result<()> {
        let start = Instant::now();
        self.sync()?;
        while !self.is_settled() && start.elapsed() < patience {
            thread::sleep(PAUSE * 5);
            self.sync()?;
        }
        Ok(())
    }

    fn sync(&mut self) -> Result<()> {
        self.durable = self.sink.sync()?;
        if let Some(position) = self.advance(self.durable)? {
            self.stream.confirm(position);
        }
        self.last_sync = Instant::now();
        Ok(())
    }

    /// The position to confirm, if it has moved.
    fn advance(&mut self, durable: Lsn) -> Result<Option<Lsn>> {
        let Some(position) = self.assembler.confirmer.advance(durable) else { return Ok(None) };
        self.to_confirm = Some(self.sink.before_confirming(position)?);
        Ok(self.to_confirm)
    }

    fn is_settled(&self) -> bool {
        self.assembler.confirmer.is_settled(self.durable)
    }
}
