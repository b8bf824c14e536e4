//! What the parsers need of the server.

pub mod charset {
    use std::borrow::Cow;

    use crate::error::{Error, Result, SqlState};

    pub struct Charset;

    impl Charset {
        pub fn of_database() -> Self {
            Self
        }

        pub fn declared(_name: &[u8]) -> Result<Self> {
            Ok(Self)
        }

        pub fn decode<'a>(&self, bytes: &'a [u8]) -> std::result::Result<Cow<'a, str>, ()> {
            str::from_utf8(bytes).map(Cow::Borrowed).or(Err(()))
        }

        pub fn decode_lossy(&self, bytes: &[u8]) -> String {
            String::from_utf8_lossy(bytes).into()
        }

        pub fn encode_lossy(&self, text: &str) -> Vec<u8> {
            text.into()
        }

        pub fn clip_name(&self, name: &str) -> String {
            name[..name.floor_char_boundary(63)].into()
        }

        pub fn invalid(&self, place: impl std::fmt::Display) -> Error {
            Error::new(SqlState::CHARACTER_NOT_IN_REPERTOIRE, place.to_string()).hint("Use UTF-8.")
        }
    }
}

pub mod decoding {
    pub type RawOption = (Vec<u8>, Option<Vec<u8>>);

    #[derive(Clone, Copy, PartialEq)]
    pub enum Action {
        Insert,
        Update,
        Delete,
        Truncate,
        Read,
    }
}

pub mod expression {
    pub const MAX_DEPTH: usize = 200;

    /// A filter's inside is the server's to parse.
    pub fn check_syntax(_sql: &[u8]) -> crate::error::Result<()> {
        Ok(())
    }
}

pub mod catalog {
    pub struct TableEntry {
        pub schema_name: Vec<u8>,
        pub name: Vec<u8>,
    }
}

pub mod reader {
    pub fn parse_boolean(text: &[u8]) -> Option<bool> {
        parse_integer(text).map(|number| number != 0)
    }

    pub fn parse_integer(text: &[u8]) -> Option<i32> {
        str::from_utf8(text).ok()?.parse().ok()
    }
}
