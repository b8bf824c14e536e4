//! Where the records go, and in what form.

use std::path::PathBuf;

use walfeed_client::error::{Error, Result};
use walfeed_client::load::lossy_option;
use walfeed_client::settings::{Settings, Unchanged};
use walfeed_core::options::Glob;

use crate::debezium::Properties;
use crate::topic::Template;

pub struct KafkaSettings {
    /// As librdkafka's `bootstrap.servers`.
    pub brokers: String,
    /// `None` for the native format.
    pub debezium: Option<Properties>,
    /// From [`Template::for_tables`].
    pub topic: Option<Template>,
    /// From [`Template::for_messages`].
    pub message_topic: Option<Template>,
    /// From [`Template::check_name`].
    pub state_topic: Option<String>,
    pub compacted: bool,
    pub exactly_once: bool,
    /// How many partitions a missing topic gets.
    pub create_topics: Option<i32>,
    pub dead_letter: Option<PathBuf>,
    /// The prefix of the outbox's messages.
    pub outbox: Option<String>,
    /// The name, as in SQL, of the outbox's table.
    pub outbox_table: Option<String>,
    /// A file of librdkafka properties, one `NAME=VALUE` a line.
    pub config_file: Option<PathBuf>,
    /// More of those, which override the file's.
    pub librdkafka: Vec<String>,
}

impl KafkaSettings {
    /// Sets what the sink relies on, and refuses what contradicts it. It needs no server.
    pub fn adjust(&self, settings: &mut Settings) -> Result<()> {
        if self.compacted {
            self.check_compaction(settings)?;
            settings.unchanged = Some(Unchanged::Fetch);
        }
        if !self.has_outbox()
            && self.message_topic.as_ref().is_some_and(|template| template.uses(1))
        {
            return Err(Error::new("[[message_topic]] has {topic}, which only an outbox fills in")
                .hint("Add [[outbox]] or [[outbox_table]], or use {prefix}."));
        }
        settings.reloads_renamed |=
            self.topic.as_ref().is_none_or(|topic| topic.uses(0) || topic.uses(1));
        let options = &mut settings.options;
        // The sink adds `commit_lsn` and `seq` itself, since the plugin cannot for a streamed or
        // prepared transaction. Debezium's key comes from the row.
        let mut fields = options.included_but(&["commit-lsn", "seq", "key", "none"]);
        fields.push("key");
        options
            .set("include", if self.debezium.is_some() { "none".into() } else { fields.join(",") });
        if self.has_outbox() {
            let own = self.outbox.as_ref().map(|prefix| Glob::literal(prefix).written());
            let given = options.get("messages").map(str::trim).filter(|list| !list.is_empty());
            // The user's list goes last, because it may end with a comma.
            let lists: Vec<_> = own.as_deref().into_iter().chain(given).collect();
            options.set("messages", lists.join(", "));
        }
        Ok(())
    }

    pub(crate) fn has_outbox(&self) -> bool {
        self.outbox.is_some() || self.outbox_table.is_some()
    }

    fn check_compaction(&self, settings: &Settings) -> Result<()> {
        let refuse = |what: &str, why: &str| {
            Err(Error::new(format!("[[compacted]] cannot be used with {what}"))
                .hint(format!("{why} Leave it out.")))
        };
        if settings.unchanged == Some(Unchanged::Keep) {
            return refuse(
                "[[unchanged]] keep",
                "Compaction would remove the record that has a large value.",
            );
        }
        if let Some(option) = lossy_option(&settings.options) {
            return refuse(option, "The last record of a key would not be its row.");
        }
        match &self.debezium {
            Some(properties) if !properties.has_tombstones => {
                refuse("tombstones.on.delete=false", "Compaction would never remove a deleted key.")
            }
            Some(properties) => properties.refuse_skipped_rows("[[compacted]]"),
            None => Ok(()),
        }
    }
}
