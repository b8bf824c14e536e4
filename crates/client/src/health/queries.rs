//! The extension's own queries, assembled so that they run on a server without the extension.

use serde::Deserialize;

macro_rules! sql {
    ($path:literal) => {
        include_str!(concat!("../../../../sql/health/", $path))
    };
}

/// Each file with the line that includes it, as in psql.
macro_rules! parts {
    ($($path:literal),*) => {
        [$((concat!("\\ir ", $path), sql!($path))),*]
    };
}

pub const LIMITS: &str = sql!("limits.sql");
pub const PRIVILEGES: &str = sql!("listings/privileges.sql");

/// A listing with no rows, for a directory that the role may not list.
const NO_FILES: &str = "SELECT NULL::name AS slot_name, NULL::text AS name, NULL::bigint AS size,
                               NULL::timestamptz AS modification
                        WHERE false";

/// Whether the role can read the extension's own `walfeed.readers`. Any role with `CREATE` could
/// have made a view of that name, to run its code as whoever reads it.
pub const CAN_LIST_READERS: &str = "
    SELECT EXISTS (
        SELECT FROM pg_extension
        JOIN pg_depend ON (refclassid, refobjid) = ('pg_extension'::regclass, pg_extension.oid)
        JOIN pg_class ON (classid, objid) = ('pg_class'::regclass, pg_class.oid)
        WHERE (extname, deptype, relname) = ('walfeed', 'e', 'readers')
          AND has_schema_privilege(relnamespace, 'USAGE')
          AND has_table_privilege(pg_class.oid, 'SELECT'))";

const NO_READERS: &str =
    "(SELECT NULL::name AS slot, NULL::regrole AS role, true AS is_void WHERE false)";

/// The row of [`PRIVILEGES`]. The server refuses a statement that names a function which the role
/// may not run, so each query is put together from the listings that this role may.
#[derive(Deserialize)]
pub struct Privileges {
    pub can_list_wal: bool,
    pub can_list_archive_status: bool,
    can_list_any_directory: bool,
    can_list_slot_directories: bool,
    /// From [`CAN_LIST_READERS`].
    #[serde(skip)]
    pub can_list_readers: bool,
}

impl Privileges {
    pub fn slot_health(&self) -> String {
        let query = expand(sql!("slot_health.sql"), &parts!["listings/privileges.sql"]);
        let query = if self.can_list_readers {
            query
        } else {
            query.replace("walfeed.readers", NO_READERS)
        };
        self.with_listings(&query)
    }

    pub fn physical_slots(&self) -> String {
        self.with_listings(sql!("physical_slots.sql"))
    }

    /// Its parameters are those of [`LIMITS`].
    pub fn diagnosis(&self) -> String {
        let parts = parts![
            "limits.sql",
            "watch.sql",
            "physical_slots.sql",
            "../tables/published.sql",
            "findings/logical.sql",
            "findings/standbys.sql",
            "findings/archiver.sql",
            "findings/subscribers.sql"
        ];
        let diagnosis = self.with_listings(&expand(sql!("diagnosis.sql"), &parts));
        let slot_health = self.slot_health();
        format!("WITH slot_health AS ({slot_health}) SELECT * FROM ({diagnosis}) AS diagnosis")
    }

    /// Replaces each call of `walfeed.list_files()` by the query that the function would run.
    fn with_listings(&self, query: &str) -> String {
        let slots = if self.can_list_any_directory {
            Some(sql!("listings/slots_by_path.sql"))
        } else {
            self.can_list_slot_directories.then_some(sql!("listings/slots.sql"))
        };
        let archive_status = sql!("listings/archive_status.sql");
        let listings = [
            ("wal", self.can_list_wal.then_some(sql!("listings/wal.sql"))),
            ("archive_status", self.can_list_archive_status.then_some(archive_status)),
            ("slots", slots),
        ];
        listings.into_iter().fold(query.to_owned(), |query, (kind, listing)| {
            let call = format!("walfeed.list_files('{kind}')");
            query.replace(&call, &format!("({})", listing.unwrap_or(NO_FILES)))
        })
    }
}

fn expand(query: &str, parts: &[(&str, &str)]) -> String {
    parts.iter().fold(query.to_owned(), |query, (line, text)| query.replace(line, text))
}
