//! The connection to the target. It sends statements (in libpq's pipeline mode) and COPY data
//! without waiting for the results, and opens a transaction when there is work. After an error it
//! must be dropped.

use std::collections::HashMap;
use std::rc::Rc;

use walfeed_client::Control;
use walfeed_client::error::{Error, Result};
use walfeed_client::event::Relation;
use walfeed_client::pq::{Connection, Rows, literal, unless_refused};

use crate::schema::values;

const MAX_AWAITED: usize = 500;
const MAX_PREPARED: usize = 1000;
pub const UNIQUE_VIOLATION: &str = "23505";
const BINARY_COPY_HEADER: &[u8] = b"PGCOPY\n\xFF\r\n\0\0\0\0\0\0\0\0\0";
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
    awaited: Vec<(Rc<Relation>, Returned)>,
    /// The checks that found a key twice, which a later change in the transaction may mend.
    duplicates: Vec<(Rc<Relation>, Rc<Statement>)>,
    missed_a_row: bool,
    /// The table that was last worked on, or that the last error was about.
    pub last_table: Option<Rc<Relation>>,
}

enum Mode {
    Plain,
    Pipeline,
    Copy { sql: String, relation: Rc<Relation> },
}

/// SQL, and its binary parameters.
type Statement = (String, Vec<Vec<u8>>);

/// What it means if a statement in the pipeline returns a row.
pub enum Returned {
    Harmless,
    /// The row has the key of one that an UPDATE or a DELETE did not find.
    MissingRow {
        verb: &'static str,
    },
    ChangedValue,
    AlteredTable,
    /// With the check, if it is to be repeated before the commit.
    Duplicate(Option<Rc<Statement>>),
}

