//! librdkafka's idempotent or transactional producer. Its calls wait for the brokers without limit.

use std::borrow::Cow;
use std::time::{Duration, Instant};

use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::metadata::Metadata;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer as _};
use walfeed_client::Control;
use walfeed_client::error::{Error, Result};

use super::config::Config;
use super::record::Record;
use super::reports::Reports;

/// What a reported wait for delivery is for.
pub const BROKERS: &str = "the Kafka brokers to acknowledge records";
const TICK: Duration = Duration::from_millis(100);
/// How long a wait goes on after a request to stop, so that a clean stop can deliver what it has.
const STOP_PATIENCE: Duration = Duration::from_secs(3);
/// After a failure, how long to wait for the reports on the requests in flight.
const REPORTS_TIMEOUT: Duration = Duration::from_secs(3);

pub enum Trouble {
    /// The producer cannot go on as it is. Its reports say why.
    Failed,
    Error(Error),
}

pub type Attempt<T = ()> = std::result::Result<T, Trouble>;

impl From<Error> for Trouble {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

pub struct Producer {
    inner: BaseProducer<Reports>,
    control: Control,
}

impl Producer {
    pub fn new(
        config: &Config,
        transactional_id: Option<&str>,
        reports: &Reports,
        control: &Control,
    ) -> Result<Self> {
        let inner = config.for_producer(transactional_id).create_with_context(reports.clone());
        Ok(Self { inner: inner.map_err(|error| config.explain(error))?, control: control.clone() })
    }

    /// Serves the reports. It fails from the moment that any record has.
    #[inline]
    pub fn poll(&self, timeout: Duration) -> Attempt {
        self.inner.poll(timeout);
        let deliveries = self.inner.context().deliveries();
        match (&deliveries.rejection, &deliveries.trouble) {
            (Some(error), _) => Err(error.clone().into()),
            (_, Some(_)) => Err(Trouble::Failed),
            _ => Ok(()),
        }
    }

    /// Blocks while the queue is full. Returns why librdkafka itself refuses the record, if it does.
    #[inline]
    pub fn send(&self, number: u64, topic: &str, record: &Record) -> Attempt<Option<Code>> {
        let Record { partition, key, value: payload, .. } = *record;
        let headers = record.kafka_headers();
        let mut record = BaseRecord {
            partition,
            key,
            payload,
            headers,
            ..BaseRecord::with_opaque_to(topic, number as usize)
        };
        let mut was_empty = false;
        while let Err((cause, returned)) = self.inner.send(record) {
            match cause.rdkafka_error_code().unwrap_or(Code::Unknown) {
                Code::QueueFull if !was_empty => {
                    let queued = self.inner.in_flight_count();
                    self.wait_until(|| self.inner.in_flight_count() < queued.max(1))?;
                    was_empty = queued == 0;
                }
                // A record that does not fit in an empty queue never will.
                code @ (Code::QueueFull | Code::MessageSizeTooLarge) => return Ok(Some(code)),
                code => return Err(self.fail(code, cause)),
            }
            record = returned;
        }
        Ok(None)
    }

    /// Waits until this many records are acknowledged.
    pub fn wait_for(&self, count: u64) -> Attempt {
        self.wait_until(|| self.inner.context().deliveries().acknowledged >= count)
    }

    /// As [`Self::wait_for`], for all that it has. Unlike that, it does not wait for `linger.ms`.
    pub fn flush(&self, count: u64) -> Attempt {
        if self.inner.context().deliveries().acknowledged < count {
            _ = self.inner.flush(TICK);
        }
        self.wait_for(count)
    }

    /// Repeats a request to the brokers until it has an answer. `ask` gets the time that it may take.
    pub fn ask<T>(
        &self,
        what: impl Into<Cow<'static, str>>,
        mut ask: impl FnMut(Duration) -> Option<T>,
    ) -> Attempt<T> {
        let (_wait, start) = (self.control.wait(what), Instant::now());
        loop {
            // Short at first, since only between two tries is a rejection seen.
            if let Some(answer) = ask(start.elapsed().clamp(TICK * 5, TICK * 50)) {
                self.inner.context().deliveries().has_connected = true;
                return Ok(answer);
            }
            self.poll((start.elapsed() / 10).clamp(TICK / 20, TICK))?;
            self.check_stop(start)?;
        }
    }

    /// It has the brokers create the topic, if they do that.
    pub fn metadata(&self, topic: &str, timeout: Duration) -> KafkaResult<Metadata> {
        self.inner.client().fetch_metadata(Some(topic), timeout)
    }

    /// Fences any other producer with this id, and settles its last transaction.
    pub fn init_transactions(&self) -> Attempt {
        self.transact("the Kafka brokers to start transactions", |timeout| {
            self.inner.init_transactions(timeout)
        })
    }

    pub fn begin(&self) -> Attempt {
        self.transact(BROKERS, |_| self.inner.begin_transaction())
    }

    pub fn commit(&self) -> Attempt {
        self.transact("the Kafka brokers to commit a transaction", |timeout| {
            self.inner.commit_transaction(timeout)
        })
    }

    pub fn abort(&self) -> Attempt {
        let (_wait, start) =
            (self.control.wait("the Kafka brokers to abort a transaction"), Instant::now());
        loop {
            match self.inner.abort_transaction(TICK * 10) {
                Ok(()) => return Ok(()),
                Err(KafkaError::Transaction(error)) if error.is_retriable() => {
                    self.check_stop(start)?
                }
                Err(error) => return Err(self.fail(Code::Fatal, error)),
            }
        }
    }

    /// librdkafka may report a fatal error before the failures that caused it.
    pub fn collect_reports(&self) {
        let start = Instant::now();
        while self.inner.in_flight_count() > 0 && start.elapsed() < REPORTS_TIMEOUT {
            self.inner.poll(TICK / 10);
        }
    }

    /// Why the open transaction must be aborted, if it must. Any call on it tells, and this one
    /// changes nothing.
    pub fn abortable_error(&self) -> Option<Code> {
        match self.inner.begin_transaction() {
            Err(KafkaError::Transaction(error)) if error.txn_requires_abort() => Some(error.code()),
            _ => None,
        }
    }

    /// What has made it useless for good, if anything has.
    pub fn fatal_error(&self) -> Option<(Code, String)> {
        self.inner.client().fatal_error()
    }

    fn transact(&self, what: &'static str, call: impl Fn(Duration) -> KafkaResult<()>) -> Attempt {
        let outcome = self.ask(what, |timeout| match call(timeout) {
            Err(KafkaError::Transaction(error)) if error.is_retriable() => None,
            outcome => Some(outcome),
        })?;
        outcome.map_err(|error| match error {
            KafkaError::Transaction(error) => self.fail(error.code(), error.string()),
            error => self.fail(Code::Unknown, error),
        })
    }

    fn wait_until(&self, is_done: impl Fn() -> bool) -> Attempt {
        let mut waiting = None;
        while !is_done() {
            let (_, start) =
                waiting.get_or_insert_with(|| (self.control.wait(BROKERS), Instant::now()));
            self.poll(TICK)?;
            self.check_stop(*start)?;
        }
        Ok(())
    }

    fn check_stop(&self, start: Instant) -> Result<()> {
        if start.elapsed() < STOP_PATIENCE { Ok(()) } else { self.control.stop.check() }
    }

    #[cold]
    fn fail(&self, code: Code, cause: impl ToString) -> Trouble {
        self.inner.context().deliveries().trouble.get_or_insert_with(|| (code, cause.to_string()));
        Trouble::Failed
    }
}
