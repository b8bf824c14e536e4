//! `walfeed.table_errors`: the tables that a reader under `on-table-error=resync` goes on without.

use std::collections::BTreeMap;

use walfeed_core::{Result, Scope, TableName};

use super::arguments::{self, Rights};
use super::check::explain;
use crate::pg::catalog::Catalogs;
use crate::pg::charset::Charset;
use crate::pg::guard;
use crate::pg::row::Draft;
use crate::pg::sql::{Call, Output, RowSource, Scan};

pub struct TableErrors {
    causes: std::collections::btree_map::IntoIter<TableName, String>,
    charset: Charset,
}

impl RowSource for TableErrors {
    fn start(_: &Call, arguments: &[Option<Vec<u8>>], catalogs: Catalogs) -> Result<Self> {
        let (_, mut planner) = arguments::read(arguments, Rights::Caller, catalogs)?;
        planner.check_names()?;
        let mut causes = BTreeMap::new();
        for table in Catalogs::NOW.logged_tables() {
            guard::check_for_interrupts();
            let lineage = Catalogs::NOW.lineage(table.oid);
            let Err(error) = planner.plan(&Draft::new(table.oid), &lineage, catalogs) else {
                continue;
            };
            let Scope::Table(reported) = &error.report().scope else { return Err(error) };
            causes.insert(reported.name.clone(), explain(&error));
        }
        Ok(Self { causes: causes.into_iter(), charset: planner.charset })
    }

    fn next(&mut self, _: &mut Scan) -> Result<Option<Output<'_>>> {
        Ok(self.causes.next().map(|(TableName { schema, table }, cause)| {
            Output::Record(
                [schema, table, cause].map(|text| Some(self.charset.encode_lossy(&text))).into(),
            )
        }))
    }
}
