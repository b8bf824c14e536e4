//! The keys that differ, which may only be because the target lags. They are read again in rounds.
//!
//! A key is cleared when the target has a version that the source has had in any round. It counts when
//! neither side has changed while the target caught up with an earlier round.

use std::collections::{HashMap, HashSet};
use std::time::Instant;

use walfeed_client::error::Result;
use walfeed_client::event::TableName;
use walfeed_client::pq::{identifier, literal};

use super::digests::Digests;
use super::pair::Pair;
use super::query::Detail;
use super::readings::{self, Content, Reading, refusal_as_verdict};
use super::verdict::{Key, Status, Verdict};
use crate::copy::Copy;

/// How many keys of a table are kept in memory. Further ones are only counted.
pub const MAX_SUSPECTS: usize = 50_000;
/// So many rounds wait for the target. What is left then changes faster than the target follows, and is
/// sampled without a pause, until the two sides meet.
const WAITING_ROUNDS: usize = 3;

pub struct Suspects {
    name: TableName,
    pair: Pair,
    open: HashMap<i64, Suspect>,
    /// The versions that the source has had.
    seen: HashSet<(i64, Content)>,
    verdict: Verdict,
    /// The differences that there was no room for.
    rest: Verdict,
    /// Whether those can be counted: the source kept still, and no suspect was cleared.
    is_rest_certain: bool,
    /// Why the target cannot be waited for.
    lag: Option<&'static str>,
}

struct Suspect {
    /// The source's and the target's, as they have been since that round.
    readings: [Reading; 2],
    since: usize,
    key: Option<Key>,
}

impl Suspects {
    /// This is round 0. The target has caught up since the digests were read, unless there is a `lag`.
    pub fn list(
        copy: &mut Copy,
        name: TableName,
        pair: Pair,
        digests: &Digests,
        lag: Option<&'static str>,
    ) -> Result<Self> {
        let (mut open, mut source_content) = (HashMap::new(), Content::default());
        let (mut verdict, mut rest) = (Verdict::of(digests.rows), Verdict::default());
        let groups = format!("& {} = ANY ({})", digests.mask, numbers(&digests.unequal));
        readings::read(copy, &pair, (Detail::Stamp, &groups, "true"), |id, readings, _| {
            let [source, target] = readings.map(|reading| reading.content);
            source_content.add(source);
            if pair.is_ambiguous && source.count < target.count {
                verdict.undecided.add(target.count - source.count, None);
            } else if source != target && open.len() < MAX_SUSPECTS {
                open.insert(id, Suspect { readings, since: 0, key: None });
            } else {
                count(&mut rest, readings, None);
            }
        })?;
        if verdict.undecided.count > 0 {
            verdict.problem = Some(
                "without a row filter on copied columns for each source, they may be another's"
                    .into(),
            );
        }
        let seen = open.iter().map(|(&id, it)| (id, it.readings[0].content)).collect();
        let is_rest_certain = source_content == digests.source_content;
        Ok(Self { name, pair, open, seen, verdict, rest, is_rest_certain, lag })
    }

    pub fn len(&self) -> usize {
        self.open.len()
    }

    /// The target had caught up with the rounds before `reached` when this one began.
    fn read_again(&mut self, copy: &mut Copy, round: usize, reached: usize) -> Result<()> {
        let (ids, search) = (format!("= ANY ({})", numbers(self.open.keys())), self.search());
        let mut found = HashMap::new();
        readings::read(copy, &self.pair, (Detail::Key, &ids, &search), |id, readings, key| {
            found.insert(id, (readings, key));
        })?;
        if self.seen.len() > 4 * MAX_SUSPECTS {
            self.seen.clear();
        }
        self.open.retain(|&id, suspect| {
            let (readings, key) = found.remove(&id).unwrap_or_default();
            suspect.key = key.map(|text| parse_key(&self.pair.key, &text)).or(suspect.key.take());
            self.seen.insert((id, readings[0].content));
            if self.seen.contains(&(id, readings[1].content)) {
                self.is_rest_certain = false;
                return false;
            } else if readings != suspect.readings {
                (suspect.readings, suspect.since) = (readings, round);
            } else if suspect.since < reached && self.lag.is_none() {
                count(&mut self.verdict, readings, suspect.key.as_ref());
                return false;
            }
            true
        });
        Ok(())
    }

