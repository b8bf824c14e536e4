//! DDL records. Unsigned bytes never open; signed ones reach the body's parser, and what that
//! accepts survives a round trip, in its own transaction only.

#![no_main]

use hmac::{Hmac, KeyInit, Mac};
use walfeed_core::ddl_record::{Content, PREFIX, Unreadable};

const SECRET: &[u8] = b"secret";
const XID: u32 = 7;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    assert_eq!(Content::open(input, SECRET, XID), Err(Unreadable::Forged));
    let Some((&version, body)) = input.split_first() else { return };
    match Content::open(&signed(version, body), SECRET, XID) {
        Ok(record) => {
            let mut sealed = match &record {
                Content::Ddl(ddl) => ddl.seal(SECRET, XID),
                Content::Request(request) => request.seal(SECRET, XID),
            };
            assert_eq!(Content::open(&sealed, SECRET, XID), Ok(record));
            assert_eq!(Content::open(&sealed, SECRET, XID + 1), Err(Unreadable::Forged));
            let index = input.iter().map(|&byte| usize::from(byte)).sum::<usize>() % sealed.len();
            sealed[index] ^= 1;
            assert_eq!(Content::open(&sealed, SECRET, XID), Err(Unreadable::Forged));
        }
        Err(Unreadable::Forged) => {
            assert_eq!(version, 1, "the signature was not accepted")
        }
        Err(Unreadable::Version(named)) => assert!(named == version && version != 1),
    }
});

fn signed(version: u8, body: &[u8]) -> Vec<u8> {
    let covered = [PREFIX.to_bytes(), &[version], &XID.to_le_bytes(), body].concat();
    let signature = Hmac::<sha2::Sha256>::new_from_slice(SECRET).unwrap().chain_update(covered);
    [&[version], &signature.finalize().into_bytes()[..], body].concat()
}
