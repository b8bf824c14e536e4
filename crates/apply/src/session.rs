//! The connection to the target. It sends statements (in libpq's pipeline mode) and COPY data
//! without waiting for the results, and opens a transaction when there is work. After an error it
//! must be dropped.

use std::collections::HashMap;
use std::rc::Rc;

use walfeed_client::Control;
use walfeed_client::error::{Error, Result};
use walfeed_client::event::Relation;
use walfeed_client::pq::Connection;

const MAX_AWAITED: usize = 500;
const MAX_PREPARED: usize = 1000;
const UNIQUE_VIOLATION: &str = "23505";
const CONFLICT_HINT: &str = "Correct the target's row, let the source's rows win with \
    [[on_conflict]] upsert, or load the table afresh with [[reload]]. If the row is another \
    source's, let that one catch up, and run again.";

pub struct Session {
    connection: Connection,
    mode: Mode,
    in_transaction: bool,
    /// The names of the prepared statements, by their SQL.
    prepared: HashMap<String, String>,
    /// One for each result that the pipeline has yet to give.
    awaited: Vec<(Rc<Relation>, Missing)>,
    missed_a_row: bool,
    /// The table that was last worked on, or that the last error was about.
    pub last_table: Option<Rc<Relation>>,
}

enum Mode {
    Plain,
    Pipeline,
    Copy { sql: String, relation: Rc<Relation> },
}

/// What to do when an UPDATE or DELETE returns a row, which is the key of one that it did not find.
#[derive(Clone, Copy)]
pub enum Missing {
    Harmless,
    Conflict { verb: &'static str },
}

impl Session {
    pub fn new(connection: Connection) -> Self {
        Self {
            connection,
            mode: Mode::Plain,
            in_transaction: false,
            prepared: HashMap::new(),
            awaited: Vec::new(),
            missed_a_row: false,
            last_table: None,
        }
    }

    /// For ordinary statements, in the transaction and after all that was sent before.
    pub fn sql(&mut self) -> Result<&mut Connection> {
        self.await_results()?;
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

    pub fn control(&self) -> &Control {
        self.connection.control()
    }

    pub fn has_work(&self) -> bool {
        self.in_transaction
    }

    /// Runs the statement `last` and commits, in one round trip.
    pub fn commit(&mut self, last: &str) -> Result<()> {
        self.end_transaction(&format!("{last}; COMMIT"))
    }

    /// `sql` ends with COMMIT or ROLLBACK.
    pub fn end_transaction(&mut self, sql: &str) -> Result<()> {
        self.execute(sql)?;
        self.in_transaction = false;
        Ok(())
    }

    /// Commits, and gives the connection back.
    pub fn finish(mut self) -> Result<Connection> {
        self.commit("").map(|()| self.connection)
    }

    /// Adds a statement to the pipeline, and prepares it if it is new.
    pub fn queue(
        &mut self,
        relation: &Rc<Relation>,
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
            self.awaited.push((relation.clone(), Missing::Harmless));
            self.prepared.insert(sql.into(), name);
        }
        self.awaited.push((relation.clone(), missing));
        self.connection.queue_prepared(&self.prepared[sql], parameters)
    }

    /// Waits to learn whether the last statement in the queue found its rows.
    pub fn found_its_rows(&mut self) -> Result<bool> {
        self.await_results().map(|()| !self.missed_a_row)
    }

    /// Leaves the COPY open, so that more rows for the same statement join it.
    pub fn copy(&mut self, relation: &Rc<Relation>, sql: String, lines: &str) -> Result<()> {
        if !matches!(&self.mode, Mode::Copy { sql: open, .. } if *open == sql) {
            self.sql()?.execute(&sql).map_err(|error| self.name_table(relation, error))?;
            self.mode = Mode::Copy { sql, relation: relation.clone() };
        }
        self.connection.send(lines.as_bytes())
    }

    fn await_results(&mut self) -> Result<()> {
        match std::mem::replace(&mut self.mode, Mode::Plain) {
            Mode::Plain => Ok(()),
            Mode::Copy { relation, .. } => {
                self.connection.end_sending()?;
                self.connection.finish_copy().map_err(|error| self.name_table(&relation, error))
            }
            Mode::Pipeline => {
                self.connection.sync_pipeline()?;
                for (relation, missing) in std::mem::take(&mut self.awaited) {
                    self.collect(&relation, missing)
                        .map_err(|error| self.name_table(&relation, error))?;
                }
                self.connection.exit_pipeline()
            }
        }
    }

    fn collect(&mut self, relation: &Relation, missing: Missing) -> Result<()> {
        let rows = self.connection.next_result()?;
        let key = rows.iter().next().map(|row| row.get(0).unwrap_or_default());
        self.missed_a_row = key.is_some();
        let (Some(key), Missing::Conflict { verb }) = (key, missing) else { return Ok(()) };
        let is_keyless = relation.key().next().is_none();
        let columns = relation.columns.iter().filter(|column| column.key || is_keyless);
        let names = columns.map(|column| &*column.name).collect::<Vec<_>>().join(", ");
        Err(Error::new(format!("the row to {verb} is missing: ({names})=({key})"))
            .hint(CONFLICT_HINT))
    }

    fn name_table(&mut self, relation: &Rc<Relation>, error: Error) -> Error {
        self.last_table = Some(relation.clone());
        let error = if error.is(UNIQUE_VIOLATION) { error.hint(CONFLICT_HINT) } else { error };
        error.about(format_args!("table {}", relation.name))
    }
}
