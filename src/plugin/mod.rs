//! A reader's session: takes each change the way from the server's callback to the output.

mod framing;
mod origins;
mod output;
mod shapes;

use framing::Framer;
use origins::OriginFilter;

use crate::error::{Error, Result, SqlState};
use crate::format::native::message::{self, Content};
use crate::format::native::row::{Row, RowWriter, find_changes};
use crate::format::native::table;
use crate::options::{Glob, Options, contradiction};
use crate::pg::datum::Cell;
use crate::pg::decoding::{
    Action, Context, Decoder, Message, Position, RowChange, Source, Step, Transaction, Truncation,
};
use crate::pg::settings::application_is;
use crate::pg::tuple::RowBuffer;
use crate::plan::{PlanCache, Planner};
use crate::value::Values;

/// `batch-bytes=auto` for pg_recvlogical, which ends each message with a line break.
const RECVLOGICAL_BATCH_BYTES: usize = 64 * 1024;

const CHANGES_PER_PROGRESS_REPORT: u32 = 100;

pub struct Session {
    options: Options,
    plans: PlanCache,
    origins: OriginFilter,
    framer: Framer,
    values: Values,
    writer: RowWriter,
    old: RowBuffer,
    new: RowBuffer,
    changed: Vec<bool>,
    changes_unreported: u32,
}

impl Decoder for Session {
    fn start(context: &Context) -> Result<Self> {
        let (options, charset) = Options::read(&context.options())?;
        negotiate(context, &options)?;
        let batch_bytes = match options.batch_bytes {
            _ if !context.is_replication_stream() => 0,
            None if application_is("pg_recvlogical") => RECVLOGICAL_BATCH_BYTES,
            chosen => chosen.unwrap_or(0),
        };
        Ok(Self {
            plans: PlanCache::new(Planner::new(options.selection.clone())),
            origins: OriginFilter::new(options.origins.clone()),
            framer: Framer::new(&options, batch_bytes),
            values: Values::new(charset, options.values),
            writer: RowWriter::new(&options),
            old: RowBuffer::default(),
            new: RowBuffer::default(),
            changed: Vec::new(),
            changes_unreported: 0,
            options,
        })
    }

    fn step(&mut self, context: &Context, transaction: &Transaction, step: Step) -> Result<()> {
        self.origins.forget_names();
        self.framer.step(context, transaction, step, &self.values.charset);
        Ok(())
    }

    #[inline]
    fn row(&mut self, context: &Context, change: &RowChange) -> Result<()> {
        if !self.admit(context, change.source) {
            return Ok(());
        }
        let plan = self.plans.get(change.table, &mut self.values)?;
        let Some(plan) = plan.as_deref().filter(|plan| plan.actions.has(change.action)) else {
            return Ok(());
        };

        let [old, new] = change.tuples();
        let old = old.map(|tuple| &*self.old.deform(&plan.layout, tuple));
        let new = new.map(|tuple| &*fill_from_old(self.new.deform(&plan.layout, tuple), old));
        let Some(action) = plan.filters.judge(change.action, old, new, &mut self.values.labels)?
        else {
            return Ok(());
        };
        let mut row = Row { plan, action, old, new, only: None };
        if self.options.changed_only
            && plan.has_old_row
            && let (Action::Update, Some(old), Some(new)) = (action, old, new)
        {
            find_changes(&mut self.changed, plan, old, new, &mut self.values)?;
            if !self.changed.contains(&true) {
                return Ok(());
            }
            row.only = Some(&self.changed);
        }

        let tag = self.framer.open(context, change.source, &self.values.charset);
        if self.options.relations {
            self.framer.describe(context, &tag, plan, &self.values.charset);
        }
        let tag = self.framer.count(tag);
        self.framer.output.try_event(context, context.position(), |out| {
            self.writer.write(out, &tag, &row, &mut self.values)
        })
    }

