//! At the start, compares what the source selects with the copy and with the tables to reload.

use walfeed_client::error::{Result, one_line};
use walfeed_client::event::{Event, TableName};

use super::state::{Applier, connected};
use crate::schema::description::State;

/// How many tables a notice names.
const MAX_NAMED: usize = 3;

impl Applier<'_> {
    /// Stops a run that would show more than the last one did. A table that has other masks, or
    /// has missed changes, is loaded again.
    pub(super) fn compare_with_last_run(&mut self) -> Result<()> {
        let replica = connected(&mut self.replica)?;
        let parse = |text: &String| {
            replica.target.parse_name(text).map_err(|error| error.about("[[reload]]"))
        };
        self.reloaded = self.settings.reload.iter().map(parse).collect::<Result<_>>()?;
        let stored = replica.target.metadata.selection.as_deref();
        for name in self.selection.review(stored, &self.reloaded)? {
            if !self.awaits_first_load && replica.target.metadata.get(&name).is_some() {
                replica.mark_stale(&name)?;
            }
        }
        Ok(())
    }

    /// Stops at another key of the mask `hash`, unless the user consents to it.
    #[inline]
    pub(super) fn admit(&mut self, event: Event) -> Result<()> {
        let (replica, reloaded) = (&self.replica, &self.reloaded);
        let reloads_all = || {
            let hashed =
                replica.as_ref().map(|each| each.target.hashed_tables()).unwrap_or_default();
            !reloaded.is_empty() && hashed.iter().all(|(name, _)| reloaded.contains(name))
        };
        self.has_new_key |= self.selection.admit(event, reloads_all)?;
        Ok(())
    }

    /// For a start without a first load.
    pub(super) fn review_selection(&mut self) -> Result<()> {
        let target = &mut connected(&mut self.replica)?.target;
        let selected = target.source.selected_tables()?;
        target.announce_tables(&selected)?;
        let mut selected: Vec<_> = selected.into_iter().map(|(name, _)| name).collect();
        for (text, name) in self.settings.reload.iter().zip(self.reloaded.clone()) {
            self.request_reload(text, name, &selected)?;
        }
        let metadata = &connected(&mut self.replica)?.target.metadata;
        selected
            .retain(|name| metadata.get(name).is_none_or(|entry| entry.state == State::Unselected));
        self.uncopied = selected;
        Ok(())
    }

    /// A table that cannot be loaded is no error: a reload is also the way past the pending changes
    /// of a table that the source has since dropped.
    fn request_reload(
        &mut self,
        text: &str,
        name: TableName,
        selected: &[TableName],
    ) -> Result<()> {
        let replica = connected(&mut self.replica)?;
        let warn = |problem: &str, advice: &str| {
            self.client.control.warn(one_line(&format!(
                "[[reload]] {text}: {problem} {name}, so it cannot be loaded, and any changes to \
                 it are passed over. {advice}"
            )));
        };
        if !replica.target.source.has_table(&name)? {
            warn("the source has no table", "Check the name; its schema is public unless given.");
        // The list is empty too if the source would not tell.
        } else if !selected.is_empty() && !selected.contains(&name) {
            warn("the options do not select table", "walfeed.check_options() lists what they do.");
        }
        replica.mark_stale(&name)
    }

    pub(super) fn reload_advice(&self) -> String {
        let mut advice = String::from("To load a table, run once with [[reload]] TABLE.");
        let names: Vec<_> = self.uncopied.iter().take(MAX_NAMED).map(ToString::to_string).collect();
        if !names.is_empty() {
            let more = match self.uncopied.len() - names.len() {
                0 => String::new(),
                count => format!(" and {count} more"),
            };
            advice += &format!(" Selected, but not copied so far: {}{more}.", names.join(", "));
        }
        advice
    }
}
