use super::*;
use crate::sink::entry::Progress;

fn name(table: &str) -> TableName {
    TableName::new("public", table)
}

fn compare(tables: &mut Tables, selected: &[(&str, u32, &str)]) {
    let selected = selected.iter().map(|&(table, id, digest)| (name(table), (id, digest.into())));
    tables.compare(selected.collect(), &StoredLoads::default());
}

/// As a run finds them after one that loaded `a` and `b`.
fn loaded(options: &str) -> Tables {
    let mut tables = Tables::new(Vec::new(), true, false, "first".into());
    compare(&mut tables, &[("a", 1, "x"), ("b", 2, "x")]);
    assert_eq!(pending(&tables), [("a", Reason::First), ("b", Reason::First)]);
    ["a", "b"].into_iter().for_each(|table| tables.update(&name(table), |entry| entry.load = None));
    next_run(tables, options)
}

fn next_run(tables: Tables, options: &str) -> Tables {
    let stored = serde_json::to_string(&Vec::from_iter(tables.entries)).unwrap();
    Tables::new(serde_json::from_str(&stored).unwrap(), true, false, options.into())
}

fn pending(tables: &Tables) -> Vec<(&str, Reason)> {
    let awaiting = tables.entries.iter().filter(|(_, entry)| entry.awaits_load_begin());
    awaiting.map(|(name, entry)| (&*name.table, entry.load.as_ref().unwrap().reason)).collect()
}

fn ddl(tables: &mut Tables, fields: &str) {
    let json = format!(r#"{{"tag":"T","tables":[{{"schema":"public",{fields}}}]}}"#);
    tables.follow_ddl(serde_json::from_str(&json).unwrap());
}

fn resync(tables: &mut Tables, fields: &str) {
    let json = format!(r#"{{"schema":"public","table":"a",{fields}}}"#);
    tables.resync(serde_json::from_str(&json).unwrap());
}

#[test]
fn only_a_table_that_is_new_or_has_other_rules_is_loaded() {
    let mut tables = loaded("second");
    compare(&mut tables, &[("a", 1, "x"), ("b", 2, "y"), ("c", 3, "x")]);
    assert_eq!(pending(&tables), [("b", Reason::Selection), ("c", Reason::Selection)]);
}

#[test]
fn a_table_that_was_left_out_for_a_run_is_loaded_when_it_returns() {
    let mut tables = loaded("second");
    compare(&mut tables, &[("a", 1, "x")]);
    let mut tables = next_run(tables, "first");
    compare(&mut tables, &[("a", 1, "x"), ("b", 2, "x")]);
    assert_eq!(pending(&tables), [("b", Reason::Selection)]);
}

#[test]
fn a_table_that_the_stream_creates_or_renames_needs_no_load() {
    let mut tables = loaded("first");
    compare(&mut tables, &[("renamed", 1, "x"), ("b", 2, "x"), ("c", 3, "x")]);
    ddl(
        &mut tables,
        r#""table":"renamed","table_id":1,"previous":{"schema":"public","table":"a"}"#,
    );
    ddl(&mut tables, r#""table":"c","table_id":3,"created":true"#);
    tables.describe(&name("d"), 4);
    ddl(&mut tables, r#""table":"d","table_id":4,"created":true"#);
    assert_eq!(pending(&tables), []);
    let all = [("renamed", 1, "x"), ("b", 2, "x"), ("c", 3, "x"), ("d", 4, "x")];
    let mut tables = next_run(tables, "first");
    compare(&mut tables, &all);
    assert_eq!(pending(&tables), []);
}

#[test]
fn a_table_that_appears_without_its_creation_is_loaded() {
    let mut tables = loaded("first");
    tables.describe(&name("a"), 1);
    tables.describe(&name("b"), 7);
    tables.describe(&name("renamed"), 1);
    ddl(&mut tables, r#""table":"parent","table_id":9"#);
    assert_eq!(
        Vec::from_iter(pending(&tables).into_iter().map(|each| each.0)),
        ["b", "parent", "renamed"]
    );
    assert!(tables.get(&name("a")).is_none());
}

#[test]
fn a_resync_costs_only_what_it_concerns() {
    let mut tables = loaded("first");
    resync(&mut tables, r#""reason":"rewrite","partial":{"added":[],"removed":[]}"#);
    assert!(tables.with_work.is_empty());
    resync(&mut tables, r#""reason":"attach","partial":{"added":[8],"removed":[]}"#);
    assert_eq!((pending(&tables), &tables.entries[&name("a")].added), (vec![], &vec![8]));
    resync(&mut tables, r#""reason":"drop","partial":{"added":[],"removed":[ [] ]}"#);
    assert_eq!(
        (pending(&tables), &tables.entries[&name("a")].added),
        (vec![("a", Reason::Resync)], &vec![])
    );
}

#[test]
fn a_second_resync_starts_a_load_over() {
    let mut tables = loaded("first");
    resync(&mut tables, r#""reason":"feed""#);
    tables.update(&name("a"), |entry| {
        entry.load.as_mut().unwrap().progress = Some(Progress::default())
    });
    assert!(tables.unsettled.contains(&name("a")));
    resync(&mut tables, r#""reason":"request""#);
    assert_eq!(pending(&tables), [("a", Reason::Request)]);
}
