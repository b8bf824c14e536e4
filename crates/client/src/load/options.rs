//! The settings that loads refuse, and the plugin's options that they depend on.

use walfeed_core::Actions;

use crate::error::{Error, Result};
use crate::options::{PluginOptions, short_digest};
use crate::selection::Choice;
use crate::settings::{Settings, Unchanged};

/// What loads need of the stream.
#[derive(Clone, Copy, PartialEq)]
pub struct Needs {
    keeps_complete: bool,
    details: bool,
}

impl Needs {
    pub(crate) fn new(settings: &Settings, keeps_complete: bool, may_load: bool) -> Self {
        Self { keeps_complete, details: keeps_complete || may_load || settings.fetches_unchanged() }
    }

    pub(crate) fn covers(self, other: Self) -> bool {
        self.keeps_complete >= other.keeps_complete && self.details >= other.details
    }

    pub(crate) fn switch_on(self, options: &mut PluginOptions) {
        for (name, is_needed) in [
            ("relations", self.keeps_complete),
            ("reload-requests", self.keeps_complete),
            ("load-details", self.details),
        ] {
            if is_needed {
                options.switch_on(name);
            }
        }
    }
}

/// Refuses what contradicts incremental loads. It needs no server.
pub fn check_settings(settings: &Settings) -> Result<()> {
    settings.reloaded_tables()?;
    if !settings.is_incremental() {
        return Ok(());
    }
    let refusal = |what: &str, hint: &str| {
        Err(Error::new(format!("[[snapshot]]=incremental cannot be used with {what}")).hint(hint))
    };
    if let Some(option) = lossy_option(&settings.options) {
        return refusal(
            option,
            "No copy could stay equal to the source. Leave the option out, or use a bare [[snapshot]].",
        );
    }
    if settings.options.is_off("reload-requests") {
        return refusal("option \"reload-requests\" off", "Leave the option out.");
    }
    if settings.unchanged == Some(Unchanged::Keep) {
        return refusal(
            "[[unchanged]] keep",
            "A row that is not loaded yet would lose its large values. Leave the flag out.",
        );
    }
    Ok(())
}

/// One under which the events do not add up to the tables.
pub fn lossy_option(options: &PluginOptions) -> Option<&'static str> {
    let actions = options.get("actions").map(|list| [("actions".into(), Some(list.into()))]);
    let parsed =
        actions.and_then(|pair| walfeed_core::options::Options::parse(&pair, &str::to_owned).ok());
    if parsed.is_some_and(|parsed| parsed.selection.actions != Actions::ALL) {
        return Some("option \"actions\", unless that has all four");
    }
    options.is("updates", "changed").then_some("updates=changed")
}

/// Equal for runs that choose tables, columns and rows by the same options.
pub(super) fn digest(options: &PluginOptions) -> String {
    short_digest(&serde_json::json!([Choice::of(options), lossy_option(options)]))
}