    fn truncate(&mut self, context: &Context, truncation: &Truncation) -> Result<()> {
        if !self.admit(context, truncation.source) {
            return Ok(());
        }
        let truncated = self.plans.truncated(&truncation.tables, &mut self.values)?;
        if truncated.emptied.is_empty() && truncated.thinned.is_empty() {
            return Ok(());
        }
        let tag = self.framer.open(context, truncation.source, &self.values.charset);
        let position = |more: usize| Position { last: more == 0, ..context.position() };
        if !truncated.emptied.is_empty() {
            let tag = self.framer.count(tag);
            let write = |out: &mut _| table::truncate(out, &tag, &truncated.emptied, truncation);
            self.framer.output.event(context, position(truncated.thinned.len()), write);
        }
        for (plan, more) in truncated.thinned.iter().zip((0..truncated.thinned.len()).rev()) {
            self.framer
                .output
                .event(context, position(more), |out| table::resync(out, &tag, plan, "truncate"));
        }
        Ok(())
    }

    fn message(
        &mut self,
        context: &Context,
        source: Option<Source>,
        message: &Message,
    ) -> Result<()> {
        let origin = self.origins.origin_of_message(message.lsn);
        let source = source.map(|source| Source { origin, ..source });
        let content = self.content_rule(message);
        let is_admitted = match source {
            Some(source) => self.admit(context, source),
            None => {
                self.origins.forget_names();
                content.is_some() && self.origins.admits(origin, &self.values.charset)
            }
        };
        let Some(content) = content.filter(|_| is_admitted) else { return Ok(()) };
        let charset = &self.values.charset;
        let tag = source
            .map(|source| self.framer.open(context, source, charset))
            .map(|tag| self.framer.count(tag));
        let write = |out: &mut _| message::write(out, tag.as_ref(), message, content, charset);
        self.framer.output.event(context, context.position(), write);
        if source.is_none() {
            self.framer.output.flush(context);
        }
        Ok(())
    }

    fn drops_origin(&mut self, context: &Context, origin: u16) -> bool {
        self.origins.drops_record(context, origin)
    }
}

impl Session {
    /// Counts a change, sent or not, and tells whether its origin lets it through.
    #[inline]
    fn admit(&mut self, context: &Context, source: Source) -> bool {
        if Context::NEEDS_PROGRESS_REPORTS {
            self.changes_unreported += 1;
            if self.changes_unreported >= CHANGES_PER_PROGRESS_REPORT {
                self.changes_unreported = 0;
                context.report_progress(false);
            }
        }
        let mut admits = |origin| self.origins.admits(origin, &self.values.charset);
        admits(source.origin) && self.framer.final_origin().is_none_or(admits)
    }

    /// `None` for a message that is not wanted.
    fn content_rule(&self, message: &Message) -> Option<Content> {
        let prefix = self.values.charset.decode_lossy(message.prefix);
        let is_in = |prefixes: &[Glob]| prefixes.iter().any(|wanted| wanted.matches(&prefix));
        is_in(&self.options.messages).then(|| match self.options.max_value_bytes {
            Some(limit) if message.content.len() > limit => Content::Oversize,
            _ if is_in(&self.options.json_messages) => Content::PerhapsJson,
            _ => Content::Plain,
        })
    }
}

/// Agrees with the server on streaming, two-phase and origins.
fn negotiate(context: &Context, options: &Options) -> Result<()> {
    match (context.slot_is_two_phase(), options.two_phase) {
        (true, Some(false)) => {
            return Err(contradiction("option \"two-phase\" off", "a two-phase slot").hint(
                "A slot stays two-phase once it is. Leave the option out, or make another slot.",
            ));
        }
        (true, _) => options.refuse_commit_details("a two-phase slot")?,
        (false, Some(true)) if !context.request_two_phase() => {
            let message = "option \"two-phase\" needs a two-phase slot on PostgreSQL 14";
            return Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, message)
                .hint("Create the slot with pg_create_logical_replication_slot(name, 'walfeed', false, true)."));
        }
        (false, _) => {}
    }
    if options.streaming {
        context.request_streaming();
    } else if options.origins.is_any() {
        context.accept_all_origins();
    }
    Ok(())
}

/// Takes the large values that an update left alone from the old row, where that has them.
#[inline]
fn fill_from_old<'a>(new: &'a mut [Cell<'a>], old: Option<&[Cell<'a>]>) -> &'a mut [Cell<'a>] {
    for (new, old) in new.iter_mut().zip(old.unwrap_or_default()) {
        if let (Cell::OnDisk, Cell::Value(_)) = (*new, old) {
            *new = *old;
        }
    }
    new
}
