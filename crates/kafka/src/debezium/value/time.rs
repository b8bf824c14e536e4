//! Dates, times and intervals, from PostgreSQL's text under `DateStyle=ISO`, `IntervalStyle=postgres`
//! and `TimeZone=UTC`.

use walfeed_core::Buffer;
use walfeed_core::value::number::integer;

use super::plain;

const SECOND: i64 = 1_000_000;
const DAY: i64 = 86_400 * SECOND;

/// What Debezium has for `-infinity` and `infinity`: the extremes of pgJDBC.
const EXTREME_DAYS: [i64; 2] = [-2_147_472_691, 2_146_033_979];
const EXTREME_DATES: [&str; 2] = ["-5877611-06-22Z", "+5877611-06-21Z"];
const EXTREME_MILLIS: [i64; 2] = [-9_223_372_036_832_400_000, 9_223_372_036_825_200_000];
const EXTREME_MOMENTS: [&str; 2] = ["-292275055-05-16T23:00:00Z", "+292278994-08-16T23:00:00Z"];

#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    Millis,
    Micros,
    Nanos,
    /// Not a count, but text in ISO 8601.
    Iso,
}

struct Date {
    /// 0 is 1 BC.
    year: i64,
    month: i64,
    day: i64,
}

impl Date {
    /// With the time of day, in microseconds. A zone can only be `+00`.
    fn parse(text: &str) -> Option<(Self, i64)> {
        let (text, is_before) = text.strip_suffix(" BC").map_or((text, false), |text| (text, true));
        let (date, clock) =
            text.split_at(text.bytes().position(|b| b == b' ').unwrap_or(text.len()));
        let [year @ .., b'-', m, n, b'-', d, e] = date.as_bytes() else { return None };
        let year = if is_before { 1 - number(year)? } else { number(year)? };
        let date = Self { year, month: number(&[*m, *n])?, day: number(&[*d, *e])? };
        let clock = clock.get(1..).map(|clock| clock.strip_suffix("+00").unwrap_or(clock));
        Some((date, clock.map_or(Some(0), micros)?))
    }

    fn days_since_1970(&self) -> i64 {
        // With March as the first month, a leap day is the last of its year.
        let (year, month) = (self.year - i64::from(self.month < 3), (self.month + 9) % 12);
        let leap_days = year.div_euclid(4) - year.div_euclid(100) + year.div_euclid(400);
        year * 365 + leap_days + (153 * month + 2) / 5 + self.day - 719_469
    }

    fn write(&self, out: &mut Buffer) {
        match self.year {
            0..10_000 => digits(out, self.year, 4),
            year => out.extend(format!("{year:+05}").as_bytes()),
        }
        for part in [self.month, self.day] {
            out.push(b'-');
            digits(out, part, 2);
        }
    }
}

pub fn date(out: &mut Buffer, text: &str, is_iso: bool) -> Option<()> {
    match (extreme(text), is_iso) {
        (Some(side), true) => plain(out, EXTREME_DATES[side]),
        (Some(side), false) => integer(out, EXTREME_DAYS[side]),
        (None, true) => iso(out, Some(&Date::parse(text)?.0), None, None),
        (None, false) => integer(out, Date::parse(text)?.0.days_since_1970()),
    }
    Some(())
}

pub fn time(out: &mut Buffer, text: &str, unit: Unit) -> Option<()> {
    let micros = micros(text)?;
    match unit {
        Unit::Iso => iso(out, None, Some(micros % DAY), None),
        _ => integer(out, count(micros.into(), unit)?),
    }
    Some(())
}

pub fn timestamp(out: &mut Buffer, text: &str, unit: Unit) -> Option<()> {
    match (extreme(text), unit) {
        (Some(side), Unit::Iso) => plain(out, EXTREME_MOMENTS[side]),
        (Some(side), Unit::Millis) => integer(out, EXTREME_MILLIS[side]),
        (Some(side), _) => integer(out, [i64::MIN, i64::MAX][side]),
        (None, Unit::Iso) => zoned_timestamp(out, text, None)?,
        (None, _) => integer(out, count(micros_since_1970(text)?, unit)?),
    }
    Some(())
}

pub fn micros_since_1970(text: &str) -> Option<i128> {
    let (date, clock) = Date::parse(text)?;
    Some(i128::from(date.days_since_1970()) * i128::from(DAY) + i128::from(clock))
}

/// With at least `decimals`, or else as few as it needs.
pub fn zoned_timestamp(out: &mut Buffer, text: &str, decimals: Option<u32>) -> Option<()> {
    match extreme(text) {
        Some(_) => plain(out, text),
        None => {
            Date::parse(text).map(|(date, clock)| iso(out, Some(&date), Some(clock), decimals))?
        }
    }
    Some(())
}

