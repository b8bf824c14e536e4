//! Runs the incremental loads of one replication connection: follows the stream, and between its
//! units gives each load its turn.

mod job;
mod output;
mod steps;
mod stream;
mod throttle;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use job::Job;
use throttle::Throttle;
use walfeed_core::Lsn;

use super::chunks::Spare;
use super::options::Needs;
use super::retries::Retries;
use super::tables::Tables;
use super::{extension, options};
use crate::client::Client;
use crate::error::{Result, one_line};
use crate::event::TableName;
use crate::mutex::lock;
use crate::pq::Connection;
use crate::sink::Sink;
use crate::sink::entry::Reason;
use crate::source::Source;
use crate::status::TableCounts;

/// The least time between two listings of the selected tables.
const LISTING_INTERVAL: Duration = Duration::from_secs(10);
const COUNT_INTERVAL: Duration = Duration::from_millis(500);

/// A place between two units. The sink has been given all that commits before it.
#[derive(Clone, Copy)]
pub enum Boundary {
    Before {
        xid: u64,
        commit_lsn: Lsn,
    },
    /// The server has nothing to send just now.
    Pause(Lsn),
}

impl Boundary {
    fn position(self) -> Lsn {
        let (Self::Before { commit_lsn: position, .. } | Self::Pause(position)) = self;
        position
    }
}

pub struct Loader<'a> {
    client: &'a Client,
    tables: Tables,
    /// As [`crate::sink::LoadSink::KEEPS_COPY`].
    keeps_copy: bool,
    job: Option<Job>,
    /// The table of the last job, which goes first.
    last: Option<TableName>,
    /// No job begins until the stream has reached this, or before that time. A chunk that waited
    /// for a long backlog would only grow old, and one piece would keep its transaction open.
    not_before: (Lsn, Instant),
    /// No chunk has seen a commit from here on.
    read_until: Lsn,
    /// For the loads that await writers: an id that is later than theirs, once that is known.
    horizon: Option<u64>,
    retries: Retries,
    throttle: Throttle,
    spare: Spare,
    /// The options, as the arguments of a function.
    arguments: Arc<str>,
    next_listing: Instant,
    next_count: Instant,
    /// The tables whose rows are left out of the current transaction.
    skipped: Vec<TableName>,
    /// Whether the user has been told of loads, and not yet of their end.
    has_announced: bool,
}

impl<'a> Loader<'a> {
    /// `reloaded` are the tables that the user asks for.
    pub fn start<S: Sink>(
        client: &'a Client,
        sink: &mut S,
        reloaded: &[TableName],
        source: &Source,
    ) -> Result<Self> {
        let (settings, mut stored, now) = (&client.settings, sink.stored_loads()?, Instant::now());
        let (entries, digest) =
            (std::mem::take(&mut stored.entries), options::digest(&settings.options));
        let mut loader = Self {
            client,
            tables: Tables::new(entries, settings.is_incremental(), S::KEEPS_COPY, digest),
            keeps_copy: S::KEEPS_COPY,
            job: None,
            last: None,
            not_before: (source.wal_end, now),
            read_until: Lsn::default(),
            horizon: None,
            retries: Retries::new(&client.control),
            throttle: Throttle::new(settings.load_rate),
            spare: Spare::default(),
            arguments: settings.options.as_arguments().into(),
            next_listing: now,
            next_count: now,
            skipped: Vec::new(),
            has_announced: false,
        };
        loader.tables.sends_early = source.is_two_phase
            || ["streaming", "two-phase"].iter().any(|name| settings.options.is_on(name));
        loader.tables.reloads_renamed = settings.reloads_renamed;
        if loader.tables.keeps_complete {
            let selected = loader.selected_tables()?;
            loader.tables.compare(selected, &stored);
        }
        reloaded.iter().for_each(|name| loader.tables.request(name, Reason::Request));
        loader.hear_from(sink)?;
        if loader.tables.has_changes() || stored.are_all_outdated {
            sink.end_load_step(loader.tables.take_changes())?;
        }
        loader.announce();
        loader.count_tables(sink);
        Ok(loader)
    }

    pub fn needs(&self) -> Needs {
        Needs::new(
            &self.client.settings,
            self.tables.keeps_complete,
            self.keeps_copy || self.has_work(),
        )
    }

    pub fn has_work(&self) -> bool {
        self.work().next().is_some()
    }

    /// Between units. Returns whether it has nothing left to do, but for the tables that the source
    /// refuses.
    pub fn conclude(&mut self, reached: Lsn, sink: &mut impl Sink) -> Result<bool> {
        self.tables.reach(reached);
        self.hear_from(sink)?;
        let is_done = self.job.is_none()
            && reached >= self.read_until
            && self.work().all(|name| self.retries.is_refused(name));
        if is_done {
            self.learn_digests(sink)?;
        }
        Ok(is_done)
    }

    /// For the reader's status.
    pub fn count_tables(&mut self, sink: &impl Sink) {
        let now = Instant::now();
        if now < self.next_count {
            return;
        }
        self.next_count = now + COUNT_INTERVAL;
        let loading = self.work().filter(|name| !self.retries.is_refused(name)).count();
        let is_done = |name: &TableName| !self.tables.with_work.contains(name);
        let following = sink.count_copied(&is_done).unwrap_or_else(|| self.tables.count_complete());
        let stale = self.tables.with_work.len() - loading;
        *self.client.control.status.tables() = TableCounts { following, loading, stale };
    }

    /// Fails if a table is left to load.
    pub fn check(&self) -> Result<()> {
        self.retries.check(self.work())
    }

    /// Whether it would go on at once at a pause, so that the caller should not wait for the stream.
    pub fn is_busy(&self, reached: Lsn) -> bool {
        match &self.job {
            Some(job) => job.is_busy(reached, &self.throttle),
            None => !self.tables.with_work.is_empty() && self.may_begin(reached),
        }
    }

