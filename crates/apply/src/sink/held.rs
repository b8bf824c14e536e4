//! Under `on-table-error=resync`, a stale table whose selection cannot be applied is *held*: it
//! stays stale, with the cause, while the other tables go on.

use std::time::{Duration, Instant};

use walfeed_client::error::{Error, Result, one_line};

use super::state::{Applier, connected};

const FIRST_DELAY: Duration = Duration::from_secs(1);
const MAX_DELAY: Duration = Duration::from_secs(60);

impl Applier<'_> {
    /// Whether a table is stale and not held.
    pub(super) fn can_reload(&mut self) -> Result<bool> {
        let count = connected(&mut self.replica)?.target.metadata.stale_count();
        if count == 0 {
            self.held.outdate();
            self.held.tables.clear();
            return Ok(false);
        }
        if self.client.settings.options.is("on-table-error", "resync")
            && self.held.asked.is_none_or(|(then, next)| then != count || Instant::now() >= next)
        {
            self.find_held_tables(count)?;
        }
        Ok(count > self.held.tables.len())
    }

    fn find_held_tables(&mut self, stale_count: usize) -> Result<()> {
        let (target, held) = (&mut connected(&mut self.replica)?.target, &mut self.held);
        let causes = target.source.table_errors()?;
        let tables: Vec<_> =
            causes.keys().filter(|name| target.metadata.is_stale(name)).cloned().collect();
        for name in &tables {
            let cause = &causes[name];
            target.metadata.store_cause(&mut target.session, name, cause)?;
            if !held.tables.contains(name) || held.causes.get(name) != Some(cause) {
                let warning = format!("table {name} is stale, and cannot be loaded: {cause}");
                self.client.control.warn(one_line(&warning));
            }
        }
        held.delay =
            if held.asked.is_some() { (held.delay * 2).min(MAX_DELAY) } else { FIRST_DELAY };
        (held.causes, held.tables) = (causes, tables);
        held.asked = Some((stale_count, Instant::now() + held.delay));
        self.commit()
    }

    pub(super) fn has_only_held_tables_stale(&self) -> bool {
        self.replica.as_ref().is_some_and(|replica| {
            let metadata = &replica.target.metadata;
            let held = self.held.tables.iter().filter(|name| metadata.is_stale(name));
            held.count() == metadata.stale_count()
        })
    }

    /// For a run that has caught up.
    pub fn fail_if_held(&self) -> Result<()> {
        let Some(name) = self.held.tables.iter().min() else { return Ok(()) };
        let others = match self.held.tables.len() - 1 {
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        Err(Error::new(one_line(&format!("caught up, except for table {name}{others}")))
            .hint("Correct the selection or the source. The next run then loads what is stale."))
    }
}
