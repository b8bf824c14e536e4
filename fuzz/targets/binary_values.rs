//! `apply`'s binary form of a value's text. Nothing may panic, a timestamp must be what jiff says, and a
//! numeric must read back as the same digits.

#![no_main]

use jiff::civil::{DateTime, date};
use walfeed_apply::Encoder;

const TYPES: [u32; 16] =
    [16, 17, 20, 21, 23, 25, 700, 701, 1007, 1009, 1082, 1114, 1184, 1700, 2950, 3802];

libfuzzer_sys::fuzz_target!(|text: &str| {
    for encoder in TYPES.map(|oid| Encoder::of(oid).unwrap()) {
        let mut out = Vec::new();
        if encoder.write(&mut out, Some(text)).is_none() {
            continue;
        }
        let (len, value) = out.split_first_chunk().unwrap();
        assert_eq!(i32::from_be_bytes(*len) as usize, value.len());
        match (encoder, text.parse::<DateTime>()) {
            // PostgreSQL writes no year 0 and no leap second.
            (Encoder::Timestamp, Ok(time)) if time.year() > 0 && !text.contains(":60") => {
                let micros = time.duration_since(date(2000, 1, 1).into()).as_micros();
                assert_eq!(value, (micros as i64).to_be_bytes());
            }
            (Encoder::Numeric, _) => assert_eq!(trimmed(&numeric(value)), trimmed(text)),
            _ => {}
        }
    }
});

fn numeric(bytes: &[u8]) -> String {
    let words = Vec::from_iter(bytes.as_chunks().0.iter().map(|pair| u16::from_be_bytes(*pair)));
    let [count, weight, sign, scale, groups @ ..] = &words[..] else { panic!("no header") };
    assert_eq!(usize::from(*count), groups.len());
    let digits: String = groups.iter().map(|group| format!("{group:04}")).collect();
    let (whole, fraction) = digits.split_at(4 * (usize::from(*weight) + 1));
    format!("{}{whole}.{}", if *sign == 0 { "" } else { "-" }, &fraction[..usize::from(*scale)])
}

fn trimmed(text: &str) -> (bool, &str) {
    (text.starts_with('-'), text.trim_start_matches(['-', '0']).trim_end_matches('.'))
}
