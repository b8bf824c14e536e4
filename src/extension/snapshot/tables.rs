//! The tables of an initial load: locked, unchanged since the snapshot, and the caller's to read.

use std::collections::BTreeSet;

use rustc_hash::FxHashSet;

use crate::error::{Error, Result, SqlState};
use crate::filter::Mask;
use crate::options::{Partitions, TableName};
use crate::pg::catalog::{TableEntry, View};
use crate::pg::charset::Charset;
use crate::pg::relation::Relation;
use crate::pg::sql::{self, privileges};
use crate::pg::{Oid, guard};
use crate::plan::{Plan, Planner};

pub(super) struct Table {
    pub oid: Oid,
    pub is_partitioned: bool,
    pub definition: Definition,
    pub plan: Plan,
}

/// A table as the snapshot sees it.
pub(super) struct Definition {
    lineage: Vec<TableEntry>,
    shape: BTreeSet<Vec<u8>>,
}

impl Definition {
    /// A rewritten table looks empty in an older snapshot, and an altered one would not meet the
    /// stream, which starts from the old definition. A new column does no harm.
    pub fn check_unchanged(&self, charset: &Charset) -> Result<()> {
        let table = &self.lineage[0];
        if View::NOW.lineage(table.oid) == self.lineage
            && View::NOW.shape(table.oid).is_superset(&self.shape)
        {
            return Ok(());
        }
        let name = TableName::decode(&table.schema_name, &table.name, charset);
        Err(Error::new(
            SqlState::SERIALIZATION_FAILURE,
            format!("table {name} has changed since the snapshot was taken"),
        )
        .detail("It was rewritten, truncated, altered, renamed, attached, detached or dropped.")
        .hint("Start over, with a new slot and its snapshot."))
    }
}

/// Those that are reported under one name stand together.
pub(super) fn open_all(planner: &Planner, then: View, charset: &Charset) -> Result<Vec<Table>> {
    let mut tables = Vec::new();
    for entry in then.logged_tables() {
        guard::check_for_interrupts();
        tables.extend(open(&entry, planner, then, charset)?);
    }
    // A partitioned table holds no rows. It stays only to be named when it has no partition.
    let with_rows: FxHashSet<_> = tables
        .iter()
        .filter(|table| !table.is_partitioned)
        .map(|table| table.plan.reported.oid)
        .collect();
    let names_parents = planner.selection.partitions != Partitions::Leaf;
    tables.retain(|Table { oid, is_partitioned, plan, .. }| {
        !is_partitioned || (names_parents && plan.reported.oid == *oid && !with_rows.contains(oid))
    });
    tables.sort_by(|one, other| one.plan.reported.name.cmp(&other.plan.reported.name));
    Ok(tables)
}

/// Locks and plans a table that the snapshot sees, if it is selected.
fn open(
    entry: &TableEntry,
    planner: &Planner,
    then: View,
    charset: &Charset,
) -> Result<Option<Table>> {
    let lineage = then.lineage(entry.oid);
    let is_selected = |lineage: &[TableEntry]| planner.place(lineage, then, charset).is_some();
    if !is_selected(&lineage) && !is_selected(&View::NOW.lineage(entry.oid)) {
        return Ok(None);
    }
    lineage.iter().rev().for_each(|member| sql::lock(member.oid));
    if !entry.is_partition && View::NOW.table(entry.oid).is_none() {
        return Ok(None);
    }
    let definition = Definition { lineage, shape: then.shape(entry.oid) };
    definition.check_unchanged(charset)?;
    let lineage = &definition.lineage;
    let Some(plan) = planner.plan(lineage, then, charset, &mut FxHashSet::default())? else {
        return Ok(None);
    };
    check_privileges(entry.oid, &plan)?;
    Ok(Some(Table { oid: entry.oid, is_partitioned: entry.is_partitioned, definition, plan }))
}

/// As for a query on the reported table, with the filters as its `WHERE`.
fn check_privileges(table: Oid, plan: &Plan) -> Result<()> {
    let name = &plan.reported.name;
    let denied = |message: String, hint: &str| {
        Err(Error::new(SqlState::INSUFFICIENT_PRIVILEGE, message).hint(hint))
    };
    let attributes = Relation::open(plan.reported.oid)?.attributes();
    let mut columns: Vec<_> = plan.columns.iter().map(|column| column.attribute.number).collect();
    // An inheritance child's filter may read a column that its parent lacks.
    let mut own_columns = Vec::new();
    for filter in &plan.filters.all {
        for (input, &source) in filter.predicate.inputs().iter().zip(&filter.sources) {
            match attributes.iter().find(|attribute| attribute.name == input.column) {
                Some(attribute) => columns.push(attribute.number),
                None => own_columns.push(source as i16 + 1),
            }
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
    if plan.columns.iter().any(|column| matches!(column.mask, Some(Mask::Hash(_))))
        && !privileges::may_replicate()
    {
        let hint = "Whoever can hash values of their choice can undo the mask. Use a role with REPLICATION.";
        return denied(format!("permission denied to use the mask \"hash\" on table {name}"), hint);
    }
    Ok(())
}
