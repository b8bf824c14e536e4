//! Which topic a table's or a message's records go to, and which topics they must stay out of.

use std::collections::{HashMap, HashSet};

use walfeed_client::error::{Context, Error, Result, one_line};
use walfeed_client::event::TableName;
use walfeed_client::selection::Listing;
use walfeed_client::settings::exact_table;
use walfeed_client::{Client, Lsn};

use crate::settings::KafkaSettings;
use crate::topic::{Template, collision_key};

pub struct Routes<'a> {
    client: &'a Client,
    tables: Template,
    messages: Template,
    outbox: Template,
    outbox_table: Option<TableName>,
    state_topic: String,
    /// When the source's tables were last listed. What follows comes from that.
    listed_at: Option<Lsn>,
    /// By collision key, the selected tables that have the topic.
    senders: HashMap<String, Vec<TableName>>,
    /// The collision keys of all tables' topics, selected or not, and of those that were sent to.
    reserved: HashSet<String>,
    /// The outbox table, and its partitions.
    outbox_names: HashSet<TableName>,
    outbox_ids: HashSet<u32>,
    /// The topics that messages have gone to.
    message_topics: HashSet<String>,
}

pub enum Route {
    /// With another table that the template gives the same topic on purpose.
    Topic(String, Option<TableName>),
    Outbox,
}

impl<'a> Routes<'a> {
    pub fn new(settings: &KafkaSettings, state_topic: &str, client: &'a Client) -> Result<Self> {
        let fixed = |text: &str| Template::for_messages(text).map_err(Error::new);
        let prefix = settings.debezium.as_ref().map(|properties| &properties.topic_prefix);
        let tables = match (&settings.topic, prefix) {
            (Some(template), _) => template.clone(),
            (None, Some(prefix)) => Template::of_debezium(prefix),
            (None, None) => Template::for_tables("{schema}.{table}").map_err(Error::new)?,
        };
        let usual = fixed(&prefix.map_or("{prefix}".into(), |prefix| format!("{prefix}.message")))?;
        let given = settings.message_topic.clone();
        let (listed_at, senders, reserved, outbox_names, outbox_ids, message_topics) =
            Default::default();
        Ok(Self {
            client,
            tables,
            messages: given.clone().filter(|_| !settings.has_outbox()).unwrap_or(usual),
            outbox: given.unwrap_or(fixed("outbox.{topic}")?),
            outbox_table: settings
                .outbox_table
                .as_ref()
                .map(|text| exact_table(text, "[[outbox_table]]"))
                .transpose()?,
            state_topic: collision_key(state_topic),
            listed_at,
            senders,
            reserved,
            outbox_names,
            outbox_ids,
            message_topics,
        })
    }

    /// Its rows would otherwise be passed over without a word, or go to a table's topic.
    pub fn check_outbox_table(&mut self) -> Result<()> {
        let Some(name) = self.outbox_table.clone().filter(|_| self.listed_at.is_none()) else {
            return Ok(());
        };
        self.list(Lsn::default())?;
        if !self.outbox_names.is_empty() {
            return Ok(());
        }
        Err(Error::new(one_line(&format!(
            "[[outbox_table]]: no events are sent under the name {name}"
        )))
        .hint("It must exist, and any [[options]] tables, feed or publications must select it."))
    }

    /// `names` are as an event has them, and `position` is that event's.
    pub fn of_table(&mut self, names: &[u8], position: Lsn) -> Result<(TableName, Route)> {
        let name: TableName = serde_json::from_slice(&[b"{", names, b"}"].concat())
            .context(|| "a table has no name")?;
        self.route(name, position)
    }

    /// The routes of all tables that are selected now. It fails as their first events would.
    pub fn of_selected_tables(&mut self) -> Result<Vec<(TableName, Route)>> {
        self.list(Lsn::default())?;
        let names = Vec::from_iter(self.senders.values().flatten().cloned());
        names.into_iter().map(|name| self.route(name, Lsn::default())).collect()
    }

