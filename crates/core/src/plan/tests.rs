//! Decisions about `leaf`, a partition of `root`, which is partitioned by `region`.

use super::columns::Definition;
use super::filters::{Filters, RowFilter};
use super::select::{Selected, Selector};
use crate::Action::{self, Delete, Insert, Update};
use crate::options::{FilterMode, Options};
use crate::{Actions, Result, SqlState, *};

fn table(oid: Oid, name: &str) -> NamedTable {
    let name = TableName { schema: "public".into(), table: name.into() };
    NamedTable { oid, name, is_partitioned: oid == 2, is_partition: oid == 1 }
}

fn attributes(names: &str) -> Vec<Attribute> {
    let attribute =
        |(number, name): (_, &str)| Attribute { number, name: name.into(), ..<_>::default() };
    (1..).zip(names.split(' ')).map(attribute).collect()
}

/// `options` is `name=value;...`. The root is in `publication`, with the column list `(id, region)`.
fn select<T>(
    options: &str,
    publication: &[Publication],
    take: impl Fn(Selected) -> T,
) -> Option<T> {
    let pairs = options.split(';').filter_map(|pair| pair.split_once('='));
    let pairs: Vec<_> = pairs.map(|(name, value)| (name.into(), Some(value.into()))).collect();
    let selection = &Options::parse(&pairs, &str::to_owned).unwrap().selection;
    let publications = selection.publications.as_ref().map(|_| publication);
    let listed = Membership { publication: 9, filter: None, columns: Some(vec![1, 2]) };
    let listings = |level| Listings { by_name: vec![listed.clone(); level], by_schema: Vec::new() };
    let lineage = vec![table(1, "leaf"), table(2, "root")];
    Selector { selection, feed: None, publications }.select(lineage, listings).map(take)
}

/// As `table: column@index ...`, with a star for the key and the mask in brackets.
fn plan(options: &str, key: &[i16], publication: &[Publication]) -> Option<Result<String>> {
    let definition = Definition {
        attributes: vec![attributes("card region id"), attributes("id region card")],
        partition_keys: vec![None, Some(vec![2])],
        identity: Identity::Key(key.into()),
        includes_children: false,
        decode: &|name| String::from_utf8_lossy(name).into(),
    };
    select(options, publication, |selected| {
        let mut columns = definition.columns(&selected)?;
        definition.key(&selected, &mut columns)?;
        Ok(columns.iter().fold(selected.reported().name.table.clone() + ":", |text, column| {
            let star = if column.in_key { "*" } else { "" };
            let mask = column.mask.map(|mask| format!("[{mask:?}]")).unwrap_or_default();
            format!("{text} {}@{}{star}{mask}", column.name, column.source)
        }))
    })
}

#[test]
fn a_partition_gets_its_name_columns_and_masks_from_every_item_that_matches() {
    for (options, expected) in [
        ("", Some("root: id@2* region@1* card@0")),
        ("partitions=leaf;tables=root EXCEPT (card)", Some("leaf: region@1* id@2*")),
        ("tables=leaf", Some("leaf: card@0 region@1* id@2*")),
        ("tables=root MASK (id hash)", Some("root: id@2*[Hash] region@1* card@0")),
        (
            "tables=r* MASK (card hash), l* MASK (card last4)",
            Some("root: id@2* region@1* card@0[Null]"),
        ),
        ("tables=root (card);actions=insert", Some("root: card@0")),
        ("tables=leaf;exclude-tables=root", None),
        ("tables=other", None),
    ] {
        assert_eq!(
            plan(options, &[2, 3], &[]).map(Result::unwrap).as_deref(),
            expected,
            "{options}"
        );
    }
}

#[test]
fn a_key_must_be_sent_whole_and_must_decide_the_partition() {
    for options in ["tables=root EXCEPT (id)", "tables=root MASK (id last4)"] {
        let error = plan(options, &[2, 3], &[]).unwrap().unwrap_err();
        assert_eq!(error.report().state, SqlState::INVALID_COLUMN_REFERENCE);
    }
    assert_eq!(plan("", &[3], &[]).unwrap().unwrap(), "root: id@2 region@1 card@0");
}

#[test]
fn the_column_list_of_a_root_counts_only_when_it_is_published_as_the_root() {
    let planned = |oid, via_root| {
        let (name, all_tables, stored_generated) = Default::default();
        let actions = Actions::ALL;
        let publication =
            Publication { oid, name, all_tables, via_root, stored_generated, actions };
        plan("publications=p", &[2, 3], &[publication]).map(Result::unwrap)
    };
    assert_eq!(planned(9, true).unwrap(), "root: id@2* region@1*");
    assert_eq!(planned(9, false).unwrap(), "leaf: card@0 region@1* id@2*");
    assert_eq!(planned(8, true), None);
}

/// A row is whether it passes the filter, which reads column 1.
fn judge(
    key: i16,
    mode: FilterMode,
    action: Action,
    rows: [Option<bool>; 2],
) -> Result<Option<Action>> {
    let identity = Identity::Key(vec![key]);
    let all = vec![RowFilter::new("a".into(), Actions::ALL, attributes("a"), &identity)];
    let filters = Filters { all, mode, table: table(1, "t").name, are_stored: false };
    filters.judge(action, rows, |row, _| Ok(row))
}

#[test]
fn an_update_that_crosses_a_filter_becomes_an_insert_or_a_delete() {
    let (inside, outside) = (Some(true), Some(false));
    for (rows, expected) in [
        ([inside, inside], Some(Update)),
        ([None, inside], Some(Update)),
        ([outside, inside], Some(Insert)),
        ([inside, outside], Some(Delete)),
        ([None, outside], None),
    ] {
        assert_eq!(judge(1, FilterMode::Exact, Update, rows).unwrap(), expected, "{rows:?}");
    }
    // Outside the identity, the old value is unknown: stop, or assume that the reader had the row.
    assert!(judge(2, FilterMode::Exact, Update, [None, inside]).is_err());
    assert_eq!(judge(2, FilterMode::Upsert, Update, [None, outside]).unwrap(), Some(Delete));
    assert_eq!(judge(2, FilterMode::Exact, Insert, [None, outside]).unwrap(), None);
}
