//! Sends records, and tracks which units are delivered.
//!
//! Any failure of a record is fatal to the producer, or aborts its transaction, so that nothing
//! overtakes that record. The sender then starts again from its log: see `recovery`.

mod lookup;
mod recovery;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use rdkafka::error::RDKafkaErrorCode as Code;
use walfeed_client::backlog::Backlog;
use walfeed_client::error::{Error, Result};
use walfeed_client::source::Source;
use walfeed_client::{Client, Control, Lsn};

use super::cluster::Cluster;
use super::config::Config;
use super::dead_letters::DeadLetters;
use super::log::Log;
use super::producer::{Attempt, BROKERS, Producer, Trouble};
use super::record::Record;
use super::reports::Reports;
use super::topics::Topics;
use crate::settings::KafkaSettings;

/// In records.
const POLL_INTERVAL: u64 = 32;
/// How long a transaction gathers units.
const COMMIT_INTERVAL: Duration = Duration::from_millis(100);
/// librdkafka's default for `transaction.timeout.ms`.
const TRANSACTION_TIMEOUT_MS: u64 = 60_000;
/// Well within the brokers' `producer.id.expiration.ms`, after which they forget an idle producer.
const PRODUCER_MEMORY: Duration = Duration::from_secs(3600);

pub struct Sender {
    config: Config,
    reports: Reports,
    producer: Producer,
    cluster: Cluster,
    topics: Topics,
    log: Log,
    /// The first record of the log that the producer has not been given.
    next: u64,
    /// Whether the stream has paused since the last record.
    has_paused: bool,
    max_bytes: usize,
    backlog: Backlog,
    transactions: Option<Transactions>,
    dead_letters: Option<DeadLetters>,
    create_topics: Option<i32>,
    compresses: bool,
    /// A message's topic has been waited for in vain, so the brokers do not create topics.
    lacks_message_topics: bool,
    /// How many requests in a row for a topic's settings have had no answer.
    unanswered: u32,
    /// The records that were in a refused batch, which go in groups of `stride`.
    suspects: BTreeSet<u64>,
    stride: usize,
    is_in_group: bool,
    /// The records that were refused by themselves.
    culprits: BTreeMap<u64, Code>,
    /// Those of the transaction that have been set aside.
    passed_over: BTreeSet<u64>,
    /// When the brokers were last taken not to know the producer.
    started_at: Instant,
    /// Recoveries since a unit was last delivered, for which no record was to blame.
    setbacks: u32,
    control: Control,
}

struct Transactions {
    timeout: Duration,
    /// Whether the producer has fenced the one before it, and has not been fenced itself.
    is_owner: bool,
    began_at: Option<Instant>,
}

/// How pressing it is to commit.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Urge {
    Nothing,
    Early,
    /// At the end of the unit.
    Due,
    /// Even within a unit, or the brokers will abort it.
    Timeout,
}

impl Sender {
    pub fn new(settings: &KafkaSettings, client: &Client) -> Result<Self> {
        let (config, control) = (Config::read(settings)?, &client.control);
        let timeout = config.number("transaction.timeout.ms").unwrap_or(TRANSACTION_TIMEOUT_MS);
        let transactions = Transactions {
            timeout: Duration::from_millis(timeout),
            is_owner: false,
            began_at: None,
        };
        let reports = Reports::new(control);
        Ok(Self {
            producer: Producer::new(&config, None, &reports, control)?,
            cluster: Cluster::new(&config)?,
            topics: Topics::default(),
            log: Log::new(client.settings.spool_dir.clone()),
            next: 0,
            has_paused: true,
            max_bytes: config.number("queue.buffering.max.kbytes").unwrap_or_default() as usize
                * 1024,
            backlog: Backlog::new(BROKERS, control),
            transactions: settings.exactly_once.then_some(transactions),
            dead_letters: settings.dead_letter.as_deref().map(DeadLetters::open).transpose()?,
            create_topics: settings.create_topics,
            compresses: config.compresses(),
            lacks_message_topics: false,
            unanswered: 0,
            suspects: BTreeSet::new(),
            stride: 1,
            is_in_group: false,
            culprits: BTreeMap::new(),
            passed_over: BTreeSet::new(),
            started_at: Instant::now(),
            setbacks: 0,
            control: control.clone(),
            config,
            reports,
        })
    }

    /// Comes before the state is read. Afterwards nothing is in flight, from this instance or, with
    /// transactions, from any other.
    pub fn take_over(&mut self, source: &Source) -> Result<()> {
        if self.transactions.is_none() {
            return self.drain();
        }
        self.give_up_transactions()?;
        let id = format!("walfeed.{}.{}", source.system, source.slot);
        self.replace_producer(Some(&id))?;
        self.persist(|this| this.producer.init_transactions())?;
        self.transactions.iter_mut().for_each(|transactions| transactions.is_owner = true);
        Ok(())
    }

    #[inline]
    pub fn send(&mut self, record: &Record) -> Result<()> {
        let is_next = self.next == self.log.end();
        self.log.push(|out| record.encode(out));
        match is_next.then(|| self.offer(record)) {
            Some(Ok(())) if self.log.bytes_in_memory() <= self.max_bytes => return Ok(()),
            Some(Err(Trouble::Error(error))) => return Err(error),
            Some(Err(Trouble::Failed)) => self.recover()?,
            _ => {}
        }
        self.persist(Self::make_room)
    }

    pub fn end_unit(&mut self, end: Lsn) {
        self.backlog.push(self.log.end(), end);
    }

    /// The end of the last unit that was sent.
    pub fn sent(&self) -> Lsn {
        self.backlog.end()
    }

