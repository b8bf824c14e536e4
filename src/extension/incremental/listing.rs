//! `walfeed.selected_tables`: the tables that events are sent under, each with a digest of its
//! rules. A table whose digest has changed must be loaded again.

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};
use walfeed_core::options::Partitions;
use walfeed_core::value::binary::hex;
use walfeed_core::{Buffer, NamedTable, Oid, Result, Scope};

use crate::extension::arguments::{self, Rights};
use crate::pg::catalog::{Catalogs, TableEntry};
use crate::pg::charset::Charset;
use crate::pg::guard;
use crate::pg::row::Draft;
use crate::pg::sql::{Call, Output, RowSource, Scan, privileges};
use crate::plan::Planner;

pub struct Listing {
    tables: std::collections::btree_map::IntoValues<Oid, (NamedTable, Sha256)>,
    charset: Charset,
}

impl RowSource for Listing {
    fn start(_: &Call, arguments: &[Option<Vec<u8>>], catalogs: Catalogs) -> Result<Self> {
        let (options, planner) = arguments::read(arguments, Rights::Caller, catalogs)?;
        let partitions = options.selection.partitions;
        let (mut reported, mut below) = (BTreeMap::new(), BTreeMap::new());
        for entry in catalogs.logged_tables() {
            guard::check_for_interrupts();
            let lineage = catalogs.lineage(entry.oid);
            let selected = planner.select(&lineage, catalogs);
            let rules = selected.as_ref().map(|each| {
                Ok((each.reported().oid, each.rules(), compiled(&planner, &lineage, catalogs)?))
            });
            let rules = rules.transpose()?;
            match selected {
                _ if entry.is_partitioned && partitions == Partitions::Leaf => {}
                Some(selected) if selected.level == 0 => {
                    reported.insert(entry.oid, (selected.reported().clone(), rules));
                }
                _ if entry.is_partition || partitions == Partitions::Inherited => {
                    below.insert(entry.oid, (lineage, rules));
                }
                _ => {}
            }
        }
        let mut tables = BTreeMap::new();
        for (&oid, (table, rules)) in &reported {
            let own = rules.as_ref().map(|(_, written, compiled)| format!("{written}\n{compiled}"));
            tables.insert(oid, (table.clone(), Sha256::new_with_prefix(own.unwrap_or_default())));
        }
        // Only a partition with other rules than its table's counts, so that to create one changes
        // nothing.
        for (oid, (lineage, rules)) in below {
            for ancestor in lineage.iter().skip(1).map(|ancestor| ancestor.oid) {
                if let Some((_, digest)) = tables.get_mut(&ancestor)
                    && reported[&ancestor].1 != rules
                {
                    digest.update(format!("\n{oid} {rules:?}"));
                }
            }
        }
        Ok(Self { tables: tables.into_values(), charset: planner.charset })
    }

    fn next(&mut self, _: &mut Scan) -> Result<Option<Output<'_>>> {
        let Some((NamedTable { oid, name, .. }, digest)) = self.tables.next() else {
            return Ok(None);
        };
        let digest = Buffer::collect(|out| hex(out, &digest.finalize()[..8]));
        let [schema, table] =
            [name.schema, name.table].map(|name| self.charset.encode_lossy(&name));
        Ok(Some(Output::Record([schema, table, oid.to_string().into(), digest].map(Some).into())))
    }
}

/// What only the plan knows: the publications' filters, and the key of the mask `hash`. A table
/// that has no plan is listed all the same, and its load says why.
fn compiled(planner: &Planner, lineage: &[TableEntry], catalogs: Catalogs) -> Result<String> {
    let plan = match planner.plan(&Draft::new(lineage[0].oid), lineage, catalogs) {
        Err(error) if matches!(error.report().scope, Scope::Table(_)) => None,
        plan => plan?,
    };
    let Some(plan) = plan else { return Ok(String::new()) };
    let filters: Vec<_> = plan.filters.all.iter().map(|filter| &filter.sql).collect();
    // The id would let anyone try out keys.
    let key = plan
        .mask_key
        .filter(|_| privileges::may_replicate())
        .map(|key| Buffer::collect(|out| key.write_id(out)));
    Ok(format!("{filters:?} {key:?}"))
}
