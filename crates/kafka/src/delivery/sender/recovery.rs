//! What the sender does when a record has failed.
//!
//! A broker refuses a whole batch because of one record. So that batch is sent again in smaller and
//! smaller groups, until a record has been refused by itself. That one stops the stream, once all
//! before it is delivered, or is set aside.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rdkafka::error::RDKafkaErrorCode as Code;
use walfeed_client::error::{Error, Result, one_line};

use super::Sender;
use crate::delivery::producer::{Attempt, Producer, Trouble};
use crate::delivery::record::{Kind, Origin, Record};
use crate::delivery::refusal::{self, Verdict, verdict};
use crate::delivery::reports::Failure;

/// Into how many groups a refused batch is cut.
const GROUPS: usize = 16;
const FIRST_DELAY: Duration = Duration::from_millis(100);
const MAX_DELAY: Duration = Duration::from_secs(10);

impl Sender {
    /// For an event that no record can be made of. Without a file of dead letters it is lost.
    pub fn set_aside(&mut self, origin: Origin, cause: &str) -> Result<()> {
        self.bury(origin, &refusal::describe(origin, None, origin.event.len()), None, cause)
    }

    /// Makes the producer usable again, and goes back to the first record that it may have lost.
    #[cold]
    pub(super) fn recover(&mut self) -> Result<()> {
        self.producer.collect_reports();
        let (failures, trouble) = {
            let mut deliveries = self.reports.deliveries();
            (std::mem::take(&mut deliveries.failures), deliveries.trouble.take())
        };
        let fatal = self.producer.fatal_error();
        let (code, cause) = fatal.clone().or(trouble).unwrap_or((Code::Unknown, String::new()));
        let codes = failures.iter().map(|failure| failure.code).chain([code]);
        let refused_client = codes.clone().find(|&code| verdict(code) == Verdict::Client);
        let cause = failures.first().map_or(one_line(&cause), |failure| failure.code.to_string());
        let has_blame = self.blame(&failures) || self.blame_unacknowledged()?;
        match &self.transactions {
            None => {
                self.release_acknowledged();
                self.replace_producer(None)?;
                self.next = self.log.first();
            }
            Some(transactions)
                if transactions.is_owner && fatal.is_none() && refused_client.is_none() =>
            {
                self.abort()?
            }
            Some(_) => {
                // Another instance may have taken over. To fence that one needs the slot.
                self.give_up_transactions()?;
                let error =
                    Error::new(format!("Kafka has ended this producer's transactions: {cause}"));
                return Err(refused_client.map_or(error.transient(), refusal::client_refused));
            }
        }
        if let Some(code) = refused_client {
            self.forget_from(self.log.first())?;
            return Err(refusal::client_refused(code));
        }
        if !has_blame {
            let delay =
                FIRST_DELAY.saturating_mul(2_u32.saturating_pow(self.setbacks)).min(MAX_DELAY);
            self.setbacks += 1;
            self.control.report_outage(format_args!("Kafka: {cause}; trying again in {delay:?}"));
            self.control.stop.sleep(delay);
            self.control.stop.check()?;
        }
        Ok(())
    }

    /// Notes what the failures say of records and topics. Returns whether any record is at fault.
    fn blame(&mut self, failures: &[Failure]) -> bool {
        let mut batches = BTreeMap::<_, Vec<&Failure>>::new();
        for failure in failures {
            match (verdict(failure.code), self.topics.find(&failure.topic)) {
                (Verdict::Record, _) => {
                    batches.entry((&failure.topic, failure.partition)).or_default().push(failure)
                }
                (Verdict::Missing, Some(topic)) => topic.partitions = None,
                _ => {}
            }
        }
        for ((topic, _), batch) in &batches {
            self.suspect(batch.iter().map(|failure| failure.number).collect(), batch[0].code);
            // It may be only the batch that is too large for the topic.
            if let Some(topic) = self
                .topics
                .find(topic)
                .filter(|_| batch.len() > 1 && refusal::is_about_size(batch[0].code))
            {
                topic.narrow(batch.len(), batch.iter().map(|failure| failure.bytes).sum());
            }
        }
        !batches.is_empty()
    }

    /// A topic can be refused when it is added to a transaction, which fails no record in particular.
    fn blame_unacknowledged(&mut self) -> Result<bool> {
        let code = self.transaction_began_at().and_then(|_| self.producer.abortable_error());
        let Some(code) = code.filter(|&code| verdict(code) == Verdict::Record) else {
            return Ok(false);
        };
        let deliveries = self.reports.deliveries();
        let numbers = Vec::from_iter(
            (deliveries.acknowledged..self.next)
                .filter(|&number| !deliveries.is_acknowledged(number)),
        );
        drop(deliveries);
        // If it was the transaction's first topic, the brokers refuse the abort too, and the reader
        // starts over. So the topic has to remember.
        if let [alone] = numbers[..]
            && let Some(record) = Record::decode(&self.log.get(alone)?)
        {
            self.topics[record.topic].strike_out(&record, code);
        }
        let has_blame = !numbers.is_empty();
        self.suspect(numbers, code);
        Ok(has_blame)
    }

