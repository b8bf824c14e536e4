//! The load of one table, or of one attached partition, from its first chunk to `load_end`.

use std::time::{Duration, Instant};

use walfeed_core::Lsn;

use super::throttle::Throttle;
use super::{Boundary, Loader};
use crate::control::LoadProgress;
use crate::error::{Error, Result, one_line};
use crate::event::{Body, Event, TableName};
use crate::load::chunks::{Batch, Chunks, Header, Message, Request};
use crate::load::entry::{Ahead, Progress, Reason};
use crate::sink::Sink;

/// How long a pause waits for the source before it looks at the stream again.
const GLANCE: Duration = Duration::from_millis(1);
/// How soon a request to stop is seen.
const TICK: Duration = Duration::from_millis(100);

pub struct Job {
    pub name: TableName,
    partition: Option<u32>,
    stage: Stage,
    /// After work that no snapshot paces, the stream gets as much time, unless it pauses.
    next_turn: Instant,
    meter: Box<dyn LoadProgress>,
}

enum Stage {
    /// The sink is getting ready for rows of this `relation` event.
    Preparing(Vec<u8>),
    Reading(Reading),
    /// The table has no key, and its rows are coming. They are those of this snapshot.
    Piece(Chunks, Header, Progress),
    /// All rows have come, this many, and the sink is removing the others.
    Finishing {
        rows: u64,
        is_piece: bool,
    },
}

struct Reading {
    chunks: Chunks,
    /// How many chunks it may read that have not been placed.
    permitted: usize,
    is_asking: bool,
    /// Of the next chunk.
    header: Option<Header>,
    has_key: bool,
}

/// What a step came to.
enum Step {
    /// Another may follow at the same boundary.
    Again(Stage),
    Later(Stage),
    /// The job ends. If its table has work left, another takes that up.
    End,
    Failed(Error),
}

impl Job {
    pub fn may_be_piece(&self) -> bool {
        !matches!(
            &self.stage,
            Stage::Reading(Reading { has_key: true, .. })
                | Stage::Finishing { is_piece: false, .. }
        )
    }

    pub fn unfinished_piece(&self) -> Option<&TableName> {
        matches!(self.stage, Stage::Piece(..) | Stage::Finishing { is_piece: true, .. })
            .then_some(&self.name)
    }

