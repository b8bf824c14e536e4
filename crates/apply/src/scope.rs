//! Which of the selected tables hold users' data. As for `pg_dump`, an extension's table does so only if
//! it is a configuration table.

use walfeed_client::error::Result;
use walfeed_client::event::TableName;
use walfeed_client::pq::Connection;

pub const METADATA_SCHEMA: &str = "walfeed_apply";

/// For the option `exclude-tables`, each with a query that tells whether the source can have any.
/// The source has our metadata if it is a target itself.
pub const EXCLUSIONS: [(&str, &str); 2] = [
    ("walfeed_apply.*", "SELECT FROM pg_catalog.pg_namespace WHERE nspname = 'walfeed_apply'"),
    (
        "repack.log_*, repack.table_*",
        "SELECT FROM pg_catalog.pg_extension WHERE extname = 'pg_repack'",
    ),
];

/// Whether it is one of [`EXCLUSIONS`], which the source may have got since the start.
pub fn is_excluded(TableName { schema, table }: &TableName) -> bool {
    let is_scratch =
        |prefix| table.strip_prefix(prefix).is_some_and(|oid| oid.parse::<u32>().is_ok());
    schema == METADATA_SCHEMA
        || schema == "repack" && ["log_", "table_"].into_iter().any(is_scratch)
}

/// The extension whose table is not copied, unless the user asks for it by name: the table is not for
/// users' rows, or the target lacks the extension.
pub fn extension_to_skip(
    source: &mut Connection,
    target: &mut Connection,
    name: &TableName,
) -> Result<Option<String>> {
    let query = "
        SELECT extname, c.oid = ANY (extconfig)
        FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
        LEFT JOIN pg_depend ON classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e'
        LEFT JOIN pg_extension e ON e.oid = refobjid WHERE nspname = $1 AND relname = $2";
    let names = [&*name.schema, &*name.table];
    if let Some(present) = target.query(query, &names)?.iter().next() {
        return Ok(present.get(0).filter(|_| !present.is_true(1)).map(String::from));
    }
    Ok(source.query(query, &names)?.iter().next().and_then(|row| row.get(0)).map(String::from))
}
