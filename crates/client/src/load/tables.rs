//! Which tables need a load, going by the selection and by the stream. It does no I/O.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::Deserialize;
use walfeed_core::Lsn;
use walfeed_core::partial::Partial;

use crate::event::{Resync, TableName};
use crate::sink::entry::{Ahead, Entry, Load, Reason, Rules};
use crate::sink::{Change, StoredLoads};

/// Of a `ddl` event. [`crate::event::Ddl`] parses only under `values=text`.
#[derive(Deserialize)]
pub struct DdlNames {
    tag: String,
    tables: Vec<DdlName>,
}

#[derive(Deserialize)]
struct DdlName {
    schema: String,
    table: String,
    table_id: u32,
    previous: Option<TableName>,
    #[serde(default)]
    created: bool,
    #[serde(default)]
    dropped: bool,
    selected: Option<bool>,
}

pub struct Tables {
    entries: BTreeMap<TableName, Entry>,
    /// Whether the destination is kept complete: by this run, or by those before it.
    pub keeps_complete: bool,
    /// As [`crate::sink::LoadSink::KEEPS_COPY`].
    keeps_copy: bool,
    /// The digest of this run's options.
    options: String,
    /// Whether changes are sent before their commit. Otherwise a transaction that overlaps an edit of
    /// the feed has a `resync` of its own.
    pub sends_early: bool,
    /// As [`crate::settings::Settings::reloads_renamed`].
    pub reloads_renamed: bool,
    /// Whether the last `ddl` event was for `ALTER SCHEMA`, which locks no table.
    is_schema_renamed: bool,
    /// These four are indexes of `entries`.
    pub with_work: BTreeSet<TableName>,
    pub unsettled: BTreeSet<TableName>,
    ahead: BTreeSet<TableName>,
    without_digest: BTreeSet<TableName>,
    /// What the sink and the loader have yet to hear of.
    changed: BTreeSet<TableName>,
    pub settling_changed: BTreeSet<TableName>,
    pub interrupted: BTreeSet<TableName>,
}

impl Tables {
    pub fn new(
        entries: Vec<(TableName, Entry)>,
        is_incremental: bool,
        keeps_copy: bool,
        options: String,
    ) -> Self {
        let keeps_complete =
            is_incremental || entries.iter().any(|(_, entry)| entry.rules.is_some());
        let (with_work, unsettled, ahead, without_digest, changed, settling_changed, interrupted) =
            Default::default();
        let mut tables = Self {
            entries: BTreeMap::new(),
            keeps_complete,
            keeps_copy,
            options,
            sends_early: false,
            reloads_renamed: false,
            is_schema_renamed: false,
            with_work,
            unsettled,
            ahead,
            without_digest,
            changed,
            settling_changed,
            interrupted,
        };
        for (name, stored) in entries {
            tables.interrupted.extend(stored.awaits_load_begin().then(|| name.clone()));
            tables.update(&name, |entry| *entry = stored);
        }
        tables.changed.clear();
        tables
    }

    pub fn get(&self, name: &TableName) -> Option<&Entry> {
        self.entries.get(name)
    }

    pub fn count_complete(&self) -> usize {
        self.entries.values().filter(|entry| entry.is_followed() && !entry.has_work()).count()
    }

    /// Every change to an entry goes through here.
    pub fn update(&mut self, name: &TableName, change: impl FnOnce(&mut Entry)) {
        let before = self.entries.remove(name).unwrap_or_default();
        let mut entry = before.clone();
        change(&mut entry);
        if !entry.is_needed() {
            entry = Entry::default();
        }
        let index = |set: &mut BTreeSet<_>, is_in| match is_in {
            true => set.insert(name.clone()),
            false => set.remove(name),
        };
        index(&mut self.with_work, entry.has_work());
        index(&mut self.ahead, entry.ahead.is_some());
        index(&mut self.without_digest, matches!(entry.rules, Some(Rules::Options(_))));
        if index(&mut self.unsettled, entry.is_unsettled()) {
            self.settling_changed.insert(name.clone());
        }
        self.changed.extend((entry != before).then(|| name.clone()));
        self.entries.extend(entry.is_needed().then(|| (name.clone(), entry)));
    }

    #[inline]
    pub fn has_changes(&self) -> bool {
        !self.changed.is_empty()
    }

    pub fn take_changes(&mut self) -> Vec<Change> {
        let changed = std::mem::take(&mut self.changed).into_iter();
        changed
            .map(|name| (self.entries.get(&name).cloned(), name))
            .map(|(entry, name)| (name, entry))
            .collect()
    }

