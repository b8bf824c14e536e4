use super::*;
use crate::schema::examples::{copy_of, relation, replacement};

const DDL: Policy = Policy {
    follows_ddl: true,
    ignores_missing_names: false,
    keeps_complete: false,
    has_definitions: true,
};
const NO_DDL: Policy = Policy { follows_ddl: false, ..DDL };
const OLD: &str = "1 id int key, 3 note text";

fn old() -> Rc<Relation> {
    Rc::new(relation(OLD))
}

fn tracked(state: State) -> Found {
    Found::Tracked(Entry {
        state,
        table_id: Some(1),
        row_filter: None,
        relation: Some(old()),
        written_keys: None,
    })
}

#[test]
fn rows_for_a_missing_table_create_it_only_under_ddl() {
    assert_eq!(on_relation(&old(), Found::Nothing, DDL).unwrap(), Action::CreateBeforeDdl);
    let error = on_relation(&old(), Found::Nothing, NO_DDL).unwrap_err();
    assert_eq!(error.message, "table \"public.t\" is not in the target");
}

#[test]
fn a_table_that_was_created_for_its_rows_is_trusted_only_after_its_create() {
    let after = |tag| on_ddl(&old(), tag, Found::CreatedBeforeDdl, DDL);
    assert_eq!(on_relation(&old(), Found::CreatedBeforeDdl, DDL).unwrap(), Action::None);
    assert_eq!(after("CREATE TABLE AS"), Action::ConfirmCreation);
    assert_eq!(after("SELECT INTO"), Action::ConfirmCreation);
    assert_eq!(after("ALTER TABLE"), Action::MarkStale);
}

#[test]
fn a_missing_table_is_created_empty_only_if_it_is_new_at_the_source() {
    assert_eq!(on_ddl(&old(), "CREATE TABLE", Found::Nothing, DDL), Action::Create);
    assert_eq!(on_ddl(&old(), "ALTER TABLE", Found::Nothing, DDL), Action::MarkStale);
}

#[test]
fn an_existing_table_is_adopted_unless_ddl_would_have_to_add_a_column() {
    let decide = |columns, policy| {
        on_relation(&old(), Found::Untracked(copy_of(&relation(columns))), policy).unwrap()
    };
    assert_eq!(decide("1 note text, 2 id int, 3 extra int", DDL), Action::Adopt);
    assert_eq!(decide("1 id int", DDL), Action::MarkStale);
    assert_eq!(decide("1 id int", NO_DDL), Action::Adopt);
}

#[test]
fn a_change_without_an_event_means_a_reload_under_ddl_unless_it_is_only_the_key() {
    let decide = |new, policy| on_relation(&new, tracked(State::Following), policy).unwrap();
    assert_eq!(decide(relation(OLD), DDL), Action::None);
    assert_eq!(decide(relation("1 id int key"), DDL), Action::MarkStale);
    assert_eq!(decide(replacement(OLD), DDL), Action::MarkStale);
    assert_eq!(decide(relation("1 id int, 3 note text"), DDL), Action::Tolerate(old()));
    assert_eq!(decide(relation("1 id int key"), NO_DDL), Action::Tolerate(old()));
}

#[test]
fn a_table_that_has_missed_changes_is_neither_written_nor_altered() {
    for state in [State::Stale, State::Unselected] {
        assert_eq!(on_relation(&old(), tracked(state), DDL).unwrap(), Action::MarkStale);
        assert_eq!(on_ddl(&old(), "ALTER TABLE", tracked(state), DDL), Action::MarkStale);
    }
}

#[test]
fn a_column_that_may_already_have_values_means_a_reload() {
    let decide = |columns, policy| {
        on_ddl(&relation(columns), "ALTER TABLE", tracked(State::Following), policy)
    };
    let added = "1 id int key, 3 note text, 4 extra int";
    assert_eq!(decide(added, DDL), Action::Alter(old()));
    assert_eq!(decide(added, Policy { ignores_missing_names: true, ..DDL }), Action::MarkStale);
    assert_eq!(decide("1 id int key, 2 hidden int, 3 note text", DDL), Action::MarkStale);
}

#[test]
fn a_move_with_a_rename_goes_through_a_temporary_name() {
    let path = |schema, table| -> Vec<_> {
        let names = rename_path(&TableName::new("a", "t"), &TableName::new(schema, table));
        names.iter().map(|name| format!("{}.{}", name.schema, name.table)).collect()
    };
    assert_eq!(path("a", "u"), ["a.u"]);
    assert_eq!(path("b", "t"), ["b.t"]);
    assert_eq!(path("b", "u"), ["a.walfeed_moving", "b.walfeed_moving", "b.u"]);
}
