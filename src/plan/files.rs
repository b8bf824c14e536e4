//! Whether a reader wants the rows in a relation's file. This is asked ahead of the replay, so it
//! shares no cache with that, and reads the catalogs by scans alone.

use walfeed_core::Result;
use walfeed_core::early_drop::RelFile;

use super::Planner;
use crate::pg::catalog::{Catalogs, TableEntry, feeds};
use crate::pg::decoding::View;
use crate::pg::invalidation::Dependency;

pub struct FileJudge {
    planner: Planner,
    /// The view in which the feed and the publications were read. A snapshot's fingerprint would
    /// not do: a statement's later edits have the command id of its first.
    read_at: Option<View>,
}

impl FileJudge {
    pub fn new(planner: Planner) -> Self {
        Self { planner, read_at: None }
    }

    /// `None` if no user's relation has the file. `admits` has the format's say on a selected table, given it and its reported table.
    pub fn is_unwanted(
        &mut self,
        file: RelFile,
        view: View,
        admits: impl Fn([&TableEntry; 2]) -> bool,
    ) -> Result<Option<bool>> {
        // This comes first, so that a change to a catalog locks only `pg_class`, as its replay does.
        // Its transaction may hold another catalog's lock until this reader confirms its commit.
        let lineage = Catalogs::NOW.table_in(file).map(|table| Catalogs::NOW.lineage(table));
        let Some(lineage @ [table, ..]) = lineage.as_deref() else { return Ok(None) };
        if self.read_at != Some(view) {
            self.read_at = None;
            self.planner.outdate(Some(Dependency::Publications));
            self.planner.read_feed(Catalogs::NOW)?;
            self.planner.resolve(Catalogs::NOW)?;
            self.read_at = Some(view);
        }
        // The reader follows the edits of its feed.
        if table.schema_name == feeds::SCHEMA {
            return Ok(Some(false));
        }
        let selected = self.planner.select(lineage, Catalogs::NOW);
        Ok(Some(selected.is_none_or(|selected| !admits([table, &lineage[selected.level]]))))
    }
}
