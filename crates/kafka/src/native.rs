//! The native format: a record's value is its event, with what a consumer drops repeats by.

use std::io::Write;

use walfeed_client::error::Result;
use walfeed_client::event::{Body, Event, Op, write_object};

use crate::delivery::Position;
use crate::output::{Emit, Output, RowParts, Subject, subjects};

pub struct Native {
    is_compacted: bool,
    /// Whether a changed key is a delete and an insert.
    splits_updates: bool,
    /// The tables that got `snapshot_begin`, and so are to get `snapshot_end`.
    loaded: Vec<Vec<u8>>,
    value: Vec<u8>,
}

impl Native {
    pub fn new(is_compacted: bool, is_incremental: bool) -> Self {
        let (loaded, value) = Default::default();
        Self { is_compacted, splits_updates: is_compacted || is_incremental, loaded, value }
    }

    /// `position` is `None` for an event outside any transaction or first load.
    #[inline]
    pub fn encode(&mut self, event: Event, position: Option<Position>, emit: Emit) -> Result<()> {
        match event.body() {
            Body::Begin(_) | Body::Commit(_) | Body::Progress => Ok(()),
            Body::Row(_) => self.row(event, position, emit),
            Body::Message(message) => {
                let prefix = message.parse()?.prefix;
                emit(&Output::new(Subject::Message(&prefix), self.stamp(event, position)))
            }
            // Compaction would keep a marker, and remove the rows that it is about.
            Body::SnapshotBegin | Body::SnapshotEnd | Body::LoadBegin(_) | Body::LoadEnd
                if self.is_compacted =>
            {
                Ok(())
            }
            Body::SnapshotBegin => {
                self.loaded = subjects(event)?.into_iter().map(Vec::from).collect();
                self.broadcast(event, position, subjects(event)?, emit)
            }
            Body::SnapshotEnd => {
                let loaded = std::mem::take(&mut self.loaded);
                self.broadcast(event, position, loaded.iter().map(Vec::as_slice).collect(), emit)
            }
            _ => self.broadcast(event, position, subjects(event)?, emit),
        }
    }

    #[inline]
    fn row(&mut self, event: Event, position: Option<Position>, emit: Emit) -> Result<()> {
        let parts = RowParts::of(event);
        if event.op() == Op::Update && self.splits_updates && parts.changes_key() {
            return self.split(event, &parts, position, emit);
        }
        let has_tombstone = self.is_compacted && event.op() == Op::Delete;
        let key = parts.key.filter(|key| *key != b"null");
        let output =
            Output { key, ..Output::new(Subject::Table(parts.names), self.stamp(event, position)) };
        emit(&output)?;
        if has_tombstone && key.is_some() {
            emit(&Output { value: None, ..output })
        } else {
            Ok(())
        }
    }

    /// The two keys may belong to two partitions, and each must have all that happens to its own.
    fn split(
        &mut self,
        update: Event,
        parts: &RowParts,
        position: Option<Position>,
        emit: Emit,
    ) -> Result<()> {
        let (mut new_key, mut delete, mut insert) = (Vec::new(), Vec::new(), Vec::new());
        write_object(&mut new_key, parts.new_key());
        let members = update.members().skip(1);
        let for_delete = members.clone().filter(|(name, _)| match *name {
            b"\"new\"" | b"\"unchanged\"" => false,
            b"\"oversize\"" => parts.old.is_some(),
            _ => true,
        });
        write_object(
            &mut delete,
            [(&b"\"op\""[..], &b"\"delete\""[..])].into_iter().chain(for_delete),
        );
        let for_insert = members.filter_map(|(name, value)| match name {
            b"\"old\"" => None,
            b"\"key\"" => Some((name, &new_key[..])),
            _ => Some((name, value)),
        });
        let head: [(&[u8], &[u8]); 2] = [(b"\"op\"", b"\"insert\""), (b"\"part\"", b"1")];
        write_object(&mut insert, head.into_iter().chain(for_insert));
        self.row(Event::new(&delete)?, position, emit)?;
        self.row(Event::new(&insert)?, position, emit)
    }

    /// An event about whole tables goes to every partition, so that each consumer has it in order
    /// with its rows. It gets a key because a compacted topic takes no record without.
    fn broadcast(
        &mut self,
        event: Event,
        position: Option<Position>,
        tables: Vec<&[u8]>,
        emit: Emit,
    ) -> Result<()> {
        let key = [br#"{"op":""#, event.op_name(), br#""}"#].concat();
        let value = self.stamp(event, position);
        tables.into_iter().try_for_each(|names| {
            let output = Output::new(Subject::Table(names), value);
            emit(&Output { key: Some(&key), is_for_every_partition: true, ..output })
        })
    }

    #[inline]
    fn stamp(&mut self, event: Event, position: Option<Position>) -> &[u8] {
        let (head, fields) = event.split();
        self.value.clear();
        self.value.extend(head);
        if let Some(Position { commit_lsn, seq }) = position {
            _ = write!(self.value, r#","commit_lsn":"{commit_lsn}""#);
            if event.op() != Op::Relation {
                _ = write!(self.value, r#","seq":{seq}"#);
            }
        }
        self.value.extend(fields);
        &self.value
    }
}
