//! A setting of the server: as it runs, and as it will after a reload or restart.

use crate::error::Result;
use crate::pq::Connection;

pub struct Setting {
    /// `None` if this role, database or connection overrides the server's value.
    pub running: Option<String>,
    /// By the configuration files, which may have changed since the server read them.
    pub configured: String,
    /// The server's command line outranks the files, ALTER SYSTEM's too.
    pub is_on_command_line: bool,
}

const QUERY: &str = "
    SELECT CASE WHEN source NOT IN ('global', 'database', 'user', 'database user', 'client')
                THEN setting END,
           CASE WHEN source = 'command line' THEN setting
                ELSE coalesce((SELECT file.setting FROM pg_file_settings AS file
                               WHERE lower(file.name) = $1 ORDER BY seqno DESC LIMIT 1),
                              boot_val, '')
           END,
           source = 'command line'
    FROM pg_settings WHERE name = $1";

impl Setting {
    /// `None` if this server has no such setting.
    pub fn read(connection: &mut Connection, name: &str) -> Result<Option<Self>> {
        let rows = connection.query(QUERY, &[name])?;
        Ok(rows.iter().next().map(|row| Self {
            running: row.get(0).map(String::from),
            configured: row.get(1).unwrap_or_default().into(),
            is_on_command_line: row.is_true(2),
        }))
    }
}
