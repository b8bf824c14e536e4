//! A table with the constant parts of its records ready to copy.

use std::cell::{Cell, Ref, RefCell};
use std::rc::Rc;

use walfeed_core::options::wal2json::{Options, Version};
use walfeed_core::{Oid, Result};

use super::table::Table;
use super::{version1, version2};
use crate::pg::catalog::{Catalogs, Fingerprint, TableEntry};
use crate::pg::reader::settings_version;
use crate::plan::Plan;

pub(super) enum Versioned {
    One(version1::Template),
    Two(version2::Template),
}

/// It names types, sequences and functions as the reader would, so any change to the catalogs or to
/// the settings may outdate it.
#[derive(Default)]
pub struct Template {
    made_at: Cell<Option<(Fingerprint, i64)>>,
    versioned: RefCell<Option<Versioned>>,
}

impl Template {
    /// Returns false for a table that `add-tables` or `filter-tables` holds back.
    #[inline]
    pub(super) fn refresh(&self, table: Oid, plan: &Rc<Plan>, options: &Options) -> Result<bool> {
        let now = Some((Catalogs::NOW.fingerprint(), settings_version()));
        if self.made_at.get() != now {
            self.versioned.replace(make(table, plan, options)?);
            self.made_at.set(now);
        }
        Ok(self.versioned.borrow().is_some())
    }

    #[inline]
    pub(super) fn current(&self) -> Ref<'_, Versioned> {
        Ref::map(self.versioned.borrow(), |made| made.as_ref().expect("the row was wanted"))
    }
}

pub(super) fn admits(tables: [&TableEntry; 2], options: &Options) -> bool {
    options.admits_table(&tables.map(|each| [&each.schema_name[..], &each.name]))
}

#[cold]
fn make(table: Oid, plan: &Rc<Plan>, options: &Options) -> Result<Option<Versioned>> {
    let [Some(own), Some(reported)] =
        [table, plan.reported.oid].map(|oid| Catalogs::NOW.table(oid))
    else {
        return Ok(None);
    };
    if !admits([&own, &reported], options) {
        return Ok(None);
    }
    let (table, style) = (Table::new(plan.clone(), &reported, &options.style)?, &options.style);
    Ok(Some(match style.version {
        Version::One => Versioned::One(version1::Template::new(table, style)),
        Version::Two => Versioned::Two(version2::Template::new(table, style)),
    }))
}
