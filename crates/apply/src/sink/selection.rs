//! At the start, compares what the source selects with the copy and with the tables to reload.

use walfeed_client::error::{Result, one_line};
use walfeed_client::event::{Event, TableName};
use walfeed_client::selection::describe_unloaded;

use super::state::{Applier, connected};
use crate::schema::description::State;

impl Applier<'_> {
    /// Stops a run that would show more than the last one did. A table that has other masks, or
    /// has missed changes, is loaded again.
    pub(super) fn compare_with_last_run(&mut self) -> Result<()> {
        let replica = connected(&mut self.replica)?;
        self.reloaded = self.client.settings.reloaded_tables()?;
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
        self.is_accepted = true;
        self.has_new_key |= self.selection.admit(event, reloads_all)?;
        Ok(())
    }

    /// For a start without a first load.
    pub(super) fn review_selection(&mut self) -> Result<()> {
        let target = &mut connected(&mut self.replica)?.target;
        let selected = target.source.selected_tables()?;
        target.announce_tables(&selected)?;
        let mut selected: Vec<_> = selected.into_iter().map(|(name, _)| name).collect();
        for (text, name) in self.client.settings.reload.iter().zip(self.reloaded.clone()) {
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
        format!(
            "To load a table, run once with [[reload]] TABLE. To have each loaded when it needs it, \
             use [[snapshot]]=incremental.{}",
            describe_unloaded("Selected, but not copied so far", &self.uncopied)
        )
    }
}
