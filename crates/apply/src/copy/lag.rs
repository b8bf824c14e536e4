//! Waits for the target to have the source's changes up to a position.

use std::collections::HashMap;
use std::thread::sleep;
use std::time::{Duration, Instant};

use walfeed_client::Lsn;
use walfeed_client::error::{Error, Result, one_line};
use walfeed_client::event::TableName;
use walfeed_client::pq::{OBJECT_IN_USE, Row};

use super::Copy;
use crate::sink::POLL_INTERVAL;

const TICK: Duration = Duration::from_millis(10);

impl Copy {
    /// Waits only if `apply` is running. Returns those of `tables` that may still lack changes from
    /// before `position`, each with the reason.
    pub(crate) fn lagging(
        &mut self,
        position: Lsn,
        tables: &[&TableName],
    ) -> Result<HashMap<TableName, &'static str>> {
        let those = |is_lagging: &dyn Fn(&TableName) -> bool, reason| {
            Ok(tables
                .iter()
                .filter(|name| is_lagging(name))
                .map(|&name| (name.clone(), reason))
                .collect())
        };
        let _wait = self.control().wait("the target to catch up");
        let (mut last, mut moved) = (Lsn::default(), Instant::now());
        loop {
            let reached = self.target_position()?;
            // The position goes on while a table is loaded, which may take far too long to wait for.
            if reached > last && last < position {
                (last, moved) = (reached, Instant::now());
            }
            let has_waited = moved.elapsed() >= self.timeout;
            match self.is_slot_in_use()? {
                Some(true) if reached >= position => {
                    let mut loading = self.unloaded_tables()?;
                    loading.retain(|name, cause| cause.is_none() && tables.contains(&name));
                    if loading.is_empty() || has_waited {
                        return those(&|name| loading.contains_key(name), "it is being loaded");
                    }
                }
                Some(true) if has_waited => {
                    return those(&|_| true, "the target does not catch up");
                }
                Some(true) => {}
                Some(false) if reached < position => {
                    match self.backlog.tables(&self.apply.client.settings, reached) {
                        Ok(changed) => {
                            let reason =
                                "the slot holds changes to it, and walfeed apply is not running";
                            return those(&|name| changed.contains(name), reason);
                        }
                        Err(error) if error.is(OBJECT_IN_USE) => {}
                        Err(error) => return Err(error.about("could not read what the slot holds")),
                    }
                }
                Some(false) | None => return Ok(HashMap::new()),
            }
            sleep(TICK);
        }
    }

    /// A running `apply` finds a change within a type by polling, and follows it at a later position.
    pub(crate) fn await_type_changes(&mut self) -> Result<()> {
        if self.is_slot_in_use()? == Some(true) {
            sleep(POLL_INTERVAL * 3);
        }
        Ok(())
    }

    /// Returns once the target has all that has committed, and every table whole. It applies the
    /// backlog itself if the slot is free.
    pub(crate) fn catch_up(&mut self) -> Result<()> {
        let position = self.source_position()?;
        while !self.apply_if_free()? {
            let _wait = self.control().wait("the target to catch up");
            while self.is_slot_in_use()? == Some(true) {
                let (reached, unloaded) = (self.target_position()?, self.unloaded_tables()?);
                if let Some((name, Some(cause))) =
                    unloaded.iter().find(|(_, cause)| cause.is_some())
                {
                    return Err(Error::new(one_line(&format!(
                        "table {name} cannot be loaded: {cause}"
                    )))
                    .hint("Remove the cause, and run again. walfeed apply keeps trying."));
                } else if reached >= position && unloaded.is_empty() {
                    return Ok(());
                }
                sleep(TICK);
            }
        }
        Ok(())
    }

    /// Those that await a load or are in one, each with what keeps it from going on.
    fn unloaded_tables(&mut self) -> Result<HashMap<TableName, Option<String>>> {
        let query = "
            SELECT schema_name, table_name, cause FROM walfeed_apply.tables
            LEFT JOIN walfeed_apply.loads USING (origin, schema_name, table_name)
            WHERE origin = $1 AND (state IN ('stale', 'loading') OR progress -> 'added' <> '[]')";
        let rows = self.target.query(query, &[&self.origin])?;
        let entry = |row: Row| {
            let [schema, table] = row.texts();
            (TableName::new(schema, table), row.get(2).map(String::from))
        };
        Ok(rows.iter().map(entry).collect())
    }
}
