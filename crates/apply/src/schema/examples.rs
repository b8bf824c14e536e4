//! Descriptions for tests, from lists such as `1 id int key, 3 note text`: each column's `attnum`,
//! name and type, and whether it is in the key.

use walfeed_client::event::{Column, Relation, TableName};

use super::description::{OtherSource, TargetColumn, TargetTable};

/// The table `public.t`, with OID 1.
pub fn relation(columns: &str) -> Relation {
    let column = |text: &str| {
        let words: Vec<_> = text.split_whitespace().collect();
        Column {
            attnum: words[0].parse().unwrap(),
            name: words[1].into(),
            type_name: words[2].into(),
            base_type: words[2].into(),
            key: words.get(3) == Some(&"key"),
            nullable: Some(true),
            ..Column::default()
        }
    };
    let columns = columns.split(',').map(column).collect();
    Relation { name: TableName::new("public", "t"), table_id: 1, columns, types: None }
}

/// Another table that has taken the same name.
pub fn replacement(columns: &str) -> Relation {
    Relation { table_id: 2, ..relation(columns) }
}

/// The table that `apply` would create in the target.
pub fn copy_of(relation: &Relation) -> TargetTable {
    let column = |column: &Column| TargetColumn {
        name: column.name.clone(),
        type_name: column.type_name.clone(),
        in_primary_key: column.key,
        ..TargetColumn::default()
    };
    TargetTable {
        columns: relation.columns.iter().map(column).collect(),
        primary_key_name: relation.key().next().map(|_| "t_pkey".into()),
        ..TargetTable::default()
    }
}

pub fn other_source(columns: &str) -> [OtherSource; 1] {
    [OtherSource { origin: "west".into(), row_filter: None, relation: Some(relation(columns)) }]
}
