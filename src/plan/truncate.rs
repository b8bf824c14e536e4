//! What a TRUNCATE means for the tables that the reader knows.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};
use walfeed_core::options::Partitions;
use walfeed_core::partial::Partial;
use walfeed_core::{Action, Error, Oid, Result};

use super::{Plan, PlanCache, Resync};
use crate::pg::catalog::Catalogs;
use crate::value::Values;

/// Plans that stand for their reported tables, each once.
#[derive(Default)]
pub struct Truncated {
    pub emptied: Vec<Rc<Plan>>,
    /// These lost the rows of some partitions or children, which no `truncate` event can say.
    pub partly_emptied: Vec<Resync>,
    /// Of the tables that are left out under `on-table-error=resync`.
    pub errors: Vec<Error>,
}

impl<T: Default> PlanCache<T> {
    /// `with_partitioned` lists a partitioned table even where its rows go under other names.
    pub fn truncated(
        &mut self,
        tables: &[Oid],
        with_partitioned: bool,
        values: &mut Values,
    ) -> Result<Truncated> {
        let partitions = self.planner.selection.partitions;
        let all: FxHashSet<_> = tables.iter().copied().collect();
        // With each one's index in `partly_emptied`, if it is there.
        let mut seen = FxHashMap::<Oid, Option<usize>>::default();
        let mut truncated = Truncated::default();
        for &table in tables {
            let Some(plan) = self.get_among(table, &mut truncated.errors, values)? else {
                continue;
            };
            let reported = plan.reported.oid;
            let holds_no_rows =
                partitions == Partitions::Leaf && plan.reported.is_partitioned && !with_partitioned;
            if !plan.actions.has(Action::Truncate) || holds_no_rows {
                continue;
            }
            if let Some(index) = seen.get(&reported) {
                if let Some(resync) = index.map(|index| &mut truncated.partly_emptied[index]) {
                    Partial::merge(&mut resync.partial, removal(table, &plan, values));
                }
                continue;
            }
            // TRUNCATE ONLY spares the children, whose rows go under the same name.
            let spares_some = partitions == Partitions::Inherited
                && self.spares_a_child(reported, &all, &mut truncated.errors, values)?;
            let own = self.get_among(reported, &mut truncated.errors, values)?;
            let is_published = own.is_some_and(|own| own.actions.has(Action::Truncate));
            if all.contains(&reported) && is_published && !spares_some {
                seen.insert(reported, None);
                truncated.emptied.push(plan);
            } else {
                seen.insert(reported, Some(truncated.partly_emptied.len()));
                let partial = removal(table, &plan, values);
                truncated
                    .partly_emptied
                    .push(Resync { partial, ..Resync::whole(&plan.reported, "truncate") });
            }
        }
        Ok(truncated)
    }

    fn spares_a_child(
        &mut self,
        parent: Oid,
        truncated: &FxHashSet<Oid>,
        errors: &mut Vec<Error>,
        values: &mut Values,
    ) -> Result<bool> {
        let mut pending = Catalogs::NOW.children(parent);
        while let Some(child) = pending.pop() {
            if !truncated.contains(&child)
                && self
                    .get_among(child, errors, values)?
                    .is_some_and(|plan| plan.reported.oid == parent)
            {
                return Ok(true);
            }
            pending.extend(Catalogs::NOW.children(child));
        }
        Ok(false)
    }
}

/// What the reported table loses with the rows of `table`, whose plan this is.
fn removal(table: Oid, plan: &Plan, values: &Values) -> Option<Partial> {
    let lineage = Catalogs::NOW.lineage(table);
    if lineage.first()?.is_partitioned {
        return Some(Partial::default());
    }
    let level =
        lineage.iter().position(|each| each.oid == plan.reported.oid).filter(|&level| level > 0)?;
    plan.without(Catalogs::NOW.bounds(&lineage, &values.charset).get(..level)?)
}
