//! Dates and times, from the server's counts since 2000-01-01.

use super::number::{digits, four_digits, put, two_digits};
use crate::json::Buffer;

const MICROS_PER_DAY: i64 = 86_400_000_000;

/// Room for the longest timestamp.
type Window = [u8; 48];

/// What stands between the date and the time, and how much of `+00:00` after them.
#[derive(Clone, Copy)]
pub(super) struct Notation {
    separator: u8,
    zone_len: u8,
    /// Whether to drop the zeros at the end of the fraction.
    trim: bool,
}

impl Notation {
    pub const JSON: Self = Self { separator: b'T', zone_len: 0, trim: true };
    pub const JSON_UTC: Self = Self { zone_len: 6, ..Self::JSON };
    pub const TEXT: Self = Self { separator: b' ', ..Self::JSON };
    pub const TEXT_UTC: Self = Self { zone_len: 3, ..Self::TEXT };
}

pub(super) fn date(out: &mut Buffer, days: i32) {
    match days {
        i32::MAX => out.extend(b"infinity"),
        i32::MIN => out.extend(b"-infinity"),
        _ => out.window(|window| {
            let (end, before_christ) = calendar_date(window, days.into());
            era(window, end, before_christ)
        }),
    }
}

/// A time of day, up to 24:00:00.
pub(super) fn time(out: &mut Buffer, micros: i64) {
    out.window(|window| clock(window, 0, micros as u64, true));
}

pub(super) fn timestamp(out: &mut Buffer, micros: i64, notation: Notation) {
    match micros {
        i64::MAX => out.extend(b"infinity"),
        i64::MIN => out.extend(b"-infinity"),
        _ => out.window(|window| {
            let (end, before_christ) = calendar_date(window, micros.div_euclid(MICROS_PER_DAY));
            window[end] = notation.separator;
            let end =
                clock(window, end + 1, micros.rem_euclid(MICROS_PER_DAY) as u64, notation.trim);
            put(window, end, *b"+00:00");
            era(window, end + usize::from(notation.zone_len), before_christ)
        }),
    }
}

/// A transaction's time: UTC, always with six decimals.
pub fn event_time(out: &mut Buffer, micros: i64) {
    timestamp(out, micros, Notation { trim: false, ..Notation::JSON_UTC });
}

#[inline(always)]
fn era(window: &mut Window, at: usize, before_christ: bool) -> usize {
    if before_christ { put(window, at, *b" BC") } else { at }
}

/// Writes the date without its era. Returns where it ends, and whether it is BC.
#[inline(always)]
fn calendar_date(window: &mut Window, days: i64) -> (usize, bool) {
    let (year, month, day) = civil(days);
    let shown = if year > 0 { year } else { 1 - year } as u64;
    let at = if shown < 10_000 {
        put(window, 0, four_digits(shown as u32))
    } else {
        digits(window, 0, shown)
    };
    let ([m1, m2], [d1, d2]) = (two_digits(month), two_digits(day));
    (put(window, at, [b'-', m1, m2, b'-', d1, d2]), year <= 0)
}

/// Year, month and day in the proleptic Gregorian calendar. Years are counted from March, which
/// puts the leap day last, and from a start early enough to keep every count positive.
#[inline(always)]
fn civil(days: i64) -> (i64, u32, u32) {
    const DAYS_PER_400_YEARS: u64 = 146_097;
    const DAYS_PER_4_YEARS: u32 = 1461;
    const CYCLES_BEFORE_2000: u64 = 1000;
    const JANUARY_AND_FEBRUARY_2000: i64 = 60;
    let since_start = (days - JANUARY_AND_FEBRUARY_2000
        + (CYCLES_BEFORE_2000 * DAYS_PER_400_YEARS) as i64) as u64;
    let quarters = 4 * since_start + 3;
    let century = quarters / DAYS_PER_400_YEARS;
    let quarters = (quarters % DAYS_PER_400_YEARS) as u32 | 3;
    let (year, day_of_year) = (quarters / DAYS_PER_4_YEARS, quarters % DAYS_PER_4_YEARS / 4);
    // Five months from March take 153 days, and the pattern repeats.
    let from_march = (5 * day_of_year + 2) / 153;
    let day = day_of_year - (153 * from_march + 2) / 5 + 1;
    let (month, carry) = if from_march < 10 { (from_march + 3, 0) } else { (from_march - 9, 1) };
    let year = (century * 100) as i64 + i64::from(year + carry);
    (year + 2000 - CYCLES_BEFORE_2000 as i64 * 400, month, day)
}

#[inline(always)]
fn clock(window: &mut Window, at: usize, micros: u64, trim: bool) -> usize {
    let (seconds, fraction) = ((micros / 1_000_000) as u32, (micros % 1_000_000) as u32);
    let [h1, h2, m1, m2] = four_digits(seconds / 3600 * 100 + seconds / 60 % 60);
    let [s1, s2, f1, f2] = four_digits(seconds % 60 * 100 + fraction / 10_000);
    let [f3, f4, f5, f6] = four_digits(fraction % 10_000);
    let decimals = [b'.', f1, f2, f3, f4, f5, f6, b'0'];
    let at = put(window, at, [h1, h2, b':', m1, m2, b':', s1, s2]);
    put(window, at, decimals);
    let differing = u64::from_le_bytes(decimals) ^ u64::from_le_bytes(*b".0000000");
    at + if trim { 8 - differing.leading_zeros() as usize / 8 } else { 7 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_day_follows_the_one_before() {
        const FIRST_JULIAN_DAY: i64 = -2_451_545;
        let mut expected = (-4713, 11, 24);
        for days in FIRST_JULIAN_DAY..1_000_000 {
            assert_eq!(civil(days), expected);
            let (year, month, day) = expected;
            let is_leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
            let lengths = [31, 28 + u32::from(is_leap), 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];
            expected = match (month, day == lengths[month as usize - 1]) {
                (12, true) => (year + 1, 1, 1),
                (_, true) => (year, month + 1, 1),
                (_, false) => (year, month, day + 1),
            };
        }
    }

    #[test]
    fn only_an_event_keeps_its_zeros() {
        let mut out = Buffer::default();
        for micros in [0, -750_000, 10] {
            timestamp(&mut out, micros, Notation::TEXT);
            out.push(b'|');
        }
        event_time(&mut out, 0);
        let expected = "2000-01-01 00:00:00|1999-12-31 23:59:59.25|2000-01-01 00:00:00.00001|\
                        2000-01-01T00:00:00.000000+00:00";
        assert_eq!(out.bytes(), expected.as_bytes());
    }
}
