//! Finds the tables to reload when the reader's feed is edited.

use rustc_hash::FxHashSet;

use crate::error::Result;
use crate::pg::Oid;
use crate::pg::catalog::{Fingerprint, View};
use crate::pg::charset::Charset;
use crate::pg::decoding::{Context, RowChange, Source, Step};
use crate::pg::relation::Relation;
use crate::plan::{Planner, Reported, feed};

type Rules = Option<Vec<u8>>;

pub(super) struct FeedEdits {
    name: String,
    /// The rules before and after a run of changes, such as a delete and an insert.
    edit: Option<([Rules; 2], Source)>,
    /// The rules after every commit that has been read.
    latest: Option<(Fingerprint, Rules)>,
    /// The open transactions that have edited the feed. No other edit can overtake those.
    editors: FxHashSet<u32>,
    in_transaction: InTransaction,
}

#[derive(Default)]
struct InTransaction {
    xid: u32,
    is_editor: bool,
    knows_latest: bool,
    examined: FxHashSet<Oid>,
    overtaken: Vec<Reported>,
    resynced: FxHashSet<Oid>,
}

impl FeedEdits {
    pub fn new(name: String) -> Self {
        Self {
            name,
            edit: None,
            latest: None,
            editors: FxHashSet::default(),
            in_transaction: InTransaction::default(),
        }
    }

    pub fn step(&mut self, xid: u32, step: Step) {
        self.edit = None;
        self.in_transaction =
            InTransaction { xid, is_editor: self.editors.contains(&xid), ..Default::default() };
        if !matches!(step, Step::StreamStart | Step::StreamStop) {
            self.editors.remove(&xid);
        }
    }

    /// Takes note of a change to the table of feeds, whose identity is the whole row.
    pub fn note_edit(&mut self, change: &RowChange, charset: &Charset) -> Result<()> {
        let (table, name) = (Relation::open(change.table)?, charset.encode_lossy(&self.name));
        let ours = |[stored_name, rules]: [Vec<u8>; 2]| (stored_name == name).then_some(rules);
        let [old, new] = change.tuples().map(|tuple| ours(feed::row(&table, tuple?)?));
        if old.is_some() || new.is_some() {
            let first = self.edit.take().map_or(old, |([first, _], _)| first);
            self.edit = Some(([first, new], change.source));
            self.editors.insert(self.in_transaction.xid);
            self.in_transaction.is_editor = true;
        }
        Ok(())
    }

    /// The tables that the edit so far has changed, and where it was made.
    #[inline]
    pub fn take_edit(
        &mut self,
        planner: &mut Planner,
        charset: &Charset,
    ) -> Result<Option<(Vec<Reported>, Source)>> {
        let Some((versions, source)) = self.edit.take().filter(|([old, new], _)| old != new) else {
            return Ok(None);
        };
        let tables: Vec<_> = View::NOW.logged_tables().iter().map(|table| table.oid).collect();
        let affected = planner.affected_by_edit(
            &tables,
            versions.each_ref().map(Option::as_deref),
            charset,
        )?;
        self.in_transaction.resynced.extend(affected.iter().map(|table| table.oid));
        Ok(Some((affected, source)))
    }

    /// Takes note of a change to any other table, which the planner has just judged.
    ///
    /// A transaction that wrote before an edit and commits after it is judged by the old rules, and
    /// the reload that the edit asked for may not have seen it.
    pub fn note_row(
        &mut self,
        context: &Context,
        table: Oid,
        planner: &mut Planner,
        charset: &Charset,
    ) -> Result<()> {
        let own = &mut self.in_transaction;
        if own.is_editor {
            return Ok(());
        }
        if !own.knows_latest {
            let view = context.latest_view();
            if self.latest.as_ref().is_none_or(|(seen, _)| *seen != view.fingerprint()) {
                self.latest = Some((view.fingerprint(), feed::rules(view, &self.name, charset)?));
            }
            own.knows_latest = true;
        }
        let latest = self.latest.as_ref().and_then(|(_, rules)| rules.as_deref());
        if latest != planner.feed_rules() && own.examined.insert(table) {
            let current = planner.feed_rules().map(<[u8]>::to_vec);
            own.overtaken.extend(planner.affected_by_edit(
                &[table],
                [current.as_deref(), latest],
                charset,
            )?);
        }
        Ok(())
    }

    /// At the end of a transaction or a block: the tables that such an edit overtook.
    pub fn take_overtaken(&mut self) -> Vec<Reported> {
        let InTransaction { mut overtaken, mut resynced, .. } =
            std::mem::take(&mut self.in_transaction);
        overtaken.retain(|table| resynced.insert(table.oid));
        overtaken
    }
}
