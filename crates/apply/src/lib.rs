//! A sink that keeps tables in another database, the target, equal to the selection.
//!
//! ```text
//! sink (what commits together) -> replica (what an event means) -> rows (batches) -> session
//!                                    '-> target (reads and alters tables and types)
//!                                           '-> schema (decides what to alter; no I/O)
//! ```
//!
//! A table is *stale* when the stream alone cannot bring its copy up to date, as after a `resync`
//! event. Its changes are skipped until a load of it begins.
//!
//! The crate is internal to walfeed, and its interface may change in any release.

mod first_load;
mod load;
mod replica;
mod rows;
mod schema;
mod session;
mod settings;
mod sink;
mod source;
mod target;

use walfeed_client::error::Result;
use walfeed_client::settings::Settings;
use walfeed_client::{Client, Control, reader};

pub use settings::{ApplySettings, OnConflict};
use sink::Applier;
use target::METADATA_SCHEMA;

pub struct Apply {
    client: Client,
    settings: ApplySettings,
}

impl Apply {
    /// Checks the settings, and completes the plugin's options. It connects to the source, and
    /// changes nothing.
    pub fn prepare(
        mut reader: Settings,
        mut settings: ApplySettings,
        control: &Control,
    ) -> Result<Self> {
        walfeed_client::load::check_settings(&reader)?;
        settings.reconcile(&mut reader.options)?;
        let mut client = Client::new(reader, control.clone());
        exclude_metadata(&mut client)?;
        Ok(Self { client, settings })
    }

    /// Returns when [`reader::run`] does.
    pub fn run(&self) -> Result<()> {
        reader::run(&self.client, &mut Applier::new(&self.client, &self.settings))
    }
}

/// A source that is itself a target has our metadata tables, to which a wildcard and its row filter
/// must not apply. They are excluded only if they exist, or the plugin would warn of the name.
fn exclude_metadata(client: &mut Client) -> Result<()> {
    let has_schema = "SELECT FROM pg_catalog.pg_namespace WHERE nspname = $1";
    if client.database.connect()?.query(has_schema, &[METADATA_SCHEMA])?.one().is_ok() {
        client.settings.options.exclude_tables(&format!("{METADATA_SCHEMA}.*"));
    }
    Ok(())
}
