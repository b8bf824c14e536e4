//! The plans that are still true.

use std::collections::hash_map::Entry;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Plan, Planner};
use crate::error::Result;
use crate::pg::Oid;
use crate::pg::catalog::{Fingerprint, View};
use crate::pg::invalidation::{Changed, Dependency, Inbox};
use crate::value::Values;

pub struct PlanCache {
    pub planner: Planner,
    plans: FxHashMap<Oid, Option<Rc<Plan>>>,
    dependencies: FxHashMap<Oid, FxHashSet<Dependency>>,
    dependants: FxHashMap<Dependency, FxHashSet<Oid>>,
    inbox: Inbox,
    names_checked: bool,
    /// The catalogs as they were when the feed was read.
    feed_read_at: Option<Fingerprint>,
}

impl PlanCache {
    pub fn new(planner: Planner) -> Self {
        let (plans, dependencies, dependants) = Default::default();
        Self {
            planner,
            plans,
            dependencies,
            dependants,
            inbox: Inbox::open(),
            names_checked: false,
            feed_read_at: None,
        }
    }

    /// The table's plan, or `None` if it is not selected.
    #[inline(always)]
    pub fn get(&mut self, table: Oid, values: &mut Values) -> Result<Option<Rc<Plan>>> {
        if self.planner.feed.is_some() {
            self.follow_feed(values)?;
        }
        if !self.inbox.is_empty() || !self.names_checked {
            self.catch_up(values)?;
        }
        match self.plans.get(&table) {
            Some(plan) => Ok(plan.clone()),
            None => self.build(table, values),
        }
    }

    /// The name that the table's plan reports, if there is one. It reads no catalog.
    pub fn known_name(&self, table: Oid) -> Option<String> {
        Some(self.plans.get(&table)?.as_ref()?.reported.name.to_string())
    }

    /// The server announces no change to a user catalog table, and decoding goes back and forth in
    /// time, so the feed is read again whenever the catalogs may look different.
    fn follow_feed(&mut self, values: &Values) -> Result<()> {
        let now = Some(View::NOW.fingerprint());
        if now != self.feed_read_at {
            if self.planner.read_feed(View::NOW, &values.charset)? {
                (self.plans, self.dependencies, self.dependants) = Default::default();
                self.names_checked = false;
            }
            self.feed_read_at = now;
        }
        Ok(())
    }

    #[cold]
    fn catch_up(&mut self, values: &mut Values) -> Result<()> {
        self.names_checked = false;
        match self.inbox.take() {
            Changed::Nothing => {}
            Changed::These(changes) => {
                changes.into_iter().for_each(|change| self.outdate(change, values))
            }
            Changed::Everything => {
                (self.plans, self.dependencies, self.dependants) = Default::default();
                self.planner.outdate(None);
                values.labels.forget();
            }
        }
        self.planner.resolve(View::NOW, &values.charset)?;
        self.planner.check_names(&values.charset)?;
        self.names_checked = true;
        Ok(())
    }

    fn outdate(&mut self, change: Dependency, values: &mut Values) {
        self.planner.outdate(Some(change));
        if change == Dependency::EnumLabels {
            values.labels.forget();
        }
        for table in self.dependants.remove(&change).unwrap_or_default() {
            self.plans.remove(&table);
            for dependency in self.dependencies.remove(&table).unwrap_or_default() {
                if let Entry::Occupied(mut others) = self.dependants.entry(dependency) {
                    others.get_mut().remove(&table);
                    if others.get().is_empty() {
                        others.remove();
                    }
                }
            }
        }
    }

    /// Only a whole plan is kept. A change that comes meanwhile waits in the inbox, and outdates
    /// it at the next lookup.
    #[cold]
    fn build(&mut self, table: Oid, values: &Values) -> Result<Option<Rc<Plan>>> {
        let mut dependencies = FxHashSet::default();
        let lineage = View::NOW.lineage(table);
        if lineage.is_empty() {
            return Ok(None);
        }
        let plan = self
            .planner
            .plan(&lineage, View::NOW, &values.charset, &mut dependencies)?
            .map(Rc::new);
        for &dependency in &dependencies {
            self.dependants.entry(dependency).or_default().insert(table);
        }
        self.dependencies.insert(table, dependencies);
        self.plans.insert(table, plan.clone());
        Ok(plan)
    }
}
