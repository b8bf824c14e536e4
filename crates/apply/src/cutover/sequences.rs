//! Sequences, which logical decoding leaves out.

use std::collections::HashMap;

use walfeed_client::error::{Error, Result, one_line};

use crate::copy::Copy;

/// Each with the column that owns it, and whether it counts upwards.
const SEQUENCES: &str = "
    SELECT c.oid::regclass, attrelid::regclass || '.' || quote_ident(attname), seqincrement > 0
    FROM pg_sequence JOIN pg_class c ON c.oid = seqrelid
    LEFT JOIN pg_depend ON classid = 'pg_class'::regclass AND objid = c.oid AND deptype IN ('a', 'i')
    LEFT JOIN pg_attribute ON (attrelid, attnum) = (refobjid, refobjsubid)
    WHERE relpersistence <> 't' ORDER BY c.oid::regclass::text";

/// A column's sequence goes by that column, since `apply` follows the rename of a table and not that of
/// a sequence.
pub fn set(copy: &mut Copy) -> Result<Vec<(String, i64)>> {
    let (theirs, ours) = (copy.source.execute(SEQUENCES)?, copy.target.execute(SEQUENCES)?);
    let index = |column| {
        HashMap::<_, _>::from_iter(theirs.iter().filter_map(|row| Some((row.get(column)?, row))))
    };
    let (by_name, by_column, mut set) = (index(0), index(1), Vec::new());
    for row in ours.iter() {
        let Some(twin) =
            row.get(1).and_then(|it| by_column.get(it)).or_else(|| by_name.get(row.get(0)?))
        else {
            continue;
        };
        let ([name], [own]) = (twin.texts(), row.texts());
        let explain = |error: Error| {
            let error = error.about(one_line(&format!("could not set sequence {own}")));
            error.further_hint("The role needs SELECT on it in both databases, and UPDATE in the target. Its range must hold the source's value.")
        };
        let state = copy
            .source
            .execute(&format!("SELECT last_value, is_called FROM {name}"))
            .map_err(explain)?;
        let ([value, is_called], number) = (state.one()?.texts(), state.one()?.parse::<i64>(0)?);
        let statement = format!("SELECT last_value, setval($1, $2, $3) FROM {own}");
        let before: i64 = copy
            .target
            .query(&statement, &[own, value, is_called])
            .map_err(explain)?
            .one()?
            .parse(0)?;
        if before != number && (before > number) == row.is_true(2) {
            copy.control().warn(one_line(&format!(
                "sequence {own} was already at {before} in the target, and has gone back"
            )));
        }
        set.push((own.into(), number));
    }
    Ok(set)
}