    /// Whether a table may come in one piece, so that each transaction must be looked through first.
    #[inline]
    pub fn looks_ahead(&self) -> bool {
        self.job.as_ref().is_some_and(Job::may_be_piece)
    }

    #[inline]
    pub fn take_turn(&mut self, boundary: Boundary, sink: &mut impl Sink) -> Result<()> {
        self.tables.reach(boundary.position());
        self.hear_from(sink)?;
        if self.job.is_some() || !self.tables.with_work.is_empty() {
            self.work_at(boundary, sink)?;
        } else if matches!(boundary, Boundary::Pause(_)) {
            self.rest(sink)?;
        }
        Ok(())
    }

    /// Between units: takes the sink's requests, and acts on all that the last unit changed.
    #[inline]
    fn hear_from(&mut self, sink: &mut impl Sink) -> Result<()> {
        sink.take_requests()?.iter().for_each(|name| self.tables.restart(name));
        while let Some(name) = self.tables.interrupted.pop_first() {
            self.job.take_if(|job| job.name == name);
            if self.awaits_writers(&name) {
                self.horizon = None;
            }
            self.not_before.1 = Instant::now();
            if self.tables.get(&name).is_some_and(|entry| entry.awaits_load_begin()) {
                sink.expect_load(&name)?;
            }
        }
        self.tell_of_settling(sink)
    }

    #[inline]
    fn tell_of_settling(&mut self, sink: &mut impl Sink) -> Result<()> {
        while let Some(name) = self.tables.settling_changed.pop_first() {
            sink.set_unsettled(&name, self.tables.unsettled.contains(&name))?;
            self.not_before.1 = Instant::now();
        }
        Ok(())
    }

    /// The tables that this run is to load. Without `snapshot=incremental`, a sink that keeps no
    /// copy gets only those that were asked for.
    fn work(&self) -> impl Iterator<Item = &TableName> {
        let loads_all = self.keeps_copy || self.client.settings.is_incremental();
        self.tables.with_work.iter().filter(move |name| {
            let load = || self.tables.load(name);
            loads_all
                || !self.tables.keeps_complete
                || load().is_some_and(|load| load.reason == Reason::Request)
        })
    }

    fn awaits_writers(&self, name: &TableName) -> bool {
        let load = self.tables.load(name);
        load.is_some_and(|load| load.awaits_writers && load.progress.is_none())
    }

    fn may_begin(&self, position: Lsn) -> bool {
        position >= self.not_before.0 && Instant::now() >= self.not_before.1
    }

    /// `None` if every table is waiting for a retry.
    fn next_table(&mut self) -> Option<TableName> {
        const NOTHING_DUE: Duration = Duration::from_secs(60);
        self.retries.retain(|name| self.tables.with_work.contains(name));
        let now = Instant::now();
        let last = self
            .last
            .as_ref()
            .filter(|name| self.tables.get(name).is_some_and(|entry| entry.is_loading()));
        let mut earliest = now + NOTHING_DUE;
        for name in last.into_iter().chain(self.work()) {
            let Some(due) = self.retries.due(name, now) else { return Some(name.clone()) };
            earliest = earliest.min(due);
            if Some(name) == last && self.retries.is_brief(name) {
                break;
            }
        }
        self.not_before.1 = earliest;
        None
    }

    fn announce(&mut self) {
        let (count, control) = (self.work().count(), &self.client.control);
        if let waiting @ 1.. = self.tables.with_work.len() - count {
            let first =
                self.tables.with_work.iter().find(|name| !self.work().any(|each| each == *name));
            let example = first.map(|name| format!(", such as {name}")).unwrap_or_default();
            control.warn(one_line(&format!(
                "tables that need a load: {waiting}{example}. Run with [[snapshot]]=incremental to load them."
            )));
        }
        if count > 0 && self.client.settings.is_incremental() {
            control.info(format_args!("tables to load while the stream goes on: {count}"));
            self.has_announced = true;
        }
    }

    /// At a pause with no load to do.
    fn rest(&mut self, sink: &mut impl Sink) -> Result<()> {
        if std::mem::take(&mut self.has_announced) {
            self.client.control.info("all tables are loaded");
        }
        self.retries.retain(|_| false);
        if Instant::now() >= self.next_listing {
            self.learn_digests(sink)?;
        }
        *lock(&self.spare) = None;
        Ok(())
    }

    /// Without its digest, a table would be loaded again at any change of the options.
    fn learn_digests(&mut self, sink: &mut impl Sink) -> Result<()> {
        if self.tables.lacks_digests() {
            self.next_listing = Instant::now() + LISTING_INTERVAL;
            // A feed that is gone by now is for the stream to report, when it gets there.
            let selected = crate::pq::unless_refused(self.selected_tables())?;
            self.tables.learn_digests(&selected.unwrap_or_default());
        }
        match self.tables.has_changes() {
            true => sink.end_load_step(self.tables.take_changes()),
            false => Ok(()),
        }
    }

    fn selected_tables(&mut self) -> Result<HashMap<TableName, (u32, String)>> {
        let options = &self.client.settings.options;
        let mut connection = self.connection()?;
        let mut selected = extension::selected_tables(&mut connection, options)?;
        *lock(&self.spare) = Some(connection);
        if options::lossy_option(options).is_some() {
            selected.values_mut().for_each(|(_, digest)| digest.push_str(" lossy"));
        }
        Ok(selected)
    }

    fn connection(&mut self) -> Result<Connection> {
        let spare = lock(&self.spare).take();
        spare.map_or_else(|| extension::connect(&self.client.database), Ok)
    }
}
