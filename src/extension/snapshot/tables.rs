//! The tables of an initial load: locked, unchanged since the snapshot, and the caller's to read.

use std::collections::BTreeSet;

use rustc_hash::FxHashSet;
use walfeed_core::options::Partitions;
use walfeed_core::{Error, Oid, Result, SqlState, TableName};

use crate::extension::arguments::Rights;
use crate::pg::catalog::{Catalogs, TableEntry, relation};
use crate::pg::charset::Charset;
use crate::pg::row::Draft;
use crate::pg::sql::{self, privileges};
use crate::pg::{guard, report};
use crate::plan::{Plan, Planner};

pub struct Table {
    pub oid: Oid,
    pub is_partitioned: bool,
    pub definition: Definition,
    pub plan: Plan,
}

/// A table as the snapshot sees it.
pub struct Definition {
    lineage: Vec<TableEntry>,
    shape: BTreeSet<Vec<u8>>,
}

impl Definition {
    /// A rewritten table looks empty in an older snapshot, and an altered one would not meet the
    /// stream, which starts from the old definition. A new column does no harm.
    pub fn check_unchanged(&self, charset: &Charset) -> Result<()> {
        let table = &self.lineage[0];
        if Catalogs::NOW.lineage(table.oid) == self.lineage
            && Catalogs::NOW.shape(table.oid).is_superset(&self.shape)
        {
            return Ok(());
        }
        Err(self.changed(charset))
    }

    fn changed(&self, charset: &Charset) -> Error {
        let name = self.lineage[0].named(charset).name;
        Error::new(
            SqlState::SERIALIZATION_FAILURE,
            format!("table {name} has changed since the snapshot was taken"),
        )
        .detail("It was rewritten, truncated, altered, renamed, attached, detached or dropped.")
        .hint("Start over, with a new slot and its snapshot.")
    }
}

/// Sorted, so that the tables that are reported under one name are adjacent.
pub(super) fn open_all(
    planner: &Planner,
    rights: Rights,
    only: Option<&FxHashSet<TableName>>,
    then: Catalogs,
) -> Result<Vec<Table>> {
    let mut tables = Vec::new();
    for entry in then.logged_tables() {
        guard::check_for_interrupts();
        let Some(table) = open(&entry, planner, only, then)? else { continue };
        if rights == Rights::Caller {
            check_privileges(entry.oid, &table.plan)?;
        }
        planner.warn(&table.plan.warnings);
        tables.push(table);
    }
    // A partitioned table holds no rows. It stays only to be named when it has no partition.
    let with_rows = tables.iter().filter(|table| !table.is_partitioned);
    let with_rows: FxHashSet<_> = with_rows.map(|table| table.plan.reported.oid).collect();
    let names_parents = planner.selection.partitions != Partitions::Leaf;
    tables.retain(|Table { oid, is_partitioned, plan, .. }| {
        !is_partitioned || (names_parents && plan.reported.oid == *oid && !with_rows.contains(oid))
    });
    tables.sort_by(|one, other| one.plan.reported.name.cmp(&other.plan.reported.name));
    let is_there = |name: &&TableName| {
        tables.binary_search_by(|table| table.plan.reported.name.cmp(name)).is_ok()
    };
    // No error, since a `resync` also names a table that has left the selection.
    if let Some(name) = only.into_iter().flatten().filter(|name| !is_there(name)).min() {
        let warning =
            Error::new(SqlState::WARNING, format!("no table is sent under the name {name}"));
        report::warn(&warning.hint("Name tables as the events do. The default schema is public."));
    }
    Ok(tables)
}

/// One table, which must not even have gained a column since the snapshot. `None` if it is not
/// selected.
pub fn open_unchanged(oid: Oid, planner: &Planner, then: Catalogs) -> Result<Option<Table>> {
    let definition = Definition { lineage: then.lineage(oid), shape: then.shape(oid) };
    definition.lineage.iter().rev().for_each(|member| sql::lock(member.oid));
    if Catalogs::NOW.lineage(oid) != definition.lineage
        || Catalogs::NOW.shape(oid) != definition.shape
    {
        return Err(definition.changed(&planner.charset));
    }
    let Some(plan) = planner.plan(&Draft::new(oid), &definition.lineage, then)? else {
        return Ok(None);
    };
    check_privileges(oid, &plan)?;
    Ok(Some(Table { oid, is_partitioned: definition.lineage[0].is_partitioned, definition, plan }))
}

/// Locks and plans a table that the snapshot sees, if it is selected.
fn open(
    entry: &TableEntry,
    planner: &Planner,
    only: Option<&FxHashSet<TableName>>,
    then: Catalogs,
) -> Result<Option<Table>> {
    let lineage = then.lineage(entry.oid);
    let is_selected = |lineage: &[TableEntry]| {
        let selected = planner.select(lineage, then);
        selected.is_some_and(|each| only.is_none_or(|names| names.contains(&each.reported().name)))
    };
    if !is_selected(&lineage) && !is_selected(&Catalogs::NOW.lineage(entry.oid)) {
        return Ok(None);
    }
    lineage.iter().rev().for_each(|member| sql::lock(member.oid));
    if !entry.is_partition && Catalogs::NOW.table(entry.oid).is_none() {
        return Ok(None);
    }
    let definition = Definition { lineage, shape: then.shape(entry.oid) };
    definition.check_unchanged(&planner.charset)?;
    let lineage = &definition.lineage;
    let Some(plan) = planner.plan(&Draft::new(entry.oid), lineage, then)? else {
        return Ok(None);
    };
    Ok(Some(Table { oid: entry.oid, is_partitioned: entry.is_partitioned, definition, plan }))
}

/// As for a query on the reported table, with the filters as its `WHERE`.
fn check_privileges(table: Oid, plan: &Plan) -> Result<()> {
    let name = &plan.reported.name;
    let denied = |message: String, hint: &str| {
        Err(Error::new(SqlState::INSUFFICIENT_PRIVILEGE, message).hint(hint))
    };
    let attributes = relation::attributes(plan.reported.oid)?;
    let mut columns: Vec<_> = plan.columns.iter().map(|column| column.attribute.number).collect();
    // An inheritance child's filter may read a column that its parent lacks.
    let mut own_columns = Vec::new();
    for input in plan.filters.all.iter().flat_map(|filter| &filter.inputs) {
        match attributes.iter().find(|attribute| attribute.name == input.name) {
            Some(attribute) => columns.push(attribute.number),
            None => own_columns.push(input.number),
        }
    }
    if !privileges::may_select(plan.reported.oid, &columns)
        || !(own_columns.is_empty() || privileges::may_select(table, &own_columns))
    {
        let hint = "It needs SELECT on the columns that are sent or filtered on. Leave others out with the option \"tables\".";
        return denied(format!("permission denied for table {name}"), hint);
    }
    if privileges::row_security_applies(plan.reported.oid)
        || (!own_columns.is_empty() && privileges::row_security_applies(table))
    {
        let hint = "The stream ignores row security, so the two would not meet. Use a role with BYPASSRLS.";
        return denied(format!("row security would hide rows of table {name}"), hint);
    }
    if plan.mask_key.is_some() && !privileges::may_replicate() {
        let hint = "Whoever can hash values of their choice can undo the mask. Use a role with REPLICATION.";
        return denied(format!("permission denied to use the mask \"hash\" on table {name}"), hint);
    }
    Ok(())
}
