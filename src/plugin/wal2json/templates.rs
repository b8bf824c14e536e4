//! The templates that are still true.

use std::collections::hash_map::Entry;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::error::Result;
use crate::format::wal2json::Template;
use crate::options::wal2json::Options;
use crate::pg::Oid;
use crate::pg::catalog::{Fingerprint, View};
use crate::pg::reader::settings_version;
use crate::plan::Plan;

/// A template names types, sequences and functions as the reader would, so any change to the
/// catalogs or to the settings may outdate it.
#[derive(Default)]
pub(super) struct Templates {
    /// Each with the plan that it was made from.
    tables: FxHashMap<Oid, (Rc<Plan>, Option<Template>)>,
    made_at: Option<(Fingerprint, i64)>,
}

impl Templates {
    /// `None` for a table that `add-tables` or `filter-tables` holds back.
    #[inline]
    pub fn get(
        &mut self,
        table: Oid,
        plan: &Rc<Plan>,
        options: &Options,
    ) -> Result<Option<&Template>> {
        let now = Some((View::NOW.fingerprint(), settings_version()));
        if self.made_at != now {
            (self.tables, self.made_at) = (FxHashMap::default(), now);
        }
        let (_, template) = match self.tables.entry(table) {
            Entry::Occupied(known) if Rc::ptr_eq(&known.get().0, plan) => known.into_mut(),
            entry => entry.insert_entry((plan.clone(), make(table, plan, options)?)).into_mut(),
        };
        Ok(template.as_ref())
    }
}

#[cold]
fn make(table: Oid, plan: &Rc<Plan>, options: &Options) -> Result<Option<Template>> {
    let Some((own, reported)) = View::NOW.table(table).zip(View::NOW.table(plan.reported.oid))
    else {
        return Ok(None);
    };
    let is_admitted = options.admits_table(&[&own, &reported]);
    is_admitted.then(|| Template::new(plan.clone(), &reported, &options.style)).transpose()
}
