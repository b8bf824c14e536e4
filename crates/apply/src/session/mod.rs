//! The connection to the target. It sends changes without waiting for their results, and opens a
//! transaction when there is work. After an error it must be dropped.

mod sender;

use std::rc::Rc;
use std::sync::Arc;

use walfeed_client::Control;
use walfeed_client::error::{Error, Result};
use walfeed_client::event::Relation;
use walfeed_client::pq::{Connection, Rows, literal, unless_refused};

use crate::schema::values;
pub use sender::Statement;
use sender::{Sender, Work};

pub const UNIQUE_VIOLATION: &str = "23505";
/// After so many statements, their outcomes are looked at, so that they cannot fill the memory.
const MAX_UNSEEN: usize = 4000;
const CONFLICT_HINT: &str = "Correct the target's row, let the source's rows win with \
    [[on_conflict]] upsert, or load the table afresh with [[reload]]. If the row is another \
    source's, let that one catch up, and run again.";

pub struct Session {
    /// Its tags have an index into `tables`.
    sender: Sender<(usize, Returned)>,
    control: Control,
    in_transaction: bool,
    /// One for each piece of work whose outcome has not been looked at.
    tables: Vec<Rc<Relation>>,
    /// The checks that found a key twice, which a later change in the transaction may mend.
    duplicates: Vec<(Rc<Relation>, Arc<Statement>)>,
    /// How many of those were left when they were last repeated.
    unmended: usize,
    missed_a_row: bool,
    /// The table that was last worked on, or that the last error was about.
    pub last_table: Option<Rc<Relation>>,
}

/// What it means if a statement returns a row.
#[derive(Clone)]
pub enum Returned {
    Harmless,
    /// The row has the key of one that an UPDATE or a DELETE did not find.
    MissingRow {
        verb: &'static str,
    },
    ChangedValue,
    AlteredTable,
    /// With the check, if it is to be repeated before the commit.
    Duplicate(Option<Arc<Statement>>),
}

impl Session {
    pub fn new(connection: Connection) -> Self {
        let control = connection.control().clone();
        let (in_transaction, tables, duplicates, unmended, missed_a_row, last_table) =
            Default::default();
        Self {
            sender: Sender::new(connection),
            control,
            in_transaction,
            tables,
            duplicates,
            unmended,
            missed_a_row,
            last_table,
        }
    }

    /// For ordinary statements, in the transaction and after all that was sent before.
    pub fn sql(&mut self) -> Result<&mut Connection> {
        self.await_results()?;
        let connection = self.sender.connection()?;
        if !self.in_transaction {
            connection.execute("BEGIN ISOLATION LEVEL READ COMMITTED")?;
            self.in_transaction = true;
        }
        Ok(connection)
    }

    pub fn execute(&mut self, sql: &str) -> Result<()> {
        self.sql()?.execute(sql).map(drop)
    }

    /// For a query with one parameter of text that takes longer to plan than to run.
    pub fn query_often(&mut self, sql: &str, parameter: &str) -> Result<Rows> {
        self.sql()?;
        let name = self.sender.prepare(sql)?;
        self.sql()?.execute(&format!("EXECUTE {name} ({})", literal(parameter)))
    }