    fn suspect(&mut self, numbers: Vec<u64>, code: Code) {
        if let [alone] = numbers[..] {
            self.culprits.insert(alone, code);
        } else {
            self.stride = numbers.len().div_ceil(GROUPS).max(1);
            self.suspects.extend(numbers);
        }
    }

    /// Why the record whose number is `next` need not be tried.
    #[inline]
    pub(super) fn known_refusal(&mut self, record: &Record) -> Attempt<Option<Code>> {
        if let Some(&code) = self.culprits.get(&self.next) {
            self.topics[record.topic].strike(record, code);
            return Ok(Some(code));
        }
        if self.topics[record.topic].partitions.is_none()
            && let Err(code) = self.look_up(record)?
        {
            return Ok(Some(code));
        }
        Ok(self.topics[record.topic].known_refusal(record, self.compresses))
    }

    /// Sets the record whose number is `next` aside, or stops at it.
    #[cold]
    pub(super) fn reject(&mut self, record: &Record, code: Code) -> Attempt {
        let (number, topic) = (self.next, self.topics[record.topic].name.clone());
        let can_go_on = match record.origin.kind {
            Kind::Message => true,
            Kind::Table => self.dead_letters.is_some() && verdict(code) != Verdict::Missing,
            Kind::State => false,
        };
        if !can_go_on {
            // An earlier record may yet be refused, and is then the one to name.
            self.producer.flush(number)?;
            self.forget_from(number)?;
            return Err(refusal::refused(&topic, record, code).into());
        }
        let event = refusal::describe(record.origin, record.key, record.size());
        self.bury(record.origin, &event, Some(&topic), &code.to_string())?;
        self.culprits.remove(&number);
        self.suspects.remove(&number);
        self.passed_over.extend(self.transactions.as_ref().map(|_| number));
        self.reports.deliveries().acknowledge(number);
        self.next += 1;
        Ok(())
    }

    fn bury(
        &mut self,
        origin: Origin,
        event: &str,
        topic: Option<&str>,
        cause: &str,
    ) -> Result<()> {
        let outcome = match &mut self.dead_letters {
            Some(file) => match file.append(origin, topic, cause)? {
                true => format!("It is in {}.", file.path.display()),
                false => return Ok(()),
            },
            None => "It is passed over. [[dead_letter]] would keep it.".into(),
        };
        self.control.status.dead_letters.add_one();
        let topic = topic.map(|topic| format!(" to topic \"{topic}\"")).unwrap_or_default();
        self.control.warn(format_args!("could not send {event}{topic}: {cause}. {outcome}"));
        Ok(())
    }

    /// Ends the open transaction, if any. Its records stay in the log, to be sent again.
    pub(super) fn abort(&mut self) -> Result<()> {
        if self.transaction_began_at().is_some() {
            match self.producer.abort() {
                Ok(()) => self.end_transaction(),
                Err(Trouble::Error(error)) => return self.give_up_transactions().and(Err(error)),
                Err(Trouble::Failed) => {
                    let (_, cause) = self.reports.deliveries().trouble.take().unzip();
                    self.give_up_transactions()?;
                    let cause = one_line(&cause.unwrap_or_default());
                    return Err(Error::new(format!(
                        "Kafka could not abort a transaction: {cause}"
                    ))
                    .transient());
                }
            }
        }
        self.next = self.log.first();
        self.reports.deliveries().rewind(self.next);
        self.clear_trouble();
        Ok(())
    }

    /// Forgets all that is not committed. Only [`Self::take_over`] makes the sender usable again.
    pub(super) fn give_up_transactions(&mut self) -> Result<()> {
        self.replace_producer(None)?;
        self.end_transaction();
        self.transactions.iter_mut().for_each(|transactions| transactions.is_owner = false);
        self.forget_from(self.log.first())
    }

    /// The reader will give those records' units again.
    pub(super) fn forget_from(&mut self, number: u64) -> Result<()> {
        self.next = self.next.min(number);
        self.backlog.truncate(number);
        self.reports.deliveries().rewind(number);
        self.suspects.split_off(&number);
        self.culprits.split_off(&number);
        self.passed_over.split_off(&number);
        self.log.truncate(number)
    }

    pub(super) fn replace_producer(&mut self, transactional_id: Option<&str>) -> Result<()> {
        // To drop the old one purges it, which gives reports of its own.
        self.producer =
            Producer::new(&self.config, transactional_id, &self.reports, &self.control)?;
        self.clear_trouble();
        self.started_at = Instant::now();
        self.topics.start_afresh();
        Ok(())
    }

    fn clear_trouble(&mut self) {
        let mut deliveries = self.reports.deliveries();
        (deliveries.failures, deliveries.trouble, self.is_in_group) = Default::default();
    }
}
