//! `walfeed.check_options`: what a reader with these options would get, and what would stop it.

use std::collections::BTreeMap;

use walfeed_core::options::{FilterMode, Partitions};
use walfeed_core::plan::filters::RowFilter;
use walfeed_core::{Action, Error, Identity, Oid, Result, TableName};

use super::arguments::{self, Rights};
use crate::pg::catalog::{self, Catalogs, relation};
use crate::pg::charset::Charset;
use crate::pg::guard;
use crate::pg::row::Draft;
use crate::pg::sql::{Call, Output, RowSource, Scan};
use crate::plan::Plan;

pub struct CheckOptions {
    /// By the reported name; a problem that is no table's has none.
    rows: std::collections::btree_map::IntoIter<Option<TableName>, Findings>,
    charset: Charset,
}

#[derive(Default)]
struct Findings {
    columns: Option<Vec<String>>,
    filters: Vec<String>,
    problems: Vec<String>,
}

impl Findings {
    fn add(&mut self, problem: String) {
        if !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
    }
}

fn explain(error: &Error) -> String {
    let report = error.report();
    report.hint.iter().fold(report.message.clone(), |message, hint| format!("{message}. {hint}"))
}

impl RowSource for CheckOptions {
    fn start(call: &Call, arguments: &[Option<Vec<u8>>], catalogs: Catalogs) -> Result<Self> {
        let (options, mut planner) = arguments::read(arguments, Rights::Caller, catalogs)?;
        let mut rows = BTreeMap::<_, Findings>::new();
        for (pattern, error) in planner.name_problems(call)? {
            rows.entry(pattern.exact_name()).or_default().add(explain(&error));
        }
        if options.ddl && !catalog::event_trigger_is_on(b"walfeed_ddl_end") {
            let problem = "DDL capture is off, so no ddl event will come. Run SELECT walfeed.capture_ddl(true).";
            rows.entry(None).or_default().add(problem.into());
        }
        for entry in Catalogs::NOW.logged_tables() {
            guard::check_for_interrupts();
            let lineage = Catalogs::NOW.lineage(entry.oid);
            let Some(selected) = planner.select(&lineage, catalogs) else { continue };
            if entry.is_partitioned && options.selection.partitions == Partitions::Leaf {
                continue;
            }
            let findings = rows.entry(Some(selected.reported().name.clone())).or_default();
            let examined = call.attempt(|| {
                let plan = planner.plan(&Draft::new(entry.oid), &lineage, catalogs)?;
                plan.map_or(Ok(()), |plan| {
                    let table = (!entry.is_partitioned).then_some(entry.oid);
                    // `walfeed apply` can find a row by its old values.
                    examine(findings, &plan, table, !(options.apply_details && plan.has_old_row))
                })
            });
            if let Err(error) = examined? {
                findings.add(explain(&error));
            }
        }
        Ok(Self { rows: rows.into_iter(), charset: planner.charset })
    }

    fn next(&mut self, _: &mut Scan) -> Result<Option<Output<'_>>> {
        let Some((name, Findings { columns, filters, problems })) = self.rows.next() else {
            return Ok(None);
        };
        let encode = |text: &str| self.charset.encode_lossy(text);
        let quote =
            |column: &String| format!("\"{}\"", column.replace('\\', "\\\\").replace('"', "\\\""));
        let columns = columns.map(|columns| {
            format!("{{{}}}", columns.iter().map(quote).collect::<Vec<_>>().join(","))
        });
        let filter = if filters.len() > 1 {
            format!("({})", filters.join(") AND ("))
        } else {
            filters.concat()
        };
        let unless_empty = |text: String| (!text.is_empty()).then(|| encode(&text));
        Ok(Some(Output::Record(vec![
            name.map(|name| catalog::qualified(&encode(&name.schema), &encode(&name.table))),
            columns.as_deref().map(encode),
            unless_empty(filter),
            unless_empty(problems.join("\n")),
        ])))
    }
}

fn lack_of_key(plan: &Plan, table: Oid) -> Result<String> {
    let cure = match relation::identity(table)? {
        Identity::Nothing | Identity::Full { primary_key: None } => {
            "Give it a primary key that is not deferrable, or REPLICA IDENTITY USING INDEX"
        }
        _ if plan.reported.oid != table => {
            "Its own is not unique across the table that it is sent under, or is not published. Use partitions=leaf"
        }
        _ => {
            "Its own is not published, or is not unique across its children. Publish it, use partitions=root"
        }
    };
    let name = &plan.filters.table;
    Ok(format!(
        "updates and deletes of table {name} will have no key. {cure}, or set actions=insert,truncate."
    ))
}

/// `table` is the table itself, unless it is partitioned and so has no changes of its own.
fn examine(
    findings: &mut Findings,
    plan: &Plan,
    table: Option<Oid>,
    needs_key: bool,
) -> Result<()> {
    if findings.columns.is_none() {
        findings.columns =
            Some(plan.columns.iter().map(|column| column.name.to_string()).collect());
        let filters = plan.filters.all.iter().filter(|filter| filter.actions.has(Action::Read));
        findings.filters = filters.map(|filter| filter.sql.clone()).collect();
    }
    plan.warnings.iter().for_each(|warning| findings.add(explain(warning)));
    let Some(table) = table else { return Ok(()) };
    if needs_key
        && plan.key.is_none()
        && (plan.actions.has(Action::Update) || plan.actions.has(Action::Delete))
    {
        findings.add(lack_of_key(plan, table)?);
    }
    let toastable = relation::toastable_columns(table)?;
    let may_toast = |source: usize| toastable.contains(&source);
    for action in [Action::Update, Action::Delete] {
        let applies = |filter: &&RowFilter| plan.actions.and(filter.actions).has(action);
        for filter in plan.filters.all.iter().filter(applies).filter(|each| !each.inputs.is_empty())
        {
            if !filter.in_identity && plan.filters.mode == FilterMode::Exact {
                findings.add(explain(&plan.filters.outside_identity(filter)));
            }
            if action == Action::Delete || plan.has_old_row {
                continue;
            }
            let name = &plan.filters.table;
            if !filter.in_identity && filter.inputs.iter().any(|input| may_toast(input.index())) {
                findings.add(format!(
                    "the filter for table {name} reads a column that can be TOASTed, and an update that leaves such \
                     a value alone stops the reader. Set REPLICA IDENTITY FULL on the table."
                ));
            }
            if plan.columns.iter().any(|column| !column.in_key && may_toast(column.source)) {
                findings.add(format!(
                    "a row of table {name} that enters the filter may come with large (TOAST) values in \"unchanged\". \
                     Fetch such a row, or set REPLICA IDENTITY FULL on the table."
                ));
            }
        }
    }
    Ok(())
}