    fn route(&mut self, name: TableName, position: Lsn) -> Result<(TableName, Route)> {
        let topic = self.topic_of(&name);
        let key = collision_key(&topic);
        let is_listed = self.senders.get(&key).is_some_and(|all| all.contains(&name));
        if !(is_listed || self.outbox_names.contains(&name)) {
            self.list(position)?;
        }
        if self.outbox_names.contains(&name) {
            return Ok((name, Route::Outbox));
        }
        if key == self.state_topic {
            return Err(Error::new(one_line(&format!(
                "table {name} would go to the state topic, \"{topic}\""
            )))
            .hint("Give another [[topic]] or [[state_topic]]."));
        }
        let mut others =
            self.senders.get(&key).into_iter().flatten().filter(|other| **other != name);
        let differs = |other: &&TableName| {
            (self.tables.uses(0) && other.schema != name.schema)
                || (self.tables.uses(1) && other.table != name.table)
        };
        if let Some(other) = others.clone().find(differs) {
            let problem = match self.topic_of(other) {
                same if same == topic => format!("would share topic \"{topic}\""),
                similar => format!(
                    "would have topics \"{topic}\" and \"{similar}\", which Kafka takes to collide"
                ),
            };
            return Err(Error::new(one_line(&format!("tables {name} and {other} {problem}"))).hint(
                "Leave one out with [[options]] exclude-tables, and send it through a slot of its own with another [[topic]].",
            ));
        }
        let sharer = others.next().cloned();
        self.reserved.insert(key);
        Ok((name, Route::Topic(topic, sharer)))
    }

    /// `topic` is an outbox's. The inner error is a topic that it must stay out of.
    pub fn of_message(
        &mut self,
        prefix: &str,
        topic: Option<&str>,
        position: Lsn,
    ) -> Result<std::result::Result<String, String>> {
        let template = if topic.is_some() { &self.outbox } else { &self.messages };
        let topic = template.fill(&[prefix, topic.unwrap_or_default()]);
        let key = collision_key(&topic);
        if !(self.message_topics.contains(&topic) || self.reserved.contains(&key)) {
            self.list(position)?;
            self.message_topics.insert(topic.clone());
        }
        // Kafka's own topics start with two underscores.
        let is_taken =
            key == self.state_topic || self.reserved.contains(&key) || topic.starts_with("__");
        Ok(if is_taken { Err(topic) } else { Ok(topic) })
    }

    /// Returns whether the name is new for the outbox table, or for one of its partitions.
    pub fn recognize_outbox(&mut self, name: TableName, table_id: u32) -> bool {
        self.outbox_ids.contains(&table_id) && self.outbox_names.insert(name)
    }

    pub fn topic_of(&self, name: &TableName) -> String {
        self.tables.fill(&[&name.schema, &name.table])
    }

    /// Does nothing if the last listing is newer than `position`, so a backlog needs only one.
    fn list(&mut self, position: Lsn) -> Result<()> {
        if self.listed_at.is_some_and(|listed_at| position < listed_at) {
            return Ok(());
        }
        let listing = Listing::read(self.client)?;
        let mut selected = HashSet::new();
        for table in listing.tables {
            if self.outbox_table.as_ref().is_some_and(|outbox| table.lineage.contains(outbox)) {
                let is_own = |name: &TableName| {
                    let mut up_to_outbox = table
                        .lineage
                        .iter()
                        .rev()
                        .skip_while(|each| Some(*each) != self.outbox_table.as_ref());
                    up_to_outbox.any(|each| each == name)
                };
                if let Some(name) = table.reported.clone().filter(is_own) {
                    let level = table.lineage.iter().position(|each| *each == name);
                    self.outbox_ids.extend(level.map(|level| table.oids[level]));
                    self.outbox_names.insert(name);
                }
            } else {
                self.reserved
                    .extend(table.lineage.first().map(|name| collision_key(&self.topic_of(name))));
                selected.extend(table.reported);
            }
        }
        self.senders.clear();
        for name in selected {
            self.senders.entry(collision_key(&self.topic_of(&name))).or_default().push(name);
        }
        self.listed_at = Some(listing.position);
        Ok(())
    }
}
