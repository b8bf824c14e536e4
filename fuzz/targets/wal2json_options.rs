//! wal2json's options, as `name=value` with `|` between them. Also, whatever bytes a table's name
//! holds, a list that protects each with a backslash must name that table and no other.

#![no_main]

use walfeed_core::Result;
use walfeed_core::options::RawOption;
use walfeed_core::options::wal2json::{Options, Server};
use walfeed_fuzz::{decode, parse_options, split_options};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    _ = parse(&split_options(input));

    let (schema, table) = input.split_at(input.len() / 2);
    let protect = |name: &[u8]| name.iter().flat_map(|&byte| [b'\\', byte]).collect::<Vec<_>>();
    let list = [protect(schema), protect(table)].join(&b'.');
    for (option, admits) in [("add-tables", true), ("filter-tables", false)] {
        let options = parse(&[(option.into(), Some(list.clone()))]).unwrap();
        assert_eq!(options.admits_table(&[[schema, table]]), admits);
        assert_eq!(options.admits_table(&[[schema, &[table, b"x"].concat()]]), !admits);
    }
});

fn parse(raw: &[RawOption]) -> Result<Options> {
    Options::parse::<Utf8Server>(raw, parse_options).map(|(options, _)| options)
}

struct Utf8Server;

impl Server for Utf8Server {
    fn parse_integer(text: &[u8]) -> Option<i32> {
        str::from_utf8(text).ok()?.parse().ok()
    }

    fn decode(text: &[u8]) -> String {
        decode(text)
    }
}
