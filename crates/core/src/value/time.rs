//! Dates and times, from the server's counts since 2000-01-01.

use super::number::{digits, four_digits};
use crate::json::{Buffer, put};

const MICROS_PER_DAY: i64 = 86_400_000_000;

/// Room for the longest timestamp.
type Window = [u8; 48];

/// What stands between the date and the time, and how much of `+00:00` after them.
#[derive(Clone, Copy)]
pub struct Notation {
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

pub fn date(window: &mut Window, days: i32) -> usize {
    match days {
        i32::MAX => put(window, 0, *b"infinity"),
        i32::MIN => put(window, 0, *b"-infinity"),
        _ => dated(window, days.into(), |_, end| end),
    }
}

/// A time of day, up to 24:00:00.
pub fn time(window: &mut Window, micros: i64) -> usize {
    clock(window, 0, micros as u64, true)
}

#[inline(always)]
pub fn timestamp(window: &mut Window, micros: i64, notation: Notation) -> usize {
    match micros {
        i64::MAX => put(window, 0, *b"infinity"),
        i64::MIN => put(window, 0, *b"-infinity"),
        _ => dated(
            window,
            micros.div_euclid(MICROS_PER_DAY),
            #[inline(always)]
            |window, end| {
                window[end] = notation.separator;
                let end =
                    clock(window, end + 1, micros.rem_euclid(MICROS_PER_DAY) as u64, notation.trim);
                put(window, end, *b"+00:00");
                end + usize::from(notation.zone_len)
            },
        ),
    }
}

/// A transaction's time, in quotes: UTC, always with six decimals.
pub fn event_time(out: &mut Buffer, micros: i64) {
    let notation = Notation { trim: false, ..Notation::JSON_UTC };
    out.quoted_window(|window| timestamp(window, micros, notation));
}

/// Writes the date, then whatever `after` writes from the offset it is given, then the era.
#[inline(always)]
fn dated(window: &mut Window, days: i64, after: impl Fn(&mut Window, usize) -> usize) -> usize {
    let (year, [m1, m2, d1, d2]) = civil(days);
    let rest = [b'-', m1, m2, b'-', d1, d2];
    if (1..10_000).contains(&year) {
        put(window, 0, four_digits(year as u32));
        let end = put(window, 4, rest);
        return after(window, end);
    }
    std::hint::cold_path();
    let at = match if year > 0 { year } else { 1 - year } as u32 {
        shown @ ..10_000 => put(window, 0, four_digits(shown)),
        shown => digits(window, 0, shown.into()),
    };
    let end = put(window, at, rest);
    let end = after(window, end);
    if year > 0 { end } else { put(window, end, *b" BC") }
}

/// The year, and the digits of month and day, in the proleptic Gregorian calendar. Years are
/// counted from March, which puts the leap day last.
#[inline(always)]
fn civil(days: i64) -> (i64, [u8; 4]) {
    const DAYS_PER_400_YEARS: i64 = 146_097;
    const DAYS_PER_4_YEARS: u32 = 1461;
    const MARCH_TO_DECEMBER: u32 = 306;
    const MARCH_2000: i64 = 60;
    const MARCH_1900: i64 = MARCH_2000 - 36_525;
    const MARCH_2100: i64 = MARCH_2000 + 36_524;
    // In these two centuries every fourth year is a leap year.
    let (century, day_of_century) = if (MARCH_1900..MARCH_2100).contains(&days) {
        (19, days - MARCH_1900)
    } else {
        std::hint::cold_path();
        let quarters = 4 * (days - MARCH_2000) + 3;
        (20 + quarters.div_euclid(DAYS_PER_400_YEARS), quarters.rem_euclid(DAYS_PER_400_YEARS) / 4)
    };
    let quarters = 4 * day_of_century as u32 + 3;
    let (year, day_of_year) = (quarters / DAYS_PER_4_YEARS, quarters % DAYS_PER_4_YEARS / 4);
    let year = century * 100 + i64::from(year + u32::from(day_of_year >= MARCH_TO_DECEMBER));
    (year, DAYS_FROM_MARCH[day_of_year as usize])
}

/// `0301` to `0229`.
static DAYS_FROM_MARCH: [[u8; 4]; 366] = {
    const LENGTHS: [u8; 12] = [31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];
    let mut table = [[0; 4]; 366];
    let (mut index, mut month, mut day) = (0, 3, 1);
    while index < table.len() {
        table[index] = [b'0' + month / 10, b'0' + month % 10, b'0' + day / 10, b'0' + day % 10];
        (month, day) =
            if day < LENGTHS[month as usize - 1] { (month, day + 1) } else { (month % 12 + 1, 1) };
        index += 1;
    }
    table
};

#[inline(always)]
fn clock(window: &mut Window, at: usize, micros: u64, trim: bool) -> usize {
    let (seconds, fraction) = ((micros / 1_000_000) as u32, (micros % 1_000_000) as u32);
    let [h1, h2, m1, m2] = four_digits(seconds / 3600 * 100 + seconds / 60 % 60);
    let [s1, s2, f1, f2] = four_digits(seconds % 60 * 100 + fraction / 10_000);
    let [f3, f4, f5, f6] = four_digits(fraction % 10_000);
    let decimals = [b'.', f1, f2, f3, f4, f5, f6, b'0'];
    let at = put(window, at, [h1, h2, b':', m1, m2, b':', s1, s2]);
    put(window, at, decimals);
    if !trim || fraction % 10 != 0 {
        return at + 7;
    }
    std::hint::cold_path();
    let differing = u64::from_le_bytes(decimals) ^ u64::from_le_bytes(*b".0000000");
    at + 8 - differing.leading_zeros() as usize / 8
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_day_follows_the_one_before() {
        const FIRST_JULIAN_DAY: i64 = -2_451_545;
        let mut expected = (-4713, 11, 24);
        for days in (FIRST_JULIAN_DAY..1_000_000).take(if cfg!(miri) { 800 } else { usize::MAX }) {
            let (year, month, day) = expected;
            assert_eq!(civil(days), (year, four_digits(month * 100 + day)));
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
    fn the_years_of_four_digits_end_where_they_should() {
        let texts = [-730_120, -730_119, 2_921_939, 2_921_940].map(|days| {
            let mut window = [0; 48];
            let len = date(&mut window, days);
            String::from_utf8_lossy(&window[..len]).into_owned()
        });
        assert_eq!(texts, ["0001-12-31 BC", "0001-01-01", "9999-12-31", "10000-01-01"]);
    }

    #[test]
    fn only_an_event_keeps_its_zeros() {
        let mut out = Buffer::default();
        for micros in [0, -750_000, 10] {
            out.window(|window| timestamp(window, micros, Notation::TEXT));
            out.push(b'|');
        }
        event_time(&mut out, 0);
        let expected = "2000-01-01 00:00:00|1999-12-31 23:59:59.25|2000-01-01 00:00:00.00001|\
                        \"2000-01-01T00:00:00.000000+00:00\"";
        assert_eq!(out.bytes(), expected.as_bytes());
    }
}
