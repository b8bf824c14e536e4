//! The session of a reader that expects wal2json. It has the native one's plans and filters, and
//! neither streams nor decodes prepared transactions before their commit.

mod framing;
mod templates;

use std::rc::Rc;

use framing::Framer;
use templates::Templates;

use super::fill_from_old;
use super::keep_alive::KeepAlive;
use crate::ddl_record;
use crate::error::{Error, Result, SqlState};
use crate::format::wal2json::{Encoders, Row, Template};
use crate::options::wal2json::{Options, Version};
use crate::options::{Partitions, TableName};
use crate::pg::Oid;
use crate::pg::decoding::{
    Action, Context, Decoder, LOCAL_ORIGIN, Message, RowChange, Source, Step, Transaction,
    Truncation,
};
use crate::pg::report;
use crate::pg::tuple::RowBuffer;
use crate::plan::{Plan, PlanCache, Planner};

/// Whether a slot with this plugin expects wal2json's formats.
pub fn is_named(plugin: &[u8]) -> bool {
    plugin.strip_suffix(b".so").unwrap_or(plugin).ends_with(b"wal2json")
}

pub struct Session {
    options: Options,
    plans: PlanCache,
    templates: Templates,
    framer: Framer,
    encoders: Encoders,
    old: RowBuffer,
    new: RowBuffer,
    judged: RowBuffer,
    keep_alive: KeepAlive,
}

impl Decoder for Session {
    fn start(context: &Context) -> Result<Self> {
        let (options, selection, charset) = Options::read(&context.options())?;
        context.refuse_two_phase();
        if options.dropped_origins.is_empty() {
            context.accept_all_origins();
        }
        Ok(Self {
            plans: PlanCache::new(Planner::new(selection)),
            templates: Templates::default(),
            framer: Framer::new(options.style),
            encoders: Encoders::new(charset),
            old: RowBuffer::default(),
            new: RowBuffer::default(),
            judged: RowBuffer::default(),
            keep_alive: KeepAlive::default(),
            options,
        })
    }

    fn step(&mut self, context: &Context, transaction: &Transaction, step: Step) -> Result<()> {
        match step {
            Step::Begin => self.framer.begin(context, transaction),
            Step::Commit => {
                self.framer.commit(context, transaction);
                context.report_progress(false);
            }
            _ => unreachable!("neither streaming nor two-phase is on"),
        }
        Ok(())
    }

    #[inline]
    fn row(&mut self, context: &Context, change: &RowChange) -> Result<()> {
        self.keep_alive.count_change(context);
        let plan = self.plans.get(change.table, &mut self.encoders.values)?;
        let Some(plan) = plan.filter(|plan| plan.actions.has(change.action)) else { return Ok(()) };
        let Some(template) = self.templates.get(change.table, &plan, &self.options)? else {
            return Ok(());
        };
        let [old_tuple, new_tuple] = change.tuples();
        let has_identity =
            (plan.has_old_row || plan.key.is_some()) && old_tuple.or(new_tuple).is_some();
        if change.action != Action::Insert && !has_identity {
            warn_of_no_identity(&plan.reported.name, change.action, self.options.style.version);
            return Ok(());
        }

        let old = old_tuple.map(|tuple| &*self.old.deform(&plan.layout, tuple));
        let mut new = new_tuple.map(|tuple| &*self.new.deform(&plan.layout, tuple));
        let mut action = change.action;
        if !plan.filters.all.is_empty() {
            // wal2json leaves an unchanged large value out even where the old row has it. A filter
            // needs it, and so does a row that is new to the reader.
            let whole = match (new_tuple, old) {
                (Some(tuple), Some(_)) => {
                    Some(&*fill_from_old(self.judged.deform(&plan.layout, tuple), old))
                }
                _ => new,
            };
            match plan.filters.judge(action, old, whole, &mut self.encoders.values.labels)? {
                None => return Ok(()),
                Some(Action::Insert) => (action, new) = (Action::Insert, whole),
                Some(reported) => action = reported,
            }
        }
        let row = Row {
            action,
            new: new.filter(|_| action != Action::Delete),
            // An update that logs no old row has left the identity as it was.
            old: old.or(new).filter(|_| action != Action::Insert),
        };
        self.framer.row(context, template, &row, &mut self.encoders)
    }

    fn truncate(&mut self, context: &Context, truncation: &Truncation) -> Result<()> {
        self.keep_alive.count_change(context);
        // Format 1 has no record for it.
        if self.options.style.version == Version::One {
            return Ok(());
        }
        for (table, plan) in self.emptied(&truncation.tables)? {
            if let Some(Template::Two(template)) =
                self.templates.get(table, &plan, &self.options)?
            {
                self.framer.truncate(context, template);
            }
        }
        Ok(())
    }

    fn message(
        &mut self,
        context: &Context,
        source: Option<Source>,
        message: &Message,
    ) -> Result<()> {
        let is_ours = message.prefix == ddl_record::PREFIX.to_bytes();
        let is_wanted = !is_ours && self.options.admits_message(message.prefix);
        if source.is_some() {
            self.keep_alive.count_change(context);
        }
        match source {
            Some(_) if is_wanted => self.framer.message(context, message)?,
            None if is_wanted => self.framer.lone_message(context, message),
            _ => {}
        }
        Ok(())
    }

    fn drops_origin(&mut self, _: &Context, origin: u16) -> bool {
        origin != LOCAL_ORIGIN && self.options.dropped_origins.contains(&origin)
    }

    fn known_name(&self, table: Oid) -> Option<String> {
        self.plans.known_name(table)
    }
}

impl Session {
    /// The tables to report as truncated. Under their own names, a partitioned one is among them.
    fn emptied(&mut self, tables: &[Oid]) -> Result<Vec<(Oid, Rc<Plan>)>> {
        let values = &mut self.encoders.values;
        let mut plans = Vec::new();
        if self.plans.planner.selection.partitions == Partitions::Leaf {
            for &table in tables {
                let plan = self.plans.get(table, values)?;
                plans.extend(plan.filter(|plan| plan.actions.has(Action::Truncate)));
            }
        } else {
            let truncated = self.plans.truncated(tables, values)?;
            truncated.thinned.iter().for_each(|plan| warn_of_lost_rows(&plan.reported.name));
            plans = truncated.emptied;
        }
        Ok(plans.into_iter().map(|plan| (plan.reported.oid, plan)).collect())
    }
}

/// In wal2json's words, which people search their logs for.
#[cold]
fn warn_of_no_identity(name: &TableName, action: Action, version: Version) {
    let TableName { schema, table } = name;
    let action = if action == Action::Update { "UPDATE" } else { "DELETE" };
    let message = match version {
        Version::One => {
            format!("table \"{table}\" without primary key or replica identity is nothing")
        }
        Version::Two => {
            format!("no tuple identifier for {action} in table \"{schema}\".\"{table}\"")
        }
    };
    report::warn(&Error::new(SqlState::WARNING, message).hint(
        "The change is left out. Give the table a replica identity, or use the native format of the plugin \"walfeed\", which sends it.",
    ));
}

fn warn_of_lost_rows(name: &TableName) {
    let message = format!("a part of table {name} was truncated, which wal2json has no record for");
    report::warn(&Error::new(SqlState::WARNING, message).hint(
        "Reload the table. With partitions=leaf the truncate is sent, and the native format of the plugin \"walfeed\" sends a resync event.",
    ));
}
