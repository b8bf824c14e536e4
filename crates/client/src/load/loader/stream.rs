//! What the events of a transaction mean for the loads, and the loads for them.

use walfeed_core::Lsn;

use super::Loader;
use super::job::Job;
use crate::error::Result;
use crate::event::{Body, Event, Op, TableName};
use crate::load::fetch::{Answer, Reference};
use crate::sink::Sink;
use crate::sink::entry::Ahead;

impl Loader<'_> {
    /// Comes after [`Self::take_turn`] for a transaction. `rest` are its events, if all are at hand.
    #[inline]
    pub fn begin<'e>(
        &mut self,
        (xid, commit_lsn): (u64, Lsn),
        rest: impl FnOnce() -> Option<Vec<Event<'e>>>,
        sink: &mut impl Sink,
    ) -> Result<()> {
        if let Some(name) = self.job.as_ref().and_then(Job::unfinished_piece) {
            let mut is_apart = false;
            if let Some(events) = rest() {
                let tables = events.into_iter().map(Event::tables).collect::<Result<Vec<_>>>()?;
                is_apart = !tables.iter().flatten().any(|each| each == name);
            }
            if !is_apart {
                self.finish_piece(sink)?;
            }
        }
        if self.tables.is_any_ahead() || !self.skipped.is_empty() {
            self.skipped = self.tables.having_seen(xid, commit_lsn);
        }
        Ok(())
    }

    /// Comes before the sink gets an event of a transaction. Returns false if it must not get it.
    #[inline]
    pub fn follow(&mut self, event: Event, sink: &mut impl Sink) -> Result<bool> {
        match event.op() {
            Op::Insert | Op::Update | Op::Delete => {
                return Ok(self.skipped.is_empty() || !self.skipped.contains(&table_of(event)?));
            }
            Op::Commit if self.tables.has_changes() => {
                sink.note_loads(self.tables.take_changes())?
            }
            Op::Relation | Op::Ddl | Op::Resync => self.follow_table_event(event, sink)?,
            _ => {}
        }
        Ok(true)
    }

    /// Whether the sink may need the values that this row lacks.
    pub fn wants_values(&self, event: Event, reference: Reference) -> Result<bool> {
        let is_always = self.client.settings.fetches_unchanged();
        Ok(if self.keeps_copy { reference.is_new } else { is_always }
            || self.is_unsettled(event)?)
    }

    /// The row goes without its values.
    pub fn go_without(
        &mut self,
        event: Event,
        reference: Reference,
        answer: &Answer,
        sink: &mut impl Sink,
    ) -> Result<()> {
        let (&Answer::Gone(until) | &Answer::Lost(until)) = answer else { return Ok(()) };
        let (name, is_unsettled) = (table_of(event)?, self.is_unsettled(event)?);
        let is_kept_whole = self.keeps_copy || self.tables.keeps_complete;
        if matches!(answer, Answer::Lost(_))
            && (is_unsettled || (reference.is_new && is_kept_whole))
        {
            self.tables.restart(&name);
        }
        if self.keeps_copy {
            self.tables.run_ahead(&name, Ahead { until, snapshot: None });
        }
        self.tell_of_settling(sink)
    }

    fn is_unsettled(&self, event: Event) -> Result<bool> {
        Ok(!self.tables.unsettled.is_empty() && self.tables.unsettled.contains(&table_of(event)?))
    }

    fn follow_table_event(&mut self, event: Event, sink: &mut impl Sink) -> Result<()> {
        /// `Relation` itself parses only under `values=text`.
        #[derive(serde::Deserialize)]
        struct Described {
            #[serde(flatten)]
            name: TableName,
            table_id: u32,
        }
        if !(self.tables.keeps_complete || self.keeps_copy || !self.tables.with_work.is_empty()) {
            return Ok(());
        }
        match event.body() {
            Body::Relation(_) if self.keeps_copy => {}
            Body::Relation(_) => {
                let Described { name, table_id } = event.parse()?;
                self.tables.describe(&name, table_id);
            }
            Body::Ddl(_) => self.tables.follow_ddl(event.parse()?),
            Body::Resync(resync) => self.tables.resync(resync.parse()?),
            _ => {}
        }
        self.tell_of_settling(sink)
    }
}

fn table_of(event: Event) -> Result<TableName> {
    event.parse()
}
