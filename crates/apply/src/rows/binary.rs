//! Values in PostgreSQL's binary format. The target reads those several times as fast as text, and its
//! one backend is what a copy waits for.
//!
//! Each encoder takes only the usual output of its type. For any other text, such as `infinity` or a
//! date BC, it gives `None`, and the value goes as text.

pub const TEXT_OID: u32 = 25;

#[derive(Clone, Copy, PartialEq)]
pub enum Encoder {
    Bool,
    Int2,
    Int4,
    Int8,
    Float4,
    Float8,
    Numeric,
    /// Any type whose binary form is its text.
    Text,
    Jsonb,
    Uuid,
    Bytea,
    Date,
    Timestamp,
    TimestampTz,
    /// With the OID of the element type.
    Array(u32),
}

impl Encoder {
    pub fn of(type_oid: u32) -> Option<Self> {
        Some(match type_oid {
            16 => Self::Bool,
            17 => Self::Bytea,
            20 => Self::Int8,
            21 => Self::Int2,
            23 => Self::Int4,
            // `json`, `bpchar` and `varchar`.
            TEXT_OID | 114 | 1042 | 1043 => Self::Text,
            700 => Self::Float4,
            701 => Self::Float8,
            1007 => Self::Array(23),
            1009 => Self::Array(TEXT_OID),
            1015 => Self::Array(1043),
            1016 => Self::Array(20),
            1082 => Self::Date,
            1114 => Self::Timestamp,
            1184 => Self::TimestampTz,
            1700 => Self::Numeric,
            2950 => Self::Uuid,
            3802 => Self::Jsonb,
            _ => return None,
        })
    }

    /// Writes the value's length, and then the value.
    pub fn write(self, out: &mut Vec<u8>, text: Option<&str>) -> Option<()> {
        let start = out.len();
        out.extend((-1_i32).to_be_bytes());
        let Some(text) = text else { return Some(()) };
        match self {
            Self::Bool => out.push(["f", "t"].iter().position(|each| *each == text)? as u8),
            Self::Int2 => out.extend(text.parse::<i16>().ok()?.to_be_bytes()),
            Self::Int4 => out.extend(text.parse::<i32>().ok()?.to_be_bytes()),
            Self::Int8 => out.extend(text.parse::<i64>().ok()?.to_be_bytes()),
            Self::Float4 => out.extend(text.parse::<f32>().ok()?.to_be_bytes()),
            Self::Float8 => out.extend(text.parse::<f64>().ok()?.to_be_bytes()),
            Self::Numeric => numeric(out, text)?,
            Self::Text => out.extend_from_slice(text.as_bytes()),
            Self::Jsonb => {
                const VERSION: u8 = 1;
                out.push(VERSION);
                out.extend_from_slice(text.as_bytes());
            }
            Self::Uuid => text.split('-').try_for_each(|group| unhex(out, group))?,
            Self::Bytea => unhex(out, text.strip_prefix("\\x")?)?,
            Self::Date => out.extend(days(text.as_bytes())?.to_be_bytes()),
            Self::Timestamp => out.extend(microseconds(text)?.to_be_bytes()),
            Self::TimestampTz => out.extend(microseconds(text.strip_suffix("+00")?)?.to_be_bytes()),
            Self::Array(element) => array(out, text, element)?,
        }
        let len = i32::try_from(out.len() - start - 4).ok()?;
        out[start..start + 4].copy_from_slice(&len.to_be_bytes());
        Some(())
    }
}

/// For one dimension that starts at 1. `array_recv` finds the nulls by itself.
pub fn array_header(element_oid: u32, len: usize) -> impl Iterator<Item = u8> {
    [1, 0, element_oid, len as u32, 1].into_iter().flat_map(u32::to_be_bytes)
}

/// Only one of a single dimension, with nothing escaped.
fn array(out: &mut Vec<u8>, text: &str, element_oid: u32) -> Option<()> {
    let mut rest = text.strip_prefix('{')?.strip_suffix('}')?;
    if rest.starts_with('{') || rest.contains('\\') {
        return None;
    }
    let (start, element, mut count) = (out.len(), Encoder::of(element_oid)?, 0);
    out.extend(array_header(element_oid, 0));
    while !rest.is_empty() {
        let (item, after) = match rest.strip_prefix('"') {
            Some(quoted) => quoted.split_once('"').map(|(item, after)| (Some(item), after))?,
            None => {
                let (item, after) = rest.split_at(rest.find(',').unwrap_or(rest.len()));
                (Some(item).filter(|item| *item != "NULL"), after)
            }
        };
        element.write(out, item)?;
        (rest, count) = (after.strip_prefix(',').unwrap_or(after), count + 1);
    }
    out[start..].iter_mut().zip(array_header(element_oid, count)).for_each(|(old, new)| *old = new);
    Some(())
}

