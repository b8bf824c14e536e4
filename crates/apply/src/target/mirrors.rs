//! `walfeed_apply.mirrors`: the constraints, indexes and partitions that the target has just as the source
//! does, as after `pg_dump`. They follow the source's. Those that are the target's own are left alone.
//!
//! A constraint or an index goes as soon as the source's catalogs lack it. That may be ahead of the stream,
//! which does no harm, since it only admits more rows. Partitions go by events; see `partitions`.

use std::collections::{HashMap, HashSet};

use walfeed_client::error::{Error, Result, one_line};
use walfeed_client::event::TableName;
use walfeed_client::pq::Rows;

use super::catalog::with_plain_settings;
use super::state::Target;

const UNDEFINED_FUNCTION: &str = "42883";

/// Each object's kind, its table or domain, its name and its definition; its OID; and what is needed to
/// store it or to drop it. Foreign keys come first, since they depend on unique indexes. `@wanted` picks those whose definition is wanted.
const OBJECTS: &str = "
    SELECT 'constraint', coalesce(nullif(conrelid, 0)::regclass::text, contypid::regtype::text), conname,
        CASE WHEN oid @wanted THEN pg_get_constraintdef(oid) END, oid, conrelid, contypid, confrelid,
        format('ALTER %s DROP CONSTRAINT IF EXISTS %I',
               coalesce('TABLE ' || nullif(conrelid, 0)::regclass, 'DOMAIN ' || contypid::regtype), conname),
        contype <> 'f'
    FROM pg_constraint WHERE contype IN ('c', 'f', 'u', 'x') AND conislocal AND conparentid = 0 AND oid >= 16384
        AND connamespace <> coalesce(to_regnamespace('walfeed_apply'), 0)
    UNION ALL
    SELECT 'index', indrelid::regclass::text, relname, CASE WHEN indexrelid @wanted THEN pg_get_indexdef(indexrelid) END,
        indexrelid, indrelid, 0, 0,
        'DROP INDEX IF EXISTS ' || indexrelid::regclass, true
    FROM pg_index JOIN pg_class c ON c.oid = indexrelid
    WHERE indexrelid >= 16384 AND NOT (relispartition OR indisprimary) AND relpersistence = 'p'
        AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'i')
    UNION ALL
    SELECT 'partition', oid::regclass::text, '',
        CASE WHEN oid @wanted THEN concat_ws(' ', pg_get_expr(relpartbound, 0), pg_get_partkeydef(oid),
            (SELECT inhparent::regclass FROM pg_inherits WHERE inhrelid = oid AND relispartition)) END,
        oid, oid, 0, 0, '', true
    FROM pg_class WHERE relkind = 'p' OR relkind = 'r' AND relispartition
    ORDER BY 10";

