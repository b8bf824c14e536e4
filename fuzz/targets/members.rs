//! The scanner of an event's members. No bytes may make it panic, and on compact JSON it must agree
//! with serde_json.

#![no_main]

use serde_json::{Map, Value};
use walfeed_client::event::{Members, unquote, write_object};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    Members::of(input).for_each(|(_, value)| drop(unquote(value)));
    let Ok(fields) = serde_json::from_slice::<Map<String, Value>>(input) else { return };
    let compact = serde_json::to_vec(&fields).unwrap();
    assert_eq!(Members::of(&compact).count(), fields.len());
    for ((name, value), (expected_name, expected)) in Members::of(&compact).zip(&fields) {
        assert_eq!(unquote(name).as_deref(), Some(&**expected_name));
        assert_eq!(value, serde_json::to_vec(expected).unwrap());
        assert_eq!(unquote(value).as_deref(), expected.as_str());
    }
    let mut again = Vec::new();
    write_object(&mut again, Members::of(&compact));
    assert_eq!(again, compact);
});
