//! wal2json's options, as `name=value` with `|` between them. Also, whatever bytes a table's name
//! holds, a list that protects each with a backslash must name that table and no other.

#![no_main]

#[path = "../plugin/mod.rs"]
mod plugin;

use plugin::options::wal2json::Options;
use plugin::pg::catalog::TableEntry;
use plugin::*;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    _ = Options::read(&split_options(input));

    let (schema, table) = input.split_at(input.len() / 2);
    let protect = |name: &[u8]| name.iter().flat_map(|&byte| [b'\\', byte]).collect::<Vec<_>>();
    let list = [protect(schema), protect(table)].join(&b'.');
    let entry = |name: &[u8]| TableEntry { schema_name: schema.into(), name: name.into() };
    for (option, admits) in [("add-tables", true), ("filter-tables", false)] {
        let (options, ..) = Options::read(&[(option.into(), Some(list.clone()))]).unwrap();
        assert_eq!(options.admits_table(&[&entry(table)]), admits);
        assert_eq!(options.admits_table(&[&entry(&[table, b"x"].concat())]), !admits);
    }
});
