//! Turns a configuration file into flags. The keys come from the flags' own definitions, and the flags'
//! own parser reads the result, so the two cannot differ.

use std::ffi::OsString;

use clap::error::{ContextKind, ContextValue};
use clap::{Arg, ArgAction, Command, ValueEnum};
use toml::Spanned;
use toml::de::{DeTable, DeValue};
use walfeed_client::error::{Error, Result};
use walfeed_core::options::{check_name, nearest};
use walfeed_core::parse::{self, BadVariable};
use walfeed_kafka::Properties;

use super::source::ConfigFile;
use crate::flags::describe_refusal;
use crate::log::LogFormat;

const COMMAND: &str = "command";
/// It also consents to any selection for its table, so it must not stand for good.
const RELOAD: &str = "reload";
const CONNECTION_KEYWORDS: [&str; 5] = ["host", "port", "user", "password", "sslmode"];

type Value<'a> = Spanned<DeValue<'a>>;

pub struct Config<'a> {
    file: &'a ConfigFile,
    command: String,
    flags: Vec<Flag>,
}

struct Flag {
    /// Such as `--slot`.
    name: String,
    value: Option<String>,
    /// Where the file has its key.
    offset: usize,
}

/// `program` has the commands that a file may name.
pub fn parse<'a>(file: &'a ConfigFile, program: &Command) -> Result<Config<'a>> {
    let table =
        DeTable::parse(&file.text).map_err(|error| syntax_error(file, &error))?.into_inner();
    let mut config = Config { file, command: String::new(), flags: Vec::new() };
    let command = config.find_command(&table, program)?;
    config.command = command.get_name().into();
    for (key, value) in table.iter().filter(|(key, _)| key.get_ref() != COMMAND) {
        let (name, offset) = (&**key.get_ref(), key.span().start);
        let Some(flag) = find_flag(command, name) else {
            return Err(config.unknown_key(name, offset, command, program));
        };
        match value.get_ref() {
            DeValue::Table(table) if is_table(flag) => {
                config.add_table(flag, "", table, command)?
            }
            _ if is_table(flag) => {
                return Err(file
                    .error(Some(offset), format_args!("\"{name}\" must be a table"))
                    .hint(format!(
                        "Write [{name}] on a line, and below it one NAME = VALUE a line."
                    )));
            }
            _ => config.add_key(flag, value, offset)?,
        }
    }
    Ok(config)
}

/// As far as a file that may have mistakes tells it.
pub fn log_format(file: &ConfigFile) -> Option<LogFormat> {
    let table = DeTable::parse_recoverable(&file.text).0.into_inner();
    LogFormat::from_str(table.get("log-format")?.get_ref().as_str()?, false).ok()
}

fn syntax_error(file: &ConfigFile, error: &toml::de::Error) -> Error {
    let offset = error.span().map(|span| span.start);
    let start =
        offset.and_then(|offset| file.text.get(..offset)?.rfind('\n')).map_or(0, |at| at + 1);
    let line = file.text[start..].lines().next().unwrap_or_default();
    // An editor puts these in by itself, and they look like the right ones.
    let is_lookalike =
        |c: &char| "“”„‘’\u{feff}\u{200b}\0\r".contains(*c) || (c.is_whitespace() && !c.is_ascii());
    file.error(offset, error.message()).hint(match line.chars().find(is_lookalike) {
        Some(c) => format!("The line has the character U+{:04X}. TOML needs UTF-8, with plain spaces, quotes and line ends.", u32::from(c)),
        None => "The file is TOML: one key = \"value\" a line, with each key once.".into(),
    })
}

/// One that is repeated with `NAME=VALUE`.
fn is_table(flag: &Arg) -> bool {
    matches!(flag.get_action(), ArgAction::Append)
}

fn key_of(flag: &Arg) -> Option<&str> {
    let key = if is_table(flag) { Some(flag.get_id().as_str()) } else { flag.get_long() };
    key.filter(|&key| key != RELOAD)
}

fn find_flag<'c>(command: &'c Command, key: &str) -> Option<&'c Arg> {
    command.get_arguments().find(|flag| key_of(flag) == Some(key))
}