impl Session {
    pub fn new(connection: Connection) -> Self {
        Self {
            connection,
            mode: Mode::Plain,
            in_transaction: false,
            prepared: HashMap::new(),
            awaited: Vec::new(),
            duplicates: Vec::new(),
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

    /// For a query with one parameter of text that takes longer to plan than to run.
    pub fn query_often(&mut self, sql: &str, parameter: &str) -> Result<Rows> {
        self.sql()?;
        if !self.prepared.contains_key(sql) {
            let name = format!("s{}", self.prepared.len());
            self.execute(&format!("PREPARE {name} (text) AS {sql}"))?;
            self.prepared.insert(sql.into(), name);
        }
        self.connection.execute(&format!("EXECUTE {} ({})", self.prepared[sql], literal(parameter)))
    }

    /// As a query through [`Self::sql`], but it begins no transaction, whose commit would be a write.
    pub fn peek(&mut self, sql: &str, parameters: &[&str]) -> Result<Rows> {
        self.await_results()?;
        self.connection.query(sql, parameters)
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

    /// `None` if the target refuses the work, which is then undone.
    pub fn attempt(&mut self, sql: &str) -> Result<Option<()>> {
        self.execute("SAVEPOINT attempt")?;
        let done = unless_refused(self.execute(sql))?;
        self.end_attempt(done.is_some()).map(|()| done)
    }

    pub fn end_attempt(&mut self, has_worked: bool) -> Result<()> {
        self.execute(if has_worked {
            "RELEASE attempt"
        } else {
            "ROLLBACK TO attempt; RELEASE attempt"
        })
    }

    /// Sends a query that finds a key twice. That is a conflict only if it still does so at
    /// [`Self::refuse_duplicates`].
    pub fn queue_duplicate_check(
        &mut self,
        relation: &Rc<Relation>,
        sql: String,
        arrays: Vec<Vec<u8>>,
    ) -> Result<()> {
        let check = Rc::new((sql, arrays));
        self.queue(relation, &check.0, &check.1, Returned::Duplicate(Some(check.clone())))?;
        // Most are soon mended, and need not fill the memory.
        if self.duplicates.len() >= MAX_AWAITED && self.duplicates.len().is_power_of_two() {
            self.check_duplicates_again(true)?;
        }
        Ok(())
    }

    /// Comes before a commit.
    pub fn refuse_duplicates(&mut self) -> Result<()> {
        self.await_results()?;
        self.check_duplicates_again(false)
    }

    /// Comes before a table is altered, which the source allows only when nothing on it is deferred.
    pub fn refuse_duplicates_in(&mut self, table_id: u32) -> Result<()> {
        self.await_results()?;
        let others =
            self.duplicates.extract_if(.., |(each, _)| each.table_id != table_id).collect();
        self.check_duplicates_again(false)?;
        self.duplicates = others;
        Ok(())
    }

    fn check_duplicates_again(&mut self, may_wait: bool) -> Result<()> {
        for (relation, check) in std::mem::take(&mut self.duplicates) {
            let returned = Returned::Duplicate(may_wait.then(|| check.clone()));
            self.queue(&relation, &check.0, &check.1, returned)?;
        }
        self.await_results()
    }

    /// `sql` ends with COMMIT or ROLLBACK.
    pub fn end_transaction(&mut self, sql: &str) -> Result<()> {
        self.execute(sql)?;
        self.in_transaction = false;
        self.duplicates.clear();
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
        parameters: &[Vec<u8>],
        returned: Returned,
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
            self.awaited.push((relation.clone(), Returned::Harmless));
            self.prepared.insert(sql.into(), name);
        }
        self.awaited.push((relation.clone(), returned));
        self.connection.queue_prepared(&self.prepared[sql], parameters)
    }

    /// Waits to learn whether the last statement in the queue found its rows.
    pub fn found_its_rows(&mut self) -> Result<bool> {
        self.await_results().map(|()| !self.missed_a_row)
    }

    /// Leaves the COPY open, so that more rows for the same statement join it.
    pub fn copy(
        &mut self,
        relation: &Rc<Relation>,
        mut sql: String,
        is_binary: bool,
        rows: &[u8],
    ) -> Result<()> {
        sql.extend(is_binary.then_some(" (FORMAT binary)"));
        if !matches!(&self.mode, Mode::Copy { sql: open, .. } if *open == sql) {
            self.sql()?.execute(&sql).map_err(|error| self.name_table(relation, error))?;
            self.mode = Mode::Copy { sql, relation: relation.clone() };
            if is_binary {
                self.connection.send(BINARY_COPY_HEADER)?;
            }
        }
        self.connection.send(rows)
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
                for (relation, returned) in std::mem::take(&mut self.awaited) {
                    self.collect(&relation, returned)
                        .map_err(|error| self.name_table(&relation, error))?;
                }
                self.connection.exit_pipeline()
            }
        }
    }

    fn collect(&mut self, relation: &Rc<Relation>, returned: Returned) -> Result<()> {
        let rows = self.connection.next_result()?;
        let row = rows.iter().next();
        if matches!(returned, Returned::Harmless) {
            self.missed_a_row = row.is_some();
        }
        let Some(row) = row else { return Ok(()) };
        let conflict = match returned {
            Returned::Harmless => return Ok(()),
            Returned::Duplicate(Some(check)) => {
                self.duplicates.push((relation.clone(), check));
                return Ok(());
            }
            Returned::ChangedValue => return Err(values::refusal(row)),
            Returned::AlteredTable => {
                return Err(Error::new("it has just been altered in the target").transient());
            }
            Returned::Duplicate(None) => {
                let [names, key] = row.texts();
                format!("a key is there twice: ({names})=({key})")
            }
            Returned::MissingRow { verb } => {
                let is_keyless = relation.key().next().is_none();
                let columns = relation.columns.iter().filter(|column| column.key || is_keyless);
                let names = columns.map(|column| &*column.name).collect::<Vec<_>>().join(", ");
                format!(
                    "the row to {verb} is missing: ({names})=({})",
                    row.get(0).unwrap_or_default()
                )
            }
        };
        Err(Error::new(conflict).hint(CONFLICT_HINT))
    }

    fn name_table(&mut self, relation: &Rc<Relation>, error: Error) -> Error {
        self.last_table = Some(relation.clone());
        let error = if error.is(UNIQUE_VIOLATION) { error.hint(CONFLICT_HINT) } else { error };
        error.about(format_args!("table {}", relation.name))
    }
}
