//! The events that tell of more than one row: `truncate`, `ddl` and `resync`.

use super::Session;
use crate::ddl_record::{Record, Unreadable};
use crate::error::{Error, Result, SqlState};
use crate::format::native::table;
use crate::pg::catalog;
use crate::pg::decoding::{
    Context, LOCAL_ORIGIN, Message, Position, RowChange, Source, Truncation,
};
use crate::pg::settings::cluster_secret;
use crate::plan::Reported;

impl Session {
    pub(super) fn send_truncation(
        &mut self,
        context: &Context,
        truncation: &Truncation,
    ) -> Result<()> {
        let truncated = self.plans.truncated(&truncation.tables, &mut self.values)?;
        if !truncated.emptied.is_empty() {
            let mut tag = self.framer.open(context, truncation.source, &self.values.charset);
            self.framer.count(&mut tag);
            let position = Position { last: truncated.thinned.is_empty(), ..context.position() };
            self.framer.output.event(context, position, |out| {
                table::truncate(out, &tag, &truncated.emptied, truncation)
            });
        }
        self.send_resyncs(
            context,
            truncation.source,
            truncated.thinned.iter().map(|plan| (&plan.reported, "truncate")),
        );
        Ok(())
    }

    pub(super) fn send_ddl(
        &mut self,
        context: &Context,
        source: Source,
        message: &Message,
    ) -> Result<()> {
        let record = match Record::open(message.content, &cluster_secret(), self.framer.xid()) {
            Ok(record) => record,
            Err(Unreadable::Forged) => return Ok(()),
            Err(Unreadable::Version(version)) => {
                let message =
                    format!("a DDL record has version {version}, which this walfeed does not know");
                return Err(Error::new(SqlState::FEATURE_NOT_SUPPORTED, message).hint(
                    "Install the release that wrote it, or read without the option \"ddl\".",
                ));
            }
        };
        let effect = self.plans.ddl_effect(&record, &mut self.values)?;
        if !effect.tables.is_empty() {
            let tag = self.framer.open(context, source, &self.values.charset);
            let position = Position { last: effect.resyncs.is_empty(), ..context.position() };
            self.framer.output.try_event(context, position, |out| {
                table::ddl(out, &tag, &record, &effect, &mut self.values)
            })?;
        }
        self.send_resyncs(
            context,
            source,
            effect.resyncs.iter().map(|(table, reason)| (table, *reason)),
        );
        Ok(())
    }

    #[cold]
    pub(super) fn note_feed_edit(&mut self, context: &Context, change: &RowChange) -> Result<()> {
        if let Some(feed) = &mut self.feed_edits {
            feed.note_edit(change, &self.values.charset)?;
        }
        // In a block it cannot wait: the next change may be of a subtransaction that has aborted.
        if self.framer.is_in_block() { self.send_feed_edit(context) } else { Ok(()) }
    }

    /// Sends the `resync` events of the edit that has been noted, if any.
    pub(super) fn send_feed_edit(&mut self, context: &Context) -> Result<()> {
        let Some(feed) = &mut self.feed_edits else { return Ok(()) };
        if let Some((tables, source)) =
            feed.take_edit(&mut self.plans.planner, &self.values.charset)?
        {
            self.send_resyncs(context, source, tables.iter().map(|table| (table, "feed")));
        }
        Ok(())
    }

    /// Before a commit, a prepare or the end of a block.
    pub(super) fn settle_feed(&mut self, context: &Context) -> Result<()> {
        if self.feed_edits.is_none() || !catalog::is_readable() {
            return Ok(());
        }
        self.send_feed_edit(context)?;
        let tables = self.feed_edits.as_mut().map(|feed| feed.take_overtaken()).unwrap_or_default();
        self.send_resyncs(
            context,
            Source { xid: None, origin: LOCAL_ORIGIN },
            tables.iter().map(|table| (table, "feed")),
        );
        Ok(())
    }

    /// They carry no position, since one may come within the callback of a commit.
    fn send_resyncs<'a>(
        &mut self,
        context: &Context,
        source: Source,
        tables: impl Iterator<Item = (&'a Reported, &'a str)>,
    ) {
        for (reported, reason) in tables {
            let tag = self.framer.open(context, source, &self.values.charset);
            let position = Position { last: false, ..context.position() };
            self.framer
                .output
                .event(context, position, |out| table::resync(out, &tag, reported, reason));
        }
    }
}