impl Config<'_> {
    /// A whole command line.
    pub fn words(&self) -> impl Iterator<Item = OsString> {
        let flags = self.flags.iter().map(|Flag { name, value, .. }| match value {
            Some(value) => format!("{name}={value}"),
            None => name.clone(),
        });
        ["walfeed".into(), self.command.clone()].into_iter().chain(flags).map(OsString::from)
    }

    /// For the parser's refusal of [`Self::words`].
    pub fn explain(&self, error: &clap::Error) -> Error {
        let culprit = match error.get(ContextKind::InvalidArg) {
            Some(ContextValue::String(flag)) => flag.split([' ', '[', '=']).next(),
            _ => None,
        };
        let offset =
            self.flags.iter().find(|flag| Some(&*flag.name) == culprit).map(|flag| flag.offset);
        let hint = format!(
            "Each key is a long flag of `walfeed {} --help`, without the dashes.",
            self.command
        );
        self.file.error(offset, describe_refusal(error)).hint(hint)
    }

    fn find_command<'c>(&self, table: &DeTable, program: &'c Command) -> Result<&'c Command> {
        let hint = "Begin the file with command = \"tail\" or command = \"apply\".";
        let Some(value) = table.get(COMMAND) else {
            return Err(self.file.error(None, "the key \"command\" is missing").hint(hint));
        };
        let unknown =
            || self.file.error(Some(value.span().start), "there is no such command").hint(hint);
        program.find_subcommand(self.text(COMMAND, value)?).ok_or_else(unknown)
    }

    fn unknown_key(&self, key: &str, offset: usize, command: &Command, program: &Command) -> Error {
        let other = program.get_subcommands().find(|other| find_flag(other, key).is_some());
        let hint = if key == RELOAD {
            "A reload is for one run. Call walfeed.request_reload(), or give --reload after the file's name.".into()
        } else if let Some(other) = other {
            format!("It is a key of command = \"{}\".", other.get_name())
        } else if CONNECTION_KEYWORDS.contains(&key) {
            format!("It goes in the connection string, as in dbname = \"dbname=shop {key}=...\".")
        } else if check_name(key).is_ok() {
            "It is an option of the plugin: put it below the line [options].".into()
        } else {
            let known = command.get_arguments().filter_map(key_of).chain([COMMAND]);
            format!("Did you mean \"{}\"?", nearest(key, known).unwrap_or_default())
        };
        self.file.error(Some(offset), format_args!("unknown key \"{key:.100}\"")).hint(hint)
    }

    fn add_key(&mut self, flag: &Arg, value: &Value, offset: usize) -> Result<()> {
        let key = flag.get_long().unwrap_or_default();
        let range = flag.get_num_args().unwrap_or_default();
        let text = self.text(key, value)?;
        let value = match (text.parse::<bool>(), range.min_values(), range.max_values()) {
            (Ok(false), 0, _) => return Ok(()),
            (Ok(true), 0, _) => None,
            (_, _, 0) => return Err(self.wrong_type(key, value, "true or false")),
            _ if value.get_ref().is_bool() => {
                return Err(self.wrong_type(key, value, "a string or a number"));
            }
            // libpq would take it for the default database.
            _ if text.trim().is_empty() => {
                let error = self.file.error(Some(offset), format_args!("\"{key}\" is empty"));
                return Err(error.hint("Give it a value, or one to its variable, or leave it out."));
            }
            _ => Some(text),
        };
        self.flags.push(Flag { name: format!("--{key}"), value, offset });
        Ok(())
    }

    /// A name with dots needs no quotes, which makes it a path through tables.
    fn add_table(
        &mut self,
        flag: &Arg,
        prefix: &str,
        table: &DeTable,
        command: &Command,
    ) -> Result<()> {
        for (key, value) in table {
            let (name, offset) = (format!("{prefix}{}", key.get_ref()), key.span().start);
            let text = match value.get_ref() {
                DeValue::Table(inner) => {
                    self.add_table(flag, &format!("{name}."), inner, command)?;
                    continue;
                }
                DeValue::Array(items) => items
                    .iter()
                    .map(|item| self.text(&name, item))
                    .collect::<Result<Vec<_>>>()?
                    .join(","),
                _ => self.text(&name, value)?,
            };
            self.check_entry(flag, &name, offset, command)?;
            let spelt = flag.get_long().map_or_else(
                || format!("-{}", flag.get_short().unwrap_or_default()),
                |long| format!("--{long}"),
            );
            self.flags.push(Flag { name: spelt, value: Some(format!("{name}={text}")), offset });
        }
        Ok(())
    }

    fn check_entry(&self, flag: &Arg, name: &str, offset: usize, command: &Command) -> Result<()> {
        let table = flag.get_id().as_str();
        let unknown = || {
            self.file.error(Some(offset), format_args!("unknown key \"{name:.100}\" in [{table}]"))
        };
        let known = match table {
            "options" => check_name(name).map_err(Error::from),
            "debezium" => Properties::check_name(name),
            _ => walfeed_kafka::check_setting_name(name),
        };
        known.map_err(|error| match find_flag(command, name) {
            Some(_) => unknown().hint("Move it above the file's first table."),
            None => Error { hint: error.hint, ..unknown() },
        })
    }

    fn text(&self, key: &str, value: &Value) -> Result<String> {
        match value.get_ref() {
            DeValue::String(text) => self.substitute(text, value.span().start),
            DeValue::Boolean(is_on) => Ok(is_on.to_string()),
            DeValue::Float(number) => Ok(number.as_str().into()),
            DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix())
                .map(|number| number.to_string())
                .map_err(|_| self.wrong_type(key, value, "a smaller number")),
            _ => Err(self.wrong_type(key, value, "a string, a number, true or false")),
        }
    }

    fn substitute(&self, text: &str, offset: usize) -> Result<String> {
        parse::substitute(text, |name| std::env::var(name).ok()).map_err(|bad| match bad {
            BadVariable::Unset(name) => self
                .file
                .error(Some(offset), format_args!("the environment variable {name} is not set"))
                .hint("Set it, to UTF-8 text. The service reads /etc/walfeed/NAME.env."),
            BadVariable::HasModifier(name) => self
                .file
                .error(
                    Some(offset),
                    format_args!("the environment variable {name} cannot have a default"),
                )
                .hint(format!("Write ${{{name}}}.")),
        })
    }

    fn wrong_type(&self, key: &str, value: &Value, wanted: &str) -> Error {
        self.file.error(Some(value.span().start), format_args!("\"{key:.100}\" must be {wanted}"))
    }
}
