//! Completes the rows that have `unchanged`, with values that it reads from the source.

use serde::Deserialize;
use serde_json::value::RawValue;
use walfeed_core::Lsn;

use super::extension;
use crate::client::Client;
use crate::error::{Context, Error, Result};
use crate::event::{Event, Members, Op, write_object};
use crate::pq::{Connection, SERIALIZATION_FAILURE, literal};

/// How often to ask again when DDL has met the call.
const RETRIES: usize = 5;

/// The field `ref`, which the plugin puts last in a row that has `unchanged`.
#[derive(Clone, Copy)]
pub struct Reference<'a> {
    /// The event up to that field.
    head: &'a [u8],
    /// Whether the row may be new under its key, so that no reader has its values.
    pub is_new: bool,
    token: &'a [u8],
}

impl<'a> Reference<'a> {
    /// No other field of a row is a string at the event's end.
    #[inline]
    pub fn of(event: Event<'a>) -> Option<Self> {
        const FIELD: &[u8] = b",\"ref\":\"";
        let is_row = matches!(event.op(), Op::Insert | Op::Update);
        let json = event.json().strip_suffix(b"\"}").filter(|_| is_row)?;
        let (head, value) = json.split_at(memchr::memrchr(b'"', json)? + 1);
        let (&kind, token) = value.split_first()?;
        Some(Self { head: head.strip_suffix(FIELD)?, is_new: kind == b'n', token })
    }

    /// The event without it.
    pub fn strip(self) -> Vec<u8> {
        [self.head, b"}"].concat()
    }

    /// The event with the values of an [`Answer::Values`].
    pub fn complete(self, answer: &[u8]) -> Result<Vec<u8>> {
        self.merge(answer).context(|| "could not complete an event")
    }

    fn merge(self, answer: &[u8]) -> serde_json::Result<Vec<u8>> {
        #[derive(Deserialize)]
        struct Fetched<'a> {
            /// Each is a position in `new`, and then the value, unless that is oversize.
            #[serde(borrow)]
            values: Vec<Vec<&'a RawValue>>,
        }
        let (event, Fetched { values }) = (self.strip(), serde_json::from_slice(answer)?);
        let mut fields = Vec::from_iter(Members::of(&event));
        let mut take_names = |field: &[u8]| {
            let taken = fields.extract_if(.., |(name, _)| *name == field).next();
            serde_json::from_slice::<Vec<&RawValue>>(taken.map_or(b"[]", |(_, list)| list))
        };
        let (unchanged, mut oversize) =
            (take_names(b"\"unchanged\"")?, take_names(b"\"oversize\"")?);
        let at = fields.iter().position(|(name, _)| *name == b"\"new\"").unwrap_or_default();
        let (mut new, mut left_out) = (Vec::from_iter(Members::of(fields[at].1)), 0);
        for (name, value) in unchanged.into_iter().zip(values) {
            if let [position, value] = value[..] {
                let position =
                    serde_json::from_str::<usize>(position.get())?.saturating_sub(left_out);
                new.insert(
                    position.min(new.len()),
                    (name.get().as_bytes(), value.get().as_bytes()),
                );
            } else {
                oversize.push(name);
                left_out += 1;
            }
        }
        let (mut row, mut completed, names) =
            (Vec::new(), Vec::new(), serde_json::to_vec(&oversize)?);
        write_object(&mut row, new);
        fields[at].1 = &row;
        fields.extend((!oversize.is_empty()).then_some((&b"\"oversize\""[..], &*names)));
        write_object(&mut completed, fields);
        Ok(completed)
    }
}

pub enum Answer {
    Values(Vec<u8>),
    /// An event before this position deletes or moves the row.
    Gone(Lsn),
    /// The table has changed, before this position, so that the values cannot be had.
    Lost(Lsn),
}

pub struct Fetcher<'a> {
    client: &'a Client,
    connection: Option<Connection>,
    /// Every commit before this is known to be visible.
    visible: Lsn,
}

impl<'a> Fetcher<'a> {
    pub fn new(client: &'a Client) -> Self {
        Self { client, connection: None, visible: Lsn::default() }
    }

    /// For events whose transactions commit at or before `commit_lsn`. Answers the first few of
    /// them, and at least one.
    pub fn fetch(&mut self, references: &[Reference], commit_lsn: Lsn) -> Result<Vec<Answer>> {
        let tokens: Vec<_> =
            references.iter().map(|each| String::from_utf8_lossy(each.token)).collect();
        let query = format!(
            "SELECT walfeed.read_unchanged({}, {}, {})",
            literal(&tokens.join(" ")),
            commit_lsn >= self.visible,
            self.client.settings.options.as_arguments()
        );
        let mut answers = self.ask(&query);
        for _ in 0..RETRIES {
            if answers.as_ref().is_err_and(|error| error.is(SERIALIZATION_FAILURE)) {
                answers = self.ask(&query);
            }
        }
        answers.map_err(|error| error.about("could not fetch an unchanged value"))
    }

    fn ask(&mut self, query: &str) -> Result<Vec<Answer>> {
        #[derive(Default, Deserialize)]
        struct Begin {
            visible: Lsn,
            lsn: Lsn,
        }
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => extension::connect(&self.client.database)?,
        };
        let (mut begin, mut answers) = (Begin::default(), Vec::new());
        connection.copy_events("", query, |event| {
            match event.op_name() {
                b"fetch_begin" => begin = event.parse()?,
                b"gone" => answers.push(Answer::Gone(begin.lsn)),
                b"lost" => answers.push(Answer::Lost(begin.lsn)),
                _ => answers.push(Answer::Values(event.json().into())),
            }
            Ok(())
        })?;
        (self.connection, self.visible) = (Some(connection), self.visible.max(begin.visible));
        if answers.is_empty() { Err(Error::new("the source gave no answer")) } else { Ok(answers) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reference(json: &str) -> Option<Reference<'_>> {
        Reference::of(Event::new(json.as_bytes()).unwrap())
    }

    #[test]
    fn values_take_their_places_and_the_rest_stays_as_it_was_written() {
        let event = r#"{"op":"update","key":{"id":1},"new":{"id":1,"\u00e9":1.10},"unchanged":["a","b","c"],"ref":"sAA=="}"#;
        let answer = br#"{"op":"fetched","values":[[0,{"x":1e999}],[2],[3,null]]}"#;
        let completed = reference(event).unwrap().complete(answer).unwrap();
        let expected = r#"{"op":"update","key":{"id":1},"new":{"a":{"x":1e999},"id":1,"c":null,"\u00e9":1.10},"oversize":["b"]}"#;
        assert_eq!(String::from_utf8(completed).unwrap(), expected);
    }

    #[test]
    fn a_column_cannot_pose_as_a_reference() {
        assert!(reference(r#"{"op":"insert","new":{"id":1,"ref":"nAA=="}}"#).is_none());
        assert!(reference(r#"{"op":"message","ref":"nAA=="}"#).is_none());
        assert!(
            reference(r#"{"op":"insert","new":{},"unchanged":["a"],"ref":"nAA=="}"#)
                .unwrap()
                .is_new
        );
    }
}
