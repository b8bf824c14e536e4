//! What DDL capture writes to the log: a logical message of a version byte, a signature and a body.
//!
//! Any role can emit a message with this prefix, but cannot sign one. The signature covers the
//! transaction, so a record that is copied into another one is refused. Records outlive upgrades in the log: to
//! change the body, add a version and keep reading this one.

use std::ffi::CStr;

use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize};
use sha2::Sha256;

pub const PREFIX: &CStr = c"walfeed.ddl";

const VERSION: u8 = 1;

/// Text is in the database's encoding. It holds the tables as they were before the statement;
/// the reader finds their new definitions in the catalogs.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub tag: Vec<u8>,
    pub sql: Option<Vec<u8>>,
    /// Whether the statement holds a query, which may name any table.
    pub has_query: bool,
    /// In the order of their oids.
    pub changed: Vec<Changed>,
    /// Tables that it used without changing them, such as the target of a foreign key.
    pub used: Vec<u32>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Changed {
    pub table: u32,
    /// The table and its ancestors as they were; empty if it is new, or was not logged.
    pub before: Vec<Former>,
    pub rewritten: bool,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Former {
    pub oid: u32,
    pub schema: Vec<u8>,
    pub name: Vec<u8>,
    pub is_partitioned: bool,
    pub is_partition: bool,
    /// The publications that listed it or its schema.
    pub publications: Vec<u32>,
}

#[derive(Debug, PartialEq)]
pub enum Unreadable {
    Forged,
    /// Genuine, but written by a later release.
    Version(u8),
}

fn signature(secret: &[u8], version: u8, xid: u32, body: &[u8]) -> Hmac<Sha256> {
    let keyed = Hmac::new_from_slice(secret).expect("HMAC takes a key of any length");
    keyed
        .chain_update(PREFIX.to_bytes())
        .chain_update([version])
        .chain_update(xid.to_le_bytes())
        .chain_update(body)
}

impl Record {
    pub fn seal(&self, secret: &[u8], xid: u32) -> Vec<u8> {
        let body = postcard::to_allocvec(self).expect("a vector takes any record");
        [&[VERSION], &signature(secret, VERSION, xid, &body).finalize().into_bytes()[..], &body]
            .concat()
    }

    pub fn open(content: &[u8], secret: &[u8], xid: u32) -> Result<Self, Unreadable> {
        let (&version, rest) = content.split_first().ok_or(Unreadable::Forged)?;
        let (signed, body) = rest.split_at_checked(32).ok_or(Unreadable::Forged)?;
        signature(secret, version, xid, body).verify_slice(signed).or(Err(Unreadable::Forged))?;
        match version {
            VERSION => postcard::from_bytes(body).or(Err(Unreadable::Forged)),
            _ => Err(Unreadable::Version(version)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record() -> Record {
        let former = Former {
            oid: 300,
            schema: b"s".into(),
            name: b"t".into(),
            is_partitioned: false,
            is_partition: true,
            publications: vec![7],
        };
        let changed = vec![Changed { table: 300, before: vec![former], rewritten: true }];
        Record {
            tag: b"T".into(),
            sql: Some(b"q".into()),
            has_query: false,
            changed,
            used: vec![5],
        }
    }

    #[test]
    fn only_the_untouched_record_opens_in_its_own_transaction() {
        let sealed = record().seal(b"secret", 9);
        assert_eq!(Record::open(&sealed, b"secret", 9), Ok(record()));
        assert_eq!(Record::open(&sealed, b"secret", 10), Err(Unreadable::Forged));
        assert_eq!(Record::open(&sealed, b"other", 9), Err(Unreadable::Forged));
        for index in 0..sealed.len() {
            let mut altered = sealed.clone();
            altered[index] ^= 1;
            assert_eq!(Record::open(&altered, b"secret", 9), Err(Unreadable::Forged));
            assert_eq!(Record::open(&sealed[..index], b"secret", 9), Err(Unreadable::Forged));
        }
    }

    /// The bytes are worked out from the field order and postcard's wire format.
    #[test]
    fn version_1_keeps_its_layout() {
        let body =
            b"\x01T\x01\x01q\x00\x01\xAC\x02\x01\xAC\x02\x01s\x01t\x00\x01\x01\x07\x01\x01\x05";
        let sealed = record().seal(b"secret", 9);
        assert_eq!((sealed[0], &sealed[33..]), (1, &body[..]));
    }
}
