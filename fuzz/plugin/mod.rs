//! The plugin's own source files, over stand-ins for a UTF-8 server. A target imports all of this
//! at its root, where those files look for it.

#[path = "../../src/ddl_record.rs"]
pub mod ddl_record;
#[path = "../../src/error.rs"]
pub mod error;
#[path = "../../src/json/mod.rs"]
pub mod json;
#[path = "../../src/options/mod.rs"]
pub mod options;
pub mod pg;

/// From `name=value|bare|name=value`.
pub fn split_options(input: &[u8]) -> Vec<pg::decoding::RawOption> {
    let option = |text: &[u8]| {
        let mut parts = text.splitn(2, |&byte| byte == b'=').map(Vec::from);
        (parts.next().unwrap_or_default(), parts.next())
    };
    input.split(|&byte| byte == b'|').map(option).collect()
}

pub mod filter {
    use crate::error::Error;

    pub fn refused(error: Error, _sql: &str, table: impl std::fmt::Display) -> Error {
        error.about(table)
    }
}

pub mod value {
    #[derive(Clone, Copy)]
    pub enum Style {
        Json,
        Safe,
        Text,
    }
}
