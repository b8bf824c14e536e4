//! A reader's plans, kept current with the catalogs and its feed.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};
use walfeed_core::options::Partitions;
use walfeed_core::{Error, NamedTable, Oid, Result, Scope};

use super::{Plan, Planner};
use crate::pg::catalog::{Catalogs, Commits, Fingerprint, is_readable};
use crate::pg::decoding::{RowChange, Rows};
use crate::pg::invalidation::{Dependency, Invalidated};
use crate::pg::row::{Draft, TableCache};
use crate::value::Values;

/// A plan, and the template that the format keeps beside it.
type Planned<T> = (Rc<Plan>, T);

pub struct PlanCache<T> {
    pub planner: Planner,
    tables: TableCache<Planned<T>>,
    /// The tables whose rules could not be applied, since the catalogs last changed.
    failed: FxHashMap<Oid, Error>,
    names_checked: bool,
    checked_under: Option<Commits>,
    /// The historic snapshot under which the feed was read.
    feed_read_at: Option<Fingerprint>,
    last: Option<Commits>,
    newest: Option<Commits>,
    /// While the last snapshot is not the newest, the tables that have been looked up under it.
    used_in_past: Option<FxHashSet<Oid>>,
}

impl<T: Default> PlanCache<T> {
    pub fn new(planner: Planner) -> Self {
        Self {
            planner,
            tables: TableCache::new(),
            failed: FxHashMap::default(),
            names_checked: false,
            checked_under: None,
            feed_read_at: None,
            last: None,
            used_in_past: None,
            newest: None,
        }
    }

