//! Reads from both databases at once what each holds under some keys.

use std::sync::mpsc::{self, SyncSender};
use std::thread;

use walfeed_client::error::{Error, Result, one_line};
use walfeed_client::pq::{Connection, Row};

use super::pair::Pair;
use super::query::Detail;
use super::verdict::Verdict;
use crate::copy::Copy;

const BATCH_ROWS: usize = 5000;

/// The rows under one key, or one group of keys. The sums wrap around.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Content {
    pub count: u64,
    pub digest: u64,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Reading {
    pub content: Content,
    /// Tells a row that has stayed from one that has come back to the same values.
    pub stamp: u64,
}

/// A key's hash, its reading, and its text if that was asked for.
type Item = (i64, Reading, Option<String>);

impl Content {
    /// From the columns 1 and 2.
    pub fn of(row: Row) -> Result<Self> {
        Ok(Self { count: row.parse(1)?, digest: row.parse::<i128>(2)? as u64 })
    }

    pub fn add(&mut self, other: Self) {
        (self.count, self.digest) =
            (self.count + other.count, self.digest.wrapping_add(other.digest));
    }
}

/// Calls `each` for every key that either side has, with the source's reading and the target's. The
/// target's snapshot is the earlier one, so that it is never ahead of the source's.
pub fn read(
    copy: &mut Copy,
    pair: &Pair,
    (detail, id_test, test): (Detail, &str, &str),
    mut each: impl FnMut(i64, [Reading; 2], Option<String>),
) -> Result<()> {
    let key = if detail == Detail::Key { "min(key)" } else { "NULL" };
    let [source, target] = pair.sides.each_ref().map(|side| {
        format!(
            "BEGIN READ ONLY; DECLARE listing NO SCROLL CURSOR FOR
             SELECT id, count(*), sum(digest), sum(stamp), {key} FROM {} GROUP BY id ORDER BY id",
            side.rows(detail, Some(id_test), test)
        )
    });
    copy.target.execute(&target)?;
    copy.source_position()?;
    copy.source.execute(&source)?;
    thread::scope(|scope| {
        let mut sides = [&mut copy.source, &mut copy.target].map(|connection| {
            let (sender, batches) = mpsc::sync_channel(1);
            let fetching = scope.spawn(move || fetch(connection, &sender));
            (batches.into_iter().flatten().peekable(), fetching)
        });
        while let Some(id) = sides.iter_mut().filter_map(|(items, _)| Some(items.peek()?.0)).min() {
            let [source, target] = sides
                .each_mut()
                .map(|(items, _)| items.next_if(|item| item.0 == id).unwrap_or_default());
            each(id, [source.1, target.1], source.2.or(target.2));
        }
        sides.into_iter().try_for_each(|(_, fetching)| joined(fetching))
    })
}

fn fetch(connection: &mut Connection, sender: &SyncSender<Vec<Item>>) -> Result<()> {
    loop {
        let rows = connection
            .execute_for("to compare rows", &format!("FETCH {BATCH_ROWS} FROM listing"))?;
        let item = |row: Row| {
            let reading =
                Reading { content: Content::of(row)?, stamp: row.parse::<i128>(3)? as u64 };
            Ok((row.parse(0)?, reading, row.get(4).map(String::from)))
        };
        let batch: Vec<_> = rows.iter().map(item).collect::<Result<_>>()?;
        let is_last = batch.len() < BATCH_ROWS;
        if sender.send(batch).is_err() || is_last {
            return connection.execute("COMMIT").map(drop);
        }
    }
}

pub fn joined<T>(work: thread::ScopedJoinHandle<Result<T>>) -> Result<T> {
    work.join().map_err(|_| Error::new("the reading of rows has ended early"))?
}

/// A server's refusal concerns one table, and may pass, as when that has just been altered.
pub fn refusal_as_verdict<T>(
    copy: &mut Copy,
    outcome: Result<T>,
) -> Result<std::result::Result<T, Verdict>> {
    let error = match outcome {
        Err(error) if error.sqlstate.is_some() => error,
        outcome => return outcome.map(Ok),
    };
    for connection in [&mut copy.source, &mut copy.target] {
        connection.execute("ROLLBACK").map_err(|_| error.clone())?;
    }
    Ok(Err(Verdict::of_failure(one_line(error.first_line()))))
}
