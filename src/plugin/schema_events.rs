//! The events that tell of more than one row: `truncate`, `ddl` and `resync`.

use walfeed_core::ddl_record::{Content, Record, Request, Unreadable};
use walfeed_core::{Error, NamedTable, Result, SqlState, TableName};

use super::framing::Framer;
use crate::format::{Event, Format, Reason, Truncates};
use crate::pg::catalog::Catalogs;
use crate::pg::decoding::{Context, Message, Source, Truncation};
use crate::pg::settings::cluster_secret;
use crate::plan::{PlanCache, Resync};

impl<F: Format> Framer<F> {
    pub fn send_truncation(
        &mut self,
        context: &Context,
        truncation: &Truncation,
        plans: &mut PlanCache<F::Template>,
    ) -> Result<()> {
        let each_table = match self.output.format.truncates() {
            Truncates::Omitted => return Ok(()),
            truncates => truncates == Truncates::EachTable,
        };
        let mut truncated =
            plans.truncated(&truncation.tables, each_table, &mut self.output.values)?;
        for error in truncated.errors {
            self.leave_out(context, truncation.source, error)?;
        }
        truncated.emptied.retain(|plan| !self.leaves_out(&plan.reported.name));
        truncated.partly_emptied.retain(|resync| !self.leaves_out(&resync.table.name));
        let position = context.position().last(each_table || truncated.partly_emptied.is_empty());
        let describes = self.output.format.describes_truncated();
        for tables in truncated.emptied.chunks(if each_table { 1 } else { usize::MAX }) {
            let mut tag = self.open(context, truncation.source)?;
            for plan in tables.iter().filter(|_| describes) {
                let template = F::Template::default();
                if let Some(description) = self.output.format.description(plan, &template) {
                    self.describe(context, &tag, plan.reported.oid, description)?;
                }
            }
            self.count(&mut tag);
            let event = Event::Truncate(&tag, position.lsn, tables, truncation);
            self.output.event(context, position, event)?;
        }
        self.send_resyncs(context, truncation.source, truncated.partly_emptied)
    }

    /// For a message with the prefix of DDL records.
    pub fn send_record(
        &mut self,
        context: &Context,
        source: Source,
        message: &Message,
        plans: &mut PlanCache<F::Template>,
    ) -> Result<()> {
        match Content::open(message.content, &cluster_secret(), self.xid()) {
            Ok(Content::Ddl(record)) => self.send_ddl(context, source, &record, plans),
            Ok(Content::Request(request)) => self.send_request(context, source, request, plans),
            Err(Unreadable::Forged) => Ok(()),
            Err(Unreadable::Version(version)) => {
                let message =
                    format!("a DDL record has version {version}, which this walfeed does not know");
                Err(Error::new(SqlState::FEATURE_NOT_SUPPORTED, message)
                    .hint("Install the release that wrote it, or read without the option \"ddl\"."))
            }
        }
    }

    fn send_request(
        &mut self,
        context: &Context,
        source: Source,
        request: Request,
        plans: &mut PlanCache<F::Template>,
    ) -> Result<()> {
        let (tables, reason) = match request {
            Request::Reload { slot: Some(slot), .. } if slot != context.slot_name() => {
                return Ok(());
            }
            Request::Reload { table, .. } => (vec![table], "request"),
            Request::Publication { name, tables } => {
                let (name, own) = (
                    plans.planner.charset.decode_lossy(&name),
                    &plans.planner.selection.publications,
                );
                if !own.as_ref().is_some_and(|own| own.contains(&name)) {
                    return Ok(());
                }
                let all = || Catalogs::NOW.logged_tables().iter().map(|table| table.oid).collect();
                (tables.unwrap_or_else(all), "publication")
            }
        };
        let mut errors = Vec::new();
        let tables = plans.reported_of(&tables, &mut errors, &mut self.output.values)?;
        errors.into_iter().try_for_each(|error| self.leave_out(context, source, error))?;
        self.send_resyncs(context, source, tables.iter().map(|table| Resync::whole(table, reason)))
    }

    fn send_ddl(
        &mut self,
        context: &Context,
        source: Source,
        record: &Record,
        plans: &mut PlanCache<F::Template>,
    ) -> Result<()> {
        let mut effect = plans.ddl_effect(record, &mut self.output.values)?;
        for error in std::mem::take(&mut effect.errors) {
            self.leave_out(context, source, error)?;
        }
        let has_partitions = self.output.format.lists_partitions() && !effect.partitions.is_empty();
        if has_partitions || !effect.tables.is_empty() {
            let tag = self.open(context, source)?;
            let position = context.position().last(effect.resyncs.is_empty());
            let event = Event::Ddl(&tag, record, &effect, context.scratch());
            self.output.event(context, position, event)?;
        }
        self.send_resyncs(context, source, effect.resyncs)
    }

    /// Whether the current transaction goes on without this table.
    #[inline]
    pub fn leaves_out(&self, table: &TableName) -> bool {
        self.table_errors.leaves_out(self.xid(), table)
    }

    /// Goes on without the error's table, if the reader has asked for that. Otherwise returns the error.
    #[cold]
    pub fn leave_out(&mut self, context: &Context, source: Source, error: Error) -> Result<()> {
        let (xid, reason) = (self.xid(), Reason::Error(error.report().state));
        let table = self.table_errors.table_of(error)?;
        if !self.leaves_out(&table.name) {
            self.send_resync(context, source, &table, reason)?;
            self.table_errors.leave_out(xid, source, table.name);
        }
        Ok(())
    }

    pub fn send_resyncs(
        &mut self,
        context: &Context,
        source: Source,
        resyncs: impl IntoIterator<Item = Resync>,
    ) -> Result<()> {
        resyncs.into_iter().try_for_each(|Resync { table, reason, partial }| {
            self.send_resync(context, source, &table, Reason::Change(reason, partial.as_ref()))
        })
    }

    /// It carries no position, since it may come within the callback of a commit.
    fn send_resync(
        &mut self,
        context: &Context,
        source: Source,
        table: &NamedTable,
        reason: Reason,
    ) -> Result<()> {
        let tag = self.open(context, source)?;
        self.output.event(
            context,
            context.position().last(false),
            Event::Resync(&tag, table, reason),
        )
    }
}
