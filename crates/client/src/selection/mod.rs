//! A forgotten option reveals nothing. A sink that stores its position also stores the options that
//! chose its tables, and a run with others is compared with them before it delivers anything.

mod choice;
mod compare;
mod listing;
mod source;

use std::fmt::Write;

pub(crate) use choice::Choice;
pub use choice::{may_hash, named_tables};
use compare::{Change, Kind};
pub use listing::{Listed, Listing};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::client::Client;
use crate::error::{Context, Error, Result, one_line};
use crate::event::{Event, Op, TableName};

/// How many changes are told one by one.
const MAX_TOLD: usize = 10;

/// Later releases must be able to read this, so a new field needs a default.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Stored {
    /// The last run first. An earlier one stays while it is the last to have selected some table.
    runs: Vec<Choice>,
    mask_key: Option<String>,
}

pub struct SelectionGuard<'a> {
    client: &'a Client,
    stored: Stored,
    /// What the sink has.
    saved: Stored,
    /// What it had before this run, until the run has delivered something.
    before: Option<Stored>,
    has_delivered: bool,
    has_changed: bool,
    added: Vec<TableName>,
}

impl<'a> SelectionGuard<'a> {
    pub fn new(client: &'a Client) -> Self {
        let (stored, saved, before, has_delivered, has_changed, added) = Default::default();
        Self { client, stored, saved, before, has_delivered, has_changed, added }
    }

    /// Compares this run's options with what the sink has stored, and fails if they need a consent
    /// that is lacking. The user has consented for the tables in `reloaded`.
    ///
    /// Returns the tables of which a copy would be wrong: with other masks, or with a gap.
    pub fn review(
        &mut self,
        saved: Option<&str>,
        reloaded: &[TableName],
    ) -> Result<Vec<TableName>> {
        let saved = saved.map(serde_json::from_str).transpose();
        self.saved = saved.context(|| "could not read the stored selection")?.unwrap_or_default();
        self.stored = self.saved.clone();
        self.before.get_or_insert_with(|| self.saved.clone());
        // The server will refuse options that do not parse, and say why.
        let Some(new) = Choice::of(&self.client.settings.options) else { return Ok(Vec::new()) };
        match self.stored.runs.first() {
            Some(last) if *last == new => return Ok(Vec::new()),
            Some(_) => {}
            None => {
                self.has_changed = new.narrows();
                self.stored.runs.extend(new.narrows().then_some(new));
                return Ok(Vec::new());
            }
        }
        let (tables, runs) =
            source::read(&mut self.client.database.connect()?, &new, &self.stored.runs)?;
        let mut outcome = compare::compare(&runs[0], &runs[1..], &tables);
        let mut stored = Stored { runs: vec![new], mask_key: self.stored.mask_key.clone() };
        stored.runs.extend(outcome.still_needed.iter().map(|&at| self.stored.runs[at].clone()));
        let settings = &self.client.settings;
        let is_strict =
            settings.is_incremental() || runs[..2].iter().any(|run| run.selection.is_strict());
        let stops = |change: &&Change| {
            let has_consent = change.table.as_ref().is_some_and(|name| reloaded.contains(name));
            !has_consent
                && (change.kind == Kind::Reveals || (change.kind == Kind::Widens && is_strict))
        };
        let stopping: Vec<_> = outcome.changes.iter().filter(stops).collect();
        if !stopping.is_empty() {
            let problems = tell(&stopping).join("; ");
            let problem = format!("the options would send more than the last run's: {problems}");
            self.require_consent(&stored, problem, "If an option was forgotten, give it again.")?;
        }
        let (notes, warnings): (Vec<_>, Vec<_>) =
            outcome.changes.iter().partition(|change| change.kind == Kind::Differs);
        let line = |text: &String| format!("the selection has changed: {text}");
        tell(&warnings).iter().for_each(|text| self.client.control.warn(line(text)));
        tell(&notes).iter().for_each(|text| self.client.control.info(line(text)));
        if settings.is_incremental() {
            outcome.outdated.extend(outcome.changes.into_iter().filter_map(|change| change.table));
        }
        outcome.added.retain(|name| !reloaded.contains(name));
        (self.stored, self.added, self.has_changed) = (stored, outcome.added, true);
        Ok(outcome.outdated)
    }

    /// Whether this run chooses its tables by other options than the last.
    pub fn has_changed(&self) -> bool {
        self.has_changed
    }

    /// A sentence on the tables that this run selects and the last did not, if there are any.
    pub fn describe_added(&self) -> String {
        describe_unloaded("Newly selected, and not loaded", &self.added)
    }