    /// A condition that lets an index find the suspects, once their keys are known.
    fn search(&self) -> String {
        let test = |(place, of_type): &(usize, String)| {
            let values =
                self.open.values().map(|it| it.key.as_ref()?[*place].1.as_deref().map(literal));
            let values = values.collect::<Option<Vec<_>>>()?.join(", ");
            Some(format!(
                "{} = ANY (ARRAY[{values}]::{of_type}[]) AND ",
                identifier(&self.pair.key[*place])
            ))
        };
        self.pair.searchable.iter().filter_map(test).chain(["true".into()]).collect()
    }

    fn conclude(self) -> (TableName, Verdict) {
        let Self { name, mut verdict, rest, .. } = self;
        self.open.values().for_each(|suspect| verdict.undecided.add(1, suspect.key.as_ref()));
        let is_different = verdict.status() == Status::Different;
        let counts = [&rest.missing, &rest.extra, &rest.different].map(|rows| rows.count);
        let mut is_open = !self.open.is_empty();
        if is_different && self.is_rest_certain && !is_open {
            let own = [&mut verdict.missing, &mut verdict.extra, &mut verdict.different];
            own.into_iter().zip(counts).for_each(|(rows, count)| rows.add(count, None));
        } else if counts != [0; 3] {
            verdict.undecided.add(counts.iter().sum(), None);
            (is_open, verdict.is_final) = (true, is_different || self.lag.is_some());
        }
        (
            name,
            if is_open {
                verdict.in_doubt(self.lag.unwrap_or("they keep changing at the source"))
            } else {
                verdict
            },
        )
    }
}

pub fn settle(copy: &mut Copy, mut tables: Vec<Suspects>) -> Result<Vec<(TableName, Verdict)>> {
    if tables.iter().any(|table| table.pair.has_user_types && !table.open.is_empty()) {
        copy.await_type_changes()?;
    }
    // The source's position after each round.
    let (mut verdicts, mut positions, mut start) = (Vec::new(), Vec::new(), Instant::now());
    for round in 1.. {
        let is_over = round > WAITING_ROUNDS && start.elapsed() >= copy.timeout;
        let is_done = |table: &mut Suspects| {
            is_over || table.open.is_empty() || table.lag.is_some() && round > 1
        };
        verdicts.extend(tables.extract_if(.., is_done).map(Suspects::conclude));
        if tables.is_empty() {
            break;
        }
        positions.push(copy.source_position()?);
        let reached = if round <= WAITING_ROUNDS {
            let names: Vec<_> =
                tables.iter().filter(|it| it.lag.is_none()).map(|it| &it.name).collect();
            let lagging = if names.is_empty() {
                HashMap::new()
            } else {
                copy.lagging(positions[round - 1], &names)?
            };
            tables.iter_mut().for_each(|it| it.lag = it.lag.or(lagging.get(&it.name).copied()));
            start = Instant::now();
            round
        } else {
            let position = copy.target_position()?;
            positions.partition_point(|each| *each <= position)
        };
        for mut table in std::mem::take(&mut tables) {
            let read = table.read_again(copy, round, reached);
            match refusal_as_verdict(copy, read)? {
                Ok(()) => tables.push(table),
                Err(verdict) => verdicts.push((table.name, verdict)),
            }
        }
    }
    Ok(verdicts)
}

/// A key has several rows in a table without one, or in a target that does not keep it unique.
fn count(verdict: &mut Verdict, readings: [Reading; 2], key: Option<&Key>) {
    let [source, target] = readings.map(|reading| reading.content);
    verdict.missing.add(source.count.saturating_sub(target.count), key);
    verdict.extra.add(target.count.saturating_sub(source.count), key);
    verdict.different.add(u64::from(source.count == target.count && source != target), key);
}

fn numbers<T: ToString>(numbers: impl IntoIterator<Item = T>) -> String {
    let numbers: Vec<_> = numbers.into_iter().map(|number| number.to_string()).collect();
    format!("'{{{}}}'::bigint[]", numbers.join(","))
}

/// From the form of [`Detail::Key`].
fn parse_key(names: &[String], text: &str) -> Key {
    let value = |hex: &str| {
        let bytes =
            (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(hex.get(at..at + 2)?, 16).ok());
        bytes.collect::<Option<Vec<_>>>().map(|bytes| String::from_utf8_lossy(&bytes).into())
    };
    names.iter().cloned().chain(["row".into()]).zip(text.split(',').map(value)).collect()
}
