//! What `walfeed verify` needs to read the selected rows with queries of its own, and so without the
//! stream's encoders.

use walfeed_core::options::Partitions;
use walfeed_core::plan::mask;
use walfeed_core::{Action, Buffer, Error, Result, Scope, SqlState};

use super::arguments::{self, Rights};
use crate::format::native::{Native, Template, table};
use crate::format::{Format, Tag};
use crate::pg::catalog::{self, Catalogs, TableEntry};
use crate::pg::charset::Charset;
use crate::pg::guard;
use crate::pg::row::Draft;
use crate::pg::sql::{Call, Output, RowSource, Scan, commits, privileges};
use crate::plan::{KeyFile, Planner, filter_as_query};

type Record = Vec<Option<Vec<u8>>>;

/// `walfeed.selected_rows`: each selected table or partition, with the name that it is sent under, its
/// `relation` event and a condition for its rows. Or else with what is wrong with its rules.
pub struct SelectedRows(std::vec::IntoIter<Record>);

impl RowSource for SelectedRows {
    fn start(call: &Call, arguments: &[Option<Vec<u8>>], catalogs: Catalogs) -> Result<Self> {
        let (mut options, mut planner) = arguments::read(arguments, Rights::Caller, catalogs)?;
        planner.check_names()?;
        options.relations = true;
        let (charset, mut rows) = (&planner.charset, Vec::new());
        let format = Native::new(&options, charset.clone());
        for entry in Catalogs::NOW.logged_tables() {
            guard::check_for_interrupts();
            let lineage = Catalogs::NOW.lineage(entry.oid);
            let Some(selected) = planner.select(&lineage, catalogs) else { continue };
            if entry.is_partitioned && options.selection.partitions == Partitions::Leaf {
                continue;
            }
            let reported = &lineage[selected.level];
            let holder = catalog::qualified(&entry.schema_name, &entry.name);
            let mut row = vec![Some(reported.schema_name.clone()), Some(reported.name.clone())];
            row.push((!entry.is_partitioned).then_some(holder));
            match call.attempt(|| describe(&lineage, &planner, &format, catalogs))? {
                Ok([relation, condition]) => row.extend([Some(relation), Some(condition), None]),
                Err(error) if matches!(error.report().scope, Scope::Table(_)) => {
                    row.extend([None, None, Some(charset.encode_lossy(&error.report().message))])
                }
                Err(error) => return Err(error),
            }
            rows.push(row);
        }
        Ok(Self(rows.into_iter()))
    }

    fn next(&mut self, _: &mut Scan) -> Result<Option<Output<'_>>> {
        Ok(self.0.next().map(Output::Record))
    }
}

fn describe(
    lineage: &[TableEntry],
    planner: &Planner,
    format: &Native,
    catalogs: Catalogs,
) -> Result<[Vec<u8>; 2]> {
    let plan = planner.plan(&Draft::new(lineage[0].oid), lineage, catalogs)?;
    let (Some(plan), Some(selected)) = (plan, planner.select(lineage, catalogs)) else {
        return Err(Error::new(SqlState::SERIALIZATION_FAILURE, "the selection has just changed"));
    };
    let (template, charset) = (Template::default(), &planner.charset);
    let description = format.description(&plan, &template).expect("relations are on");
    let relation = Buffer::collect(|out| table::relation(out, &Tag::default(), description));
    // The publications' filters come first, and are deparsed already.
    let written = selected.filters();
    let published = &plan.filters.all[..plan.filters.all.len() - written.len()];
    let published = published.iter().filter(|filter| filter.actions.has(Action::Read));
    let mut tests: Vec<_> = published.map(|filter| charset.encode_lossy(&filter.sql)).collect();
    let oids: Vec<_> = selected.lineage.iter().map(|table| table.oid).collect();
    for sql in written {
        tests.push(filter_as_query(sql, &oids, charset)?);
    }
    tests.push(b"true".into());
    Ok([relation.to_vec(), tests.join(&b" AND "[..])])
}

/// `walfeed.mask`: a value's text as the mask `hash` or `last4` gives it.
pub fn mask(call: &Call) -> Result<Option<Vec<u8>>> {
    thread_local! {
        static KEY_FILE: KeyFile = KeyFile::default();
    }
    let arguments = call.arguments()?;
    let [Some(value), Some(method), Some(encoding)] = &arguments[..] else { return Ok(None) };
    let charset =
        if encoding.is_empty() { Charset::of_database() } else { Charset::declared(encoding)? };
    let text = charset.decode(value).map_err(|_| charset.invalid("a masked value"))?;
    if method == b"last4" {
        return Ok(Some(charset.encode_lossy(&mask::last_four(&text))));
    }
    if !privileges::may_replicate() {
        let message = "permission denied to use the mask \"hash\"";
        return Err(Error::new(SqlState::INSUFFICIENT_PRIVILEGE, message).hint(
            "Whoever can hash values of their choice can undo the mask. Use a role with REPLICATION.",
        ));
    }
    let key = KEY_FILE.with(KeyFile::get)?;
    let quoted = Buffer::collect(|out| mask::hash(out, &text, &key));
    Ok(Some(quoted[1..quoted.len() - 1].to_vec()))
}

/// `walfeed.visible_position`: a position past all visible commits, which a stream will reach without
/// further writes. If asked to, it first waits until every commit in the log is visible.
pub fn visible_position(call: &Call) -> Result<Option<Vec<u8>>> {
    if call.arguments()?[0].as_deref() == Some(b"t") {
        commits::await_visibility();
    }
    Ok(Some(commits::flush_visible().to_string().into()))
}
