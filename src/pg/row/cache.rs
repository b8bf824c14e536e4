//! Each table's description and plan, like pgoutput's `RelationSyncCache`. It is inside the boundary
//! because deforming a row by an outdated description would misread its bytes.

use std::collections::hash_map;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};
use walfeed_core::{Oid, Result};

use super::table::{Descriptor, Draft};
use crate::pg::catalog::{Catalogs, Commits};
use crate::pg::invalidation::{Dependency, Invalidated, Queue};

pub struct Entry<P> {
    pub(in crate::pg) descriptor: Rc<Descriptor>,
    pub plan: P,
}

pub struct TableCache<P> {
    entries: Entries<P>,
    invalidations: Queue,
}

struct Entries<P> {
    /// `None` for a table that has no plan.
    tables: FxHashMap<Oid, Option<Rc<Entry<P>>>>,
    /// With the snapshot that the entry was built under.
    dependencies: FxHashMap<Oid, (Commits, FxHashSet<Dependency>)>,
    dependants: FxHashMap<Dependency, FxHashSet<Oid>>,
}

impl<P> TableCache<P> {
    pub fn new() -> Self {
        let (tables, dependencies, dependants) = Default::default();
        Self { entries: Entries { tables, dependencies, dependants }, invalidations: Queue::new() }
    }

    /// On a miss, `build` makes the plan, and finishes the draft unless it returns `None`.
    #[inline(always)]
    pub fn get(
        &mut self,
        table: Oid,
        build: impl FnOnce(&Draft) -> Result<Option<P>>,
    ) -> Result<Option<Rc<Entry<P>>>> {
        if self.has_invalidations() {
            self.entries.drop_outdated(&self.invalidations.peek());
        }
        match self.entries.tables.get(&table) {
            Some(entry) => Ok(entry.clone()),
            None => self.entries.build(table, build),
        }
    }

    /// The plan as it was last built. It reads no catalog.
    pub fn peek(&self, table: Oid) -> Option<&P> {
        Some(&self.entries.tables.get(&table)?.as_ref()?.plan)
    }

    #[inline]
    pub fn has_invalidations(&self) -> bool {
        !matches!(*self.invalidations.peek(), Invalidated::Nothing)
    }

    /// Returns the queued invalidations, for the caller's other caches.
    pub fn take_invalidations(&mut self) -> Invalidated {
        let invalidated = self.invalidations.take();
        self.entries.drop_outdated(&invalidated);
        invalidated
    }

    /// `is_outdated` gets the snapshot that the table's entry was built under.
    pub fn remove_if(&mut self, table: Oid, is_outdated: impl FnOnce(Commits) -> bool) {
        if self.entries.dependencies.get(&table).is_some_and(|(built_at, _)| is_outdated(*built_at))
        {
            self.entries.remove(table);
        }
    }

    pub fn clear(&mut self) {
        self.entries.drop_outdated(&Invalidated::Everything);
    }
}

impl<P> Entries<P> {
    /// An error leaves no entry. An invalidation that arrives during `build` stays in the queue,
    /// and drops the new entry at the next lookup.
    #[cold]
    fn build(
        &mut self,
        table: Oid,
        build: impl FnOnce(&Draft) -> Result<Option<P>>,
    ) -> Result<Option<Rc<Entry<P>>>> {
        let mut draft = Draft::new(table);
        let entry = build(&draft)?.zip(draft.table.take());
        let entry = entry
            .map(|(plan, table)| Rc::new(Entry { descriptor: table.descriptor.clone(), plan }));
        let dependencies = draft.dependencies.take();
        // Nothing would ever drop an entry without dependencies, such as that of a dropped table.
        if !dependencies.is_empty() {
            for &dependency in &dependencies {
                self.dependants.entry(dependency).or_default().insert(table);
            }
            self.dependencies.insert(table, (Catalogs::NOW.commits(), dependencies));
            self.tables.insert(table, entry.clone());
        }
        Ok(entry)
    }

    #[cold]
    fn drop_outdated(&mut self, invalidated: &Invalidated) {
        match invalidated {
            Invalidated::Nothing => {}
            Invalidated::These(changed) => {
                changed.iter().for_each(|each| self.drop_dependants(each))
            }
            Invalidated::Everything => {
                (self.tables, self.dependencies, self.dependants) = Default::default()
            }
        }
    }

    fn drop_dependants(&mut self, changed: &Dependency) {
        for table in self.dependants.remove(changed).unwrap_or_default() {
            self.remove(table);
        }
    }

    fn remove(&mut self, table: Oid) {
        self.tables.remove(&table);
        let (_, dependencies) = self.dependencies.remove(&table).unzip();
        for dependency in dependencies.unwrap_or_default() {
            if let hash_map::Entry::Occupied(mut others) = self.dependants.entry(dependency) {
                others.get_mut().remove(&table);
                if others.get().is_empty() {
                    others.remove();
                }
            }
        }
    }
}
