//! The extension's own queries, so that the extension is not needed.

macro_rules! sql {
    ($path:literal) => {
        include_str!(concat!("../../../../sql/health/", $path))
    };
}

/// Each file by the line that stands for it, as in psql.
macro_rules! parts {
    ($($path:literal),*) => {
        [$((concat!("\\ir ", $path), sql!($path))),*]
    };
}

pub const LIMITS: &str = sql!("limits.sql");
pub const SLOT_HEALTH: &str = sql!("slot_health.sql");
pub const PHYSICAL_SLOTS: &str = sql!("physical_slots.sql");

/// Its parameters are those of [`LIMITS`].
pub fn diagnosis() -> String {
    let parts = parts![
        "limits.sql",
        "watch.sql",
        "physical_slots.sql",
        "../feeds/published.sql",
        "findings/logical.sql",
        "findings/standbys.sql",
        "findings/archiver.sql",
        "findings/subscribers.sql"
    ];
    let expand = |query: String, (line, text): (&str, &str)| query.replace(line, text);
    let diagnosis = parts.into_iter().fold(sql!("diagnosis.sql").to_owned(), expand);
    format!("WITH slot_health AS ({SLOT_HEALTH}) SELECT * FROM ({diagnosis}) AS diagnosis")
}