    /// The end of the last unit that is acknowledged or committed, with all before it.
    pub fn delivered(&mut self) -> Lsn {
        self.release_acknowledged();
        if self.log.first() == self.log.end() {
            self.setbacks = 0;
        }
        if self.started_at.elapsed() > PRODUCER_MEMORY {
            self.started_at = Instant::now();
            self.topics.start_afresh();
        }
        self.backlog.delivered(self.log.first())
    }

    pub fn poll(&mut self) -> Result<()> {
        self.has_paused = true;
        self.persist(|this| this.producer.poll(Duration::ZERO))
    }

    /// Waits until every record is acknowledged.
    pub fn drain(&mut self) -> Result<()> {
        self.persist(|this| this.producer.flush(this.next))
    }

    #[inline]
    pub fn urge(&self) -> Urge {
        let Some(transactions) =
            self.transactions.as_ref().filter(|_| self.log.first() < self.log.end())
        else {
            return Urge::Nothing;
        };
        match transactions.began_at.map(|began_at| began_at.elapsed()).unwrap_or_default() {
            // The rest is for the records in flight, and for the commit.
            age if age >= transactions.timeout * 3 / 4 => Urge::Timeout,
            age if age >= COMMIT_INTERVAL || self.log.bytes_in_memory() >= self.max_bytes / 2 => {
                Urge::Due
            }
            _ => Urge::Early,
        }
    }

    pub fn commit(&mut self) -> Result<()> {
        self.persist(|this| {
            this.producer.flush(this.next)?;
            if this.transaction_began_at().is_some() { this.producer.commit() } else { Ok(()) }
        })?;
        self.end_transaction();
        self.log.release(self.next);
        self.passed_over.clear();
        self.backlog.delivered(self.next);
        Ok(())
    }

    /// With transactions, takes back the records after the last unit.
    pub fn abandon(&mut self) -> Result<()> {
        let boundary = self.backlog.last_count().unwrap_or_default().max(self.log.first());
        if self.transactions.is_none() || boundary == self.log.end().max(self.next) {
            return Ok(());
        }
        self.abort()?;
        self.forget_from(boundary)
    }

    /// Gives the producer the rest of the log and then makes the attempt, until that succeeds.
    fn persist<T>(&mut self, mut attempt: impl FnMut(&mut Self) -> Attempt<T>) -> Result<T> {
        loop {
            match self.catch_up().and_then(|()| attempt(self)) {
                Ok(outcome) => return Ok(outcome),
                Err(Trouble::Error(error)) => return Err(error),
                Err(Trouble::Failed) => self.recover()?,
            }
        }
    }

    fn catch_up(&mut self) -> Attempt {
        while self.next < self.log.end() {
            if self.passed_over.contains(&self.next) {
                self.reports.deliveries().acknowledge(self.next);
            }
            if self.reports.deliveries().is_acknowledged(self.next) {
                self.next += 1;
                continue;
            }
            let bytes = self.log.get(self.next)?;
            self.offer(
                &Record::decode(&bytes)
                    .ok_or_else(|| Error::new("a record was damaged in its file"))?,
            )?;
        }
        Ok(())
    }

    /// For the record whose number is `next`.
    #[inline]
    fn offer(&mut self, record: &Record) -> Attempt {
        let number = self.next;
        // A record that fails without a request, as for a missing topic, holds back no later one.
        if std::mem::take(&mut self.has_paused) || number.is_multiple_of(POLL_INTERVAL) {
            self.producer.poll(Duration::ZERO)?;
            self.release_acknowledged();
        }
        if let Some(code) = self.known_refusal(record)? {
            return self.reject(record, code);
        }
        self.begin_transaction()?;
        let topic = &mut self.topics[record.topic];
        let is_first = topic.is_first(record);
        let is_suspect = self.suspects.remove(&number);
        let begins_group = is_suspect && !self.is_in_group;
        let ends_group = is_suspect && self.suspects.len().is_multiple_of(self.stride);
        self.is_in_group = (self.is_in_group || is_suspect) && !ends_group;
        if topic.overflows(record) || begins_group {
            self.producer.flush(number)?;
        }
        // A topic that was created again may have fewer.
        let partition = record.partition.filter(|&partition| Some(partition) < topic.partitions);
        if let Some(code) =
            self.producer.send(number, &topic.name, &Record { partition, ..*record })?
        {
            return self.reject(record, code);
        }
        self.next += 1;
        if is_first || ends_group { self.producer.flush(self.next) } else { Ok(()) }
    }

    fn make_room(&mut self) -> Attempt {
        while self.log.bytes_in_memory() > self.max_bytes {
            match self.transactions {
                Some(_) => self.log.spill()?,
                None => self.producer.wait_for(self.log.first() + 1)?,
            }
            self.release_acknowledged();
        }
        Ok(())
    }

    fn release_acknowledged(&mut self) {
        if self.transactions.is_none() {
            self.log.release(self.reports.deliveries().acknowledged.min(self.next));
        }
    }

    #[inline]
    fn begin_transaction(&mut self) -> Attempt {
        match &mut self.transactions {
            Some(Transactions { is_owner: false, .. }) => {
                Err(Error::new("the Kafka producer has to start again").transient().into())
            }
            Some(Transactions { began_at: began_at @ None, .. }) => {
                self.producer.begin().map(|()| *began_at = Some(Instant::now()))
            }
            _ => Ok(()),
        }
    }

    fn transaction_began_at(&self) -> Option<Instant> {
        self.transactions.as_ref()?.began_at
    }

    fn end_transaction(&mut self) {
        self.transactions.iter_mut().for_each(|transactions| transactions.began_at = None);
    }
}
