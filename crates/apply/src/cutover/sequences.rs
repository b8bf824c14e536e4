//! Sequences, which logical decoding leaves out.

use std::collections::HashMap;

use walfeed_client::error::{Error, Result, one_line};

use crate::copy::Copy;

const OUT_OF_RANGE: &str = "22003";

/// The options of the row `s` of `pg_sequence`, but for its type.
pub const OPTIONS: &str = "
    format('INCREMENT %s MINVALUE %s MAXVALUE %s START %s %s', (s).seqincrement, (s).seqmin, (s).seqmax, (s).seqstart,
           CASE WHEN (s).seqcycle THEN 'CYCLE' ELSE 'NO CYCLE' END)";

/// Each with the column that owns it, its definition, whether it counts upwards, and that column's table.
const SEQUENCES: &str = "
    SELECT c.oid::regclass, attrelid::regclass || '.' || quote_ident(attname),
        'AS ' || seqtypid::regtype || ' ' || @options, seqincrement > 0, attrelid
    FROM pg_sequence s JOIN pg_class c ON c.oid = seqrelid
    LEFT JOIN pg_depend ON classid = 'pg_class'::regclass AND objid = c.oid AND deptype IN ('a', 'i')
    LEFT JOIN pg_attribute ON (attrelid, attnum) = (refobjid, refobjsubid)
    WHERE relpersistence <> 't' ORDER BY c.oid::regclass::text";

/// Whether all that a sequence has numbered came from this source: the rows of the table `$2`, or without
/// one, of any table.
const IS_OURS: &str = "
    SELECT bool_and(origin = $1) FROM walfeed_apply.tables
    WHERE $2 = '' OR state <> 'unselected' AND to_regclass(format('%I.%I', schema_name, table_name))::oid::text = $2";

pub struct Value {
    pub sequence: String,
    pub value: i64,
}

/// Also returns a statement for each that has another definition in the target. A column's sequence goes
/// by that column, since `apply` follows the rename of a table and not that of a sequence.
pub fn set(copy: &mut Copy) -> Result<(Vec<Value>, Vec<String>)> {
    let query = SEQUENCES.replace("@options", OPTIONS);
    let (theirs, ours) = (copy.source.execute(&query)?, copy.target.execute(&query)?);
    let index = |column| {
        HashMap::<_, _>::from_iter(theirs.iter().filter_map(|row| Some((row.get(column)?, row))))
    };
    let (by_name, by_column, mut set, mut unlike) = (index(0), index(1), Vec::new(), Vec::new());
    for row in ours.iter() {
        let Some(twin) =
            row.get(1).and_then(|it| by_column.get(it)).or_else(|| by_name.get(row.get(0)?))
        else {
            continue;
        };
        let ([name, _, wanted], [own, _, definition, _, table]) = (twin.texts(), row.texts());
        let explain = |error: Error| {
            let error = error.about(one_line(&format!("could not set sequence {own}")));
            error.further_hint(
                "The role needs SELECT on it in both databases, and UPDATE in the target.",
            )
        };
        let state = copy
            .source
            .execute(&format!("SELECT last_value, is_called FROM {name}"))
            .map_err(explain)?;
        let ([text, is_called], value) = (state.one()?.texts(), state.one()?.parse::<i64>(0)?);
        let before = copy
            .target
            .execute(&format!("SELECT last_value, is_called FROM {own}"))
            .map_err(explain)?;
        let (was_called, before) = (before.one()?.is_true(1), before.one()?.parse::<i64>(0)?);
        if wanted != definition {
            unlike.push(format!("ALTER SEQUENCE {own} {wanted} RESTART {value};"));
        }
        let is_ahead = match before == value {
            true => was_called && is_called == "f",
            false => (before > value) == row.is_true(3),
        };
        if is_ahead && !copy.target.query(IS_OURS, &[&copy.origin, table])?.one()?.is_true(0) {
            let note = format!(
                "sequence {own} stays at {before}, past the source's {value}: it numbers other rows too"
            );
            copy.control().warn(one_line(&note));
            continue;
        }
        match copy.target.query("SELECT setval($1, $2, $3)", &[own, text, is_called]) {
            Err(error) if error.is(OUT_OF_RANGE) && wanted != definition => {}
            outcome => {
                set.push(outcome.map(|_| Value { sequence: own.into(), value }).map_err(explain)?)
            }
        }
    }
    Ok((set, unlike))
}
