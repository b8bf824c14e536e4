//! An event by its kind, with typed access to its fields. Nothing is parsed until it is asked for.

use std::borrow::Cow;
use std::marker::PhantomData;

use serde::Deserialize;
use walfeed_core::Lsn;

use super::raw::Event;
use super::row::TextRow;
use super::table::{Ddl, Relation, Resync, TableName, Truncate};
use crate::error::Result;
use crate::op::Op;

pub enum Body<'a> {
    Begin(Begin<'a>),
    Commit(Commit<'a>),
    /// An `insert`, `update`, `delete` or `read`.
    Row(RowEvent<'a>),
    Truncate(Payload<'a, Truncate>),
    Message(Payload<'a, Message<'a>>),
    Relation(Payload<'a, Relation>),
    Resync(Payload<'a, Resync>),
    Ddl(Payload<'a, Ddl>),
    Progress,
    SnapshotBegin,
    SnapshotEnd,
    LoadBegin(Payload<'a, TableName>),
    LoadEnd,
    Unknown,
}

pub struct Begin<'a>(Event<'a>);
pub struct Commit<'a>(Event<'a>);
pub struct RowEvent<'a>(Event<'a>);

/// An event whose fields parse as a `T`.
#[derive(Clone)]
pub struct Payload<'a, T>(Event<'a>, PhantomData<T>);

#[derive(Deserialize)]
pub struct Message<'a> {
    #[serde(borrow, default)]
    pub prefix: Cow<'a, str>,
}

impl<'a> Event<'a> {
    #[inline]
    pub fn body(self) -> Body<'a> {
        match self.op() {
            Op::Begin => Body::Begin(Begin(self)),
            Op::Commit => Body::Commit(Commit(self)),
            Op::Insert | Op::Update | Op::Delete | Op::Read => Body::Row(RowEvent(self)),
            Op::Truncate => Body::Truncate(Payload(self, PhantomData)),
            Op::Message => Body::Message(Payload(self, PhantomData)),
            Op::Relation => Body::Relation(Payload(self, PhantomData)),
            Op::Resync => Body::Resync(Payload(self, PhantomData)),
            Op::Ddl => Body::Ddl(Payload(self, PhantomData)),
            Op::Progress => Body::Progress,
            Op::SnapshotBegin => Body::SnapshotBegin,
            Op::SnapshotEnd => Body::SnapshotEnd,
            Op::LoadBegin => Body::LoadBegin(Payload(self, PhantomData)),
            Op::LoadEnd => Body::LoadEnd,
            Op::Unknown => Body::Unknown,
        }
    }

    /// The tables that the event is about. It works for every kind, even an unknown one.
    pub fn tables(self) -> Result<Vec<TableName>> {
        #[derive(Deserialize)]
        struct Subject {
            #[serde(default)]
            schema: String,
            table: Option<String>,
            tables: Option<Vec<Subject>>,
        }
        let name = |Subject { schema, table, .. }| Some(TableName { schema, table: table? });
        let mut subject: Subject = self.parse()?;
        let subjects = subject.tables.take().unwrap_or_else(|| vec![subject]);
        Ok(subjects.into_iter().filter_map(name).collect())
    }
}

impl Event<'_> {
    /// The key of the mask `hash`, if this is a `relation` or `ddl` event with such a column.
    pub fn mask_key(self) -> Result<Option<String>> {
        #[derive(Deserialize)]
        struct Part {
            mask_key: Option<String>,
            #[serde(default, alias = "tables")]
            columns: Vec<Part>,
        }
        fn find(part: Part) -> Option<String> {
            part.mask_key.or_else(|| part.columns.into_iter().find_map(find))
        }
        match self.op() {
            Op::Relation | Op::Ddl => self.parse().map(find),
            _ => Ok(None),
        }
    }
}

impl Begin<'_> {
    pub fn commit_lsn(&self) -> Result<Lsn> {
        self.0.commit_lsn()
    }
}

impl<'a> Commit<'a> {
    /// The commit timestamp, in a form that PostgreSQL reads.
    pub fn time(&self) -> Result<&'a str> {
        self.0.last_string(b",\"time\":\"")
    }
}

impl<'a> RowEvent<'a> {
    pub fn op(&self) -> Op {
        self.0.op()
    }

    /// Needs the option `values=text`.
    pub fn text(&self) -> Result<TextRow<'a>> {
        self.0.parse()
    }
}

impl<'a, T: Deserialize<'a>> Payload<'a, T> {
    pub fn parse(&self) -> Result<T> {
        self.0.parse()
    }

    pub fn event(&self) -> Event<'a> {
        self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn event(json: &str) -> Event<'_> {
        Event::new(json.as_bytes()).unwrap()
    }

    #[test]
    fn tables_are_found_in_either_form() {
        let tables = |json| event(json).tables().unwrap();
        let orders = [TableName::new("s", "orders")];
        assert_eq!(tables(r#"{"op":"resync","schema":"s","table":"orders"}"#), orders);
        assert_eq!(tables(r#"{"op":"later","tables":[{"schema":"s","table":"orders"}]}"#), orders);
        assert_eq!(tables(r#"{"op":"ddl","tag":"COMMENT","tables":[]}"#), []);
        assert_eq!(tables(r#"{"op":"snapshot_end","rows":1}"#), []);
    }
}
