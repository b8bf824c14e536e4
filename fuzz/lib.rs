//! What the targets for the plugin's options share. They assume a UTF-8 database.

use walfeed_core::Result;
use walfeed_core::options::{Options, RawOption};

/// From `name=value|bare|name=value`.
pub fn split_options(input: &[u8]) -> Vec<RawOption> {
    let option = |text: &[u8]| {
        let mut parts = text.splitn(2, |&byte| byte == b'=').map(Vec::from);
        (parts.next().unwrap_or_default(), parts.next())
    };
    input.split(|&byte| byte == b'|').map(option).collect()
}

pub fn parse_options(raw: &[RawOption]) -> Result<Options> {
    let decoded = |(name, value): &RawOption| (decode(name), value.as_deref().map(decode));
    Options::parse(&raw.iter().map(decoded).collect::<Vec<_>>(), &truncate_name)
}

pub fn decode(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}

/// To `NAMEDATALEN - 1` bytes, as the server does.
pub fn truncate_name(name: &str) -> String {
    name[..name.floor_char_boundary(63)].into()
}