    /// The change with its table's plan, or `None` if that is not selected.
    #[inline(always)]
    pub fn look_up<'a>(
        &mut self,
        change: &'a RowChange,
        values: &mut Values,
    ) -> Result<Option<Rows<'a, Planned<T>>>> {
        self.refresh(change.table, values)?;
        change.look_up(&mut self.tables, |draft| {
            build(&self.planner, &mut self.failed, draft, change.table)
        })
    }

    /// The table's plan, or `None` if it is not selected.
    pub fn get(&mut self, table: Oid, values: &mut Values) -> Result<Option<Rc<Plan>>> {
        self.refresh(table, values)?;
        let entry =
            self.tables.get(table, |draft| build(&self.planner, &mut self.failed, draft, table))?;
        Ok(entry.map(|entry| entry.plan.0.clone()))
    }

    /// As [`Self::get`], for an event about several tables. Under `on-table-error=resync`, the error
    /// of one of them goes to `errors`, and it has no plan.
    pub(super) fn get_among(
        &mut self,
        table: Oid,
        errors: &mut Vec<Error>,
        values: &mut Values,
    ) -> Result<Option<Rc<Plan>>> {
        self.get(table, values).or_else(|error| match error.report().scope {
            Scope::Table(_) if self.planner.selection.resyncs_on_error => {
                errors.push(error);
                Ok(None)
            }
            _ => Err(error),
        })
    }

    /// The tables that the rows of these, and of their partitions, are reported under.
    pub fn reported_of(
        &mut self,
        tables: &[Oid],
        errors: &mut Vec<Error>,
        values: &mut Values,
    ) -> Result<Vec<NamedTable>> {
        let under_leaves = self.planner.selection.partitions == Partitions::Leaf;
        let mut family = BTreeSet::from_iter(tables.iter().copied());
        let mut pending = tables.to_vec();
        while let Some(table) = pending.pop() {
            if Catalogs::NOW.table(table).is_some_and(|entry| entry.is_partitioned) {
                pending.extend(
                    Catalogs::NOW.children(table).into_iter().filter(|&child| family.insert(child)),
                );
            }
        }
        let mut reported = BTreeMap::new();
        for member in family {
            let plan = self.get_among(member, errors, values)?;
            let plan = plan.filter(|plan| !(under_leaves && plan.reported.is_partitioned));
            reported.extend(plan.map(|plan| (plan.reported.oid, plan.reported.clone())));
        }
        Ok(reported.into_values().collect())
    }

    /// The name that the table's plan reports, if there is one. It reads no catalog.
    pub fn known_name(&self, table: Oid) -> Option<String> {
        Some(self.tables.peek(table)?.0.reported.name.to_string())
    }

    /// At the end of a replay. One that has not reached the latest snapshot may have missed the
    /// invalidations too. After a concurrent abort, only its last lookup tells how far it got.
    pub fn forget_if_behind(&mut self, latest: Commits) {
        let reached = is_readable().then(|| Catalogs::NOW.commits()).or(self.last);
        if reached != Some(latest) {
            self.tables.clear();
            self.planner.outdate(None);
            self.names_checked = false;
        }
    }

    /// For when the table of feeds has changed. The snapshot may not show it: a statement's later
    /// edits have the command id of its first, and a streamed block can end between them.
    pub fn outdate_feed(&mut self) {
        self.feed_read_at = None;
    }

    /// The last snapshot under which the names were checked, with no help from uncommitted DDL.
    #[inline]
    pub fn checked_under(&self) -> &Option<Commits> {
        &self.checked_under
    }

    #[inline(always)]
    fn refresh(&mut self, table: Oid, values: &mut Values) -> Result<()> {
        let now = Catalogs::NOW.commits();
        if self.last != Some(now) || self.used_in_past.is_some() {
            self.follow_snapshot(table, now);
        }
        if self.planner.feed.is_some() {
            self.follow_feed()?;
        }
        if self.tables.has_invalidations() || !self.names_checked {
            self.accept_invalidations(values)?;
        }
        Ok(())
    }

    /// A transaction can write before some DDL and commit after others that have seen it, and no
    /// invalidation says so. A schema's name and a publication change without a lock on the table.
    /// So a plan is not used for a snapshot before its own, and one made in the past stays there.
    #[cold]
    fn follow_snapshot(&mut self, table: Oid, now: Commits) {
        let last = self.last.replace(now);
        if last != Some(now) {
            let is_past = self.newest.is_some_and(|newest| now.precedes(newest));
            if is_past || self.used_in_past.is_some() {
                self.planner.outdate(Some(Dependency::Publications));
            }
            self.names_checked = false;
            for table in self.used_in_past.take().unwrap_or_default() {
                self.tables.remove_if(table, |built_at| Some(built_at) == last);
            }
            match is_past {
                true => self.used_in_past = Some(FxHashSet::default()),
                false => self.newest = Some(now),
            }
        }
        if self.used_in_past.as_mut().is_some_and(|used| used.insert(table)) {
            self.tables.remove_if(table, |built_at| now.precedes(built_at));
        }
    }

    /// A change to a user catalog table sends no invalidation, and decoding goes back and forth in
    /// time between transactions. So the feed is read again whenever the snapshot differs.
    fn follow_feed(&mut self) -> Result<()> {
        let now = Some(Catalogs::NOW.fingerprint());
        if now != self.feed_read_at {
            if self.planner.read_feed(Catalogs::NOW)? {
                self.tables.clear();
                self.names_checked = false;
            }
            self.feed_read_at = now;
        }
        Ok(())
    }

    /// `names_checked` stays false after an error, so that the next lookup checks again.
    #[cold]
    fn accept_invalidations(&mut self, values: &mut Values) -> Result<()> {
        self.names_checked = false;
        self.failed.clear();
        let mut outdate = |changed: Option<Dependency>| {
            self.planner.outdate(changed);
            if matches!(changed, Some(Dependency::EnumLabels) | None) {
                values.labels.clear();
            }
        };
        match self.tables.take_invalidations() {
            Invalidated::Nothing => {}
            Invalidated::These(changed) => changed.into_iter().map(Some).for_each(outdate),
            Invalidated::Everything => outdate(None),
        }
        self.planner.resolve(Catalogs::NOW)?;
        self.planner.check_names()?;
        if std::mem::take(&mut self.planner.names.has_new_failure) {
            self.tables.clear();
        }
        self.names_checked = true;
        if !Catalogs::NOW.sees_own_changes() {
            self.checked_under = Some(Catalogs::NOW.commits());
        }
        Ok(())
    }
}

fn build<T: Default>(
    planner: &Planner,
    failed: &mut FxHashMap<Oid, Error>,
    draft: &Draft,
    table: Oid,
) -> Result<Option<Planned<T>>> {
    if let Some(error) = failed.get(&table) {
        return Err(error.clone());
    }
    let plan =
        planner.plan(draft, &Catalogs::NOW.lineage(table), Catalogs::NOW).inspect_err(|error| {
            if matches!(error.report().scope, Scope::Table(_)) {
                failed.insert(table, error.clone());
            }
        })?;
    if planner.watches_labels && plan.as_ref().is_some_and(Plan::may_have_enum) {
        draft.depend_on([Dependency::EnumLabels]);
    }
    plan.iter().for_each(|plan| planner.warn(&plan.warnings));
    Ok(plan.map(|plan| (plan.into(), T::default())))
}
