//! The changes that wait to be sent to one table.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::hash::BuildHasher;

use walfeed_client::error::Result;

use super::batch::{Action, Batch, Row};
use super::checks;
use super::statement::{self, Given};
use super::table::Table;
use crate::session::{Returned, Session};

/// COPY is the quickest way to insert, but to begin one means waiting for the pipeline to drain.
const BYTES_WORTH_A_COPY: usize = 16 << 10;

/// The memory that a waiting row takes besides its values.
const ROW_BYTES: usize = 48;

pub struct Queue {
    pub table: Table,
    batches: Vec<Batch>,
    /// Each row's last change, as the index of a batch and a row in it, by a hash of the key.
    waiting: HashMap<u64, (usize, usize)>,
}

impl Queue {
    pub fn new(table: Table) -> Self {
        Self { table, batches: Vec::new(), waiting: HashMap::new() }
    }

    pub fn is_idle(&self) -> bool {
        self.batches.is_empty()
    }

    /// Returns by how many bytes the queue has grown. `None` if the change must wait until those before
    /// it have been sent.
    pub fn try_add(&mut self, row: Row) -> Option<usize> {
        let hash = self.table.has_key().then(|| self.hash_key(row));
        if let Some(&(batch, number)) = hash.and_then(|hash| self.waiting.get(&hash)) {
            let (batch, is_change) =
                (&mut self.batches[batch], matches!(row.action, Action::Update | Action::Upsert));
            let before = batch.bytes();
            let merges = is_change && batch.action == row.action
                || (batch.action, row.action) == (Action::Insert, Action::Update);
            if merges && batch.merge(number, row) {
                return Some(batch.bytes() - before);
            } else if batch.action >= row.action {
                return None;
            }
        }
        let batch = self.batches.iter().position(|batch| batch.suits(row)).unwrap_or_else(|| {
            self.batches.push(Batch::new(row));
            self.batches.len() - 1
        });
        let before = self.batches[batch].bytes();
        let number = self.batches[batch].push(row);
        self.waiting.extend(hash.map(|hash| (hash, (batch, number))));
        Some(self.batches[batch].bytes() - before + ROW_BYTES)
    }

    pub fn send(&mut self, session: &mut Session) -> Result<()> {
        self.waiting = HashMap::new();
        let mut batches = std::mem::take(&mut self.batches);
        batches.sort_by_key(|batch| batch.action);
        batches.iter().try_for_each(|batch| self.send_batch(session, batch))
    }

    /// Someone may have altered the table since it was described, and a narrower column would round
    /// in silence. Once it is written, the transaction's lock keeps it as it is.
    pub fn check_definition(&self, session: &mut Session) -> Result<()> {
        let Table { relation, target, .. } = &self.table;
        session.queue(relation, checks::altered_table(target), Returned::AlteredTable)
    }

    fn send_batch(&self, session: &mut Session, batch: &Batch) -> Result<()> {
        let (table, relation) = (&self.table, &self.table.relation);
        let mut given = LazyCell::new(|| Given::new(table, batch));
        for sql in checks::changed_values(table, batch, &given) {
            session.queue(relation, (sql, given.arrays.clone()), Returned::ChangedValue)?;
        }
        let duplicate_check =
            checks::duplicate_key(table, batch, &given).map(|sql| (sql, given.arrays.clone()));
        if self.is_worth_a_copy(batch) {
            let encoders: Option<Vec<_>> = batch.columns().map(|at| table.encoders[at]).collect();
            let tuples = encoders.and_then(|encoders| batch.tuples(&encoders));
            let (sql, is_binary) = (statement::copy(table, batch), tuples.is_some());
            session.copy(
                relation,
                sql,
                is_binary,
                tuples.unwrap_or_else(|| batch.lines().into()),
            )?;
        } else {
            let returned = match batch.action {
                Action::Update if !table.upserts => Returned::MissingRow { verb: "update" },
                Action::Delete if !table.upserts => Returned::MissingRow { verb: "delete" },
                _ => Returned::Harmless,
            };
            let sql = statement::change(table, batch, &given);
            let arrays = std::mem::take(&mut LazyCell::force_mut(&mut given).arrays);
            session.queue(relation, (sql, arrays), returned)?;
        }
        duplicate_check.map_or(Ok(()), |check| session.queue_duplicate_check(relation, check))
    }

    fn is_worth_a_copy(&self, batch: &Batch) -> bool {
        batch.action == Action::Insert
            && !batch.values.is_empty()
            && batch.bytes() >= BYTES_WORTH_A_COPY
            && self.table.target.extension_rows.is_none()
    }

    fn hash_key(&self, row: Row) -> u64 {
        let cells = if row.action == Action::Insert { row.values } else { row.key };
        let key = cells.iter().filter(|cell| self.table.is_key(cell));
        key.fold(0, |hash, (_, value)| self.waiting.hasher().hash_one((hash, value)))
    }
}