    pub fn is_busy(&self, reached: Lsn, throttle: &Throttle) -> bool {
        match &self.stage {
            Stage::Reading(Reading { header: Some(header), .. }) => reached >= header.lsn,
            Stage::Reading(Reading { permitted: 0, .. }) | Stage::Piece(..) => throttle.allows(),
            _ => true,
        }
    }
}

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
            None => match self.connection() {
                Ok(connection) => {
                    let request = Request {
                        name: name.clone(),
                        partition,
                        cursor,
                        max_rows: self.throttle.chunk_rows(self.client.settings.chunk_rows),
                        patience: self.retries.patience,
                        options: self.arguments.clone(),
                    };
                    let chunks = Chunks::start(connection, self.spare.clone(), request);
                    Stage::Reading(Reading {
                        chunks,
                        permitted: 0,
                        is_asking: false,
                        header: None,
                        has_key: false,
                    })
                }
                Err(error) if error.is_transient => {
                    return self.fail(&name, &error, sink).map(|()| None);
                }
                Err(error) => return Err(error.about(format_args!("could not load table {name}"))),
            },
        };
        let scanned = entry.progress().map_or(0, |progress| progress.scanned);
        let meter =
            self.client.control.reporter().begin_load(&one_line(&format!("table {name}")), scanned);
        self.last = Some(name.clone());
        Ok(Some(Job { name, partition, stage, next_turn: Instant::now(), meter }))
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
        if header.table_id.is_none() {
            return self.omit(&job.name, sink).map(|()| Step::End);
        }
        (reading.permitted, reading.is_asking) = (reading.permitted - 1, false);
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

    fn reason(&self, name: &TableName) -> Reason {
        let load = self.tables.get(name).and_then(|entry| entry.load.as_ref());
        load.map_or(Reason::Resync, |load| load.reason)
    }

    fn prepare(&mut self, job: &Job, relation: Event, sink: &mut impl Sink) -> Result<bool> {
        let Body::Relation(relation) = relation.body() else {
            return Err(Error::new("a table was not described"));
        };
        // The sink checks the key of the mask `hash` by it, before it alters anything.
        sink.recall_relation(relation.clone())?;
        sink.prepare_load(relation, self.reason(&job.name))
    }

    fn begin_load(&mut self, job: &Job, header: &Header, sink: &mut impl Sink) -> Result<()> {
        let reason = self.reason(&job.name);
        if reason != Reason::First {
            let note = format!("reloading table {} at {}", job.name, header.lsn);
            self.client.control.info(one_line(&note));
        }
        self.tables
            .update(&job.name, |entry| (entry.table_id, entry.ahead) = (header.table_id, None));
        write_marker(sink, "load_begin", &job.name, "reason", reason)
    }

    /// `None` if more chunks follow.
    fn write_chunk(
        &mut self,
        job: &mut Job,
        header: &Header,
        mut progress: Progress,
        batch: Batch,
        sink: &mut impl Sink,
    ) -> Result<Option<Step>> {
        self.tables.run_ahead(&job.name, Ahead { until: header.lsn, snapshot: None });
        self.tell_of_settling(sink)?;
        self.write_batch(job, &batch, &mut progress, sink)?;
        let (rows, is_last) = (progress.rows, progress.cursor.is_none());
        self.tables.update(&job.name, |entry| match (&mut entry.load, job.partition) {
            (Some(load), None) => load.progress = Some(progress),
            _ => {
                entry.added.retain(|&each| !is_last || Some(each) != job.partition);
                entry.added_cursor = progress.cursor;
            }
        });
        if is_last && job.partition.is_none() {
            return self.finish(job, rows, false, sink).map(Some);
        }
        sink.end_load_step(self.tables.take_changes()).map(|()| is_last.then_some(Step::End))
    }

    /// The entry shows no progress, since a piece cannot be resumed.
    fn write_piece(
        &mut self,
        job: &mut Job,
        (chunks, header, mut progress): (Chunks, Header, Progress),
        batch: Batch,
        sink: &mut impl Sink,
    ) -> Result<Step> {
        self.tell_of_settling(sink)?;
        self.write_batch(job, &batch, &mut progress, sink)?;
        if batch.footer.is_none() {
            sink.end_load_step(self.tables.take_changes())?;
            return Ok(Step::Later(Stage::Piece(chunks, header, progress)));
        }
        self.tables
            .run_ahead(&job.name, Ahead { until: header.lsn, snapshot: Some(header.snapshot) });
        self.finish(job, progress.rows, true, sink)
    }

    fn write_batch(
        &mut self,
        job: &mut Job,
        batch: &Batch,
        progress: &mut Progress,
        sink: &mut impl Sink,
    ) -> Result<()> {
        let shows_relations = self.client.settings.options.is_on("relations");
        for event in batch.events.iter() {
            match event.body() {
                Body::Relation(relation) if !shows_relations => sink.recall_relation(relation)?,
                _ => sink.write(event)?,
            }
        }
        // Only a chunk's footer has the rows that a filter held back.
        let footer = batch.footer.as_ref().filter(|footer| footer.next.is_some());
        let scanned = footer.map_or(batch.rows, |footer| footer.scanned);
        (progress.rows, progress.scanned) =
            (progress.rows + batch.rows, progress.scanned + scanned);
        progress.cursor = footer.and_then(|footer| footer.next.clone());
        self.throttle.count(scanned);
        batch.estimated_rows.into_iter().for_each(|rows| job.meter.set_estimated_rows(rows));
        job.meter.count_rows(scanned);
        Ok(())
    }

    fn finish(
        &mut self,
        job: &Job,
        rows: u64,
        is_piece: bool,
        sink: &mut impl Sink,
    ) -> Result<Step> {
        let is_finished = sink.finish_load(&job.name)?;
        if is_finished {
            write_marker(sink, "load_end", &job.name, "rows", rows)?;
            self.tables.update(&job.name, |entry| entry.load = None);
        }
        sink.end_load_step(self.tables.take_changes())?;
        Ok(if is_finished { Step::End } else { Step::Later(Stage::Finishing { rows, is_piece }) })
    }

    fn omit(&mut self, name: &TableName, sink: &mut impl Sink) -> Result<()> {
        if self.reason(name) == Reason::Request && !self.keeps_copy {
            self.client.control.warn(one_line(&format!(
                "no table is sent under the name {name}, so it cannot be loaded. Its schema is \
                 public unless given, and a partition goes by the name that its events have."
            )));
        }
        self.tables.remove(name);
        sink.omit_load(name)?;
        sink.end_load_step(self.tables.take_changes())
    }

    fn fail(&mut self, name: &TableName, error: &Error, sink: &mut impl Sink) -> Result<()> {
        self.client.control.stop.check()?;
        let Some(cause) = self.retries.fail(name, error) else { return Ok(()) };
        self.client
            .control
            .warn(one_line(&format!("table {name} is stale, and cannot be loaded: {cause}")));
        sink.fail_load(name, &cause)
    }
}

fn write_marker(
    sink: &mut impl Sink,
    op: &str,
    name: &TableName,
    field: &str,
    value: impl serde::Serialize,
) -> Result<()> {
    let json = walfeed_core::Buffer::collect(|out| {
        let text = |out: &mut _, text| {
            walfeed_core::json::string(out, text, walfeed_core::json::Escapes::LineBreaks)
        };
        out.extend(format!(r#"{{"op":"{op}","schema":"#).as_bytes());
        text(out, &name.schema);
        out.extend(br#","table":"#);
        text(out, &name.table);
        out.extend(format!(r#","{field}":{}}}"#, serde_json::json!(value)).as_bytes());
    });
    sink.write(Event::new(&json)?)
}
