//! Where the copy is, and what it needs of the plugin's options.

use walfeed_client::error::{Error, Result};
use walfeed_client::options::PluginOptions;

/// The plugin's options that must have these values.
const FIXED_OPTIONS: [(&str, &str); 4] =
    [("values", "text"), ("updates", "full"), ("relations", "on"), ("transactions", "on")];

#[derive(Default)]
pub struct ApplySettings {
    /// A database name or a libpq connection string.
    pub target: String,
    /// `None` means `Error`, or `Upsert` under the option `filter-mode=upsert`.
    pub on_conflict: Option<OnConflict>,
}

/// What to do when a row to insert is already there, or one to update or delete is missing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnConflict {
    Error,
    Upsert,
}

impl ApplySettings {
    pub(crate) fn upserts(&self) -> bool {
        self.on_conflict == Some(OnConflict::Upsert)
    }

    /// Sets the options that a copy needs and the defaults that depend on them, and refuses what
    /// contradicts either.
    pub(crate) fn reconcile(&mut self, options: &mut PluginOptions) -> Result<()> {
        for (name, value) in FIXED_OPTIONS {
            let agrees = if value == "on" { options.is_on(name) } else { options.is(name, value) };
            if options.get(name).is_some() && !agrees {
                return Err(Error::new(format!("apply needs option \"{name}\" to be {value}"))
                    .hint("Leave the option out."));
            }
            options.set(name, value);
        }
        if options.get("max-value-bytes").is_some() {
            return Err(Error::new("apply cannot be used with option \"max-value-bytes\"")
                .hint("A copy needs whole values. Leave the column out with EXCEPT instead."));
        }
        options.set("messages", "");
        if options.is("filter-mode", "upsert")
            && self.on_conflict.replace(OnConflict::Upsert) == Some(OnConflict::Error)
        {
            let hint =
                "That mode sends updates and deletes for rows that the target does not have.";
            let message = "[[on_conflict]] error cannot be used with filter-mode=upsert";
            return Err(Error::new(message).hint(hint));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reconcile(on_conflict: Option<OnConflict>, option: (&str, &str)) -> Result<ApplySettings> {
        let mut settings = ApplySettings { on_conflict, ..ApplySettings::default() };
        settings.reconcile(&mut PluginOptions::from_iter([option])).map(|()| settings)
    }

    #[test]
    fn a_fixed_option_may_be_given_only_with_its_value() {
        assert!(reconcile(None, ("Relations", "yes")).is_ok());
        let error = reconcile(None, ("values", "json")).err().unwrap();
        assert_eq!(error.message, "apply needs option \"values\" to be text");
    }

    #[test]
    fn the_upsert_filter_mode_implies_upserts() {
        let mode = ("filter_mode", "UPSERT");
        assert!(reconcile(None, mode).unwrap().upserts());
        assert!(reconcile(Some(OnConflict::Error), mode).is_err());
        assert!(!reconcile(None, ("ddl", "on")).unwrap().upserts());
    }
}
