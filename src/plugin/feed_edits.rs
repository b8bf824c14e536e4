//! Finds the tables to reload when the reader's feed is edited.

use rustc_hash::FxHashSet;
use walfeed_core::{NamedTable, Oid, Result};

use crate::pg::catalog::{Catalogs, Fingerprint};
use crate::pg::decoding::{Context, RowChange, Source, Step};
use crate::plan::{Planner, feed};

type Rules = Option<Vec<u8>>;

#[derive(Default)]
pub(super) struct FeedEdits {
    name: String,
    /// The rules before and after a run of changes, such as a delete and an insert.
    edit: Option<([Rules; 2], Source)>,
    /// The rules after every commit that has been read.
    latest: Option<(Fingerprint, Rules)>,
    /// The open transactions that have edited the feed. They hold its row lock, so no other edit
    /// can commit before them.
    editors: FxHashSet<u32>,
    in_transaction: InTransaction,
}

#[derive(Default)]
struct InTransaction {
    xid: u32,
    is_editor: bool,
    knows_latest: bool,
    examined: FxHashSet<Oid>,
    /// The tables that it wrote under rules which another transaction replaced before its commit.
    superseded: Vec<NamedTable>,
    resynced: FxHashSet<Oid>,
}

impl FeedEdits {
    pub fn new(name: String) -> Self {
        Self { name, ..Self::default() }
    }

    pub fn step(&mut self, xid: u32, step: Step) {
        self.edit = None;
        self.in_transaction =
            InTransaction { xid, is_editor: self.editors.contains(&xid), ..Default::default() };
        if !matches!(step, Step::StreamStart | Step::StreamStop) {
            self.editors.remove(&xid);
        }
    }

    /// Records a change to the table of feeds, whose identity is the whole row.
    pub fn note_edit(&mut self, change: &RowChange, planner: &Planner) {
        let name = planner.charset.encode_lossy(&self.name);
        let ours = |[stored_name, rules]: [Vec<u8>; 2]| (stored_name == name).then_some(rules);
        let [old, new] = change.feed_rows().map(|row| ours(row?));
        if old.is_some() || new.is_some() {
            let first = self.edit.take().map_or(old, |([first, _], _)| first);
            self.edit = Some(([first, new], change.source));
            self.editors.insert(self.in_transaction.xid);
            self.in_transaction.is_editor = true;
        }
    }

    /// The tables that the edit so far has changed, and where it was made.
    #[inline]
    pub fn take_edit(
        &mut self,
        planner: &mut Planner,
    ) -> Result<Option<(Vec<NamedTable>, Source)>> {
        let Some(([old, new], source)) = self.edit.take().filter(|([old, new], _)| old != new)
        else {
            return Ok(None);
        };
        let tables: Vec<_> = Catalogs::NOW.logged_tables().iter().map(|table| table.oid).collect();
        let affected = planner.affected_by_edit(&tables, [old.as_deref(), new.as_deref()])?;
        self.in_transaction.resynced.extend(affected.iter().map(|table| table.oid));
        Ok(Some((affected, source)))
    }

    /// Records a change to any other table, whose plan has just been looked up.
    ///
    /// A transaction that wrote before an edit and commits after it is sent by the old rules, and
    /// the reload that the edit asked for may not have seen it.
    pub fn note_row(&mut self, context: &Context, table: Oid, planner: &mut Planner) -> Result<()> {
        let own = &mut self.in_transaction;
        if own.is_editor {
            return Ok(());
        }
        if !own.knows_latest {
            let catalogs = context.latest_catalogs();
            if self.latest.as_ref().is_none_or(|(seen, _)| *seen != catalogs.fingerprint()) {
                let rules = feed::rules(catalogs, &self.name, &planner.charset)?;
                self.latest = Some((catalogs.fingerprint(), rules));
            }
            own.knows_latest = true;
        }
        let latest = self.latest.as_ref().and_then(|(_, rules)| rules.as_deref());
        if latest != planner.feed_rules() && own.examined.insert(table) {
            let current = planner.feed_rules().map(<[u8]>::to_vec);
            own.superseded
                .extend(planner.affected_by_edit(&[table], [current.as_deref(), latest])?);
        }
        Ok(())
    }

    /// At the end of a transaction or a block: the tables whose rules were superseded.
    pub fn take_superseded(&mut self) -> Vec<NamedTable> {
        let InTransaction { mut superseded, mut resynced, .. } =
            std::mem::take(&mut self.in_transaction);
        superseded.retain(|table| resynced.insert(table.oid));
        superseded
    }
}
