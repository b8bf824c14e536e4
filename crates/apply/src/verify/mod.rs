//! Compares the rows that the two databases hold, while writes go on. It reads both by plain queries, and
//! so shares nothing with the way that values took into the target.
//!
//! ```text
//! selection (what to read) -> pair, query -> digests (of groups of keys) -> suspects (of single keys) -> verdict
//! ```
//!
//! A row is equal once both sides have been seen to hold the same version of it, at whatever moments.

mod digests;
mod forms;
mod hasher;
mod pair;
mod query;
mod readings;
pub(crate) mod selection;
mod suspects;
mod verdict;

use std::collections::{BTreeMap, HashMap};

use walfeed_client::error::{Error, Result, one_line};
use walfeed_client::event::TableName;

use crate::copy::Copy;
use digests::Digests;
use hasher::Hasher;
use pair::Pair;
use readings::refusal_as_verdict;
use selection::Selected;
use suspects::{MAX_SUSPECTS, Suspects};
pub use verdict::{Key, Rows, Status, Verdict};

/// A table is compared again after it was altered, or changed too much, meanwhile.
const ATTEMPTS: usize = 4;

/// Each table's verdict. `only` narrows the selection, unless it is empty.
pub fn verify(copy: &mut Copy, only: &[TableName]) -> Result<BTreeMap<TableName, Verdict>> {
    let (hasher, mut verdicts) = (Hasher::choose(copy)?, BTreeMap::new());
    let mut unsettled = HashMap::<TableName, Verdict>::new();
    for attempt in 1..=ATTEMPTS {
        let mut tables = selection::read(copy)?;
        if tables.is_empty() && attempt == 1 {
            return Err(Error::new("the options select no table, so there is nothing to compare")
                .hint("Check the options of walfeed apply; walfeed.check_options() lists what they select."));
        }
        if let Some(name) = only.iter().find(|name| attempt == 1 && !tables.contains_key(name)) {
            return Err(Error::new(one_line(&format!("[[table]]: the copy has no table {name}")))
                .hint("Name it as the events do; its schema is public unless given. Leave the flag out to list them all."));
        }
        // One that has been renamed since comes under its new name.
        tables.retain(|name, _| {
            !verdicts.contains_key(name) && (only.is_empty() || only.contains(name))
        });
        let before = std::mem::take(&mut unsettled);
        for (name, verdict) in compare(copy, &hasher, tables)? {
            // It has stayed so while the target caught up.
            if verdict.is_final || before.get(&name).is_some_and(|it| it.problem == verdict.problem)
            {
                verdicts.insert(name, verdict);
            } else {
                unsettled.insert(name, verdict);
            }
        }
        if unsettled.is_empty() {
            break;
        }
        let position = copy.source_position()?;
        for (name, reason) in copy.lagging(position, &Vec::from_iter(unsettled.keys()))? {
            verdicts.extend(
                unsettled.remove_entry(&name).map(|(name, it)| (name, it.in_doubt(reason))),
            );
        }
    }
    verdicts
        .extend(unsettled.into_iter().map(|(name, it)| (name, it.in_doubt("it keeps changing"))));
    Ok(verdicts)
}

fn compare(
    copy: &mut Copy,
    hasher: &Hasher,
    tables: BTreeMap<TableName, Selected>,
) -> Result<Vec<(TableName, Verdict)>> {
    let (mut verdicts, mut unequal) = (Vec::new(), Vec::new());
    let mut progress = copy.control().reporter().begin_rows("comparing", "the copy", 0);
    progress.set_estimated_rows(tables.values().map(|table| table.size.rows).sum());
    for (name, table) in tables {
        let compared = Pair::new(copy, hasher, &name, table).and_then(|pair| match pair {
            Ok(pair) => {
                let digests = Digests::compare(copy, &pair, &mut *progress)?;
                Ok(Ok((pair, digests)))
            }
            Err(verdict) => Ok(Err(verdict)),
        });
        match refusal_as_verdict(copy, compared)?.flatten() {
            Ok((_, digests)) if digests.unequal.is_empty() => {
                verdicts.push((name, Verdict::of(digests.rows)))
            }
            Ok((pair, digests)) => unequal.push((name, pair, digests)),
            Err(verdict) => verdicts.push((name, verdict)),
        }
    }
    drop(progress);
    if unequal.is_empty() {
        return Ok(verdicts);
    }
    let position = copy.source_position()?;
    let lagging = copy.lagging(position, &Vec::from_iter(unequal.iter().map(|(name, ..)| name)))?;
    let _wait = copy.control().wait("the rows that differ to be read again");
    // Tables wait for the target together, as many as the memory allows.
    let mut group = Vec::new();
    for (name, pair, digests) in unequal {
        let listed =
            Suspects::list(copy, name.clone(), pair, &digests, lagging.get(&name).copied());
        match refusal_as_verdict(copy, listed)? {
            Ok(suspects) => group.push(suspects),
            Err(verdict) => verdicts.push((name, verdict)),
        }
        if group.iter().map(Suspects::len).sum::<usize>() >= MAX_SUSPECTS {
            verdicts.extend(suspects::settle(copy, std::mem::take(&mut group))?);
        }
    }
    verdicts.extend(suspects::settle(copy, group)?);
    Ok(verdicts)
}
