//! Chooses a hash function that gives the same in both databases.

use std::hash::{BuildHasher, RandomState};

use walfeed_client::error::Result;
use walfeed_client::pq::{Connection, literal};

use crate::copy::Copy;

/// From text to 64 bits. In each of its SQL templates, `@` stands for the text.
pub struct Hasher {
    /// For the source and the target.
    pub hash: [String; 2],
    pub utf8: [String; 2],
    /// What a SQL_ASCII source holds.
    pub declared_encoding: String,
}

impl Hasher {
    /// The server's own hash is several times as fast as SHA-256, but goes by the encoding and the
    /// machine's byte order. It has another seed in each run, so that no collision lasts.
    pub fn choose(copy: &mut Copy) -> Result<Self> {
        let declared =
            copy.settings().options.get("encoding").unwrap_or_default().trim().to_owned();
        let probe = |side: &mut Connection, declared: &str| -> Result<_> {
            let rows = side.execute("SELECT current_setting('server_encoding'), hashtextextended('of more than twelve bytes', 0)")?;
            let [encoding, hash] = rows.one()?.texts();
            let encoding =
                [encoding, declared, "UTF8"].into_iter().find(|it| !["SQL_ASCII", ""].contains(it));
            Ok((encoding.unwrap_or_default().to_uppercase(), hash.to_owned()))
        };
        let probes = [probe(&mut copy.source, &declared)?, probe(&mut copy.target, "")?];
        let utf8 = probes
            .each_ref()
            .map(|(it, _)| format!("convert(convert_to(@, 'SQL_ASCII'), {}, 'UTF8')", literal(it)));
        let seed = RandomState::new().hash_one(()) >> 1;
        let hash = utf8.each_ref().map(|utf8| match probes[0] == probes[1] {
            true => format!("hashtextextended(@ COLLATE \"C\", {seed})"),
            false => {
                format!("('x' || encode(substr(sha256({utf8}), 1, 8), 'hex'))::bit(64)::bigint")
            }
        });
        Ok(Self { hash, utf8, declared_encoding: declared })
    }
}
