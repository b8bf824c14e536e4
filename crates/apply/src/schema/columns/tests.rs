use super::Step::*;
use super::*;
use crate::schema::examples::{copy_of, other_source, relation, replacement};

fn rename(from: &str, to: &str) -> Step<'static> {
    RenameColumn { from: from.into(), to: to.into() }
}

#[test]
fn an_unchanged_table_needs_no_step() {
    let same = relation("1 id int key, 2 note text");
    let table = copy_of(&same);
    assert_eq!(removals_and_renames(&same, &same, &table, &[]).unwrap(), []);
    assert_eq!(additions(Some(&same), &same, &table, &[], Rows::Kept), []);
}

#[test]
fn a_column_that_is_dropped_and_added_again_loses_its_values() {
    let (old, new) = (relation("1 id int key, 2 a text"), relation("1 id int key, 3 a text"));
    assert_eq!(removals_and_renames(&old, &new, &copy_of(&old), &[]).unwrap(), [DropColumn("a")]);
    let table = copy_of(&relation("1 id int key"));
    assert_eq!(additions(Some(&old), &new, &table, &[], Rows::Kept), [AddColumn(&new.columns[1])]);
}

#[test]
fn a_column_that_another_source_fills_is_not_dropped() {
    let (old, new) = (relation("1 id int, 2 a text, 3 b text"), relation("1 id int"));
    let (table, others) = (copy_of(&old), other_source("1 id int, 2 b text"));
    assert_eq!(removals_and_renames(&old, &new, &table, &others).unwrap(), [DropColumn("a")]);
}

#[test]
fn a_rename_is_made_once_and_not_in_a_shared_table() {
    let (old, new) = (relation("1 a int"), relation("1 b int"));
    let (before, by_hand, others) = (copy_of(&old), copy_of(&new), other_source("1 a int"));
    assert_eq!(removals_and_renames(&old, &new, &before, &[]).unwrap(), [rename("a", "b")]);
    assert_eq!(
        removals_and_renames(&old, &new, &before, &others).unwrap_err().message,
        "table \"public.t\" is also fed by west, so apply will not rename a column"
    );
    assert_eq!(removals_and_renames(&old, &new, &by_hand, &others).unwrap(), []);
}

#[test]
fn swapped_names_go_through_temporary_ones() {
    let (old, new) = (relation("1 a int, 2 b int"), relation("1 b int, 2 a int"));
    assert_eq!(
        removals_and_renames(&old, &new, &copy_of(&old), &[]).unwrap(),
        [
            rename("a", "walfeed_renaming_0"),
            rename("b", "walfeed_renaming_1"),
            rename("walfeed_renaming_0", "b"),
            rename("walfeed_renaming_1", "a"),
        ]
    );
}

#[test]
fn the_columns_of_a_replaced_table_are_matched_by_name() {
    let (old, new) = (relation("1 a int, 2 b int"), replacement("1 b bigint"));
    let table = copy_of(&old);
    assert_eq!(removals_and_renames(&old, &new, &table, &[]).unwrap(), [DropColumn("a")]);
    let (column, present, rows) = (&new.columns[0], &table.columns[1], Rows::Reloaded);
    assert_eq!(additions(Some(&old), &new, &table, &[], rows), [ChangeType { column, present }]);
}

#[test]
fn a_new_column_that_the_target_has_is_backfilled_unless_generated_or_reloaded() {
    let (old, new) = (relation("1 id int"), relation("1 id int, 2 a int"));
    let mut table = copy_of(&new);
    assert_eq!(
        additions(Some(&old), &new, &table, &[], Rows::Kept),
        [Backfill { column: &new.columns[1], present: &table.columns[1] }]
    );
    assert_eq!(additions(Some(&old), &new, &table, &[], Rows::Reloaded), []);
    table.columns[1].is_generated = true;
    assert_eq!(additions(Some(&old), &new, &table, &[], Rows::Kept), []);
}

#[test]
fn an_old_column_that_the_target_lacks_is_added_only_for_a_load() {
    let same = relation("1 id int, 2 a int");
    let (table, add) = (copy_of(&relation("1 id int")), [AddColumn(&same.columns[1])]);
    assert_eq!(additions(Some(&same), &same, &table, &[], Rows::Kept), []);
    assert_eq!(additions(Some(&same), &same, &table, &[], Rows::Reloaded), add);
    assert_eq!(additions(None, &same, &table, &[], Rows::Reloaded), add);
}

#[test]
fn a_new_key_replaces_the_old_except_in_a_shared_table() {
    let (old, new) = (relation("1 a int key, 2 b int"), relation("1 a int, 2 b int key"));
    let (keyed, keyless) = (copy_of(&old), copy_of(&relation("1 a int, 2 b int")));
    assert_eq!(
        removals_and_renames(&old, &new, &keyed, &[]).unwrap(),
        [DropPrimaryKey("t_pkey"), DropNotNull("a")]
    );
    assert_eq!(additions(Some(&old), &new, &keyless, &[], Rows::Kept), [AddPrimaryKey(vec!["b"])]);
    let others = other_source("1 a int key");
    assert_eq!(drop_outdated_key(&old, &new, &keyed, &others), []);
    assert_eq!(additions(Some(&old), &new, &keyless, &others, Rows::Kept), []);
}

#[test]
fn a_key_that_the_owner_chose_stays() {
    let (old, new) = (relation("1 a int key, 2 b int"), relation("1 a int, 2 b int key"));
    let table = copy_of(&relation("1 a int key, 2 b int key"));
    assert_eq!(drop_outdated_key(&old, &new, &table, &[]), []);
    assert_eq!(additions(Some(&old), &new, &table, &[], Rows::Kept), []);
}

#[test]
fn a_renamed_key_column_is_the_same_key() {
    assert!(!has_another_key(&relation("1 a int key"), &relation("1 b int key")));
    assert!(has_another_key(&relation("1 a int key"), &replacement("1 b int key")));
}

#[test]
fn a_load_without_ddl_changes_types_by_name() {
    let (old, new) = (relation("1 a int, 2 b int"), relation("1 c text, 3 b bigint"));
    let table = copy_of(&old);
    assert_eq!(
        type_changes_for_load(&old, &new, &table),
        [ChangeType { column: &new.columns[1], present: &table.columns[1] }]
    );
}

#[test]
fn without_ddl_a_new_meaning_for_a_name_is_refused() {
    let old = relation("1 a int, 2 b int");
    let refusals = |new: Relation| -> Vec<_> {
        unfollowed_changes(&old, &new).iter().map(|change| change.refusal(&new).message).collect()
    };
    assert!(refusals(relation("1 a int, 3 c int")).is_empty());
    assert_eq!(
        refusals(replacement("1 a int, 2 b int")),
        ["table \"public.t\" was replaced by another at the source"]
    );
    assert_eq!(
        refusals(relation("1 a numeric, 3 b int")),
        [
            "column \"a\" of table \"public.t\" became numeric at the source",
            "column \"b\" of table \"public.t\" was replaced by another at the source",
        ]
    );
}