pub fn zoned_time(out: &mut Buffer, text: &str) -> Option<()> {
    let (clock, zone) = text.split_at(text.find(['+', '-'])?);
    let parts = zone[1..].split(':').zip([3600, 60, 1]);
    let offset: Option<i64> = parts.map(|(part, unit)| Some(number(part.as_bytes())? * unit)).sum();
    let utc = micros(clock)? - offset? * if zone.starts_with('-') { -SECOND } else { SECOND };
    iso(out, None, Some(if offset == Some(0) { utc } else { utc.rem_euclid(DAY) }), None);
    Some(())
}

pub fn interval(out: &mut Buffer, text: &str, is_iso: bool) -> Option<()> {
    const DAYS_IN_MONTH: f64 = 30.4375;
    let (mut words, [mut years, mut months, mut days, mut clock]) = (text.split(' '), [0; 4]);
    while let Some(word) = words.next() {
        let sign = if word.starts_with('-') { -1 } else { 1 };
        if word.contains(':') {
            clock = sign * micros(word.trim_start_matches(['+', '-']))?;
            continue;
        }
        *match words.next()?.trim_end_matches('s') {
            "year" => &mut years,
            "mon" => &mut months,
            "day" => &mut days,
            _ => return None,
        } = word.parse().ok()?;
    }
    let (hours, minutes) = (clock / (3600 * SECOND), clock / (60 * SECOND) % 60);
    let seconds = (clock % (60 * SECOND)) as f64 / SECOND as f64;
    if is_iso {
        plain(out, &format!("P{years}Y{months}M{days}DT{hours}H{minutes}M{seconds}S"));
    } else {
        // In floating point and in this order, to round as Debezium does.
        let days = (years * 12 + months) as f64 * DAYS_IN_MONTH + days as f64;
        let seconds = ((days * 24.0 + hours as f64) * 60.0 + minutes as f64) * 60.0 + seconds;
        integer(out, (seconds * SECOND as f64) as i64);
    }
    Some(())
}

/// An index into the arrays of extremes.
fn extreme(text: &str) -> Option<usize> {
    ["-infinity", "infinity"].iter().position(|each| *each == text)
}

fn count(micros: i128, unit: Unit) -> Option<i64> {
    let count = match unit {
        Unit::Millis => micros.div_euclid(1000),
        Unit::Nanos => micros * 1000,
        Unit::Micros | Unit::Iso => micros,
    };
    count.try_into().ok()
}

/// Of a time such as `12:34:56.7`. An interval's may have any number of hours.
fn micros(text: &str) -> Option<i64> {
    let text = text.as_bytes();
    let (whole, fraction) =
        text.split_at(text.iter().position(|&b| b == b'.').unwrap_or(text.len()));
    let [hours @ .., b':', m, n, b':', s, t] = whole else { return None };
    let seconds = number(hours)? * 3600 + number(&[*m, *n])? * 60 + number(&[*s, *t])?;
    let fraction = match fraction {
        [_, digits @ ..] => number(digits)? * 10_i64.pow(6_u32.checked_sub(digits.len() as u32)?),
        [] => 0,
    };
    seconds.checked_mul(SECOND)?.checked_add(fraction)
}

fn number(digits: &[u8]) -> Option<i64> {
    let is_number = (1..=12).contains(&digits.len()) && digits.iter().all(u8::is_ascii_digit);
    is_number.then(|| digits.iter().fold(0, |number, digit| number * 10 + i64::from(digit - b'0')))
}

fn iso(out: &mut Buffer, date: Option<&Date>, clock: Option<i64>, decimals: Option<u32>) {
    out.push(b'"');
    date.inspect(|date| date.write(out));
    if let Some(clock) = clock {
        if date.is_some() {
            out.push(b'T');
        }
        let (seconds, mut fraction, mut width) = (clock / SECOND, clock % SECOND, 6);
        digits(out, seconds / 3600, 2);
        for part in [seconds / 60 % 60, seconds % 60] {
            out.push(b':');
            digits(out, part, 2);
        }
        while width > decimals.unwrap_or(0) && fraction % 10 == 0 {
            (fraction, width) = (fraction / 10, width - 1);
        }
        if width > 0 {
            out.push(b'.');
            digits(out, fraction, width);
        }
    }
    out.extend(b"Z\"");
}

/// The last `width` digits, of at most six.
#[inline]
fn digits(out: &mut Buffer, mut number: i64, width: u32) {
    out.window(|room: &mut [u8; 6]| {
        for digit in room[..width as usize].iter_mut().rev() {
            (*digit, number) = (b'0' + (number % 10) as u8, number / 10);
        }
        width as usize
    });
}
