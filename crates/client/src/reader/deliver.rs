//! Gives committed transactions to the sink. It skips what the sink already has, completes rows that
//! lack large values, and lets the loader in between.

use std::collections::VecDeque;
use std::time::Instant;

use walfeed_core::Lsn;

use super::confirm::Confirmer;
use crate::client::Client;
use crate::error::Result;
use crate::event::{Body, Event, EventBuffer, Op};
use crate::load::fetch::{Answer, Fetcher, Reference};
use crate::load::{Boundary, Loader};
use crate::sink::Sink;

const MAX_HELD_BYTES: usize = 1 << 20;
const MAX_FETCHED_ROWS: usize = 500;

pub struct Delivery<'a> {
    client: &'a Client,
    pub confirmer: Confirmer,
    pub loader: Loader<'a>,
    fetcher: Fetcher<'a>,
    /// The sink had every unit up to here when the connection began.
    stored: Lsn,
    /// The sink already has the current unit, so its events are skipped.
    is_repeat: bool,
    /// A `begin` has been passed on, and not yet its `commit`.
    is_in_transaction: bool,
    /// Whether the user asked for the events and the fields that the loader needs.
    shows_relations: bool,
    shows_references: bool,
    /// Events wait here so that one call can fetch for many, or until it is known whether their
    /// transaction writes to a table that is being loaded in one piece.
    held: EventBuffer,
    is_held_for_loader: bool,
    last_commit_lsn: Lsn,
}

impl<'a> Delivery<'a> {
    pub fn new(client: &'a Client, confirmer: Confirmer, loader: Loader<'a>, stored: Lsn) -> Self {
        Self {
            client,
            confirmer,
            loader,
            fetcher: Fetcher::new(client),
            stored,
            is_repeat: false,
            is_in_transaction: false,
            shows_relations: client.settings.options.is_on("relations"),
            shows_references: client.settings.options.is_on("load-details"),
            held: EventBuffer::default(),
            is_held_for_loader: false,
            last_commit_lsn: Lsn::default(),
        }
    }

    #[inline]
    pub fn accept(&mut self, event: Event, sink: &mut impl Sink) -> Result<()> {
        if event.op() == Op::Begin {
            self.last_commit_lsn = event.commit_lsn()?;
            self.is_held_for_loader = self.loader.looks_ahead();
        }
        if self.held.is_empty()
            && !self.is_held_for_loader
            && self.wanted_reference(event)?.is_none()
        {
            return self.deliver(event, None, &[], sink);
        }
        self.held.push(event);
        if self.held.bytes() >= MAX_HELD_BYTES
            || (self.is_held_for_loader && event.op() == Op::Commit)
        {
            self.release(sink)?;
        }
        Ok(())
    }

    /// The server has nothing to send just now. A keepalive says how far it has come.
    pub fn pause(&mut self, keepalive: Option<Lsn>, sink: &mut impl Sink) -> Result<()> {
        if self.is_held_for_loader {
            return Ok(());
        }
        self.release(sink)?;
        keepalive.into_iter().for_each(|position| self.confirmer.keepalive(position));
        if self.is_in_transaction {
            return Ok(());
        }
        self.loader.take_turn(Boundary::Pause(self.confirmer.reached()), sink)
    }

    /// For a run that has caught up: whether the loads are done too, as far as they can be.
    pub fn is_complete(&mut self, sink: &mut impl Sink) -> Result<bool> {
        if self.is_in_transaction || !self.held.is_empty() {
            return Ok(false);
        }
        sink.reach_end()?;
        self.loader.conclude(self.confirmer.reached(), sink)
    }

    /// Whether a pause would have something to do at once.
    pub fn is_busy(&self) -> bool {
        !(self.is_in_transaction || self.is_held_for_loader)
            && self.loader.is_busy(self.confirmer.reached())
    }

