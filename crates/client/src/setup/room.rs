//! Whether a server's settings allow new slots, as far as any role can tell.

use super::plugin_list;
use crate::error::{Error, Result};
use crate::pq::{Connection, literal};

pub fn check_room_for_slots(connection: &mut Connection, count: i64) -> Result<()> {
    let rows = connection.execute(&format!(
        "SELECT pg_catalog.current_setting('wal_level'),
                pg_catalog.current_setting('max_replication_slots')::int
                    - (SELECT count(*) FROM pg_catalog.pg_replication_slots),
                EXISTS (SELECT FROM pg_catalog.pg_available_extensions WHERE name = 'walfeed'),
                (SELECT setting FROM pg_catalog.pg_settings WHERE name = {})",
        literal(plugin_list::NAME)
    ))?;
    let (row, by_setup) = (rows.one()?, "Run `walfeed setup` as a superuser.");
    let (problem, hint) = if row.get(0) != Some("logical") {
        ("wal_level is not logical", by_setup)
    } else if row.parse::<i64>(1)? < count {
        ("too few are free", "Drop an unused slot, or raise max_replication_slots.")
    } else if !row.is_true(2) {
        (
            "walfeed is not installed on the server",
            "Install its package there, or run `make install`.",
        )
    } else if row.get(3).is_some_and(|list| !plugin_list::has_all(list, &[plugin_list::PLUGIN])) {
        ("output_plugin_libraries does not list walfeed", by_setup)
    } else {
        return Ok(());
    };
    Err(Error::new(format!("the slot could not be created: {problem}")).hint(hint))
}
