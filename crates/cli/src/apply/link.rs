//! The connection to the target. It lets statements and COPY run ahead of their results, and opens
//! a transaction when there is work. After an error it must be dropped.

use std::collections::HashMap;
use std::rc::Rc;

use super::events::Shape;
use crate::error::{Error, Result};
use crate::pq::Connection;

const MAX_AWAITED: usize = 500;
const MAX_PREPARED: usize = 1000;
const UNIQUE_VIOLATION: &str = "23505";
const WAY_PAST_CONFLICT: &str = "Correct the target's row, let the source's rows win with \
    --on-conflict upsert, or load the table afresh with --reload. If the row is another source's, \
    let that one catch up, and run again.";

pub struct Link {
    connection: Connection,
    mode: Mode,
    in_transaction: bool,
    /// Names, by statement.
    prepared: HashMap<String, String>,
    awaited: Vec<(Rc<Shape>, Missing)>,
    missed_a_row: bool,
    /// The table that was last worked on, or that the last error was about.
    pub subject: Option<Rc<Shape>>,
}

enum Mode {
    Plain,
    Pipeline,
    Copy { sql: String, shape: Rc<Shape> },
}

/// What it means if a statement returns a row, which is the key of one that it did not find.
#[derive(Clone, Copy)]
pub enum Missing {
    Harmless,
    Conflict { verb: &'static str },
}

impl Link {
    pub fn new(connection: Connection) -> Self {
        Self {
            connection,
            mode: Mode::Plain,
            in_transaction: false,
            prepared: HashMap::new(),
            awaited: Vec::new(),
            missed_a_row: false,
            subject: None,
        }
    }

    /// For ordinary statements, in the transaction and after all that was sent before.
    pub fn sql(&mut self) -> Result<&mut Connection> {
        self.settle()?;
        if !self.in_transaction {
            self.connection.execute("BEGIN ISOLATION LEVEL READ COMMITTED")?;
            self.in_transaction = true;
        }
        Ok(&mut self.connection)
    }

    pub fn execute(&mut self, sql: &str) -> Result<()> {
        self.sql()?.execute(sql).map(drop)
    }

    /// Whether the query returns a row.
    pub fn finds(&mut self, sql: &str, parameters: &[&str]) -> Result<bool> {
        Ok(self.sql()?.query(sql, parameters)?.iter().next().is_some())
    }

    /// The first column of the result, without nulls.
    pub fn column(&mut self, sql: &str, parameters: &[&str]) -> Result<Vec<String>> {
        let rows = self.sql()?.query(sql, parameters)?;
        Ok(rows.iter().filter_map(|row| row.get(0)).map(String::from).collect())
    }

    pub fn has_work(&self) -> bool {
        self.in_transaction
    }

    /// `last` goes in the same round trip.
    pub fn commit(&mut self, last: &str) -> Result<()> {
        self.execute(&format!("{last}; COMMIT"))?;
        self.in_transaction = false;
        Ok(())
    }

    /// Commits, and gives the connection back.
    pub fn finish(mut self) -> Result<Connection> {
        self.commit("").map(|()| self.connection)
    }

    pub fn queue(
        &mut self,
        shape: &Rc<Shape>,
        sql: &str,
        parameters: &[String],
        missing: Missing,
    ) -> Result<()> {
        if self.prepared.len() >= MAX_PREPARED {
            self.execute("DEALLOCATE ALL")?;
            self.prepared.clear();
        }
        if !matches!(self.mode, Mode::Pipeline) || self.awaited.len() >= MAX_AWAITED {
            self.sql()?.enter_pipeline()?;
            self.mode = Mode::Pipeline;
        }
        if !self.prepared.contains_key(sql) {
            let name = format!("s{}", self.prepared.len());
            self.connection.queue_prepare(&name, sql)?;
            self.awaited.push((shape.clone(), Missing::Harmless));
            self.prepared.insert(sql.into(), name);
        }
        self.awaited.push((shape.clone(), missing));
        self.connection.queue_prepared(&self.prepared[sql], parameters)
    }

    /// Waits to learn whether the last statement in the queue found its rows.
    pub fn found_its_rows(&mut self) -> Result<bool> {
        self.settle().map(|()| !self.missed_a_row)
    }

    /// Leaves the COPY open, so that more rows for the same statement join it.
    pub fn copy(&mut self, shape: &Rc<Shape>, sql: String, lines: &str) -> Result<()> {
        if !matches!(&self.mode, Mode::Copy { sql: open, .. } if *open == sql) {
            self.sql()?.execute(&sql).map_err(|error| self.blame(shape, error))?;
            self.mode = Mode::Copy { sql, shape: shape.clone() };
        }
        self.connection.send(lines.as_bytes())
    }

    fn settle(&mut self) -> Result<()> {
        match std::mem::replace(&mut self.mode, Mode::Plain) {
            Mode::Plain => Ok(()),
            Mode::Copy { shape, .. } => {
                self.connection.end_sending()?;
                self.connection.finish_copy().map_err(|error| self.blame(&shape, error))
            }
            Mode::Pipeline => {
                self.connection.end_queue()?;
                for (shape, missing) in std::mem::take(&mut self.awaited) {
                    self.collect(&shape, missing).map_err(|error| self.blame(&shape, error))?;
                }
                self.connection.leave_pipeline()
            }
        }
    }

    fn collect(&mut self, shape: &Shape, missing: Missing) -> Result<()> {
        let rows = self.connection.next_result()?;
        let key = rows.iter().next().map(|row| row.get(0).unwrap_or_default());
        self.missed_a_row = key.is_some();
        let (Some(key), Missing::Conflict { verb }) = (key, missing) else { return Ok(()) };
        let is_keyless = shape.key().next().is_none();
        let columns = shape.columns.iter().filter(|column| column.key || is_keyless);
        let names = columns.map(|column| &*column.name).collect::<Vec<_>>().join(", ");
        Err(Error::new(format!("the row to {verb} is missing: ({names})=({key})"))
            .hint(WAY_PAST_CONFLICT))
    }

    fn blame(&mut self, shape: &Rc<Shape>, error: Error) -> Error {
        self.subject = Some(shape.clone());
        let error = if error.is(UNIQUE_VIOLATION) { error.hint(WAY_PAST_CONFLICT) } else { error };
        error.about(format_args!("table {}", shape.name))
    }
}