    /// In place of [`Self::review`], for a sink that has lost what it stored. With consent, this run's
    /// options take the place of that.
    pub fn start_over(&mut self, problem: String) -> Result<()> {
        let runs = Vec::from_iter(Choice::of(&self.client.settings.options));
        let stored = Stored { runs, mask_key: None };
        self.require_consent(
            &stored,
            problem,
            "Put it back, so that the options can be compared with the last run's.",
        )?;
        self.has_changed = true;
        (self.before, self.saved, self.stored) = (Some(stored.clone()), Stored::default(), stored);
        Ok(())
    }

    /// Whether this is text that [`Self::save`] gave.
    pub fn can_read(saved: &str) -> bool {
        serde_json::from_str::<Stored>(saved).is_ok()
    }

    /// Whether there is anything to store.
    pub fn has_selection(&self) -> bool {
        self.stored != Stored::default()
    }

    /// Comes before the sink takes an event, and returns whether [`Self::save`] may be due. It fails
    /// for another key of the mask `hash`, unless the user has consented by a digest or `otherwise`.
    #[inline]
    pub fn admit(&mut self, event: Event, otherwise: impl FnOnce() -> bool) -> Result<bool> {
        let is_new_key = match event.op() {
            Op::Relation | Op::Ddl => self.admit_key(event.mask_key()?, otherwise)?,
            _ => false,
        };
        self.has_delivered = true;
        Ok(is_new_key)
    }

    fn admit_key(&mut self, key: Option<String>, otherwise: impl FnOnce() -> bool) -> Result<bool> {
        if key.is_none() || key == self.stored.mask_key {
            return Ok(false);
        }
        let stored = Stored { mask_key: key, ..self.stored.clone() };
        if let (Some(old), Some(new)) = (&self.stored.mask_key, &stored.mask_key)
            && !otherwise()
        {
            let problem = format!(
                "the mask \"hash\" has another key than before ({new}, not {old}), so its values \
                 would not match the earlier ones"
            );
            self.require_consent(&stored, problem, "Put the old key back at the source.")?;
        }
        self.stored = stored;
        Ok(true)
    }

    pub fn mask_key(&self) -> Option<&str> {
        self.stored.mask_key.as_deref()
    }

    /// For when the source has refused this run. Options that have delivered nothing are most often
    /// mistyped, and their correction should need no consent.
    pub fn forget_if_unused(&mut self) {
        if let Some(before) = self.before.clone().filter(|_| !self.has_delivered) {
            self.stored = before;
        }
    }

    /// Has `write` store the selection, if the sink does not have it yet. It gets `None` for none.
    pub fn save(&mut self, write: impl FnOnce(Option<&str>) -> Result<()>) -> Result<()> {
        if self.stored != self.saved {
            let json =
                serde_json::to_string(&self.stored).context(|| "could not store the selection")?;
            write(self.has_selection().then_some(&json))?;
            self.saved = self.stored.clone();
        }
        Ok(())
    }

    fn require_consent(&self, stored: &Stored, problem: String, cure: &str) -> Result<()> {
        let text = serde_json::json!([stored.runs.first(), stored.mask_key]).to_string();
        let digest = Sha256::digest(text)[..6].iter().fold(String::new(), |mut digest, byte| {
            _ = write!(digest, "{byte:02x}");
            digest
        });
        let given = self.client.settings.accept_selection.as_deref();
        if given.is_some_and(|given| given.trim().eq_ignore_ascii_case(&digest)) {
            return Ok(());
        }
        let hint =
            format!("{cure} If the change is meant, run once with [[accept_selection]] {digest}");
        Err(Error::new(problem).hint(hint))
    }
}

/// A sentence that names the first few, with a space before it. Empty if there are none.
pub fn describe_unloaded(opening: &str, tables: &[TableName]) -> String {
    const MAX_NAMED: usize = 3;
    let names: Vec<_> = tables.iter().take(MAX_NAMED).map(ToString::to_string).collect();
    match tables.len() - names.len() {
        _ if names.is_empty() => String::new(),
        0 => format!(" {opening}: {}.", names.join(", ")),
        more => format!(" {opening}: {} and {more} more.", names.join(", ")),
    }
}

fn tell(changes: &[&Change]) -> Vec<String> {
    let mut texts: Vec<_> =
        changes.iter().take(MAX_TOLD).map(|each| one_line(&each.text)).collect();
    texts.extend((changes.len() > MAX_TOLD).then(|| format!("{} more", changes.len() - MAX_TOLD)));
    texts
}
