//! One run of `apply`, from its settings.

use walfeed_client::error::Result;
use walfeed_client::settings::Settings;
use walfeed_client::{Client, Control, reader};

use crate::run::Run;
use crate::scope::EXCLUSIONS;
use crate::settings::ApplySettings;
use crate::sink::Applier;
use crate::source::is_after_1_0;

pub struct Apply {
    pub(crate) client: Client,
    settings: ApplySettings,
    run: Run,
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
        let options =
            reader.options.iter().map(|(name, value)| (name.into(), value.into())).collect();
        settings.reconcile(&mut reader.options)?;
        let mut client = Client::new(reader, control.clone());
        let mut source = reader::connect(&client)?;
        // A wildcard's row filter must not apply to these. The plugin warns of names that match nothing.
        for (tables, may_exist) in EXCLUSIONS {
            if source.execute(may_exist)?.one().is_ok() {
                client.settings.options.exclude_tables(tables);
            }
        }
        if is_after_1_0(&mut source)? {
            client.settings.options.set("apply-details", "on");
        }
        let database = source.execute("SELECT pg_catalog.current_database()")?.one()?.parse(0)?;
        let (upserts, is_incremental) = (settings.upserts(), client.settings.is_incremental());
        Ok(Self { client, settings, run: Run { database, options, upserts, is_incremental } })
    }

    /// Tries what [`Self::run`] needs, and changes nothing.
    pub fn check(&self) -> Result<()> {
        let source = reader::check_source(&self.client, true)?;
        Applier::new(&self.client, &self.settings, &self.run).check(&source)
    }

    /// Returns when [`reader::run`] does.
    pub fn run(&self) -> Result<()> {
        reader::run(&self.client, &mut Applier::new(&self.client, &self.settings, &self.run))
    }
}
