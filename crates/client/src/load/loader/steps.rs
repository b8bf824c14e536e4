//! When a job takes its next step, and so where each chunk is placed in the stream.

use std::time::{Duration, Instant};

use super::job::{Job, Reading, Stage, Step};
use super::{Boundary, Loader};
use crate::error::{Error, Result, one_line};
use crate::event::{Event, TableName};
use crate::load::chunks::{Chunks, Header, Message, Request};
use crate::load::{exported, extension, whole};
use crate::sink::Sink;
use crate::sink::entry::Progress;

/// How long a pause waits for the source before it looks at the stream again.
const GLANCE: Duration = Duration::from_millis(1);
/// How soon a request to stop is seen.
const TICK: Duration = Duration::from_millis(100);

impl Loader<'_> {
    pub(super) fn work_at(&mut self, boundary: Boundary, sink: &mut impl Sink) -> Result<()> {
        if self.job.is_none() && self.may_begin(boundary.position()) {
            self.job = self.next_job(sink)?;
        }
        while self.step(Some(boundary), sink)? {}
        Ok(())
    }

    /// For before a transaction that writes to the table.
    pub(super) fn finish_piece(&mut self, sink: &mut impl Sink) -> Result<()> {
        while self.job.as_ref().is_some_and(|job| job.unfinished_piece().is_some()) {
            self.client.control.stop.check()?;
            self.step(None, sink)?;
        }
        Ok(())
    }

    fn next_job(&mut self, sink: &mut impl Sink) -> Result<Option<Job>> {
        let Some(name) = self.next_table() else { return Ok(None) };
        if self.tables.get(&name).is_some_and(|entry| entry.is_loading())
            && !sink.can_resume_load(&name)?
        {
            self.tables.restart(&name);
            self.hear_from(sink)?;
        }
        let entry = self.tables.get(&name).cloned().unwrap_or_default();
        let (partition, cursor) = match (&entry.load, entry.progress()) {
            (None, _) => (entry.added.first().copied(), entry.added_cursor.clone()),
            (_, progress) => (None, progress.and_then(|progress| progress.cursor.clone())),
        };
        let stage = match entry.progress().filter(|progress| progress.cursor.is_none()) {
            Some(progress) => Stage::Finishing { rows: progress.rows, is_piece: false },
            None => match self.start_reading(&name, partition, cursor, sink) {
                Ok(chunks) => {
                    let (permitted, is_asking, header, has_key) = Default::default();
                    Stage::Reading(Reading { chunks, permitted, is_asking, header, has_key })
                }
                Err(error) if error.is_transient => {
                    return self.fail(&name, &error, sink).map(|()| None);
                }
                Err(error) => return Err(error.about(format_args!("could not load table {name}"))),
            },
        };
        let scanned = entry.progress().map_or(0, |progress| progress.scanned);
        let meter = self.client.control.reporter().begin_rows(
            "loading",
            &one_line(&format!("table {name}")),
            scanned,
        );
        self.last = Some(name.clone());
        Ok(Some(Job { name, partition, stage, next_turn: Instant::now(), meter }))
    }

    fn start_reading(
        &mut self,
        name: &TableName,
        partition: Option<u32>,
        cursor: Option<String>,
        sink: &mut impl Sink,
    ) -> Result<Chunks> {
        let (mut connection, settings) = (self.connection()?, &self.client.settings);
        if !extension::has_functions(&mut connection)? {
            if !self.keeps_copy || settings.is_incremental() {
                extension::require_functions(&mut connection, "a load")?;
            }
            // Creating a slot waits for every open transaction, and a sink that writes to the
            // source's cluster may have one.
            sink.sync()?;
            self.client.control.info(
                "taking a snapshot for a reload; all tables wait for the source's open transactions, \
                 as they would not with version 1.1.0 of the extension",
            );
            let snapshot = exported::Snapshot::take(&self.client.database)?;
            let (name, options) = (name.clone(), settings.options.clone());
            return Ok(Chunks::of_piece(move |send| whole::read(snapshot, &name, options, send)));
        }
        let (max_rows, patience) =
            (self.throttle.chunk_rows(settings.chunk_rows), self.retries.patience);
        let options = self.arguments.clone();
        let request =
            Request { name: name.clone(), partition, cursor, max_rows, patience, options };
        Ok(Chunks::start(connection, self.spare.clone(), request))
    }

    /// Without a boundary, the stream waits for the job. Returns whether another step may follow.
    fn step(&mut self, boundary: Option<Boundary>, sink: &mut impl Sink) -> Result<bool> {
        let Some(mut job) = self.job.take() else { return Ok(false) };
        let start = Instant::now();
        let is_streams_turn =
            matches!(boundary, Some(Boundary::Before { .. })) && start < job.next_turn;
        let stage = std::mem::replace(&mut job.stage, Stage::Preparing(Vec::new()));
        let step = match (stage, boundary) {
            (Stage::Reading(reading), Some(boundary)) => {
                self.read(&mut job, reading, boundary, sink)?
            }
            (stage @ Stage::Reading(_), None) => Step::Later(stage),
            (stage, _) if is_streams_turn => Step::Later(stage),
            (Stage::Preparing(relation), _) => {
                match self.prepare(&job, Event::new(&relation)?, sink)? {
                    true => Step::End,
                    false => Step::Later(Stage::Preparing(relation)),
                }
            }
            (Stage::Piece(chunks, header, progress), _) => {
                let timeout = match boundary {
                    Some(Boundary::Before { .. }) => Duration::ZERO,
                    Some(Boundary::Pause(_)) => GLANCE,
                    None => TICK,
                };
                match (boundary.is_none() || self.throttle.allows()).then(|| chunks.next(timeout)) {
                    Some(Ok(Some(Message::Batch(batch)))) => {
                        self.write_piece(&mut job, (chunks, header, progress), batch, sink)?
                    }
                    Some(Err(error)) => Step::Failed(error),
                    _ => Step::Later(Stage::Piece(chunks, header, progress)),
                }
            }
            (Stage::Finishing { rows, is_piece }, _) => self.finish(&job, rows, is_piece, sink)?,
        };
        if !is_streams_turn {
            job.next_turn = Instant::now() + start.elapsed();
        }
        let is_again = matches!(step, Step::Again(_));
        match step {
            Step::Again(stage) | Step::Later(stage) => self.job = Some(Job { stage, ..job }),
            Step::End => {}
            Step::Failed(error) => self.fail(&job.name, &error, sink)?,
        }
        self.hear_from(sink).map(|()| is_again)
    }

    fn read(
        &mut self,
        job: &mut Job,
        mut reading: Reading,
        boundary: Boundary,
        sink: &mut impl Sink,
    ) -> Result<Step> {
        let depth = if self.throttle.is_limited() { 1 } else { 2 };
        while reading.permitted < depth && self.throttle.allows() {
            reading.chunks.permit();
            reading.permitted += 1;
        }
        let is_pause = matches!(boundary, Boundary::Pause(_));
        while reading.header.is_none() {
            // Whether a chunk that is being read sees this transaction, only its header can tell.
            let message = match (is_pause, reading.is_asking) {
                (false, true) => self.await_message(&reading.chunks)?.map(Some),
                (true, _) if reading.permitted > 0 => reading.chunks.next(GLANCE),
                _ => reading.chunks.next(Duration::ZERO),
            };
            match message {
                Ok(Some(Message::Header(header))) => reading.header = Some(header),
                Ok(Some(_)) => reading.is_asking = true,
                Ok(None) => return Ok(Step::Later(Stage::Reading(reading))),
                Err(error) => return Ok(Step::Failed(error)),
            }
        }
        let is_due = |header: &mut Header| match boundary {
            Boundary::Before { xid, .. } if !header.snapshot.sees(xid) => true,
            _ => boundary.position() >= header.lsn,
        };
        let Some(header) = reading.header.take_if(is_due) else {
            return Ok(Step::Later(Stage::Reading(reading)));
        };
        if self.awaits_writers(&job.name)
            && !header.snapshot.follows(*self.horizon.get_or_insert(header.next_xid))
        {
            let cause = "a transaction that was open when its selection changed has not ended";
            return Ok(Step::Failed(Error::new(cause).transient()));
        }
        if header.restarts {
            self.tables.restart(&job.name);
            return sink.end_load_step(self.tables.take_changes()).map(|()| Step::End);
        }
        let batch = match self.await_message(&reading.chunks)? {
            Ok(Message::Batch(batch)) => batch,
            Ok(_) => return Err(Error::new("a chunk has two beginnings")),
            Err(error) => return Ok(Step::Failed(error)),
        };
        self.retries.forget(&job.name);
        self.read_until = header.lsn;
        if header.table_id.is_none() {
            return self.omit(&job.name, sink).map(|()| Step::End);
        }
        (reading.permitted, reading.is_asking) = (reading.permitted.saturating_sub(1), false);
        let progress = self.tables.get(&job.name).and_then(|entry| entry.progress().cloned());
        if progress.is_none() && job.partition.is_none() {
            let relation = batch
                .events
                .iter()
                .next()
                .ok_or_else(|| Error::new("a table was not described"))?;
            if !self.prepare(job, relation, sink)? {
                return Ok(Step::Later(Stage::Preparing(relation.json().into())));
            }
            self.begin_load(job, &header, sink)?;
        }
        if header.whole {
            return self.write_piece(
                job,
                (reading.chunks, header, Progress::default()),
                batch,
                sink,
            );
        }
        // The source reads on while the sink is at work.
        if !self.throttle.is_limited() {
            reading.chunks.permit();
            reading.permitted += 1;
        }
        reading.has_key = true;
        Ok(match self.write_chunk(job, &header, progress.unwrap_or_default(), batch, sink)? {
            Some(step) => step,
            // At a pause the stream has its turn first, and the chunk after this one is not due yet.
            None if is_pause => Step::Later(Stage::Reading(reading)),
            None => Step::Again(Stage::Reading(reading)),
        })
    }

    /// The outer error is a request to stop.
    fn await_message(&self, chunks: &Chunks) -> Result<Result<Message>> {
        loop {
            self.client.control.stop.check()?;
            if let Some(message) = chunks.next(TICK).transpose() {
                return Ok(message);
            }
        }
    }
}