    /// As a query through [`Self::sql`], but it begins no transaction, whose commit would be a write.
    pub fn peek(&mut self, sql: &str, parameters: &[&str]) -> Result<Rows> {
        self.await_results()?;
        self.sender.connection()?.query(sql, parameters)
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
        &self.control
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

    /// `sql` ends with COMMIT or ROLLBACK.
    pub fn end_transaction(&mut self, sql: &str) -> Result<()> {
        self.execute(sql)?;
        self.in_transaction = false;
        self.duplicates.clear();
        Ok(())
    }

    /// Commits, and gives the connection back.
    pub fn finish(mut self) -> Result<Connection> {
        self.commit("").and_then(|()| self.sender.into_connection())
    }

    /// Adds a statement to the pipeline, and prepares it if it is new.
    pub fn queue(
        &mut self,
        relation: &Rc<Relation>,
        statement: Statement,
        returned: Returned,
    ) -> Result<()> {
        self.send(relation, returned, Work::Statement(statement.into()))
    }

    pub fn copy(
        &mut self,
        relation: &Rc<Relation>,
        mut sql: String,
        is_binary: bool,
        rows: Vec<u8>,
    ) -> Result<()> {
        sql.extend(is_binary.then_some(" (FORMAT binary)"));
        self.send(relation, Returned::Harmless, Work::Copy { sql, is_binary, rows })
    }

    /// Whether the target is about to run out of work.
    pub fn is_idle(&mut self) -> bool {
        self.sender.is_idle()
    }

    /// Waits to learn whether the last statement in the queue found its rows.
    pub fn found_its_rows(&mut self) -> Result<bool> {
        self.await_results().map(|()| !self.missed_a_row)
    }

    /// Sends a query that finds a key twice. That is a conflict only if it still does so at
    /// [`Self::refuse_duplicates`].
    pub fn queue_duplicate_check(
        &mut self,
        relation: &Rc<Relation>,
        check: Statement,
    ) -> Result<()> {
        let mut checks = vec![(relation.clone(), Arc::new(check))];
        // Most are soon mended, and need not fill the memory.
        if self.duplicates.len() > 2 * self.unmended + MAX_UNSEEN {
            checks.append(&mut self.duplicates);
        }
        let is_review = checks.len() > 1;
        for (relation, check) in checks {
            self.send(&relation, Returned::Duplicate(Some(check.clone())), Work::Statement(check))?;
        }
        if is_review {
            self.await_results()?;
            self.unmended = self.duplicates.len();
        }
        Ok(())
    }

    /// Comes before a commit, or with a table before that is altered. The source allows that only when
    /// nothing on the table is deferred.
    pub fn refuse_duplicates(&mut self, table_id: Option<u32>) -> Result<()> {
        self.await_results()?;
        let is_due =
            |(each, _): &mut (Rc<Relation>, _)| table_id.is_none_or(|id| id == each.table_id);
        for (relation, check) in Vec::from_iter(self.duplicates.extract_if(.., is_due)) {
            self.send(&relation, Returned::Duplicate(None), Work::Statement(check))?;
        }
        self.await_results()
    }

    fn send(&mut self, relation: &Rc<Relation>, returned: Returned, work: Work) -> Result<()> {
        if !self.in_transaction || self.tables.len() >= MAX_UNSEEN {
            self.sql()?;
        }
        self.tables.push(relation.clone());
        if self.sender.send((self.tables.len() - 1, returned), work) {
            Ok(())
        } else {
            self.await_results()
        }
    }

    fn await_results(&mut self) -> Result<()> {
        let tables = std::mem::take(&mut self.tables);
        self.missed_a_row &= tables.is_empty();
        for ((number, returned), outcome) in self.sender.finish()? {
            self.missed_a_row = number + 1 == tables.len();
            let relation = &tables[number];
            outcome
                .and_then(|row| self.interpret(relation, returned, row))
                .map_err(|error| self.name_table(relation, error))?;
        }
        Ok(())
    }

    fn interpret(
        &mut self,
        relation: &Rc<Relation>,
        returned: Returned,
        row: [String; 3],
    ) -> Result<()> {
        let conflict = match returned {
            Returned::Harmless => return Ok(()),
            Returned::Duplicate(Some(check)) => {
                self.duplicates.push((relation.clone(), check));
                return Ok(());
            }
            Returned::ChangedValue => {
                return Err(values::refusal(row.each_ref().map(String::as_str)));
            }
            Returned::AlteredTable => {
                return Err(Error::new("it has just been altered in the target").transient());
            }
            Returned::Duplicate(None) => format!("a key is there twice: ({})=({})", row[0], row[1]),
            Returned::MissingRow { verb } if relation.key().next().is_none() => {
                format!("the row to {verb} is missing, and has no key")
            }
            Returned::MissingRow { verb } => {
                let names = Vec::from_iter(relation.key().map(|column| &*column.name)).join(", ");
                format!("the row to {verb} is missing: ({names})=({})", row[0])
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
