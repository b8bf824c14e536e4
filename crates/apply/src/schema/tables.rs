//! What becomes of a target table when the source describes it.
//!
//! Under `ddl=on`, a change that no `ddl` event explains makes the table stale, so that it is
//! reloaded.

use std::rc::Rc;

use walfeed_client::error::{Error, Result};
use walfeed_client::event::{Relation, TableName};

use super::description::{Entry, State, TargetTable};

/// The settings that bear on these decisions.
#[derive(Clone, Copy)]
pub struct Policy {
    /// `ddl=on`
    pub follows_ddl: bool,
    /// `missing-names=ignore`
    pub ignores_missing_names: bool,
    /// Under incremental loads, no table is taken to hold the rows from before the stream.
    pub keeps_complete: bool,
    /// Whether events define their types, as a plugin of release 1.0.0 cannot.
    pub has_definitions: bool,
}

/// What the target has under the table's name.
pub enum Found {
    Nothing,
    /// A table that this source has not written to.
    Untracked(TargetTable),
    Tracked(Entry),
    /// A table that [`Action::CreateBeforeDdl`] made in this transaction.
    CreatedBeforeDdl,
}

#[derive(Debug, PartialEq)]
pub enum Action {
    None,
    Create,
    /// Rows came before any `ddl` event, as those of CREATE TABLE AS do. Create the table and take
    /// its inserts, but keep it stale unless that event follows in the same transaction.
    CreateBeforeDdl,
    /// The `ddl` event for a table made by `CreateBeforeDdl` has come, so it needs no reload.
    ConfirmCreation,
    /// Use the target's existing table, and assume that it has the rows from before the stream.
    Adopt,
    /// Alter it, starting from this description.
    Alter(Rc<Relation>),
    /// It has changed from this description without a `ddl` event. Go on if its rows still fit.
    Tolerate(Rc<Relation>),
    MarkStale,
}

/// For the first row after a `relation` event.
pub fn on_relation(new: &Relation, found: Found, policy: Policy) -> Result<Action> {
    Ok(match found {
        Found::CreatedBeforeDdl => Action::None,
        Found::Untracked(table) => adopt(new, &table, policy),
        Found::Nothing if policy.follows_ddl => Action::CreateBeforeDdl,
        Found::Nothing if policy.keeps_complete => Action::MarkStale,
        Found::Nothing => {
            return Err(Error::new(format!("table {} is not in the target", new.name)).hint(
                "Create it there, have it created and loaded with [[reload]], or add [[options]] \
                 ddl=on.",
            ));
        }
        Found::Tracked(Entry {
            state: State::Following | State::Loading,
            relation: Some(old),
            ..
        }) => {
            let is_same = old.table_id == new.table_id && old.has_same_columns(new);
            let has_same_key = old.key().map(|c| c.attnum).eq(new.key().map(|c| c.attnum));
            // What release 1.0.0 stored has no masks, and does not say what is nullable.
            match (is_same, has_same_key && old.mask_key() == new.mask_key()) {
                (true, true) if old.columns.iter().all(|it| it.nullable.is_some()) => Action::None,
                _ if old.mask_key().zip(new.mask_key()).is_some_and(|(old, new)| old != new) => {
                    Action::MarkStale
                }
                (false, _) if policy.follows_ddl => Action::MarkStale,
                _ => Action::Tolerate(old),
            }
        }
        Found::Tracked(_) => Action::MarkStale,
    })
}

/// For a table that a `ddl` event lists as selected, and that needs no `resync`.
pub fn on_ddl(new: &Relation, tag: &str, found: Found, policy: Policy) -> Action {
    let is_new = tag.starts_with("CREATE") || tag == "SELECT INTO";
    match found {
        Found::CreatedBeforeDdl if is_new => Action::ConfirmCreation,
        Found::Untracked(table) => adopt(new, &table, policy),
        Found::Nothing if is_new => Action::Create,
        Found::Tracked(Entry {
            state: State::Following | State::Loading,
            relation: Some(old),
            ..
        }) if old.table_id == new.table_id && !may_reveal_a_column(&old, new, policy) => {
            Action::Alter(old)
        }
        _ => Action::MarkStale,
    }
}

fn adopt(new: &Relation, table: &TargetTable, policy: Policy) -> Action {
    let lacks_a_column = new.columns.iter().any(|column| table.column(&column.name).is_none());
    if policy.keeps_complete || (policy.follows_ddl && lacks_a_column) {
        Action::MarkStale
    } else {
        Action::Adopt
    }
}

/// Whether a column that already had values may have entered the selection, as by a rename. An
/// added column has the highest `attnum`, but under `missing-names=ignore` so may such a column.
fn may_reveal_a_column(old: &Relation, new: &Relation, policy: Policy) -> bool {
    let last = old.columns.last().map_or(0, |column| column.attnum);
    let is_known = |attnum| old.columns.iter().any(|column| column.attnum == attnum);
    let mut entered = new.columns.iter().filter(|column| !is_known(column.attnum));
    entered.any(|column| column.attnum < last || policy.ignores_missing_names)
}

/// The names that a table goes through from `old` to `new`, ending with `new`. `ALTER TABLE`
/// changes either the schema or the name, so each differs from the one before in only one of them.
pub fn rename_path(old: &TableName, new: &TableName) -> Vec<TableName> {
    const INTERIM: &str = "walfeed_moving";
    if old.schema == new.schema || old.table == new.table {
        return vec![new.clone()];
    }
    // Either half of a direct move could collide with another table.
    vec![TableName::new(&old.schema, INTERIM), TableName::new(&new.schema, INTERIM), new.clone()]
}

#[cfg(test)]
mod tests;
