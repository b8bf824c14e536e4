//! Decimals and bit strings.

use std::borrow::Cow;

use num_bigint::BigInt;
use walfeed_core::Buffer;
use walfeed_core::value::number::integer;

use super::{base64, plain};
use crate::debezium::java;
use crate::debezium::properties::DecimalMode;

/// `scale` is `None` for a `numeric` that has none declared.
pub fn decimal(out: &mut Buffer, text: &str, mode: DecimalMode, scale: Option<u16>) -> Option<()> {
    let special = match text {
        "NaN" => Some("NAN"),
        "Infinity" => Some("POSITIVE_INFINITY"),
        "-Infinity" => Some("NEGATIVE_INFINITY"),
        _ => None,
    };
    match (mode, special, scale) {
        (DecimalMode::Double, None, Some(scale)) => {
            java::double(out, rescale(text, scale)?.parse().ok()?)?
        }
        (DecimalMode::Double, ..) => java::double(out, text.parse().ok()?)?,
        (DecimalMode::String, Some(name), _) => plain(out, name),
        (DecimalMode::Precise, Some(_), _) => return None,
        (DecimalMode::String, None, None) => plain(out, text),
        (DecimalMode::String, None, Some(scale)) => plain(out, &rescale(text, scale)?),
        (DecimalMode::Precise, None, Some(scale)) => unscaled(out, &rescale(text, scale)?)?,
        (DecimalMode::Precise, None, None) => {
            let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
            let scale = fraction.trim_end_matches('0').len();
            out.extend(br#"{"scale":"#);
            integer(out, scale as i64);
            out.extend(br#","value":"#);
            unscaled(out, text.get(..whole.len() + 1 + scale).unwrap_or(whole))?;
            out.push(b'}');
        }
    }
    Some(())
}

/// Debezium takes money to have two decimals, in any locale.
pub fn money(out: &mut Buffer, text: &str, mode: DecimalMode) -> Option<()> {
    const SCALE: usize = 2;
    let digits: String = text.chars().filter(char::is_ascii_digit).collect();
    let digits = format!("{digits:0>width$}", width = SCALE + 1);
    let (whole, fraction) = digits.split_at(digits.len() - SCALE);
    let sign = if text.contains(['-', '(']) { "-" } else { "" };
    // Only the locale tells how many of the digits are decimals, and another count would shift them.
    let last_group = text.rsplit(|c: char| !c.is_ascii_digit()).find(|group| !group.is_empty())?;
    (last_group.len() == SCALE && text.contains(['.', ','])).then_some(())?;
    decimal(out, &format!("{sign}{whole}.{fraction}"), mode, Some(SCALE as u16))
}

/// With exactly this many decimals. `None` if that would drop a digit other than zero.
fn rescale(text: &str, scale: u16) -> Option<Cow<'_, str>> {
    let ((whole, fraction), scale) = (text.split_once('.').unwrap_or((text, "")), scale.into());
    if fraction.len() == scale {
        return Some(text.into());
    }
    let fraction = Some(fraction.trim_end_matches('0')).filter(|digits| digits.len() <= scale)?;
    Some(if scale == 0 { whole.into() } else { format!("{whole}.{fraction:0<scale$}").into() })
}

/// The digits without their point, as a big-endian two's complement of the least length.
fn unscaled(out: &mut Buffer, text: &str) -> Option<()> {
    const DIGITS_IN_I64: usize = 18;
    if text.len() > DIGITS_IN_I64 {
        base64(out, &text.replace('.', "").parse::<BigInt>().ok()?.to_signed_bytes_be());
        return Some(());
    }
    let mut digits = text.trim_start_matches('-').chars().filter(|&digit| digit != '.');
    let size =
        digits.try_fold(0, |size, digit| Some(size * 10 + i64::from(digit.to_digit(10)?)))?;
    let number = if text.starts_with('-') { -size } else { size };
    let sign_bits = if number < 0 { number.leading_ones() } else { number.leading_zeros() };
    base64(out, &number.to_be_bytes()[(sign_bits as usize - 1) / 8..]);
    Some(())
}

/// The bits as a little-endian number, without its leading zeros.
pub fn bits(out: &mut Buffer, text: &str) {
    let byte = |digits: &[u8]| digits.iter().fold(0, |byte, digit| byte << 1 | digit & 1);
    base64(out, &Vec::from_iter(text.trim_start_matches('0').as_bytes().rchunks(8).map(byte)));
}
