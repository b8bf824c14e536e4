//! The steps that give a target table the source's columns and key.
//!
//! Only what changed at the source is touched, and what has already been done in the target is
//! skipped. So a user gets past a change that `apply` cannot make by making it by hand.

use walfeed_client::error::{Error, Result};
use walfeed_client::event::{Column, Relation};

use super::description::{OtherSource, TargetColumn, TargetTable, refuse_if_shared};
use super::types::REPLACED;

#[derive(Debug, PartialEq)]
pub enum Step<'a> {
    /// By the constraint's name.
    DropPrimaryKey(&'a str),
    DropNotNull(&'a str),
    /// Makes a generated column a plain one.
    DropExpression(&'a str),
    DropColumn(&'a str),
    RenameColumn {
        from: String,
        to: String,
    },
    AddColumn(&'a Column),
    /// The target already has this new column, from its owner or from another source. Its existing
    /// rows need the value that the source's got.
    Backfill {
        column: &'a Column,
        present: &'a TargetColumn,
    },
    /// Changes the type, unless the target's server finds that `present` names that type already.
    ChangeType {
        column: &'a Column,
        present: &'a TargetColumn,
    },
    AddPrimaryKey(Vec<&'a str>),
}

/// What becomes of the rows that this source has put into the table.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rows {
    Kept,
    /// A load follows, so their values do not matter for long.
    Reloaded,
}

/// The first half of going from `old` to `new`. To drop a column can drop constraints too, so read
/// the table again before [`additions`].
pub fn removals_and_renames<'a>(
    old: &'a Relation,
    new: &Relation,
    table: &'a TargetTable,
    others: &[OtherSource],
) -> Result<Vec<Step<'a>>> {
    let mut steps = drop_outdated_key(old, new, table, others);
    let is_shared = |name: &str| {
        let mut relations = others.iter().filter_map(|other| other.relation.as_ref());
        relations.any(|relation| relation.columns.iter().any(|column| column.name == name))
    };
    let mut renames = Vec::new();
    // A generated column comes after those that it reads, and must go before them.
    for before in old.columns.iter().rev() {
        let present = table.column(&before.name);
        if let (Some(after), Some(present)) = (counterpart(old, before, new), present) {
            let [not_null, expression] = given_up(before, after);
            steps.extend(
                (not_null && present.is_not_null).then_some(Step::DropNotNull(&before.name)),
            );
            steps.extend(
                (expression && present.is_generated).then_some(Step::DropExpression(&before.name)),
            );
        }
        match counterpart(old, before, new) {
            None if !is_shared(&before.name) => steps.push(Step::DropColumn(&before.name)),
            Some(after) if after.name != before.name && table.column(&before.name).is_some() => {
                renames.push((before.name.clone(), after.name.clone()));
            }
            _ => {}
        }
    }
    renames.reverse();
    if !renames.is_empty() {
        refuse_if_shared(others, &new.name, "rename a column")?;
    }
    // A reload catches up on several renames at once, and two columns may have swapped names.
    if renames.len() > 1 {
        for (number, (from, _)) in renames.iter_mut().enumerate() {
            let to = format!("walfeed_renaming_{number}");
            steps.push(Step::RenameColumn { from: std::mem::replace(from, to.clone()), to });
        }
    }
    steps.extend(renames.into_iter().map(|(from, to)| Step::RenameColumn { from, to }));
    Ok(steps)
}

/// The second half. Without `old`, every column counts as new, and the key is left alone.
pub fn additions<'a>(
    old: Option<&Relation>,
    new: &'a Relation,
    table: &'a TargetTable,
    others: &[OtherSource],
    rows: Rows,
) -> Vec<Step<'a>> {
    let step = |column: &'a Column| {
        let before = old.and_then(|old| counterpart(new, column, old));
        match (before, table.column(&column.name), rows) {
            (None, None, _) | (Some(_), None, Rows::Reloaded) => Some(Step::AddColumn(column)),
            (None, Some(present), Rows::Kept) if !present.is_generated => {
                Some(Step::Backfill { column, present })
            }
            (Some(before), Some(present), _) if needs_type(before, column, present) => {
                Some(Step::ChangeType { column, present })
            }
            _ => None,
        }
    };
    let mut steps: Vec<_> = new.columns.iter().filter_map(step).collect();
    let key = key_names(new);
    if old.is_some_and(|old| has_another_key(old, new))
        && !key.is_empty()
        && table.primary_key_name.is_none()
        && others.is_empty()
    {
        steps.push(Step::AddPrimaryKey(key));
    }
    steps
}

