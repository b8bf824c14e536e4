//! What a job's steps give to the sink, and record of its progress.

use walfeed_core::Buffer;
use walfeed_core::json::{self, Escapes};

use super::Loader;
use super::job::{Job, Stage, Step};
use crate::error::{Error, Result, one_line};
use crate::event::{Body, Event, TableName};
use crate::load::chunks::{Batch, Chunks, Header};
use crate::sink::Sink;
use crate::sink::entry::{Ahead, Progress, Reason};

impl Loader<'_> {
    pub(super) fn prepare(
        &mut self,
        job: &Job,
        relation: Event,
        sink: &mut impl Sink,
    ) -> Result<bool> {
        let Body::Relation(relation) = relation.body() else {
            return Err(Error::new("a table was not described"));
        };
        // The sink checks the key of the mask `hash` by it, before it alters anything.
        sink.recall_relation(relation.clone())?;
        sink.prepare_load(relation, self.tables.reason(&job.name))
    }

    pub(super) fn begin_load(
        &mut self,
        job: &Job,
        header: &Header,
        sink: &mut impl Sink,
    ) -> Result<()> {
        let reason = self.tables.reason(&job.name);
        if reason != Reason::First {
            let note = format!("reloading table {} at {}", job.name, header.lsn);
            self.client.control.info(one_line(&note));
        }
        self.tables
            .update(&job.name, |entry| (entry.table_id, entry.ahead) = (header.table_id, None));
        self.write(Event::new(&marker("load_begin", &job.name, "reason", reason))?, sink)
    }

    /// `None` if more chunks follow.
    pub(super) fn write_chunk(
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
    pub(super) fn write_piece(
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

    fn write(&self, event: Event, sink: &mut impl Sink) -> Result<()> {
        self.client.control.status.events(event.op()).add_one();
        sink.write(event)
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
                _ => self.write(event, sink)?,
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

    pub(super) fn finish(
        &mut self,
        job: &Job,
        rows: u64,
        is_piece: bool,
        sink: &mut impl Sink,
    ) -> Result<Step> {
        let is_finished = sink.finish_load(&job.name)?;
        if is_finished {
            self.write(Event::new(&marker("load_end", &job.name, "rows", rows))?, sink)?;
            self.tables.update(&job.name, |entry| entry.load = None);
        }
        sink.end_load_step(self.tables.take_changes())?;
        Ok(if is_finished { Step::End } else { Step::Later(Stage::Finishing { rows, is_piece }) })
    }

    pub(super) fn omit(&mut self, name: &TableName, sink: &mut impl Sink) -> Result<()> {
        if self.tables.reason(name) == Reason::Request && !self.keeps_copy {
            self.client.control.warn(one_line(&format!(
                "no table is sent under the name {name}, so it cannot be loaded. Its schema is \
                 public unless given, and a partition goes by the name that its events have."
            )));
        }
        self.tables.remove(name);
        sink.omit_load(name)?;
        sink.end_load_step(self.tables.take_changes())
    }

    pub(super) fn fail(
        &mut self,
        name: &TableName,
        error: &Error,
        sink: &mut impl Sink,
    ) -> Result<()> {
        self.client.control.stop.check()?;
        let Some(cause) = self.retries.fail(name, error) else { return Ok(()) };
        self.client
            .control
            .warn(one_line(&format!("table {name} is stale, and cannot be loaded: {cause}")));
        sink.fail_load(name, &cause)
    }
}

fn marker(op: &str, name: &TableName, field: &str, value: impl serde::Serialize) -> Vec<u8> {
    Buffer::collect(|out| {
        let text = |out: &mut _, text| json::string(out, text, Escapes::LineBreaks);
        out.extend(format!(r#"{{"op":"{op}","schema":"#).as_bytes());
        text(out, &name.schema);
        out.extend(br#","table":"#);
        text(out, &name.table);
        out.extend(format!(r#","{field}":{}}}"#, serde_json::json!(value)).as_bytes());
    })
}
