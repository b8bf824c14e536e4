//! The table that notes which keys a load has written, so that the other rows can be deleted.

use std::rc::Rc;

use walfeed_client::event::{Column, Relation, TableName};
use walfeed_client::pq::identifier;

use super::sweep::Sweep;
use crate::schema::description::{TargetColumn, TargetTable};

/// As the writer needs it. A key may be noted twice, so the table has none of its own.
pub fn describe(written: TableName, relation: &Relation) -> Rc<Relation> {
    let columns =
        relation.key().map(|key| Column { key: false, generated: None, ..key.clone() }).collect();
    Rc::new(Relation { name: written, table_id: 0, columns, types: None })
}

pub fn sweep_others(written: &TableName, relation: &Relation, present: &TargetTable) -> Sweep {
    let table = identifier(&relation.name.table);
    let test = |key: &TargetColumn| {
        let name = identifier(&key.name);
        key.equals(&format!("walfeed_written.{name}"), &format!("{table}.{name}"))
    };
    let tests: Vec<_> =
        relation.key().filter_map(|key| present.column(&key.name)).map(test).collect();
    let (written, tests) = (written.sql(), tests.join(" AND "));
    Sweep::new(
        &relation.name,
        format!("NOT EXISTS (SELECT FROM {written} walfeed_written WHERE {tests})"),
    )
}
