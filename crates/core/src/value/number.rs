//! Numbers, in the text that the server gives them.

use super::binary::bytes_at;
use crate::json::{Buffer, put};

/// `0000` to `9999`. A `numeric` is stored in groups of four digits, and all else splits into such.
static GROUPS: [[u8; 4]; 10_000] = {
    let mut groups = [[0; 4]; 10_000];
    let mut n = 0;
    while n < groups.len() {
        let digits = [(n / 1000) as u8, (n / 100 % 10) as u8, (n / 10 % 10) as u8, (n % 10) as u8];
        groups[n] = (u32::from_le_bytes(digits) | u32::from_le_bytes(*b"0000")).to_le_bytes();
        n += 1;
    }
    groups
};

#[inline(always)]
pub(super) fn four_digits(n: u32) -> [u8; 4] {
    GROUPS[n as usize]
}

/// Writes `n`, under 100,000,000, at `at` without leading zeros, and returns where it ends. It
/// may write over eight bytes whatever its length.
#[inline(always)]
fn leading_digits(window: &mut [u8], at: usize, n: u32) -> usize {
    // The length is not taken from the digits, so that what follows need not wait for them.
    let len = (n | 1).ilog10() + 1;
    let word = u64::from_le_bytes(eight_digits(n)) >> (64 - 8 * len);
    put(window, at, word.to_le_bytes());
    at + len as usize
}

#[inline(always)]
fn eight_digits(n: u32) -> [u8; 8] {
    let (high, low) = (four_digits(n / 10_000), four_digits(n % 10_000));
    (u64::from(u32::from_le_bytes(high)) | u64::from(u32::from_le_bytes(low)) << 32).to_le_bytes()
}

#[inline(always)]
pub(super) fn digits(window: &mut [u8], at: usize, n: u64) -> usize {
    const EIGHT: u64 = 100_000_000;
    if n < EIGHT {
        return leading_digits(window, at, n as u32);
    }
    let high = n / EIGHT;
    let at = if high < EIGHT {
        leading_digits(window, at, high as u32)
    } else {
        let at = leading_digits(window, at, (high / EIGHT) as u32);
        put(window, at, eight_digits((high % EIGHT) as u32))
    };
    put(window, at, eight_digits((n % EIGHT) as u32))
}

pub fn unsigned(out: &mut Buffer, n: u64) {
    out.window(|window: &mut [u8; 32]| digits(window, 0, n));
}

#[inline(always)]
pub fn integer(out: &mut Buffer, n: i64) {
    out.window(
        #[inline(always)]
        |window: &mut [u8; 32]| {
            window[0] = b'-';
            digits(window, usize::from(n < 0), n.unsigned_abs())
        },
    );
}

// In the ranges below, zmij and the server agree on the digits and write no exponent. Outside them
// the server's choice differs, as at 1e23, so `server_text` asks it.

#[inline]
pub fn float8(out: &mut Buffer, value: f64, server_text: fn(f64, &mut [u8; 32]) -> usize) {
    if (1e-4..1e15).contains(&value.abs()) {
        plain_float(out, zmij::Buffer::new().format_finite(value));
    } else {
        out.window(|window| server_text(value, window));
    }
}

#[inline]
pub fn float4(out: &mut Buffer, value: f32, server_text: fn(f32, &mut [u8; 32]) -> usize) {
    if (1e-4..1e6).contains(&value.abs()) {
        plain_float(out, zmij::Buffer::new().format_finite(value));
    } else {
        out.window(|window| server_text(value, window));
    }
}

#[inline]
fn plain_float(out: &mut Buffer, text: &str) {
    out.extend(text.strip_suffix(".0").unwrap_or(text).as_bytes());
}

/// A stored `numeric`, without its varlena header.
#[derive(Clone, Copy)]
pub struct Numeric<'a>(pub &'a [u8]);

impl Numeric<'_> {
    const SPECIAL: u16 = 0xC000;

    #[inline]
    fn word(self, index: usize) -> u16 {
        u16::from_le_bytes(bytes_at(self.0, index * 2))
    }

    #[inline]
    pub fn is_finite(self) -> bool {
        self.word(0) & Self::SPECIAL != Self::SPECIAL
    }

    #[inline]
    pub fn write(self, out: &mut Buffer) {
        let header = self.word(0);
        // `weight` is the power of 10,000 that the first group stands for.
        let (negative, scale, weight, groups) = match header >> 14 {
            0b11 => {
                return out.extend(match header {
                    0xD000 => b"Infinity",
                    0xF000 => b"-Infinity",
                    _ => b"NaN",
                });
            }
            0b10 => {
                (header & 0x2000 != 0, header >> 7 & 0x3F, (header << 9) as i16 >> 9, &self.0[2..])
            }
            sign => (sign == 1, header & 0x3FFF, self.word(1) as i16, &self.0[4..]),
        };
        let groups = groups.as_chunks::<2>().0;
        let group = |index: isize| {
            groups.get(index as usize).map_or(0, |group| u32::from(u16::from_le_bytes(*group)))
        };
        let weight = isize::from(weight);
        let scale = usize::from(scale);
        let write = |window: &mut [u8]| {
            window[0] = b'-';
            let mut at =
                leading_digits(window, negative.into(), if weight < 0 { 0 } else { group(0) });
            for index in 1..weight + 1 {
                at = put(window, at, four_digits(group(index)));
            }
            window[at] = b'.';
            for index in 0..scale.div_ceil(4) {
                put(window, at + 1 + 4 * index, four_digits(group(weight + 1 + index as isize)));
            }
            if scale == 0 { at } else { at + 1 + scale }
        };
        // The sign, the point, the first group, and what is written past the end.
        const SLACK: usize = 12;
        match 4 * weight.max(0) as usize + scale + SLACK {
            ..=48 => out.window(|window: &mut [u8; 48]| write(window)),
            room => {
                let mut text = vec![0; room];
                let len = write(&mut text);
                out.extend(&text[..len]);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(write: impl FnOnce(&mut Buffer)) -> String {
        String::from_utf8(Buffer::collect(write)).unwrap()
    }

    #[test]
    fn integers_around_every_power_of_ten_match_the_standard_library() {
        let near = (0..19).flat_map(|power| (-2..=2).map(move |step| 10_i64.pow(power) + step));
        for n in near.flat_map(|n| [n, -n]).chain([i64::MIN, i64::MAX]) {
            assert_eq!(written(|out| integer(out, n)), n.to_string());
        }
        assert_eq!(written(|out| unsigned(out, u64::MAX)), u64::MAX.to_string());
    }

    #[test]
    fn a_numeric_is_padded_to_its_scale_and_weight() {
        let text = |words: &[u16]| {
            let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
            written(|out| Numeric(&bytes).write(out))
        };
        assert_eq!(text(&[0x8000]), "0");
        assert_eq!(text(&[0x8000 | 2 << 7, 9, 5000]), "9.50");
        assert_eq!(text(&[0xA000 | 9 << 7 | 0x7E, 12]), "-0.000000120");
        assert_eq!(text(&[0x4000, 2, 7]), "-700000000");
    }
}