/// The tables and domains that only this source feeds, with the tables' partitions and ancestors.
const OWN: &str = "
    WITH own AS (
        SELECT to_regclass(format('%I.%I', schema_name, table_name)) AS oid FROM walfeed_apply.tables
        WHERE state <> 'unselected' GROUP BY schema_name, table_name HAVING bool_and(origin = $1))
    SELECT oid::oid FROM own
    UNION SELECT relid FROM own, pg_partition_tree(oid) UNION SELECT relid FROM own, pg_partition_ancestors(oid)
    UNION SELECT to_regtype(format('%I.%I', definition #>> '{name,0}', definition #>> '{name,1}'))
    FROM walfeed_apply.types GROUP BY definition #>> '{name,0}', definition #>> '{name,1}' HAVING bool_and(origin = $1)";

/// An error that may have come from a constraint or an index, with its table.
pub struct Obstacle(pub Error, pub Option<TableName>);

impl Target<'_> {
    /// Notes what both databases have, and drops what the source has dropped since. What the source has
    /// created again is dropped only if it was the `obstacle`.
    pub fn follow_mirrors(&mut self, obstacle: Option<&Obstacle>) -> Result<()> {
        if !self.policy.follows_ddl {
            return Ok(());
        }
        let origin = self.metadata.origin.clone();
        let ours = with_plain_settings(&mut self.session, |session| {
            session.sql()?.execute(&OBJECTS.replace("@wanted", "> 0"))
        })?;
        let stored = self.session.sql()?.query(
            "SELECT kind, relation::oid, domain::oid, name, source_id FROM walfeed_apply.mirrors WHERE origin = $1",
            &[&origin],
        )?;
        let stored: HashMap<[&str; 4], _> =
            stored.iter().map(|row| (row.texts(), row.texts::<5>()[4])).collect();
        self.has_mirrors = !stored.is_empty();
        let Some(theirs) = self.source_objects(&ours, &stored)? else { return Ok(()) };
        let by_name: HashMap<[&str; 4], _> =
            theirs.iter().map(|row| (row.texts(), row.texts::<5>()[4])).collect();
        let alive: HashSet<_> = theirs
            .iter()
            .map(|row| row.texts())
            .map(|[kind, .., id]: [&str; 5]| (kind, id))
            .collect();
        let (own, suspect) = (self.session.column(OWN, &[&origin])?, self.suspect_table(obstacle)?);
        let (own, mut found): (HashSet<_>, _) =
            (own.iter().map(String::as_str).collect(), Vec::new());
        for row in ours.iter() {
            let [kind, owner, name, _, _, relation, domain, referenced, drop] = row.texts();
            let twin = by_name.get(&row.texts()).copied();
            let source_id = match stored.get(&[kind, relation, domain, name]) {
                Some(id) if alive.contains(&(kind, id)) => continue,
                // Its events say what becomes of it. A namesake may be a later table.
                Some(_) if kind == "partition" => continue,
                Some(_) => {
                    let is_obstacle = suspect.as_deref() == Some(relation)
                        || obstacle.is_some_and(|Obstacle(error, _)| error.message.contains(name));
                    if (twin.is_none() || is_obstacle)
                        && [relation, domain, referenced].iter().any(|oid| own.contains(oid))
                    {
                        self.drop_mirror(&format!("{kind} \"{name}\" of {owner}"), drop)?;
                    }
                    continue;
                }
                None => twin,
            };
            found.extend(source_id.map(|id| [kind, relation, domain, name, id]));
        }
        self.has_mirrors |= !found.is_empty();
        self.store_mirrors(&found)?;
        self.forget_dropped_mirrors(&ours, &stored)
    }

    /// For a new slot, which has missed the events.
    pub fn forget_mirrored_partitions(&mut self) -> Result<()> {
        let forget = "DELETE FROM walfeed_apply.mirrors WHERE origin = $1 AND kind = 'partition'";
        self.session.sql()?.query(forget, &[&self.metadata.origin]).map(drop)
    }

    /// `None` if the target has nothing to compare, or the source is busy. Deparsing waits for a
    /// migration's locks, and fails on what that drops, so it is done only for the new namesakes of ours.
    fn source_objects(
        &mut self,
        ours: &Rows,
        stored: &HashMap<[&str; 4], &str>,
    ) -> Result<Option<Rows>> {
        let names: HashSet<[&str; 3]> = ours.iter().map(|row| row.texts()).collect();
        if names.is_empty() {
            return Ok(None);
        }
        let listed = self.source.connection()?.execute(&OBJECTS.replace("@wanted", "= 0"))?;
        let known: HashSet<_> = stored.iter().map(|([kind, ..], id)| (*kind, *id)).collect();
        let is_new = |&[kind, owner, name, _, id]: &[&str; 5]| {
            names.contains(&[kind, owner, name]) && !known.contains(&(kind, id))
        };
        let wanted: Vec<_> =
            listed.iter().map(|row| row.texts()).filter(is_new).map(|[.., id]| id).collect();
        if wanted.is_empty() {
            return Ok(Some(listed));
        }
        self.source.unless_locked(
            &OBJECTS.replace("@wanted", &format!("= ANY ('{{{}}}'::oid[])", wanted.join(","))),
        )
    }

    /// A constraint or an index on a column of an old type fails for want of an operator, in a message
    /// that does not name it.
    fn suspect_table(&mut self, obstacle: Option<&Obstacle>) -> Result<Option<String>> {
        match obstacle {
            Some(Obstacle(error, Some(table))) if error.is(UNDEFINED_FUNCTION) => {
                Ok(self.session.column("SELECT to_regclass($1)::oid", &[&table.sql()])?.pop())
            }
            _ => Ok(None),
        }
    }

    fn drop_mirror(&mut self, subject: &str, statement: &str) -> Result<()> {
        if self.session.attempt(statement)?.is_some() {
            self.session.control().info(one_line(&format!("dropped {subject}, as the source has")));
        }
        Ok(())
    }

    /// Each is a kind, a relation, a domain, a name and the source's OID.
    pub(super) fn store_mirrors(&mut self, mirrors: &[[&str; 5]]) -> Result<()> {
        let store = "
            INSERT INTO walfeed_apply.mirrors
            SELECT $1, it ->> 0, (it ->> 1)::oid, (it ->> 2)::oid, it ->> 3, (it ->> 4)::oid FROM json_array_elements($2) AS it
            ON CONFLICT (origin, kind, relation, domain, name) DO UPDATE SET source_id = excluded.source_id";
        self.session
            .sql()?
            .query(store, &[&self.metadata.origin, &serde_json::json!(mirrors).to_string()])
            .map(drop)
    }

    /// A table that was detached stays known for as long as it exists, since it may be attached again.
    fn forget_dropped_mirrors(
        &mut self,
        ours: &Rows,
        stored: &HashMap<[&str; 4], &str>,
    ) -> Result<()> {
        let keys = ours
            .iter()
            .map(|row| row.texts())
            .map(|[kind, _, name, _, _, relation, domain]| [kind, relation, domain, name]);
        let present: HashSet<_> = keys.collect();
        let gone: Vec<_> = stored.keys().filter(|key| !present.contains(*key)).collect();
        let forget = "
            DELETE FROM walfeed_apply.mirrors USING json_array_elements($2) AS it
            WHERE (origin, kind, relation, domain, name) = ($1, it ->> 0, (it ->> 1)::oid, (it ->> 2)::oid, it ->> 3)
            AND NOT (kind = 'partition' AND EXISTS (SELECT FROM pg_class WHERE oid = relation))";
        self.session
            .sql()?
            .query(forget, &[&self.metadata.origin, &serde_json::json!(gone).to_string()])
            .map(drop)
    }
}