    /// Passes on the events that are held.
    pub fn release(&mut self, sink: &mut impl Sink) -> Result<()> {
        if self.held.is_empty() {
            return Ok(());
        }
        let held = std::mem::take(&mut self.held);
        let (events, mut answers) = (Vec::from_iter(held.iter()), VecDeque::new());
        self.is_held_for_loader = false;
        for (index, &event) in events.iter().enumerate() {
            let is_answered = |answers: &VecDeque<(usize, _)>| {
                answers.front().is_some_and(|(at, _)| *at == index)
            };
            if self.wanted_reference(event)?.is_some() && !is_answered(&answers) {
                answers = self.fetch(&events, index)?;
            }
            let answer = answers.pop_front_if(|(at, _)| *at == index).map(|(_, answer)| answer);
            self.deliver(event, answer, &events[index + 1..], sink)?;
        }
        Ok(())
    }

    #[inline]
    fn wanted_reference<'e>(&self, event: Event<'e>) -> Result<Option<Reference<'e>>> {
        match Reference::of(event).filter(|_| !self.is_repeat) {
            Some(reference) if self.loader.wants_values(event, reference)? => Ok(Some(reference)),
            _ => Ok(None),
        }
    }

    /// For the event at `from`, and some after it. Each answer comes with its event's index.
    fn fetch(&mut self, events: &[Event], from: usize) -> Result<VecDeque<(usize, Answer)>> {
        let (mut indexes, mut references) = (Vec::new(), Vec::new());
        for (index, &event) in events.iter().enumerate().skip(from) {
            if let Some(reference) = self.wanted_reference(event)? {
                indexes.push(index);
                references.push(reference);
            }
            if references.len() == MAX_FETCHED_ROWS {
                break;
            }
        }
        Ok(indexes
            .into_iter()
            .zip(self.fetcher.fetch(&references, self.last_commit_lsn)?)
            .collect())
    }

    /// `rest` are the events that are known to follow.
    #[inline]
    fn deliver(
        &mut self,
        event: Event,
        answer: Option<Answer>,
        rest: &[Event],
        sink: &mut impl Sink,
    ) -> Result<()> {
        let (client, mut end) = (self.client, None);
        client.control.status.note_work();
        if event.op() == Op::Begin {
            self.begin(event, rest, sink)?;
        } else if event.op() == Op::Commit {
            end = Some(event.end_lsn()?);
        } else if event.is_outside_transaction() {
            end = Some(event.end_lsn()?);
            self.is_repeat = end <= Some(self.stored);
        }
        let is_new = !self.is_repeat && self.loader.follow(event, sink)?;
        match (event.body(), Reference::of(event)) {
            (Body::Relation(relation), _) if !(is_new && self.shows_relations) => {
                sink.recall_relation(relation)?
            }
            _ if !is_new => {}
            (_, reference) => {
                match reference {
                    Some(reference) => self.write_row(event, reference, answer, sink)?,
                    None => sink.write(event)?,
                }
                client.control.status.events(event.op()).add_one();
            }
        }
        if let Some(end) = end {
            if !self.is_repeat {
                sink.end_unit(end)?;
            }
            self.is_in_transaction = false;
            self.confirmer.deliver(end);
        }
        Ok(())
    }

    #[inline]
    fn begin(&mut self, event: Event, rest: &[Event], sink: &mut impl Sink) -> Result<()> {
        let commit_lsn = event.commit_lsn()?;
        self.confirmer.begin();
        self.is_repeat = self.confirmer.reached() < self.stored && commit_lsn < self.stored;
        self.is_in_transaction = true;
        if self.is_repeat {
            return Ok(());
        }
        if self.client.settings.measures_lag {
            let time = || event.local_commit_time();
            self.client.control.status.lag().add_commit(commit_lsn, Instant::now(), time);
        }
        let xid = event.xid()?;
        self.loader.take_turn(Boundary::Before { xid, commit_lsn }, sink)?;
        let own = || Some(rest[..rest.iter().position(|each| each.op() == Op::Commit)?].to_vec());
        self.loader.begin((xid, commit_lsn), own, sink)
    }

    fn write_row(
        &mut self,
        event: Event,
        reference: Reference,
        answer: Option<Answer>,
        sink: &mut impl Sink,
    ) -> Result<()> {
        if let Some(Answer::Values(values)) = &answer {
            return sink.write(Event::new(&reference.complete(values)?)?);
        }
        answer
            .iter()
            .try_for_each(|answer| self.loader.go_without(event, reference, answer, sink))?;
        if self.shows_references {
            sink.write(event)
        } else {
            sink.write(Event::new(&reference.strip())?)
        }
    }
}
