//! The changes that wait to be sent to one table.

use std::collections::HashMap;
use std::hash::BuildHasher;

use walfeed_client::error::Result;

use super::batch::{Action, Batch, Row};
use super::statement;
use super::table::Table;
use crate::session::{Missing, Session};

/// COPY is the quickest way to insert, but to begin one means waiting for the pipeline to drain.
const BYTES_WORTH_A_COPY: usize = 64 << 10;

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

    pub fn has_only_a_copy_waiting(&self) -> bool {
        matches!(&self.batches[..], [batch] if is_worth_a_copy(batch))
    }

    pub fn is_idle(&self) -> bool {
        self.batches.is_empty()
    }

    /// Returns false if the change must wait until those before it have been sent.
    pub fn try_add(&mut self, row: Row) -> bool {
        let suitable = self.batches.iter().position(|batch| batch.suits(row));
        let hash = self.table.has_key().then(|| self.hash_key(row));
        if let Some(&(batch, number)) = hash.and_then(|hash| self.waiting.get(&hash))
            && self.batches[batch].action >= row.action
        {
            return suitable == Some(batch)
                && matches!(row.action, Action::Update | Action::Upsert)
                && self.batches[batch].replace(number, row);
        }
        let batch = suitable.unwrap_or_else(|| {
            self.batches.push(Batch::new(row));
            self.batches.len() - 1
        });
        let number = self.batches[batch].push(row);
        self.waiting.extend(hash.map(|hash| (hash, (batch, number))));
        true
    }

    pub fn send(&mut self, session: &mut Session) -> Result<()> {
        self.waiting = HashMap::new();
        let mut batches = std::mem::take(&mut self.batches);
        batches.sort_by_key(|batch| batch.action);
        for batch in &batches {
            let missing = match batch.action {
                Action::Insert if is_worth_a_copy(batch) => {
                    session.copy(
                        &self.table.relation,
                        statement::copy(&self.table, batch),
                        &batch.lines(),
                    )?;
                    continue;
                }
                Action::Update if !self.table.upserts => Missing::Conflict { verb: "update" },
                Action::Delete if !self.table.upserts => Missing::Conflict { verb: "delete" },
                _ => Missing::Harmless,
            };
            session.queue(
                &self.table.relation,
                &statement::change(&self.table, batch),
                &batch.arrays(),
                missing,
            )?;
        }
        Ok(())
    }

    fn hash_key(&self, row: Row) -> u64 {
        let cells = if row.action == Action::Insert { row.values } else { row.key };
        let key = cells.iter().filter(|cell| self.table.is_key(cell));
        key.fold(0, |hash, (_, value)| self.waiting.hasher().hash_one((hash, value)))
    }
}

fn is_worth_a_copy(batch: &Batch) -> bool {
    batch.action == Action::Insert && batch.bytes() >= BYTES_WORTH_A_COPY
}