    /// Has the table loaded from its start. One that has never been whole keeps its reason.
    pub fn request(&mut self, name: &TableName, reason: Reason) {
        let rules = self.own_rules();
        self.update(name, |entry| {
            let reason = match entry.load.as_ref().map(|load| load.reason) {
                Some(Reason::First) if entry.awaits_load_begin() && reason != Reason::Request => {
                    Reason::First
                }
                _ => reason,
            };
            let awaits_writers = entry.awaits_load_begin()
                && entry.load.as_ref().is_some_and(|load| load.awaits_writers);
            let load = Some(Load { reason, awaits_writers, progress: None });
            *entry = Entry {
                table_id: entry.table_id,
                rules: entry.rules.take().filter(|known| *known != Rules::Left).or(rules),
                load,
                ahead: entry.ahead.take(),
                ..Entry::default()
            };
        });
        self.interrupted.insert(name.clone());
    }

    pub fn load(&self, name: &TableName) -> Option<&Load> {
        self.get(name)?.load.as_ref()
    }

    /// The reason of its load, or `Resync` if it has none.
    pub fn reason(&self, name: &TableName) -> Reason {
        self.load(name).map_or(Reason::Resync, |load| load.reason)
    }

    /// As [`Self::request`], for a load that cannot go on where it was.
    pub fn restart(&mut self, name: &TableName) {
        self.request(name, self.reason(name));
    }

    pub fn remove(&mut self, name: &TableName) -> Option<Entry> {
        let entry = self.entries.get(name).cloned();
        self.update(name, |entry| *entry = Entry::default());
        self.interrupted.insert(name.clone());
        entry
    }

    /// Compares the entries with what is selected now. The stream is behind that, so a table goes by
    /// its OID: its rename is yet to come.
    pub fn compare(&mut self, selected: HashMap<TableName, (u32, String)>, stored: &StoredLoads) {
        let is_new = self.entries.values().all(|entry| entry.rules.is_none());
        let known = self.entries.iter().filter(|(_, entry)| entry.rules.is_some());
        let mut known: HashMap<_, _> =
            known.filter_map(|(name, entry)| Some((entry.table_id?, name.clone()))).collect();
        let mut unknown = Vec::new();
        for (name, (table_id, digest)) in selected {
            let Some(name) = known.remove(&table_id) else {
                unknown.push((name, table_id, digest));
                continue;
            };
            let is_same = match &self.entries[&name].rules {
                Some(Rules::Table(before)) => *before == digest,
                before => *before == self.own_rules(),
            };
            if !is_same || stored.are_all_outdated {
                self.request(&name, Reason::Selection);
            }
            self.update(&name, |entry| entry.rules = Some(Rules::Table(digest)));
        }
        // Their changes go unsent from now on, so they need a load if they come back.
        for (table_id, name) in known {
            let left =
                Entry { table_id: Some(table_id), rules: Some(Rules::Left), ..Entry::default() };
            self.update(&name, |entry| *entry = left);
        }
        for (name, table_id, digest) in unknown {
            // A table whose name is still another's is noticed when the stream describes it.
            if self.get(&name).is_some_and(|entry| entry.is_followed() && entry.table_id.is_some())
            {
                self.request(&name, Reason::Selection);
                continue;
            }
            let is_loading = self.get(&name).is_some_and(|entry| entry.load.is_some());
            let is_provided = is_loading || stored.complete.get(&name) == Some(&table_id);
            if stored.are_all_outdated || !(is_new && is_provided) {
                self.request(&name, if is_new { Reason::First } else { Reason::Selection });
            }
            self.update(&name, |entry| {
                (entry.table_id, entry.rules) = (Some(table_id), Some(Rules::Table(digest)));
            });
        }
    }

    pub fn lacks_digests(&self) -> bool {
        !self.without_digest.is_empty()
    }

    /// For the tables that were created or reloaded under this run's options.
    pub fn learn_digests(&mut self, selected: &HashMap<TableName, (u32, String)>) {
        for name in std::mem::take(&mut self.without_digest) {
            let listed =
                selected.get(&name).filter(|(id, _)| Some(*id) == self.entries[&name].table_id);
            if let Some((_, digest)) = listed {
                self.update(&name, |entry| entry.rules = Some(Rules::Table(digest.clone())));
            }
        }
    }

    /// The stream describes a table. One that is not known has entered the selection in silence.
    pub fn describe(&mut self, name: &TableName, table_id: u32) {
        let known = self.get(name).filter(|entry| entry.is_followed()).map(|entry| entry.table_id);
        if !self.keeps_complete || self.keeps_copy || known == Some(Some(table_id)) {
            return;
        }
        let former = self.entries.iter().find(|(_, entry)| entry.table_id == Some(table_id));
        if let Some(former) = former.map(|(name, _)| name.clone()) {
            self.remove(&former);
        }
        if known != Some(None) {
            self.request(name, Reason::Selection);
        }
        self.update(name, |entry| entry.table_id = Some(table_id));
    }

