//! A reader's session: takes each change the way from the server's callback to the output.

mod feed_edits;
mod framing;
mod keep_alive;
mod origins;
mod output;
mod schema_events;
mod shapes;
pub mod wal2json;

use feed_edits::FeedEdits;
use framing::Framer;
use keep_alive::KeepAlive;
use origins::OriginFilter;

use crate::ddl_record;
use crate::error::{Error, Result, SqlState};
use crate::format::native::message::{self, Content};
use crate::format::native::row::{Row, RowWriter, find_changes};
use crate::options::{Glob, Options, contradiction};
use crate::pg::datum::Cell;
use crate::pg::decoding::{
    Action, Context, Decoder, Message, RowChange, Source, Step, Transaction, Truncation,
};
use crate::pg::settings::application_is;
use crate::pg::tuple::RowBuffer;
use crate::pg::{Oid, catalog};
use crate::plan::{PlanCache, Planner, feed};
use crate::value::Values;

/// `batch-bytes=auto` for pg_recvlogical, which ends each message with a line break.
const RECVLOGICAL_BATCH_BYTES: usize = 64 * 1024;

pub struct Session {
    options: Options,
    plans: PlanCache,
    feed_edits: Option<FeedEdits>,
    origins: OriginFilter,
    framer: Framer,
    values: Values,
    writer: RowWriter,
    old: RowBuffer,
    new: RowBuffer,
    changed: Vec<bool>,
    keep_alive: KeepAlive,
}

impl Decoder for Session {
    fn start(context: &Context) -> Result<Self> {
        let (options, charset) = Options::read(&context.options())?;
        negotiate(context, &options)?;
        let is_two_phase = context.slot_is_two_phase() || options.two_phase == Some(true);
        let batch_bytes = match options.batch_bytes {
            _ if !context.is_replication_stream() => 0,
            None if application_is("pg_recvlogical") => RECVLOGICAL_BATCH_BYTES,
            chosen => chosen.unwrap_or(0),
        };
        Ok(Self {
            plans: PlanCache::new(Planner::new(options.selection.clone())),
            feed_edits: options.selection.feed.clone().map(FeedEdits::new),
            origins: OriginFilter::new(&options, options.streaming || is_two_phase),
            framer: Framer::new(&options, batch_bytes),
            values: Values::new(charset, options.values),
            writer: RowWriter::new(&options),
            old: RowBuffer::default(),
            new: RowBuffer::default(),
            changed: Vec::new(),
            keep_alive: KeepAlive::default(),
            options,
        })
    }

    fn step(&mut self, context: &Context, transaction: &Transaction, step: Step) -> Result<()> {
        if self.origins.drops_step(transaction.xid(), step) {
            context.report_progress(true);
            return Ok(());
        }
        match step {
            Step::StreamStart => transaction.forget_what_it_changed(),
            Step::BeginPrepare => transaction.expect_rollback(),
            Step::Commit | Step::Prepare | Step::StreamStop => self.settle_feed(context)?,
            _ => {}
        }
        if let Some(feed) = &mut self.feed_edits {
            feed.step(transaction.xid(), step);
        }
        self.framer.step(context, transaction, step, &self.values.charset);
        Ok(())
    }

    #[inline]
    fn row(&mut self, context: &Context, change: &RowChange) -> Result<()> {
        if change.table_is_named(feed::TABLE_NAME) && catalog::is_extension_table(change.table) {
            return self.note_feed_edit(context, change);
        }
        if !self.admit(context, change.source)? {
            return Ok(());
        }
        let plan = self.plans.get(change.table, &mut self.values)?;
        if let Some(feed) = &mut self.feed_edits {
            feed.note_row(context, change.table, &mut self.plans.planner, &self.values.charset)?;
        }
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

        let mut tag = self.framer.open(context, change.source, &self.values.charset);
        if self.options.relations {
            self.framer.describe(context, &tag, plan, &self.values.charset);
        }
        self.framer.count(&mut tag);
        self.framer.output.try_event(context, context.position(), |out| {
            self.writer.write(out, &tag, &row, &mut self.values)
        })
    }

    fn truncate(&mut self, context: &Context, truncation: &Truncation) -> Result<()> {
        if self.admit(context, truncation.source)? {
            self.send_truncation(context, truncation)
        } else {
            Ok(())
        }
    }

    fn message(
        &mut self,
        context: &Context,
        source: Option<Source>,
        message: &Message,
    ) -> Result<()> {
        let origin = self.origins.origin_of_message(message.lsn);
        let source = source.map(|source| Source { origin, ..source });
        if message.prefix == ddl_record::PREFIX.to_bytes() {
            return match source {
                Some(source) if self.options.ddl && self.admit(context, source)? => {
                    self.send_ddl(context, source, message)
                }
                _ => Ok(()),
            };
        }
        let content = self.content_rule(message);
        let is_admitted = match source {
            Some(source) => self.admit(context, source)?,
            None => {
                self.origins.forget_names();
                content.is_some() && self.origins.admits(origin, &self.values.charset)
            }
        };
        let Some(content) = content.filter(|_| is_admitted) else { return Ok(()) };
        let charset = &self.values.charset;
        let mut tag = source.map(|source| self.framer.open(context, source, charset));
        if let Some(tag) = &mut tag {
            self.framer.count(tag);
        }
        let write = |out: &mut _| message::write(out, tag.as_ref(), message, content, charset);
        self.framer.output.event(context, context.position(), write);
        if source.is_none() {
            self.framer.output.flush(context);
        }
        Ok(())
    }

    fn drops_origin(&mut self, context: &Context, origin: u16) -> bool {
        self.origins.drops_record(context, origin, |xid| self.framer.was_streamed(xid))
    }

    fn known_name(&self, table: Oid) -> Option<String> {
        self.plans.known_name(table)
    }
}

impl Session {
    /// Comes before each change, sent or not, and tells whether its origin lets it through.
    #[inline]
    fn admit(&mut self, context: &Context, source: Source) -> Result<bool> {
        // Asked here too, to spare most readers a call for each row.
        if self.feed_edits.is_some() {
            self.send_feed_edit(context)?;
        }
        self.keep_alive.count_change(context);
        let mut admits = |origin| self.origins.admits(origin, &self.values.charset);
        Ok(admits(source.origin) && self.framer.final_origin().is_none_or(admits))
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
        if let (Cell::OnDisk(_), Cell::Value(_)) = (*new, old) {
            *new = *old;
        }
    }
    new
}
