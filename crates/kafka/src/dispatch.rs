//! Gives records their topics and sends them.

use std::cell::Cell;
use std::collections::{BTreeSet, HashSet};
use std::rc::Rc;

use rustc_hash::FxHashMap;
use walfeed_client::error::{Error, Result, one_line};
use walfeed_client::event::TableName;
use walfeed_client::{Client, Control};

use crate::delivery::{Kind, Origin, Record, Sender, TopicId, encode_headers};
use crate::output::{Output, Subject};
use crate::routes::{Route, Routes};
use crate::settings::KafkaSettings;

pub struct Dispatcher<'a> {
    pub sender: Sender,
    pub routes: Routes<'a>,
    /// By their names as the plugin writes them.
    tables: FxHashMap<Box<[u8]>, Rc<Table>>,
    is_compacted: bool,
    /// What to say if a table's topic turns out to be compacted, although its records are not fit for that.
    compaction_hint: Option<&'static str>,
    /// The topics that have got the current event in every partition.
    broadcast_to: HashSet<TopicId>,
    /// Makes up the keys of loaded rows that have none.
    next_load_key: u128,
    control: Control,
}

pub struct Table {
    pub name: TableName,
    /// `None` for the outbox.
    pub topic: Option<TopicId>,
    /// Whether that is compacted, and had records before this run came to the table.
    pub had_records: bool,
    pub has_sent_rows: Cell<bool>,
}

impl<'a> Dispatcher<'a> {
    pub fn new(settings: &KafkaSettings, state_topic: &str, client: &'a Client) -> Result<Self> {
        let is_fit = settings.compacted
            || (settings.debezium.is_some() && client.settings.fetches_unchanged());
        let hint = match settings.debezium {
            Some(_) => {
                "it will lose the large values that updates leave out. Add [[unchanged]] fetch."
            }
            None => {
                "it will lose large values, and keep the keys that have gone. Add [[compacted]]."
            }
        };
        let since_1970 = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
        Ok(Self {
            routes: Routes::new(settings, state_topic, client)?,
            sender: Sender::new(settings, client)?,
            tables: FxHashMap::default(),
            is_compacted: settings.compacted,
            compaction_hint: (!is_fit).then_some(hint),
            broadcast_to: HashSet::new(),
            next_load_key: since_1970.as_nanos(),
            control: client.control.clone(),
        })
    }

    /// Those of the tables that are selected now.
    pub fn check_topics(&mut self, creates_topics: bool) -> Result<()> {
        self.routes.check_outbox_table()?;
        let (mut topics, mut missing) = (BTreeSet::new(), Vec::new());
        for (table, route) in self.routes.of_selected_tables()? {
            if let Route::Topic(topic, sharer) = route {
                self.check_sharing(&table, &topic, sharer)?;
                topics.insert(topic);
            }
        }
        for topic in topics {
            missing.extend((!self.sender.exists(&topic)?).then_some(topic));
        }
        if let Some(first) = missing.first().filter(|_| !creates_topics) {
            self.control.warn(format_args!(
                "topics that do not exist: {}, such as \"{first}\". Unless the brokers create them on \
                 demand, create them or add [[create_topics]].",
                missing.len()
            ));
        }
        Ok(())
    }

    /// Comes before an event's records.
    #[inline]
    pub fn begin_event(&mut self) {
        self.broadcast_to.clear();
    }

    #[inline]
    pub fn send(&mut self, output: &Output, origin: Origin) -> Result<()> {
        let topic = match output.subject {
            Subject::Table(names) => {
                let table = self.table(names, origin)?;
                table.has_sent_rows.update(|has| has || !output.is_for_every_partition);
                table.topic
            }
            Subject::Message(prefix) => self.message_topic(prefix, None, origin)?,
            Subject::Outbox { prefix, topic } => self.message_topic(prefix, Some(topic), origin)?,
        };
        let Some(topic) = topic else { return Ok(()) };
        let headers = encode_headers(output.headers);
        let record = Record {
            topic,
            partition: None,
            key: output.key,
            value: output.value,
            headers: &headers,
            origin,
        };
        match (output.key, output.value) {
            _ if output.is_for_every_partition => self.broadcast(record),
            (None, None) if self.is_compacted => Ok(()),
            (None, _) if self.is_compacted => {
                // One partition keeps their order, as it does for records without a key.
                let key = self.unique_key(origin);
                self.sender.send(&Record {
                    partition: Some(0),
                    key: Some(key.as_bytes()),
                    ..record
                })
            }
            _ => self.sender.send(&record),
        }
    }

    #[inline]
    pub fn table(&mut self, names: &[u8], origin: Origin) -> Result<Rc<Table>> {
        match self.tables.get(names) {
            Some(table) => Ok(table.clone()),
            None => self.add_table(names, origin),
        }
    }

