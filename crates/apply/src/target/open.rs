//! Prepares a new connection to the target: its settings, replication origin and metadata.

use std::rc::Rc;
use std::time::{Duration, Instant};

use walfeed_client::Client;
use walfeed_client::error::{Error, Result};
use walfeed_client::pq::{
    Connection, Database, INSUFFICIENT_PRIVILEGE, OBJECT_IN_USE, unless_refused,
};
use walfeed_client::selection::named_tables;
use walfeed_client::source::Source;

use super::known_types::KnownTypes;
use super::metadata::{self, Metadata};
use super::state::Target;
use super::upgrade;
use crate::schema::tables::Policy;
use crate::session::Session;
use crate::source::SourceQueries;

/// The backend of a client that was killed keeps the origin until it notices.
const ORIGIN_TIMEOUT: Duration = Duration::from_secs(10);

/// The planner's settings make every statement find its rows by an index, whatever it estimates.
const SETTINGS: &str = "
    SET enable_seqscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off;
    SET enable_bitmapscan = off; SET jit = off; SET plan_cache_mode = force_generic_plan;
    SET DateStyle = ISO; SET IntervalStyle = postgres; SET extra_float_digits = 1;
    SET array_nulls = on; SET xmloption = content; SET client_min_messages = warning;
    SET row_security = off";

impl<'a> Target<'a> {
    pub fn open(
        mut connection: Connection,
        database: Rc<Database>,
        client: &'a Client,
        source: &Source,
    ) -> Result<Self> {
        let mut queries = SourceQueries::new(client);
        refuse_same_database(&mut connection, queries.connection()?)?;
        configure(&mut connection, queries.connection()?)?;
        let origin = metadata::origin_name(source.system, &source.slot);
        // Before the origin is created, so that a refusal leaves none behind.
        let mut session = Session::new(connection);
        if metadata::exists(&mut session)? {
            upgrade::check(&mut session, &mut queries, source)?;
            upgrade::succeed_lost_slot(&mut session, &mut queries, source, &client.settings)?;
        }
        let mut connection = session.finish()?;
        take_origin(&mut connection, &origin, client.settings.standby)?;
        let mut session = Session::new(connection);
        let metadata = Metadata::read(&mut session, origin)?;
        let types = KnownTypes::read(&mut session, &metadata.origin)?;
        let options = &client.settings.options;
        let policy = Policy {
            follows_ddl: options.is_on("ddl"),
            ignores_missing_names: options.is("missing-names", "ignore"),
            keeps_complete: client.settings.is_incremental(),
            has_definitions: options.is_on("apply-details"),
        };
        let (second_session, requests, created_before_ddl, skipped_extensions) = Default::default();
        let named =
            named_tables(options).into_iter().chain(client.settings.reloaded_tables()?).collect();
        Ok(Self {
            session,
            metadata,
            source: queries,
            policy,
            database,
            second_session,
            requests,
            created_before_ddl,
            types,
            hidden_types: Default::default(),
            has_mirrors: false,
            named,
            skipped_extensions,
        })
    }

    /// It has an origin of its own, since two sessions cannot share one. No slot's name has a dot.
    pub fn take_second_session(&mut self) -> Result<Session> {
        if let Some(session) = self.second_session.take() {
            return Ok(session);
        }
        let mut connection = self.database.connect()?;
        configure(&mut connection, self.source.connection()?)?;
        take_origin(
            &mut connection,
            &format!("{}.load", self.metadata.origin),
            self.source.client().settings.standby,
        )?;
        Ok(Session::new(connection))
    }

    pub fn put_second_session(&mut self, session: Session) {
        self.second_session = Some(session);
    }
}

/// Each change would be applied to its own table, and be decoded again.
pub(super) fn refuse_same_database(target: &mut Connection, source: &mut Connection) -> Result<()> {
    let identity = "SELECT concat_ws(' ', extract(epoch FROM pg_postmaster_start_time()),
                                     current_setting('port'), current_database())";
    if target.execute(identity)?.one()?.get(0) == source.execute(identity)?.one()?.get(0) {
        return Err(Error::new("the target is the source database")
            .hint("Name another database with [[target]]."));
    }
    Ok(())
}

fn configure(target: &mut Connection, source: &mut Connection) -> Result<()> {
    target.switch_off_timeouts()?;
    target.have_server_probe_us()?;
    target.execute(SETTINGS)?;
    let money = source.execute("SHOW lc_monetary")?;
    // A role, a platform or a missing locale may forbid these, and the copy can do without.
    for (name, value) in [
        ("session_replication_role", "replica"),
        ("client_connection_check_interval", "1s"),
        ("lc_monetary", money.one()?.get(0).unwrap_or("C")),
    ] {
        unless_refused(target.query("SELECT set_config($1, $2, false)", &[name, value]))?;
    }
    Ok(())
}

/// One session at a time can hold an origin, so this also keeps a second command out. If this one
/// `has_slot`, the other is frozen or cut off, and its session is ended.
fn take_origin(target: &mut Connection, origin: &str, has_slot: bool) -> Result<()> {
    let explain = |error: Error| {
        let hint = match error.is(INSUFFICIENT_PRIVILEGE) {
            true => "Use a superuser, or grant EXECUTE on the pg_replication_origin functions.",
            false => "Each source takes up to two origins, and has one walfeed apply at a time.",
        };
        let hint = error.hint.clone().unwrap_or(hint.into());
        error
            .hint(hint)
            .about("could not use a replication origin on the target")
            .taken_if(OBJECT_IN_USE)
    };
    let create =
        "SELECT pg_replication_origin_create($1) WHERE pg_replication_origin_oid($1) IS NULL";
    target.query(create, &[origin]).map_err(explain)?;
    let control = target.control().clone();
    let _wait = control.wait("another session to release the target's replication origin");
    let start = Instant::now();
    loop {
        match target.query("SELECT pg_replication_origin_session_setup($1)", &[origin]) {
            Err(error) if error.is(OBJECT_IN_USE) && start.elapsed() < ORIGIN_TIMEOUT => {
                // Only the error tells the holder's process id, as its last number in every language.
                let mut numbers = error.first_line().rsplit(|c: char| !c.is_ascii_digit());
                if let Some(pid) = numbers.find(|number| !number.is_empty()).filter(|_| has_slot) {
                    unless_refused(target.query("SELECT pg_terminate_backend($1, 500)", &[pid]))?;
                }
                control.stop.sleep(Duration::from_millis(20));
                control.stop.check()?;
            }
            outcome => return outcome.map(drop).map_err(explain),
        }
    }
}
