//! Warns of the events that leave rows in a compacted topic which its table does not have.

use std::collections::HashSet;

use serde::Deserialize;
use walfeed_client::Control;
use walfeed_client::error::{Result, one_line};
use walfeed_client::event::{Body, Event, TableName};
use walfeed_client::sink::Reason;

use crate::delivery::{Origin, TopicId};
use crate::dispatch::Dispatcher;
use crate::output::subjects;
use crate::state::StateTopic;

const CURE: &str = "stop, delete the topic, and run once with [[reload]]";

pub struct Leftovers {
    /// The topics that this run has begun a load into.
    loaded: HashSet<TopicId>,
    control: Control,
}

impl Leftovers {
    pub fn new(control: &Control) -> Self {
        Self { loaded: HashSet::new(), control: control.clone() }
    }

    /// Comes before the event's records are sent.
    #[inline]
    pub fn check(
        &mut self,
        event: Event,
        origin: Origin,
        dispatcher: &mut Dispatcher,
        state: &mut StateTopic,
    ) -> Result<()> {
        #[derive(Deserialize)]
        struct LoadBegin {
            reason: Reason,
        }
        let (cause, rows) = match event.body() {
            Body::Truncate(_) => ("was truncated", "its earlier rows"),
            Body::LoadBegin(_) | Body::SnapshotBegin => {
                ("is being loaded again", "any rows that have gone without a delete")
            }
            Body::Relation(_) => ("has another key", "its rows under the old one"),
            Body::Ddl(_) => return self.check_names(event, dispatcher, state),
            _ => return Ok(()),
        };
        for names in subjects(event)? {
            let table = dispatcher.table(names, origin)?;
            let Some(topic) = table.topic else { continue };
            let is_concerned = match event.body() {
                Body::Truncate(_) => true,
                Body::Relation(_) => {
                    state.replace_key(&mut dispatcher.sender, &table.name, Some(key_of(event)?))?
                }
                body => {
                    let is_first = matches!(body, Body::SnapshotBegin)
                        || event.parse::<LoadBegin>()?.reason == Reason::First;
                    // The stream may have sent some of the rows ahead of a first load.
                    let is_ahead = self.loaded.insert(topic) && is_first;
                    table.had_records || (table.has_sent_rows.get() && !is_ahead)
                }
            };
            if is_concerned && dispatcher.is_compacted(topic)? {
                self.warn(&table.name, cause, dispatcher.sender.name(topic), rows, CURE);
            }
        }
        Ok(())
    }

    /// Whichever table takes a name next gets its topic too.
    fn check_names(
        &self,
        ddl: Event,
        dispatcher: &mut Dispatcher,
        state: &mut StateTopic,
    ) -> Result<()> {
        #[derive(Deserialize)]
        struct Changed {
            #[serde(flatten)]
            name: TableName,
            previous: Option<TableName>,
            #[serde(default)]
            dropped: bool,
        }
        #[derive(Deserialize)]
        struct Ddl {
            tables: Vec<Changed>,
        }
        for Changed { name, previous, dropped } in ddl.parse::<Ddl>()?.tables {
            let (name, cause) = match previous {
                _ if dropped => (name, "was dropped"),
                Some(previous) if previous != name => (previous, "was renamed"),
                _ => continue,
            };
            state.replace_key(&mut dispatcher.sender, &name, None)?;
            let topic = dispatcher.topic_of(&name);
            dispatcher.sender.drain()?;
            if dispatcher.is_compacted(topic)? && dispatcher.sender.has_records(topic)? {
                let cure = format!("{CURE} for any table that has the name now");
                self.warn(&name, cause, dispatcher.sender.name(topic), "its rows", &cure);
            }
        }
        Ok(())
    }

    fn warn(&self, table: &TableName, cause: &str, topic: &str, rows: &str, cure: &str) {
        self.control.warn(one_line(&format!(
            "table {table} {cause}, and its compacted topic \"{topic}\" keeps {rows}. To be rid of them, {cure}."
        )));
    }
}

/// The names of the columns that its records' keys have. Only Debezium's format asks for `unique_key`.
fn key_of(relation: Event) -> Result<Vec<String>> {
    #[derive(Deserialize)]
    struct Column {
        name: String,
        key: bool,
        unique_key: Option<u16>,
    }
    #[derive(Deserialize)]
    struct Relation {
        columns: Vec<Column>,
    }
    let mut columns = relation.parse::<Relation>()?.columns;
    let has_unique_key = columns.iter().any(|column| column.unique_key.is_some());
    columns.retain(|column| if has_unique_key { column.unique_key.is_some() } else { column.key });
    columns.sort_by_key(|column| column.unique_key);
    Ok(columns.into_iter().map(|column| column.name).collect())
}
