//! The target database: its tables and types, and the ledger of what this source has put there.

mod columns;
mod composites;
mod labels;
mod layout;
mod ledger;
mod sharing;
mod succession;
mod tables;
mod types;

use std::time::{Duration, Instant};

pub use layout::{Layout, TargetColumn};
pub use ledger::{LEDGER_SCHEMA, State};

use super::Arguments;
use super::events::Name;
use super::link::Link;
use super::upstream::Upstream;
use crate::error::{Error, Result};
use crate::lsn::Lsn;
use crate::pq::{Connection, OBJECT_IN_USE, literal};
use crate::reader::Source;
use crate::stop;
use crate::wait::Wait;
use composites::Composite;
use ledger::Ledger;

const INSUFFICIENT_PRIVILEGE: &str = "42501";
/// The server process of a command that was killed keeps the origin until it notices.
const WAIT_FOR_ORIGIN: Duration = Duration::from_secs(10);

/// Every statement finds its rows by their keys, however many the planner expects. A position is
/// confirmed as soon as its commit returns, so the commit must have been flushed by then.
const SETTINGS: &str = "
    SET enable_seqscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off;
    SET enable_bitmapscan = off; SET jit = off; SET plan_cache_mode = force_generic_plan;
    SET DateStyle = ISO; SET IntervalStyle = postgres; SET extra_float_digits = 1;
    SET array_nulls = on; SET xmloption = content; SET client_min_messages = warning;
    SET row_security = off;
    SELECT set_config('synchronous_commit', 'local', false)
    WHERE current_setting('synchronous_commit') = 'off'";

pub struct Target<'a> {
    pub link: Link,
    pub ledger: Ledger,
    pub upstream: Upstream<'a>,
    follows_ddl: bool,
    ignores_missing_names: bool,
    /// A table that was created for rows that came before any `ddl` event, as those of CREATE TABLE
    /// AS do. It takes inserts, but needs a reload unless that event follows.
    pub newborn: Option<u32>,
    /// The source's, as last compared with the target's. `None` if others may now be in use.
    composites: Option<Vec<Composite>>,
}

impl<'a> Target<'a> {
    pub fn open(
        mut connection: Connection,
        arguments: &'a Arguments,
        source: &Source,
    ) -> Result<Self> {
        let mut upstream = Upstream::new(&arguments.reader);
        refuse_same_database(&mut connection, upstream.connection()?)?;
        configure(&mut connection, upstream.connection()?)?;
        let origin = ledger::origin_name(source.system, &source.slot);
        // Before the origin is made, so that a refusal leaves none.
        let mut link = Link::new(connection);
        if ledger::exists(&mut link)? {
            succession::settle(&mut link, &mut upstream, source)?;
        }
        let mut connection = link.finish()?;
        take_origin(&mut connection, &origin)?;
        let mut link = Link::new(connection);
        let ledger = Ledger::read(&mut link, origin)?;
        let follows_ddl = arguments.reader.is_on("ddl");
        let ignores_missing_names = super::has_value(&arguments.reader, "missing-names", "ignore");
        Ok(Self {
            link,
            ledger,
            upstream,
            follows_ddl,
            ignores_missing_names,
            newborn: None,
            composites: None,
        })
    }

    /// Commits what has been done, with the position that it brings the copy to. That is stored even
    /// if nothing was done, since the slot will follow it, and a slot found past it shows a gap.
    pub fn commit(&mut self, timeline: u32, position: Lsn, time: &str) -> Result<()> {
        if !self.link.has_work() && position == self.ledger.position {
            return Ok(());
        }
        let store = self.ledger.store_position(timeline, position);
        // Deferred checks come first: from PostgreSQL 16, an abort advances the origin too.
        self.link.commit(&format!(
            "SET CONSTRAINTS ALL IMMEDIATE; {store};
             SELECT pg_replication_origin_xact_setup('{position}', {})",
            literal(time)
        ))
    }

    /// Reads a name as SQL does, with `public` as the default schema.
    pub fn parse_name(&mut self, text: &str) -> Result<Name> {
        match &self.link.column("SELECT unnest(parse_ident($1))", &[text])?[..] {
            [table] => Ok(Name::new("public", table)),
            [schema, table] => Ok(Name::new(schema, table)),
            _ => Err(Error::new(format!("\"{text}\" is not the name of a table"))),
        }
    }
}

/// Each change would be applied to itself, and come round again.
fn refuse_same_database(target: &mut Connection, source: &mut Connection) -> Result<()> {
    let identity = "SELECT concat_ws(' ', extract(epoch FROM pg_postmaster_start_time()),
                                     current_setting('port'), current_database())";
    if target.execute(identity)?.one()?.get(0) == source.execute(identity)?.one()?.get(0) {
        return Err(Error::new("the target is the source database")
            .hint("Name another database with --target."));
    }
    Ok(())
}

fn configure(target: &mut Connection, source: &mut Connection) -> Result<()> {
    target.switch_off_timeouts()?;
    target.execute(SETTINGS)?;
    let money = source.execute("SHOW lc_monetary")?;
    // A role, a platform or a missing locale may forbid these, and the copy can do without.
    for (name, value) in [
        ("session_replication_role", "replica"),
        ("client_connection_check_interval", "1s"),
        ("lc_monetary", money.one()?.get(0).unwrap_or("C")),
    ] {
        match target.query("SELECT set_config($1, $2, false)", &[name, value]) {
            Err(error) if error.is_transient => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

/// One session at a time can hold an origin, so this also keeps a second command out.
fn take_origin(target: &mut Connection, origin: &str) -> Result<()> {
    let explain = |error: Error| {
        let hint = match error.is(INSUFFICIENT_PRIVILEGE) {
            true => "Use a superuser, or grant EXECUTE on the pg_replication_origin functions.",
            false => "Each source takes one origin, and has one walfeed apply at a time.",
        };
        let hint = error.hint.clone().unwrap_or(hint.into());
        error.hint(hint).about("could not use a replication origin on the target")
    };
    let create =
        "SELECT pg_replication_origin_create($1) WHERE pg_replication_origin_oid($1) IS NULL";
    target.query(create, &[origin]).map_err(explain)?;
    let _wait = Wait::begin("another session to release the target's replication origin");
    let start = Instant::now();
    loop {
        match target.query("SELECT pg_replication_origin_session_setup($1)", &[origin]) {
            Err(error) if error.is(OBJECT_IN_USE) && start.elapsed() < WAIT_FOR_ORIGIN => {
                stop::sleep(Duration::from_millis(20));
                stop::check()?;
            }
            outcome => return outcome.map(drop).map_err(explain),
        }
    }
}
