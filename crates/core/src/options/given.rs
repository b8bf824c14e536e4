//! The options as the reader gave them, and the kinds of value they take.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::names::{NAMES, nearest, normalise, unknown_option};
use super::scanner::{Clip, Scanner};
use crate::{Error, Result, SqlState, parse};

/// Far above any real list, and low enough to keep the checks quick.
pub const MAX_VALUE_LEN: usize = 1 << 20;

pub(super) struct Given<'a> {
    options: Vec<(&'static str, Option<&'a str>)>,
    clip: Clip<'a>,
}

fn refuse(message: String) -> Error {
    Error::new(SqlState::INVALID_PARAMETER_VALUE, message)
}

pub(super) fn invalid(name: &str, problem: impl std::fmt::Display) -> Error {
    refuse(format!("invalid value for option \"{name}\": {problem}"))
}

pub fn contradiction(one: &str, other: &str) -> Error {
    refuse(format!("{one} cannot be used with {other}"))
}

/// An empty list would quietly pass over every change, and is most often an unset variable.
pub(super) fn not_empty<T>(name: &str, list: Option<Vec<T>>) -> Result<Option<Vec<T>>> {
    if list.as_ref().is_some_and(Vec::is_empty) {
        let hint = "Name at least one, or leave the option out.";
        return Err(invalid(name, "the list is empty").hint(hint));
    }
    Ok(list)
}

impl<'a> Given<'a> {
    pub fn new(written: &'a [(String, Option<String>)], clip: Clip<'a>) -> Result<Self> {
        let mut given = Self { options: Vec::new(), clip };
        for (name, value) in written {
            let normal = normalise(name);
            let known = NAMES.iter().find(|known| **known == normal);
            let name = *known.ok_or_else(|| unknown_option(name))?;
            if given.has(name) {
                return Err(refuse(format!("option \"{name}\" is given more than once"))
                    .hint("Give it once; where it takes a list, separate the items with commas."));
            }
            if value.as_ref().is_some_and(|value| value.len() > MAX_VALUE_LEN) {
                let message = format!("the value of option \"{name}\" is longer than 1 MB");
                return Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message)
                    .hint("Use patterns or a publication in place of a long list."));
            }
            given.options.push((name, value.as_deref()));
        }
        Ok(given)
    }

    fn find(&self, name: &str) -> Option<Option<&'a str>> {
        debug_assert!(NAMES.contains(&name));
        self.options.iter().find(|(given, _)| *given == name).map(|(_, value)| *value)
    }

    pub fn has(&self, name: &str) -> bool {
        self.find(name).is_some()
    }

    pub fn text(&self, name: &str) -> Result<Option<&'a str>> {
        let missing = || {
            refuse(format!("option \"{name}\" needs a value"))
                .hint(format!("With pg_recvlogical, write -o {name}=VALUE."))
        };
        self.find(name).map(|value| value.ok_or_else(missing)).transpose()
    }

    pub fn boolean(&self, name: &str) -> Result<Option<bool>> {
        let parse = |value: Option<&str>| {
            let value = value.unwrap_or("on");
            parse::boolean(value.trim_ascii()).ok_or_else(|| {
                invalid(name, format_args!("\"{value}\" is no boolean")).hint("Use on or off.")
            })
        };
        self.find(name).map(parse).transpose()
    }

    /// The first choice is the default.
    pub fn keyword<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        self.text(name)?.map_or(Ok(choices[0].1), |word| choose(name, word, choices))
    }

    pub fn keywords<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<Option<Vec<T>>> {
        let words = self.list(name, Scanner::free_text)?;
        let chosen = |words: Vec<_>| {
            words.iter().map(|word| choose(name, &format!("{word}"), choices)).collect()
        };
        words.map(chosen).transpose()
    }

    pub fn list<T>(
        &self,
        name: &str,
        item: impl FnMut(&mut Scanner<'a>) -> Result<T>,
    ) -> Result<Option<Vec<T>>> {
        let Some(text) = self.text(name)? else { return Ok(None) };
        Scanner::new(text, self.clip).list(None, item).map(Some).map_err(|error| {
            invalid(name, &error.report().message)
                .hint("Separate the items with commas, and put double quotes around one that holds a comma.")
        })
    }

    /// `None` also for the word `unset`.
    pub fn size(
        &self,
        name: &str,
        unset: &str,
        range: RangeInclusive<u64>,
    ) -> Result<Option<usize>> {
        let (least, most) = (range.start(), range.end());
        let hint = format!("Use {unset}, or a size from {least} to {most} bytes, such as 64kB.");
        match self.quantity(name, unset, parse::size, &hint)? {
            Some(size) if !range.contains(&size) => {
                Err(invalid(name, "the size is out of range").hint(hint))
            }
            size => Ok(size.map(|size| size as usize)),
        }
    }

    pub fn duration(&self, name: &str) -> Result<Option<Duration>> {
        let hint = "Use off, or a whole number with the unit ms, s, min, h or d, such as 10s.";
        self.quantity(name, "off", parse::duration, hint)
    }

    fn quantity<T>(
        &self,
        name: &str,
        unset: &str,
        parse: fn(&str) -> Option<T>,
        hint: &str,
    ) -> Result<Option<T>> {
        let refuse = |text| invalid(name, format_args!("\"{text}\"")).hint(hint);
        let text = self.text(name)?.filter(|text| normalise(text) != unset);
        text.map(|text| parse(text).ok_or_else(|| refuse(text))).transpose()
    }
}

fn choose<T: Copy>(name: &str, word: &str, choices: &[(&str, T)]) -> Result<T> {
    let normal = normalise(word);
    let found = choices.iter().find(|(known, _)| normalise(known) == normal);
    found.map(|(_, value)| *value).ok_or_else(|| {
        let words = || choices.iter().map(|(word, _)| *word);
        let (guess, all) =
            (nearest(&normal, words()).unwrap_or_default(), words().collect::<Vec<_>>());
        invalid(name, format_args!("\"{word}\""))
            .hint(format!("Did you mean \"{guess}\"? The choices are: {}.", all.join(", ")))
    })
}
