//! Checks that the names in the options exist, so that a typo or a rename cannot leak data.

use rustc_hash::FxHashSet;

use super::build::compile_filter;
use crate::error::{Error, Result, SqlState};
use crate::options::{Item, Pattern, Selection, TableName};
use crate::pg::charset::Charset;
use crate::pg::publication::{self, Publication};
use crate::pg::relation::Relation;
use crate::pg::{Oid, catalog, guard};

const WAY_PAST: &str =
    "Correct the name. To read across a schema change, use missing-names=ignore.";

/// Which names to check.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Scope {
    Exact,
    /// Patterns too, which takes a pass over all tables.
    All,
}

#[derive(Default)]
pub(super) struct NameChecker {
    warned: FxHashSet<Pattern>,
}

impl NameChecker {
    pub fn check(&mut self, selection: &Selection, scope: Scope, charset: &Charset) -> Result<()> {
        if selection.ignore_missing {
            return Ok(());
        }
        let mut tables = Tables { charset, all: None };
        let in_scope = |pattern: &Pattern| scope == Scope::All || pattern.exact().is_some();
        let items = selection.tables.as_deref().unwrap_or_default();
        for item in items.iter().filter(|item| in_scope(&item.pattern)) {
            let matches = tables.matching(&item.pattern)?;
            match (item.pattern.exact(), &matches[..]) {
                (Some(_), &[table]) => check_table(item, table, scope, charset)?,
                (Some(_), _) if item.is_restricted() && tables.could_select_another(items)? => {
                    let message = format!("table {} does not exist", item.pattern);
                    return Err(Error::new(SqlState::UNDEFINED_TABLE, message)
                        .detail("Another item could select it under another name, without these restrictions.")
                        .hint(WAY_PAST));
                }
                (Some(_), _) => {}
                (None, _) => check_guarded_columns(item, &matches, charset)?,
            }
            if matches.is_empty() {
                self.warn(&item.pattern, "tables");
            }
        }
        for pattern in selection.exclude.iter().filter(|pattern| in_scope(pattern)) {
            // Excluding everything is a way to read messages alone, even where there is no table.
            let is_everything = pattern.schema.matches("") && pattern.table.matches("");
            if !is_everything && tables.matching(pattern)?.is_empty() {
                self.warn(pattern, "exclude-tables");
            }
        }
        Ok(())
    }

    fn warn(&mut self, pattern: &Pattern, option: &str) {
        if self.warned.insert(pattern.clone()) {
            let message = format!("{pattern} in option \"{option}\" matches no table");
            guard::warn(
                &Error::new(SqlState::WARNING, message).hint(
                    "Names fold to lower case unless quoted, and the default schema is public.",
                ),
            );
        }
    }
}

/// A missing publication is an error, since to go on would pass over its changes for good.
pub(super) fn find_publications(
    names: &[String],
    ignore_missing: bool,
    charset: &Charset,
) -> Result<Vec<Publication>> {
    let name_of = |publication: &Publication| charset.decode_lossy(&publication.name);
    let mut found = publication::all();
    found.retain(|publication| names.contains(&name_of(publication)));
    match names.iter().find(|name| !found.iter().any(|publication| name_of(publication) == **name))
    {
        Some(name) if !ignore_missing => Err(Error::new(
            SqlState::UNDEFINED_OBJECT,
            format!("publication \"{name}\" does not exist"),
        )
        .detail("Publications are read as they were when the change was made.")
        .hint(WAY_PAST)),
        _ => Ok(found),
    }
}

fn column_names(table: &Relation, charset: &Charset) -> Vec<String> {
    table.attributes().iter().map(|attribute| charset.decode_lossy(&attribute.name)).collect()
}

fn check_table(item: &Item, table: Oid, scope: Scope, charset: &Charset) -> Result<()> {
    if !item.is_restricted() {
        return Ok(());
    }
    let table = Relation::open(table)?;
    let present = column_names(&table, charset);
    let mut named = item.columns.iter().flatten().chain(item.guarded_columns());
    if let Some(column) = named.find(|column| !present.contains(column)) {
        let message = format!("column \"{column}\" of table {} does not exist", item.pattern);
        return Err(Error::new(SqlState::UNDEFINED_COLUMN, message).hint(WAY_PAST));
    }
    // Once is enough: the table's own plan compiles it again after DDL.
    if let (Some(sql), Scope::All) = (&item.filter, scope) {
        compile_filter(sql, &table, &[table.name()], &item.pattern, charset)?;
    }
    Ok(())
}

fn check_guarded_columns(item: &Item, tables: &[Oid], charset: &Charset) -> Result<()> {
    let mut unseen: Vec<_> = item.guarded_columns().collect();
    for &table in tables {
        if unseen.is_empty() {
            break;
        }
        let present = column_names(&Relation::open(table)?, charset);
        unseen.retain(|column| !present.contains(column));
    }
    unseen.first().map_or(Ok(()), |column| {
        let message = format!("no table that matches {} has a column \"{column}\"", item.pattern);
        Err(Error::new(SqlState::UNDEFINED_COLUMN, message).hint(WAY_PAST))
    })
}

/// The database's tables, listed only if a pattern needs them.
struct Tables<'a> {
    charset: &'a Charset,
    all: Option<Vec<(Oid, TableName)>>,
}

impl Tables<'_> {
    fn matching(&mut self, pattern: &Pattern) -> Result<Vec<Oid>> {
        let charset = self.charset;
        if let Some((schema, table)) = pattern.exact() {
            let found = catalog::relation_by_name(
                &charset.encode_lossy(schema),
                &charset.encode_lossy(table),
            );
            let found = found.map(Relation::open).transpose()?;
            return Ok(found
                .iter()
                .filter(|found| found.is_user_table())
                .map(Relation::oid)
                .collect());
        }
        if self.all.is_none() {
            let named = |entry: catalog::TableEntry| {
                let schema = charset.decode_lossy(&catalog::schema_name(entry.schema)?);
                Ok((entry.oid, TableName { schema, table: charset.decode_lossy(&entry.name) }))
            };
            self.all = Some(catalog::user_tables().into_iter().map(named).collect::<Result<_>>()?);
        }
        Ok(self
            .all
            .iter()
            .flatten()
            .filter(|(_, name)| pattern.matches(name))
            .map(|(oid, _)| *oid)
            .collect())
    }

    /// Whether some item reaches, or shares its rows with, a table that it does not name.
    fn could_select_another(&mut self, items: &[Item]) -> Result<bool> {
        let has_relatives = |&table: &Oid| {
            !catalog::parents(table).is_empty() || !catalog::children(table).is_empty()
        };
        for item in items {
            if item.pattern.exact().is_none()
                || self.matching(&item.pattern)?.iter().any(has_relatives)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
