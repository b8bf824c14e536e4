//! Deciding what to change. Nothing here changes anything.

use super::plugin_list;
use super::setting::Setting;
use crate::error::{Error, Result};
use crate::pq::Connection;

/// A setting that decoding depends on, and that only a restart applies.
struct Requirement {
    name: &'static str,
    is_met: fn(&str) -> bool,
    value: &'static str,
}

const REQUIREMENTS: [Requirement; 3] = [
    Requirement { name: "wal_level", is_met: is_logical, value: "logical" },
    Requirement { name: "max_replication_slots", is_met: is_not_zero, value: "10" },
    Requirement { name: "max_wal_senders", is_met: is_not_zero, value: "10" },
];

#[derive(Default)]
pub struct Plan {
    pub observations: Vec<String>,
    pub statements: Vec<String>,
    pub needing_restart: Vec<&'static str>,
    /// Whether the statements put walfeed on the running server's list of plugins.
    pub allows_plugin: bool,
}

impl Plan {
    pub(super) fn make(connection: &mut Connection, plugins: &[&str]) -> Result<Self> {
        let mut plan = Self::default();
        for requirement in &REQUIREMENTS {
            if let Some(setting) = Setting::read(connection, requirement.name)? {
                plan.require(requirement, &setting)?;
            }
        }
        match Setting::read(connection, plugin_list::NAME)? {
            Some(list) => plan.allow_plugins(&list, plugins)?,
            None => plan.observations.push(format!(
                "This server has no {}. Run setup again after a minor upgrade, which may add it.",
                plugin_list::NAME
            )),
        }
        plan.observe_own_lists(connection)?;
        plan.observe_server(connection)?;
        Ok(plan)
    }

    fn require(&mut self, requirement: &Requirement, setting: &Setting) -> Result<()> {
        let Requirement { name, is_met, value } = *requirement;
        let running = setting.running.as_deref().unwrap_or_default();
        self.observations.push(format!("{name} is {running}."));
        if !is_met(&setting.configured) {
            self.alter_system(name, value, setting)?;
        }
        if !is_met(running) {
            self.needing_restart.push(name);
        }
        Ok(())
    }

    fn allow_plugins(&mut self, list: &Setting, plugins: &[&str]) -> Result<()> {
        let running = list.running.as_ref().unwrap_or(&list.configured);
        self.observations.push(format!("{} is '{running}'.", plugin_list::NAME));
        let is_configured = plugin_list::has_all(&list.configured, plugins);
        if !is_configured {
            let value = plugin_list::with_all(&list.configured, plugins);
            self.alter_system(plugin_list::NAME, &value, list)?;
        }
        self.allows_plugin = !is_configured || !plugin_list::has_all(running, plugins);
        if self.allows_plugin {
            self.statements.push("SELECT pg_reload_conf()".into());
        }
        Ok(())
    }

    fn alter_system(&mut self, name: &str, value: &str, setting: &Setting) -> Result<()> {
        if setting.is_on_command_line {
            return Err(Error::new(format!(
                "{name} is set on the server's command line, which ALTER SYSTEM cannot override"
            ))
            .hint(format!("Change it there, to {}.", value.replace('\'', ""))));
        }
        self.statements.push(format!("ALTER SYSTEM SET {name} = {value}"));
        Ok(())
    }

    /// A role or a database can have a list of plugins of its own. That was narrowed on purpose, so
    /// it is only pointed out.
    fn observe_own_lists(&mut self, connection: &mut Connection) -> Result<()> {
        let rows = connection.query(
            "SELECT concat_ws(' in ', 'role ' || quote_ident(rolname),
                              'database ' || quote_ident(datname)),
                    substr(item, strpos(item, '=') + 1)
             FROM pg_db_role_setting CROSS JOIN unnest(setconfig) AS item
             LEFT JOIN pg_roles ON pg_roles.oid = setrole
             LEFT JOIN pg_database ON pg_database.oid = setdatabase
             WHERE starts_with(item, $1 || '=') ORDER BY 1",
            &[plugin_list::NAME],
        )?;
        for row in rows.iter() {
            if !plugin_list::has_all(row.get(1).unwrap_or_default(), &[plugin_list::PLUGIN]) {
                let owner = row.get(0).filter(|owner| !owner.is_empty()).unwrap_or("every role");
                self.observations.push(format!(
                    "Note: {owner} has its own {}, without walfeed. It is left as it is.",
                    plugin_list::NAME
                ));
            }
        }
        Ok(())
    }

    fn observe_server(&mut self, connection: &mut Connection) -> Result<()> {
        let rows = connection.execute(
            "SELECT pg_is_in_recovery(), current_setting('max_slot_wal_keep_size') = '-1'",
        )?;
        let server = rows.one()?;
        if server.is_true(0) {
            self.observations.push(
                "Note: this is a standby. Decoding here needs PostgreSQL 16 or later, and \
                 wal_level = logical on the primary too."
                    .into(),
            );
        }
        if server.is_true(1) {
            self.observations.push(
                "Note: max_slot_wal_keep_size is -1, so a slot that nobody reads can fill the \
                 disk. Choose a limit that the disk can hold."
                    .into(),
            );
        }
        Ok(())
    }
}

fn is_logical(value: &str) -> bool {
    value.eq_ignore_ascii_case("logical")
}

fn is_not_zero(value: &str) -> bool {
    value.trim().parse::<u32>() != Ok(0)
}