/// Drops the primary key if it is the one that the source has given up. One that the target's owner
/// chose stays, and so does that of a shared table.
pub fn drop_outdated_key<'a>(
    old: &Relation,
    new: &Relation,
    table: &'a TargetTable,
    others: &[OtherSource],
) -> Vec<Step<'a>> {
    let old_key = key_names(old);
    let has_old_key = table.primary_key().count() == old_key.len()
        && table.primary_key().all(|name| old_key.contains(&name));
    match &table.primary_key_name {
        Some(name) if has_old_key && has_another_key(old, new) && others.is_empty() => {
            let stays = |name: &&str| {
                new.columns.iter().any(|it| it.name == *name && it.nullable == Some(false))
            };
            let columns = table.primary_key().filter(|name| !stays(name)).map(Step::DropNotNull);
            [Step::DropPrimaryKey(name)].into_iter().chain(columns).collect()
        }
        _ => Vec::new(),
    }
}

/// Even without `ddl=on`, a load must not put values into a type that they have outgrown. Columns
/// are matched by name, since renames are not followed then.
pub fn type_changes_for_load<'a>(
    old: &Relation,
    new: &'a Relation,
    table: &'a TargetTable,
) -> Vec<Step<'a>> {
    let step = |column: &'a Column| {
        let before = old.columns.iter().find(|before| before.name == column.name)?;
        let present =
            table.column(&column.name).filter(|present| needs_type(before, column, present))?;
        Some(Step::ChangeType { column, present })
    };
    new.columns.iter().filter_map(step).collect()
}

/// A change that stops `apply` without `ddl=on`: a name now stands for other values than the target
/// has under it, or for ones that the target's column could round.
#[derive(Debug, PartialEq)]
pub enum Unfollowed<'a> {
    TableReplaced,
    ColumnReplaced(&'a Column),
    /// It is harmless if the target's column has been given the new type too.
    TypeChanged(&'a Column),
}

pub fn unfollowed_changes<'a>(old: &Relation, new: &'a Relation) -> Vec<Unfollowed<'a>> {
    if old.table_id != new.table_id {
        return vec![Unfollowed::TableReplaced];
    }
    let change = |column: &'a Column| {
        let same_name = old.columns.iter().find(|before| before.name == column.name);
        if same_name.is_some_and(|before| before.attnum != column.attnum) {
            return Some(Unfollowed::ColumnReplaced(column));
        }
        let before = counterpart(new, column, old)?;
        (!before.has_type_of(column)).then_some(Unfollowed::TypeChanged(column))
    };
    new.columns.iter().filter_map(change).collect()
}

impl Unfollowed<'_> {
    pub fn refusal(&self, new: &Relation) -> Error {
        let table = &new.name;
        let what = match self {
            Self::TableReplaced => format!("table {table} was replaced by another"),
            Self::ColumnReplaced(Column { name, .. }) => {
                format!("column \"{name}\" of table {table} was replaced by another")
            }
            Self::TypeChanged(Column { name, type_name, .. }) => {
                format!("column \"{name}\" of table {table} became {type_name}")
            }
        };
        Error::new(format!("{what} at the source")).hint(
            "Load the table afresh with [[reload]]. With [[options]] ddl=on such changes are \
             followed.",
        )
    }
}

fn needs_type(before: &Column, after: &Column, present: &TargetColumn) -> bool {
    !before.has_type_of(after) || present.type_name.contains(REPLACED)
}

/// Whether the column is no longer NOT NULL, and no longer generated.
fn given_up(before: &Column, after: &Column) -> [bool; 2] {
    [
        (before.nullable, after.nullable) == (Some(false), Some(true)),
        (before.generated, after.generated) == (Some(true), Some(false)),
    ]
}

/// For descriptions with the same columns: whether one of them now takes values that it did not.
pub fn takes_more(old: &Relation, new: &Relation) -> bool {
    old.columns
        .iter()
        .zip(&new.columns)
        .any(|(before, after)| given_up(before, after).contains(&true))
}

pub fn has_another_key(old: &Relation, new: &Relation) -> bool {
    old.key().count() != new.key().count()
        || !old.key().all(|before| counterpart(old, before, new).is_some_and(|after| after.key))
}

pub fn key_names(relation: &Relation) -> Vec<&str> {
    relation.key().map(|column| &*column.name).collect()
}

/// The column of `other` that is this column of `own`. An `attnum` survives a rename, but means
/// nothing once another table has taken the name.
fn counterpart<'a>(own: &Relation, column: &Column, other: &'a Relation) -> Option<&'a Column> {
    other.columns.iter().find(|each| match own.table_id == other.table_id {
        true => each.attnum == column.attnum,
        false => each.name == column.name,
    })
}

#[cfg(test)]
mod tests;