    /// A table that is now the outbox may have had this name before.
    pub fn recognize(&mut self, names: &[u8], name: TableName, table_id: u32) {
        if self.routes.recognize_outbox(name, table_id) {
            self.tables.remove(names);
        }
    }

    /// Without the checks that a table with records gets.
    pub fn topic_of(&mut self, name: &TableName) -> TopicId {
        self.sender.topic(&self.routes.topic_of(name), self.is_compacted)
    }

    pub fn is_compacted(&mut self, topic: TopicId) -> Result<bool> {
        Ok(self.sender.is_compacted(topic)?.unwrap_or(self.is_compacted))
    }

    /// `flaw` says why a table's keys do not tell its rows apart.
    pub fn check_keys(&mut self, names: &[u8], flaw: &str, origin: Origin) -> Result<()> {
        let table = self.table(names, origin)?;
        let Some(topic) = table.topic else { return Ok(()) };
        let problem = one_line(&format!(
            "compaction would keep the wrong rows of table {}, since Debezium's key for it {flaw}",
            table.name
        ));
        let hint = "Send the table in the native format, or to a topic that is not compacted, through a slot \
                    of its own, and leave it out here with [[options]] exclude-tables.";
        if self.is_compacted {
            return Err(Error::new(problem).hint(hint));
        }
        if self.is_compacted(topic)? {
            self.control.warn(format_args!("{problem}. {hint}"));
        }
        Ok(())
    }

    #[cold]
    fn add_table(&mut self, names: &[u8], origin: Origin) -> Result<Rc<Table>> {
        let (name, route) = self.routes.of_table(names, origin.position.commit_lsn)?;
        let (topic, had_records) = match route {
            Route::Outbox => (None, false),
            Route::Topic(topic, sharer) => {
                let (topic, is_compacted) = self.open_topic(&name, &topic, sharer)?;
                (Some(topic), is_compacted && self.sender.has_records(topic)?)
            }
        };
        let table = Rc::new(Table { name, topic, had_records, has_sent_rows: Cell::new(false) });
        self.tables.insert(names.into(), table.clone());
        Ok(table)
    }

    /// Also returns whether it is compacted.
    fn open_topic(
        &mut self,
        table: &TableName,
        name: &str,
        sharer: Option<TableName>,
    ) -> Result<(TopicId, bool)> {
        let topic = self.sender.topic(name, self.is_compacted);
        self.check_sharing(table, name, sharer)?;
        let is_compacted = self.is_compacted(topic)?;
        if let Some(hint) = self.compaction_hint.filter(|_| is_compacted) {
            self.control.warn(format_args!("topic \"{name}\" is compacted, so {hint}"));
        }
        Ok((topic, is_compacted))
    }

    fn check_sharing(
        &self,
        table: &TableName,
        name: &str,
        sharer: Option<TableName>,
    ) -> Result<()> {
        if let Some(other) = sharer.filter(|_| self.is_compacted) {
            return Err(Error::new(one_line(&format!(
                "tables {table} and {other} would share topic \"{name}\", where compaction would mix up their keys"
            )))
            .hint("Put both {schema} and {table} in [[topic]]."));
        }
        Ok(())
    }

    /// `None` if the message has been set aside.
    fn message_topic(
        &mut self,
        prefix: &str,
        topic: Option<&str>,
        origin: Origin,
    ) -> Result<Option<TopicId>> {
        // Each record of an outbox counts, and not only the last for its key.
        let is_compacted = self.is_compacted && topic.is_none();
        match self.routes.of_message(prefix, topic, origin.position.commit_lsn)? {
            Ok(name) => Ok(Some(self.sender.topic(&name, is_compacted))),
            Err(name) => {
                let cause = format!("topic \"{name}\" belongs to a table, to walfeed or to Kafka");
                self.sender
                    .set_aside(Origin { kind: Kind::Message, ..origin }, &cause)
                    .map(|()| None)
            }
        }
    }

    fn broadcast(&mut self, record: Record) -> Result<()> {
        if !self.broadcast_to.insert(record.topic) {
            return Ok(());
        }
        match self.sender.count_partitions(&record)? {
            Some(count) => (0..count).try_for_each(|partition| {
                self.sender.send(&Record { partition: Some(partition), ..record })
            }),
            // It will be refused like any other record.
            None => self.sender.send(&record),
        }
    }

    fn unique_key(&mut self, origin: Origin) -> String {
        let (lsn, seq) = (origin.position.commit_lsn, origin.position.seq);
        match origin.kind {
            _ if seq > 0 => format!(r#"{{"commit_lsn":"{lsn}","seq":{seq}}}"#),
            Kind::Message => format!(r#"{{"end_lsn":"{lsn}"}}"#),
            _ => {
                self.next_load_key += 1;
                format!(r#"{{"read":"{}"}}"#, self.next_load_key)
            }
        }
    }
}
