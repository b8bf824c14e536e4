//! The settings and the source's connection string, shared by the reader, the loader and the sink.

use crate::control::Control;
use crate::pq::Database;
use crate::settings::Settings;

pub struct Client {
    pub settings: Settings,
    /// The source. A sink that queries it must connect through this, to reach the same host as the
    /// reader.
    pub database: Database,
    pub control: Control,
}

impl Client {
    /// Does not connect yet.
    pub fn new(settings: Settings, control: Control) -> Self {
        let dbname = settings.dbname.clone();
        let database = Database::new(dbname, "the source", settings.receive_timeout, &control);
        Self { settings, database, control }
    }
}
