//! Options, as `name=value` with `|` between them. Their order and the spelling of their names
//! must not decide whether they are accepted, and a refusal must come with a hint.

#![no_main]

use walfeed_core::options::RawOption;
use walfeed_fuzz::{parse_options, split_options};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let given = split_options(input);
    let result = parse_options(&given);
    match &result {
        Ok(options) => {
            assert!(options.batch_bytes.is_none_or(|bytes| bytes <= 256 << 20));
            assert!(options.max_value_bytes.is_none_or(|bytes| (1..=1 << 30).contains(&bytes)));
            assert!(options.transactions || !options.streaming);
            assert!(options.selection.tables.as_ref().is_none_or(|items| !items.is_empty()));
        }
        Err(error) => assert!(error.report().hint.is_some(), "{error:?}"),
    }
    let respelled: Vec<_> = given.iter().rev().map(respell).collect();
    assert_eq!(parse_options(&respelled).is_ok(), result.is_ok());
});

fn respell((name, value): &RawOption) -> RawOption {
    let other = |&byte: &u8| if byte == b'-' { b'_' } else { byte.to_ascii_uppercase() };
    (name.iter().map(other).collect(), value.clone())
}
