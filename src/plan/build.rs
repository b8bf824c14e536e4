//! From a selected table and the catalogs to its plan.

use std::fmt::Display;

use walfeed_core::options::{MaskMethod, Partitions, Selection};
use walfeed_core::plan::columns::{Column, Definition};
use walfeed_core::plan::filters::{Filters, RowFilter, refused};
use walfeed_core::plan::select::Selected;
use walfeed_core::{Actions, Error, Identity, NamedTable, Oid, Result, SqlState};

use super::Plan;
use super::mask_key::{KeyFile, short_key};
use super::strict;
use crate::pg::catalog::defaults::Defaults;
use crate::pg::catalog::{self, Catalogs, relation};
use crate::pg::charset::Charset;
use crate::pg::expression::{self, Predicate};
use crate::pg::row::Draft;

/// Publications are read as of `catalogs`.
pub(super) fn build(
    draft: &Draft,
    selected: &Selected,
    selection: &Selection,
    key_file: &KeyFile,
    catalogs: Catalogs,
    charset: &Charset,
) -> Result<Plan> {
    let (lineage, own, reported) = (&selected.lineage, &selected.lineage[0], selected.reported());
    let attributes = lineage.iter().map(|table| relation::attributes(table.oid));
    let partition_key =
        |table: &NamedTable| table.is_partitioned.then(|| catalog::partition_key(table.oid));
    let definition = Definition {
        attributes: attributes.collect::<Result<_>>()?,
        partition_keys: lineage.iter().map(partition_key).collect(),
        identity: relation::identity(own.oid)?,
        includes_children: selection.partitions == Partitions::Inherited
            && !own.is_partitioned
            && !Catalogs::NOW.children(own.oid).is_empty(),
        decode: &|name| charset.decode_lossy(name),
    };
    let mut columns = definition.columns(selected)?;
    if let Some(column) = columns.iter().find(|each| charset.decode(&each.attribute.name).is_err())
    {
        let subject = format!("the name of column \"{}\" of table {}", column.name, reported.name);
        return Err(charset.invalid(subject));
    }
    let has_hash = columns.iter().any(|column| column.mask == Some(MaskMethod::Hash));
    let mask_key = has_hash.then(|| key_file.get()).transpose()?;
    let mut warnings = revealing_columns(&columns, selected, &definition);
    if mask_key.as_ref().is_some_and(|key| key.is_short) {
        if selection.is_strict() {
            return Err(short_key());
        }
        warnings.push(short_key());
    }
    let filters = filters(selected, &definition, catalogs, charset)?;
    for (predicate, filter) in filters.iter().filter(|_| selection.is_strict()) {
        strict::check_labels(predicate, charset)
            .map_err(|error| refused(error, &filter.sql, &own.name))?;
    }
    let (predicates, all) = filters.into_iter().unzip();
    Ok(Plan {
        reported: reported.clone(),
        actions: selected.actions,
        table: draft.finish(columns.iter().map(|column| column.source), predicates, charset)?,
        filters: Filters {
            all,
            mode: selection.filter_mode,
            table: own.name.clone(),
            are_stored: selection.feed.is_some() || selection.publications.is_some(),
        },
        key: definition.key(selected, &mut columns)?,
        columns,
        has_old_row: matches!(definition.identity, Identity::Full { .. }),
        is_restricted: selected.is_restricted(),
        mask_key,
        warnings,
    })
}

/// A warning for each generated column that goes bare, and is computed from one that does not.
fn revealing_columns(
    columns: &[Column],
    selected: &Selected,
    definition: &Definition,
) -> Vec<Error> {
    let (own, is_bare) = (&definition.attributes[0], |column: &&Column| column.mask.is_none());
    if !selected.is_restricted() || !own.iter().any(|attribute| attribute.generated) {
        return Vec::new();
    }
    let (defaults, table) = (Defaults::of(selected.lineage[0].oid), &selected.reported().name);
    let warning = |column: &Column| {
        let generated = own.iter().find(|each| each.generated && each.index() == column.source)?;
        let inputs = defaults.inputs(generated);
        let hidden = own.iter().filter(|each| inputs.contains(&each.number)).find(|input| {
            !columns.iter().filter(is_bare).any(|sent| sent.source == input.index())
        })?;
        let message = format!(
            "generated column \"{}\" of table {table} is sent, and reads column \"{}\", which is hidden or masked",
            column.name,
            (definition.decode)(&hidden.name)
        );
        let hint = "Unless it may be seen, leave it out of the column list, or mask it too.";
        Some(Error::new(SqlState::WARNING, message).hint(hint))
    };
    columns.iter().filter(is_bare).filter_map(warning).collect()
}

fn filters(
    selected: &Selected,
    definition: &Definition,
    catalogs: Catalogs,
    charset: &Charset,
) -> Result<Vec<(Predicate, RowFilter)>> {
    let mut filters = Vec::new();
    let mut add = |predicate: Predicate, sql, actions| {
        let inputs = predicate.inputs(&definition.attributes[0]).cloned().collect();
        filters.push((predicate, RowFilter::new(sql, actions, inputs, &definition.identity)));
    };
    if let Some(published) = &selected.published {
        for (publications, actions) in published.filters() {
            let table = selected.lineage[published.level].oid;
            let (predicate, sql) = Predicate::from_publications(catalogs, table, &publications)?;
            let sql = sql.map_or("of the publications".into(), |sql| charset.decode_lossy(&sql));
            add(predicate, sql, actions);
        }
    }
    let lineage: Vec<_> = selected.lineage.iter().map(|table| table.oid).collect();
    for sql in selected.filters() {
        let predicate = compile_filter(sql, &lineage, &selected.lineage[0].name, charset)?;
        add(predicate, sql.into(), Actions::ALL);
    }
    Ok(filters)
}

/// Compiles a filter for the first table of `lineage`. A column may be qualified with any of them.
pub(super) fn compile_filter(
    sql: &str,
    lineage: &[Oid],
    name: impl Display,
    charset: &Charset,
) -> Result<Predicate> {
    Predicate::from_text(&charset.encode_lossy(sql), lineage[0], &qualifiers(lineage)?, charset)
        .map_err(|error| refused(error, sql, name))
}

/// As [`expression::as_query`], for a filter that compiles.
pub fn filter_as_query(sql: &str, lineage: &[Oid], charset: &Charset) -> Result<Vec<u8>> {
    expression::as_query(&charset.encode_lossy(sql), lineage[0], &qualifiers(lineage)?, charset)
}

fn qualifiers(lineage: &[Oid]) -> Result<Vec<Vec<u8>>> {
    lineage.iter().map(|&table| relation::name(table)).collect()
}
