//! The settings that loads refuse, and the plugin's options that they depend on.

use sha2::{Digest, Sha256};
use walfeed_core::value::binary::hex;
use walfeed_core::{Actions, Buffer};

use crate::error::{Error, Result};
use crate::options::PluginOptions;
use crate::selection::Choice;
use crate::settings::{Settings, Unchanged};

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
pub(super) fn lossy_option(options: &PluginOptions) -> Option<&'static str> {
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
    let chosen = serde_json::json!([Choice::of(options), lossy_option(options)]).to_string();
    String::from_utf8_lossy(&Buffer::collect(|out| hex(out, &Sha256::digest(chosen)[..8]))).into()
}
