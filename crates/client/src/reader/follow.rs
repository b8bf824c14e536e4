//! The loop of one connection: when to flush, when to sync and confirm, and when to end.

use std::thread;
use std::time::{Duration, Instant};

use walfeed_core::Lsn;

use super::assemble::Assembler;
use super::protocol::Message;
use super::stall::Stall;
use super::stream::Stream;
use super::timeline::Timeline;
use crate::control::Control;
use crate::error::{Error, Result};
use crate::event::Event;
use crate::sink::Sink;

/// A pause of this length in the stream makes the sink flush.
const PAUSE: Duration = Duration::from_millis(2);
/// A stream with no pause makes it flush this often.
const FLUSH_INTERVAL: Duration = Duration::from_millis(50);
/// The least time between syncs, which is also how soon a request to stop is seen.
const TICK: Duration = Duration::from_millis(100);
/// The time between syncs when the stream has no pause, or nothing but keepalives.
const SYNC_INTERVAL: Duration = Duration::from_secs(1);
/// How long a server that is shutting down is kept waiting for the sink. `pg_upgrade` refuses a
/// slot that has anything left to send.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

pub enum Ending {
    /// With an error if a table could not be loaded.
    CaughtUp(Result<()>),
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
    assembler: Assembler<'a>,
    timeline: Timeline,
    stall: Stall,
    control: &'a Control,
    durable: Lsn,
    to_confirm: Option<Lsn>,
    unflushed_since: Option<Instant>,
    /// Since the last flush.
    has_caught_up: bool,
    last_sync: Instant,
}

impl<'a, S: Sink> Follower<'a, S> {
    pub fn new(
        stream: Stream,
        sink: &'a mut S,
        assembler: Assembler<'a>,
        timeline: Timeline,
        stall: Stall,
        control: &'a Control,
    ) -> Self {
        let (durable, to_confirm, unflushed_since, has_caught_up) = Default::default();
        let last_sync = Instant::now();
        Self {
            stream,
            sink,
            assembler,
            timeline,
            stall,
            control,
            durable,
            to_confirm,
            unflushed_since,
            has_caught_up,
            last_sync,
        }
    }

    pub fn run(mut self, end_position: Option<Lsn>) -> Outcome {
        let followed = self.follow(end_position).map_err(|error| self.salvage(error));
        let (timeline, reached) =
            (self.timeline.number, self.assembler.delivery.confirmer.reached());
        let ending = followed.and_then(|ending| self.stream.close().map(|()| ending));
        Outcome { ending, timeline, reached, to_confirm: self.to_confirm }
    }

    fn follow(&mut self, end_position: Option<Lsn>) -> Result<Ending> {
        let ending = loop {
            let reached = self.assembler.delivery.confirmer.reached();
            if end_position.is_some_and(|end| reached >= end)
                && self.assembler.delivery.is_complete(self.sink)?
            {
                break Ending::CaughtUp(self.assembler.delivery.loader.check());
            }
            if self.control.stop.is_requested() {
                break Ending::Stopped;
            }
            self.step()?;
        };
        self.sink.abandon()?;
        self.sync_all(Duration::MAX).map(|()| ending)
    }

    /// Makes the units before an error durable, so that they need not come again. The sink may fail
    /// on one that it had only buffered; that error is earlier in the WAL, and is returned instead.
    fn salvage(&mut self, mut error: Error) -> Error {
        if error.is_transient {
            match self.sink.abandon().and_then(|()| self.sink.sync()) {
                Ok(_) => return error,
                Err(earlier) if earlier.is_transient => return earlier,
                Err(earlier) => error = earlier,
            }
        }
        let durable = match self.sink.salvage() {
            Ok(durable) => durable,
            Err(_) if self.control.stop.is_requested() => return error,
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
        self.control.status.note_work();
        let timeout = match self.unflushed_since {
            _ if self.assembler.delivery.is_busy() => Duration::ZERO,
            Some(_) => PAUSE,
            None => TICK,
        };
        let data = match self.stream.next(timeout) {
            // All that the server sent before its error is to be delivered.
            Err(error) if !error.is_transient => {
                return self.assembler.delivery.release(self.sink).and(Err(error));
            }
            data => data?,
        };
        let message = data.as_deref().map(Message::decode).transpose()?;
        if let Some(message) = message
            && self.timeline.changes_by(message.position())?
        {
            self.sink.enter_timeline(self.timeline.number)?;
        }
        let now = Instant::now();
        match message {
            Some(Message::XLogData { events, .. }) => {
                self.unflushed_since.get_or_insert(now);
                self.stall.note_progress(now);
                for line in events.iter() {
                    self.assembler.accept(Event::new(line)?, self.sink)?;
                }
            }
            Some(Message::Keepalive { position, wants_reply }) => {
                self.assembler.delivery.pause(Some(position), self.sink)?;
                self.stall.note_keepalive(position, now);
                self.control.status.lag().hear_from_source(now);
                if wants_reply {
                    self.sync_all(SHUTDOWN_TIMEOUT)?;
                    self.stream.reply(position);
                }
            }
            None => self.assembler.delivery.pause(None, self.sink)?,
        }
        // The server sends a keepalive when it has caught up.
        let has_paused = !matches!(message, Some(Message::XLogData { .. }));
        self.has_caught_up |= matches!(message, Some(Message::Keepalive { .. }));
        let is_due = |since| message.is_none() || now - since >= FLUSH_INTERVAL;
        if self.unflushed_since.is_some_and(is_due)
            && (self.has_caught_up || S::FLUSHES_WHILE_BEHIND)
        {
            (self.unflushed_since, self.has_caught_up) = (None, false);
            self.sink.flush()?;
        }
        let interval = if has_paused && !self.is_all_durable() { TICK } else { SYNC_INTERVAL };
        if now - self.last_sync >= interval {
            self.sync()?;
        }
        Ok(())
    }

    /// Syncs until the sink has every whole unit, or the time is up.
    fn sync_all(&mut self, timeout: Duration) -> Result<()> {
        let start = Instant::now();
        self.sync()?;
        while !self.is_all_durable() && start.elapsed() < timeout {
            thread::sleep(PAUSE * 5);
            self.sync()?;
        }
        Ok(())
    }

    fn sync(&mut self) -> Result<()> {
        self.durable = self.sink.sync()?;
        self.unflushed_since.take_if(|_| {
            !S::FLUSHES_WHILE_BEHIND
                && self.assembler.delivery.confirmer.is_all_durable(self.durable)
        });
        if let Some(position) = self.advance(self.durable)? {
            self.stream.confirm(position);
        }
        let delivery = &mut self.assembler.delivery;
        self.control.status.lag().deliver(delivery.confirmer.complete_until(self.durable));
        delivery.loader.count_tables(self.sink);
        self.last_sync = Instant::now();
        Ok(())
    }

    /// The position to confirm, if it has moved.
    fn advance(&mut self, durable: Lsn) -> Result<Option<Lsn>> {
        let Some(position) = self.assembler.delivery.confirmer.advance(durable) else {
            return Ok(None);
        };
        self.to_confirm = Some(self.sink.before_confirming(position)?);
        Ok(self.to_confirm)
    }

    fn is_all_durable(&self) -> bool {
        self.assembler.delivery.confirmer.is_all_durable(self.durable)
    }
}
