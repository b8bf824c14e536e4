//! `walfeed.read_unchanged`: the values that events lack, by the token in each event's `ref`. Its
//! events are `fetch_begin`, and then an answer for each token, until they reach a size.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;
use walfeed_core::plan::columns::Column;
use walfeed_core::token::{Lacking, LackingColumn};
use walfeed_core::{Action, Buffer, Lsn, Oid, Result, Scope, SqlState};

use crate::extension::arguments;
use crate::extension::snapshot::tables::open_unchanged;
use crate::format::native::Native;
use crate::format::native::incremental::{self, Unfetched};
use crate::pg::catalog::{Catalogs, KeyIndex, relation};
use crate::pg::row::Key;
use crate::pg::sql::{Call, Keys, Output, RowSource, Scan, commits};
use crate::plan::{Plan, Planner};
use crate::value::Values;

const MAX_BYTES: usize = 8 << 20;

pub struct Fetch {
    /// `None` for a token of another cluster.
    wanted: std::vec::IntoIter<Option<(Key, Lacking)>>,
    tables: FxHashMap<Oid, std::result::Result<(Plan, KeyIndex), Unfetched>>,
    /// Whether the events' transactions may not be visible yet. `None` once it has begun.
    must_wait: Option<bool>,
    bytes: usize,
    format: Native,
    values: Values,
    out: Buffer,
}

impl RowSource for Fetch {
    fn start(_: &Call, arguments: &[Option<Vec<u8>>], catalogs: Catalogs) -> Result<Self> {
        let (options, mut planner) = arguments::read_again(&arguments[2..], catalogs)?;
        let tokens = arguments[0].as_deref().unwrap_or_default().split(|&byte| byte == b' ');
        let wanted: Vec<Option<(Key, Lacking)>> = tokens.map(Key::open).collect();
        let mut tables = FxHashMap::default();
        for (_, lacking) in wanted.iter().flatten() {
            if let Entry::Vacant(entry) = tables.entry(lacking.table) {
                entry.insert(open(lacking.table, &mut planner, catalogs)?);
            }
        }
        Ok(Self {
            wanted: wanted.into_iter(),
            tables,
            must_wait: Some(arguments[1].as_deref() != Some(b"f")),
            bytes: 0,
            format: Native::new(&options, planner.charset.clone()),
            values: Values::new(planner.charset, options.values),
            out: Buffer::default(),
        })
    }

    fn next(&mut self, scan: &mut Scan) -> Result<Option<Output<'_>>> {
        self.out.reset(MAX_BYTES);
        if let Some(must_wait) = self.must_wait.take() {
            let visible = if must_wait { commits::await_visibility() } else { Lsn(0) };
            scan.read_latest();
            incremental::fetch_begin(&mut self.out, visible, commits::flush_visible());
        } else {
            let Some(wanted) = self.wanted.next().filter(|_| self.bytes < MAX_BYTES) else {
                return Ok(None);
            };
            if let Err(why) =
                wanted.map_or(Ok(Err(Unfetched::Lost)), |each| self.fetch(each, scan))?
            {
                incremental::unfetched(&mut self.out, why);
            }
            self.bytes += self.out.len();
        }
        Ok(Some(Output::Text(self.out.bytes())))
    }
}

impl Fetch {
    fn fetch(
        &mut self,
        (key, lacking): (Key, Lacking),
        scan: &mut Scan,
    ) -> Result<std::result::Result<(), Unfetched>> {
        let (plan, index) = match &self.tables[&lacking.table] {
            Ok(table) => table,
            Err(why) => return Ok(Err(*why)),
        };
        let columns =
            lacking.columns.iter().map(|each| Some((each.position, as_it_was(plan, each)?)));
        let columns = columns.collect::<Option<Vec<_>>>();
        let Some(columns) =
            columns.filter(|_| scan.open_by_key(plan.table.clone(), index, Keys::Equal(&key)))
        else {
            return Ok(Err(Unfetched::Lost));
        };
        let values = &mut self.values;
        match scan.next_row() {
            Some(row) if plan.judge(Action::Read, [None, Some(row)], row, values)?.is_some() => {
                self.format.fetched(&mut self.out, plan, &columns, row.cells(), values).map(Ok)
            }
            _ => Ok(Err(Unfetched::Gone)),
        }
    }
}

/// A column that has another type or mask by now would not fit the event.
fn as_it_was<'a>(plan: &'a Plan, lacking: &LackingColumn) -> Option<&'a Column> {
    plan.columns.iter().find(|column| {
        let type_and_modifier = (column.attribute.type_oid, column.attribute.modifier);
        (column.source, type_and_modifier, column.mask)
            == (lacking.source, lacking.type_and_modifier, lacking.mask)
    })
}

fn open(
    table: Oid,
    planner: &mut Planner,
    catalogs: Catalogs,
) -> Result<std::result::Result<(Plan, KeyIndex), Unfetched>> {
    if catalogs.table(table).is_none() {
        return Ok(Err(Unfetched::Gone));
    }
    let checked = planner.check_names_for(Some(table));
    match checked.and_then(|()| open_unchanged(table, planner, catalogs)) {
        Ok(None) => Ok(Err(Unfetched::Gone)),
        Ok(Some(opened)) => {
            let index = relation::key_index(table)?.filter(|_| opened.plan.key.is_some());
            Ok(index.map(|index| (opened.plan, index)).ok_or(Unfetched::Lost))
        }
        // The rules have stopped fitting since the event. The stream has yet to get there, and what
        // comes before must be delivered.
        Err(error)
            if matches!(error.report().scope, Scope::Rule | Scope::Table(_))
                && error.report().state != SqlState::INSUFFICIENT_PRIVILEGE =>
        {
            Ok(Err(Unfetched::Lost))
        }
        Err(error) => Err(error),
    }
}
