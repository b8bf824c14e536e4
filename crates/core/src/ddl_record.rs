//! What DDL capture and `request_reload` write to the log: a logical message of a version byte, a
//! signature and a body.
//!
//! Any role can emit a message with this prefix, but cannot sign one. The signature covers the
//! transaction, so a record that is copied into another one is refused. Records outlive upgrades in the log: to
//! change the body, add a version and keep reading this one.

use std::collections::BTreeMap;
use std::ffi::CStr;

use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize};
use sha2::Sha256;

use crate::partial::Bound;

pub const PREFIX: &CStr = c"walfeed.ddl";

const VERSION: u8 = 1;
/// The version and the signature.
const HEADER_LEN: usize = 33;

/// It may follow the [`Record`] in a body. Release 1.0.0 ignores it, and so can read on while other
/// sessions have a later library. A request comes after an empty record, which sends nothing.
#[derive(Serialize, Deserialize)]
enum Trailer<D, R> {
    Details(D),
    Request(R),
}

#[derive(Debug, PartialEq)]
pub enum Content {
    Ddl(Record),
    Request(Request),
}

/// That tables be loaded again.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Request {
    /// From `request_reload`, for one slot or for all.
    Reload { table: u32, slot: Option<Vec<u8>> },
    /// A publication sends these tables differently, or with `None`, may do so for any.
    Publication { name: Vec<u8>, tables: Option<Vec<u32>> },
}

/// Text is in the database's encoding. It holds the tables as they were before the statement;
/// the reader finds their new definitions in the catalogs.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub tag: Vec<u8>,
    pub sql: Option<Vec<u8>>,
    /// Whether the statement holds a query, which may name any table.
    pub has_query: bool,
    /// In the order of their oids.
    pub changed: Vec<Changed>,
    /// Tables that it used without changing them, such as the target of a foreign key.
    pub used: Vec<u32>,
    /// For some of the changed tables, by oid.
    #[serde(skip)]
    pub details: BTreeMap<u32, Detail>,
}

/// What spares a reader the load of a whole table.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Detail {
    /// A partition that was attached, detached or dropped had no rows.
    Empty,
    /// One that was detached or dropped had these bounds, from its own up.
    Bounds(Vec<Bound>),
    /// A rewrite left the text of every value as it was. Between integer types, a filter cannot
    /// tell the difference either.
    KeptValues { are_integers: bool },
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

fn seal(body: &impl Serialize, secret: &[u8], xid: u32) -> Vec<u8> {
    let body = postcard::to_allocvec(body).expect("a vector takes any record");
    [&[VERSION], &signature(secret, VERSION, xid, &body).finalize().into_bytes()[..], &body]
        .concat()
}

impl Record {
    pub fn seal(&self, secret: &[u8], xid: u32) -> Vec<u8> {
        match self.details.is_empty() {
            true => seal(self, secret, xid),
            false => seal(&(self, Trailer::<_, ()>::Details(&self.details)), secret, xid),
        }
    }
}

impl Request {
    pub fn seal(&self, secret: &[u8], xid: u32) -> Vec<u8> {
        seal(&(Record::default(), Trailer::<(), _>::Request(self)), secret, xid)
    }
}

impl Content {
    /// Tells from the empty tag, without checking the signature.
    pub fn may_be_request(content: &[u8]) -> bool {
        content.get(HEADER_LEN) == Some(&0)
    }

    pub fn open(content: &[u8], secret: &[u8], xid: u32) -> Result<Self, Unreadable> {
        let (header, body) = content.split_at_checked(HEADER_LEN).ok_or(Unreadable::Forged)?;
        let (version, signed) = (header[0], &header[1..]);
        signature(secret, version, xid, body).verify_slice(signed).or(Err(Unreadable::Forged))?;
        if version != VERSION {
            return Err(Unreadable::Version(version));
        }
        let (record, rest) = postcard::take_from_bytes(body).or(Err(Unreadable::Forged))?;
        // One from a later release is passed over, as 1.0.0 does with these.
        Ok(match postcard::from_bytes(rest) {
            Ok(Trailer::Details(details)) => Self::Ddl(Record { details, ..record }),
            Ok(Trailer::Request(request)) => Self::Request(request),
            Err(_) => Self::Ddl(record),
        })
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
            details: BTreeMap::new(),
        }
    }

    #[test]
    fn only_the_untouched_record_opens_in_its_own_transaction() {
        let sealed = record().seal(b"secret", 9);
        assert_eq!(Content::open(&sealed, b"secret", 9), Ok(Content::Ddl(record())));
        assert_eq!(Content::open(&sealed, b"secret", 10), Err(Unreadable::Forged));
        assert_eq!(Content::open(&sealed, b"other", 9), Err(Unreadable::Forged));
        for index in 0..sealed.len() {
            let mut altered = sealed.clone();
            altered[index] ^= 1;
            assert_eq!(Content::open(&altered, b"secret", 9), Err(Unreadable::Forged));
            assert_eq!(Content::open(&sealed[..index], b"secret", 9), Err(Unreadable::Forged));
        }
    }

    #[test]
    fn details_and_requests_come_back_whole() {
        let detailed = || Record { details: [(300, Detail::Empty)].into(), ..record() };
        assert_eq!(Content::open(&detailed().seal(b"s", 9), b"s", 9), Ok(Content::Ddl(detailed())));
        let request = || Request::Reload { table: 300, slot: Some(b"east".into()) };
        let sealed = request().seal(b"s", 9);
        assert!(
            Content::may_be_request(&sealed) && !Content::may_be_request(&record().seal(b"s", 9))
        );
        assert_eq!(Content::open(&sealed, b"s", 9), Ok(Content::Request(request())));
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