/// Digits in base 10,000, with the weight of the first. `numeric_recv` strips the outer zeros.
fn numeric(out: &mut Vec<u8>, text: &str) -> Option<()> {
    const NEGATIVE: u16 = 0x4000;
    let (sign, digits) = text.strip_prefix('-').map_or((0, text), |rest| (NEGATIVE, rest));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let before = whole.len().div_ceil(4);
    let count = i16::try_from(before + fraction.len().div_ceil(4)).ok()?;
    let weight = before.checked_sub(1)? as u16;
    for field in [count as u16, weight, sign, u16::try_from(fraction.len()).ok()?] {
        out.extend(field.to_be_bytes());
    }
    for group in whole.as_bytes().rchunks(4).rev() {
        out.extend((number(group)? as u16).to_be_bytes());
    }
    for group in fraction.as_bytes().chunks(4) {
        out.extend(((number(group)? * 10_i32.pow(4 - group.len() as u32)) as u16).to_be_bytes());
    }
    Some(())
}

/// Since 2000-01-01, for `YYYY-MM-DD`.
fn days(text: &[u8]) -> Option<i32> {
    let [year @ .., b'-', m1, m2, b'-', d1, d2] = <&[u8; 10]>::try_from(text).ok()? else {
        return None;
    };
    let (year, month, day) = (number(year)?, number(&[*m1, *m2])?, number(&[*d1, *d2])?);
    // Years start in March here, so that a leap day is a year's last.
    let (year, month) = if month > 2 { (year, month - 3) } else { (year - 1, month + 9) };
    Some(year * 365 + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 + day - 730_426)
}

/// Since 2000-01-01, for `YYYY-MM-DD HH:MM:SS` with up to six decimals.
fn microseconds(text: &str) -> Option<i64> {
    let (date, time) = text.as_bytes().split_at_checked(10)?;
    let [b' ', h1, h2, b':', m1, m2, b':', s1, s2, decimals @ ..] = time else { return None };
    let fraction = match decimals {
        [] => 0,
        [b'.', digits @ ..] if digits.len() <= 6 => {
            number(digits)? * 10_i32.pow(6 - digits.len() as u32)
        }
        _ => return None,
    };
    let seconds = (number(&[*h1, *h2])? * 60 + number(&[*m1, *m2])?) * 60 + number(&[*s1, *s2])?;
    Some((i64::from(days(date)?) * 86_400 + i64::from(seconds)) * 1_000_000 + i64::from(fraction))
}

/// Of at most six digits.
fn number(digits: &[u8]) -> Option<i32> {
    digits.iter().try_fold(0, |sum, digit| {
        digit.is_ascii_digit().then(|| sum * 10 + i32::from(digit - b'0'))
    })
}

fn unhex(out: &mut Vec<u8>, text: &str) -> Option<()> {
    let (pairs, []) = text.as_bytes().as_chunks() else { return None };
    let digit = |byte: u8| char::from(byte).to_digit(16);
    pairs.iter().try_for_each(|&[high, low]| {
        out.push((digit(high)? << 4 | digit(low)?) as u8);
        Some(())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytes(encoder: Encoder, text: &str) -> Option<Vec<u8>> {
        let mut out = Vec::new();
        encoder.write(&mut out, Some(text)).map(|()| out.split_off(4))
    }

    #[test]
    fn time_counts_from_2000() {
        assert_eq!(
            [b"2000-01-01", b"2000-03-01", b"1970-01-01"].map(|it| days(it)),
            [0, 60, -10_957].map(Some)
        );
        assert_eq!(microseconds("1999-12-31 23:59:59.5"), Some(-500_000));
    }

    #[test]
    fn a_numeric_is_grouped_from_its_point() {
        let groups = [3_u16, 1, 0x4000, 2, 1, 2345, 6700].map(u16::to_be_bytes).concat();
        assert_eq!(bytes(Encoder::Numeric, "-12345.67"), Some(groups));
    }

    #[test]
    fn unusual_values_are_left_to_the_server() {
        for (encoder, text) in [
            (Encoder::Numeric, "NaN"),
            (Encoder::Date, "0044-03-15 BC"),
            (Encoder::Date, "10000-01-01"),
            (Encoder::Timestamp, "infinity"),
            (Encoder::Timestamp, "0044-03-15 12:00:00 BC"),
            (Encoder::Array(TEXT_OID), "[0:0]={a}"),
            (Encoder::Array(TEXT_OID), "{{a},{b}}"),
            (Encoder::Array(TEXT_OID), r#"{"a\"b"}"#),
        ] {
            assert_eq!(bytes(encoder, text), None, "{text}");
        }
    }
}