    pub fn follow_ddl(&mut self, DdlNames { tag, mut tables }: DdlNames) {
        self.is_schema_renamed = tag == "ALTER SCHEMA";
        // Those that give up a name go first, since another may take it.
        tables.sort_by_key(|table| !(table.dropped || table.selected == Some(false)));
        for table in tables {
            let (name, table_id) = (&TableName::new(&table.schema, &table.table), table.table_id);
            let former = table.previous.as_ref().unwrap_or(name);
            let is_known = self
                .get(former)
                .is_some_and(|entry| entry.table_id.is_none_or(|id| id == table_id));
            if table.dropped || table.selected == Some(false) {
                // A sink with a copy has a stale table to settle, which its load will find absent.
                if is_known && !(self.keeps_copy && self.with_work.contains(former)) {
                    self.remove(former);
                }
                continue;
            }
            if table.created {
                self.create(name, table_id, is_known);
            } else if is_known && former != name {
                let moved = self.remove(former).unwrap_or_default();
                let was_loading = moved.is_loading();
                self.update(name, |entry| *entry = moved);
                self.interrupted.insert(name.clone());
                // A consumer has had `load_begin` under the old name only.
                if was_loading {
                    self.restart(name);
                } else if self.reloads_renamed && self.keeps_complete {
                    self.request(name, Reason::Selection);
                }
            }
            self.describe(name, table_id);
        }
    }

    /// All its rows are in the stream, so it needs no load for having entered the selection.
    fn create(&mut self, name: &TableName, table_id: u32, is_known: bool) {
        let load = self.load(name);
        let is_needless =
            load.is_none_or(|load| load.reason == Reason::Selection && !self.keeps_copy);
        if !is_needless || (self.get(name).is_some() && !is_known && load.is_some()) {
            return;
        }
        let own = self.own_rules();
        let rules = self
            .remove(name)
            .filter(|_| is_known)
            .and_then(|entry| entry.rules)
            .filter(|rules| *rules != Rules::Left)
            .or(own);
        self.update(name, |entry| {
            *entry = Entry { table_id: Some(table_id), rules, ..Entry::default() }
        });
    }

    pub fn resync(&mut self, Resync { name, reason, partial }: Resync) {
        let has_work = self.with_work.contains(&name);
        if !(self.keeps_complete || self.keeps_copy || has_work) {
            return;
        }
        match partial {
            // A sink with a copy deletes the rows that have left.
            Some(Partial { added, removed }) if removed.is_empty() || self.keeps_copy => {
                if self.get(&name).is_none_or(|entry| !entry.awaits_load_begin()) {
                    self.update(&name, |entry| entry.added.extend(added));
                }
            }
            _ => {
                let (own, awaits_writers) = match &*reason {
                    "request" => (Reason::Request, false),
                    "publication" => (Reason::Selection, true),
                    "feed" => (Reason::Resync, self.sends_early),
                    "rename" => (Reason::Resync, self.is_schema_renamed),
                    _ => (Reason::Resync, false),
                };
                self.request(&name, own);
                let has_new_rules = matches!(&*reason, "feed" | "publication" | "rename");
                let rules = self.own_rules().filter(|_| has_new_rules);
                self.update(&name, |entry| {
                    entry.rules = rules.or(entry.rules.take());
                    entry.load.iter_mut().for_each(|load| load.awaits_writers |= awaits_writers);
                });
            }
        }
    }

    /// Some of the table's rows are as they will be at this position.
    pub fn run_ahead(&mut self, name: &TableName, ahead: Ahead) {
        self.update(name, |entry| {
            let until =
                entry.ahead.as_ref().map_or(ahead.until, |known| known.until.max(ahead.until));
            entry.ahead = Some(Ahead { until, ..ahead });
        });
    }

    /// The stream has delivered all that commits before this position.
    #[inline]
    pub fn reach(&mut self, position: Lsn) {
        if self.ahead.is_empty() {
            return;
        }
        let is_reached = |name: &&TableName| {
            self.entries[name].ahead.as_ref().is_some_and(|ahead| ahead.until <= position)
        };
        for name in Vec::from_iter(self.ahead.iter().filter(is_reached).cloned()) {
            // A stored position that the stream has passed means nothing, so this need not be saved.
            let was_changed = self.changed.contains(&name);
            self.update(&name, |entry| entry.ahead = None);
            if !was_changed && self.entries.contains_key(&name) {
                self.changed.remove(&name);
            }
        }
    }

    pub fn is_any_ahead(&self) -> bool {
        !self.ahead.is_empty()
    }

    /// The tables that came in one piece, which already had this transaction's changes.
    pub fn having_seen(&self, xid: u64, commit_lsn: Lsn) -> Vec<TableName> {
        let sees = |name: &&TableName| {
            let ahead = self.entries[name].ahead.as_ref().filter(|ahead| commit_lsn < ahead.until);
            ahead
                .and_then(|ahead| ahead.snapshot.as_ref())
                .is_some_and(|snapshot| snapshot.sees(xid))
        };
        self.ahead.iter().filter(sees).cloned().collect()
    }

    fn own_rules(&self) -> Option<Rules> {
        self.keeps_complete.then(|| Rules::Options(self.options.clone()))
    }
}

#[cfg(test)]
mod tests;
