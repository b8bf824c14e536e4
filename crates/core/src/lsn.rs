//! Positions in the write-ahead log.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::json::{Buffer, put};

/// The default, 0/0, comes before every position, and is the server's `InvalidXLogRecPtr`.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(into = "String", try_from = "String")]
pub struct Lsn(pub u64);

impl fmt::Display for Lsn {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:X}/{:X}", self.0 >> 32, self.0 as u32)
    }
}

impl FromStr for Lsn {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let half = |digits| u32::from_str_radix(digits, 16).ok().map(u64::from);
        text.split_once('/')
            .and_then(|(high, low)| Some(Self(half(high)? << 32 | half(low)?)))
            .ok_or_else(|| format!("\"{text}\" is not a position in the log"))
    }
}

impl From<Lsn> for String {
    fn from(lsn: Lsn) -> Self {
        lsn.to_string()
    }
}

impl TryFrom<String> for Lsn {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// As `pg_lsn` writes it, in quotes.
pub fn write_lsn(out: &mut Buffer, Lsn(lsn): Lsn) {
    out.window(|window: &mut [u8; 32]| {
        let mut len = 0;
        for (before, half) in [(b'"', (lsn >> 32) as u32), (b'/', lsn as u32)] {
            let zeros = (half | 1).leading_zeros() / 4;
            window[len] = before;
            put(window, len + 1, hex_digits(half << (zeros * 4)));
            len += 9 - zeros as usize;
        }
        window[len] = b'"';
        len + 1
    });
}

/// All eight at once: each nibble is spread to a byte of its own, and letters get 7 more.
fn hex_digits(n: u32) -> [u8; 8] {
    const EACH: u64 = u64::MAX / 255;
    let n = u64::from(n);
    let n = (n | n << 16) & 0x0000_FFFF_0000_FFFF;
    let n = (n | n << 8) & 0x00FF_00FF_00FF_00FF;
    let nibbles = (n | n << 4) & (EACH * 15);
    let letters = (nibbles + EACH * 6) >> 4 & EACH;
    (nibbles + EACH * u64::from(b'0') + letters * 7).to_be_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_lsn_has_no_leading_zeros() {
        for lsn in [0, 0xF, 0x10, 0x1A2B3C8, 1 << 32, 0xAB_0000_00CD, u64::MAX] {
            let mut out = Buffer::default();
            write_lsn(&mut out, Lsn(lsn));
            assert_eq!(out.bytes(), format!("\"{:X}/{:X}\"", lsn >> 32, lsn as u32).as_bytes());
        }
    }
}
