//! The state topic. Each slot has a record for its state, one for its selection, and one for each
//! table's loads and key, all in the first partition so that they keep their order.

use std::collections::{BTreeMap, HashMap};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use walfeed_client::error::{Context, Error, Result};
use walfeed_client::event::TableName;
use walfeed_client::sink::{Change, Loads};
use walfeed_client::source::Source;
use walfeed_client::state::State;

use crate::delivery::{Kind, Origin, Position, Record, Sender};

const VERSION: u32 = 1;

/// Later releases must write the same bytes, or compaction would keep both.
#[derive(Serialize, Deserialize)]
struct Key {
    /// The system identifier. As a number it would not survive every JSON parser.
    server: String,
    slot: String,
    part: Part,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Part {
    State,
    Selection,
    Loads(TableName),
    Key(TableName),
}

#[derive(Serialize, Deserialize)]
struct Value {
    version: u32,
    state: State,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    split: Option<Split>,
}

/// The last event that is committed of a transaction that is not yet whole.
#[derive(Clone, Serialize, Deserialize)]
pub struct Split {
    #[serde(flatten)]
    pub position: Position,
    /// A digest of the options by which its events were numbered.
    pub options: String,
}

pub struct StateTopic {
    pub name: String,
    is_required: bool,
    /// The server and the slot, unless this run keeps no state.
    owner: Option<(String, String)>,
    /// As last written.
    pub state: Option<State>,
    pub split: Option<Split>,
    pub selection: Option<String>,
    pub loads: Loads,
    /// The columns that each table's records last had in their keys.
    keys: HashMap<TableName, Vec<String>>,
}

impl StateTopic {
    /// Unless it `is_required`, it is used only if an earlier run has left a state in it.
    pub fn new(name: String, is_required: bool) -> Self {
        let (owner, state, split, selection, loads, keys) = Default::default();
        Self { name, is_required, owner, state, split, selection, loads, keys }
    }

    pub fn read(&mut self, sender: &mut Sender, source: &Source) -> Result<Option<State>> {
        let mut servers = self.records(sender, source, self.is_required)?;
        let server = source.system.to_string();
        let own = servers.remove(&server).unwrap_or_default();
        let replaced = match own.contains_key(&Part::State) {
            true => None,
            false => self.of_replaced_server(servers, source)?,
        };
        if !(self.is_required || own.contains_key(&Part::State) || replaced.is_some()) {
            return Ok(None);
        }
        sender.check_state_policy(&self.name)?;
        self.owner = Some((server, source.slot.clone()));
        let parts = match own.contains_key(&Part::State) {
            true => own,
            false => self.start_from(sender, own, replaced.unwrap_or_default())?,
        };
        self.take(parts)?;
        Ok(Some(self.state.clone().unwrap_or_else(|| State::new(source))))
    }

    /// As [`Self::read`], but it neither creates the topic nor writes to it.
    pub fn peek(&mut self, sender: &mut Sender, source: &Source) -> Result<Option<State>> {
        let mut servers = self.records(sender, source, false)?;
        let parts = match servers.remove(&source.system.to_string()) {
            Some(own) if own.contains_key(&Part::State) => Some(own),
            _ => self.of_replaced_server(servers, source)?,
        };
        if parts.is_some() || (self.is_required && sender.exists(&self.name)?) {
            sender.check_state_policy(&self.name)?;
        }
        self.take(parts.unwrap_or_default()).map(|()| self.state.clone())
    }

    /// The slot's last records, for each server.
    fn records(
        &self,
        sender: &mut Sender,
        source: &Source,
        creates: bool,
    ) -> Result<HashMap<String, BTreeMap<Part, Vec<u8>>>> {
        let mut servers = HashMap::<String, BTreeMap<Part, Vec<u8>>>::new();
        sender.read_state(&self.name, creates, |key, value| {
            let key = serde_json::from_slice::<Key>(key).ok().filter(|key| key.slot == source.slot);
            let Some(Key { server, part, .. }) = key else { return };
            match value {
                Some(value) => servers.entry(server).or_default().insert(part, value.into()),
                None => servers.entry(server).or_default().remove(&part),
            };
        })?;
        Ok(servers)
    }

    /// The records of the cluster that `pg_upgrade` made this one from.
    fn of_replaced_server(
        &self,
        mut servers: HashMap<String, BTreeMap<Part, Vec<u8>>>,
        source: &Source,
    ) -> Result<Option<BTreeMap<Part, Vec<u8>>>> {
        servers.retain(|server, parts| {
            let allowed = source.replaces.zip(server.parse().ok());
            parts.contains_key(&Part::State)
                && allowed.is_some_and(|(replaced, system)| replaced.allows(system))
        });
        if servers.len() > 1 {
            let systems = Vec::from_iter(servers.into_keys()).join(", ");
            return Err(Error::new(format!(
                "topic \"{}\" has slot \"{}\" for several servers: {systems}",
                self.name, source.slot
            ))
            .hint("Name the one that this replaces, with [[source_replaced]]=OLD_ID."));
        }
        Ok(servers.into_values().next())
    }

    /// Replaces what a run left that never came to write a state. The state itself is left to the caller.
    fn start_from(
        &self,
        sender: &mut Sender,
        leftovers: BTreeMap<Part, Vec<u8>>,
        parts: BTreeMap<Part, Vec<u8>>,
    ) -> Result<BTreeMap<Part, Vec<u8>>> {
        leftovers.into_keys().try_for_each(|part| self.put(sender, part, None))?;
        for (part, value) in parts.iter().filter(|(part, _)| **part != Part::State) {
            self.put(sender, part.clone(), Some(value))?;
        }
        Ok(parts)
    }

    fn take(&mut self, parts: BTreeMap<Part, Vec<u8>>) -> Result<()> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        (self.state, self.split, self.selection, self.loads, self.keys) = Default::default();
        for (part, json) in parts {
            match part {
                Part::State => {
                    let Versioned { version } = self.parse(&json)?;
                    if version != VERSION {
                        return Err(Error::new(format!(
                            "the state in topic \"{}\" has version {version}, and this walfeed knows only version {VERSION}",
                            self.name
                        ))
                        .hint("Use the release that wrote it, or a later one."));
                    }
                    let Value { state, split, .. } = self.parse(&json)?;
                    (self.state, self.split) = (Some(state), split);
                }
                Part::Selection => self.selection = Some(String::from_utf8_lossy(&json).into()),
                Part::Key(name) => _ = self.keys.insert(name, self.parse(&json)?),
                Part::Loads(name) => self.loads.change(&[(name, Some(self.parse(&json)?))]),
            }
        }
        Ok(())
    }

    fn parse<T: DeserializeOwned>(&self, json: &[u8]) -> Result<T> {
        serde_json::from_slice(json).map_err(|cause| self.refuse(format!("is damaged: {cause}")))
    }

    pub fn refuse(&self, problem: String) -> Error {
        Error::new(format!("the state in topic \"{}\" {problem}", self.name)).hint(
            "To start over, name another slot with [[slot]], or another [[state_topic]]. Under \
             [[snapshot]]=incremental every table is then loaded again.",
        )
    }

    pub fn put_state(&self, sender: &mut Sender, state: State, split: Option<Split>) -> Result<()> {
        self.put(sender, Part::State, Some(&to_json(&Value { version: VERSION, state, split })?))
    }

    pub fn put_selection(&mut self, sender: &mut Sender, json: Option<&str>) -> Result<()> {
        self.selection = json.map(Into::into);
        self.put(sender, Part::Selection, json.map(str::as_bytes))
    }

    pub fn put_loads(&mut self, sender: &mut Sender, changes: Vec<Change>) -> Result<()> {
        self.loads.change(&changes);
        changes.into_iter().try_for_each(|(name, entry)| {
            let value = entry.as_ref().map(to_json).transpose()?;
            self.put(sender, Part::Loads(name), value.as_deref())
        })
    }

    /// Returns whether the table had another key.
    pub fn replace_key(
        &mut self,
        sender: &mut Sender,
        name: &TableName,
        key: Option<Vec<String>>,
    ) -> Result<bool> {
        if self.keys.get(name) == key.as_ref() {
            return Ok(false);
        }
        self.put(
            sender,
            Part::Key(name.clone()),
            key.as_ref().map(to_json).transpose()?.as_deref(),
        )?;
        let earlier = self.keys.remove(name);
        self.keys.extend(key.map(|key| (name.clone(), key)));
        Ok(earlier.is_some())
    }

    fn put(&self, sender: &mut Sender, part: Part, value: Option<&[u8]>) -> Result<()> {
        let Some((server, slot)) = self.owner.clone() else { return Ok(()) };
        let (topic, key) = (sender.topic(&self.name, true), to_json(&Key { server, slot, part })?);
        let origin = Origin { kind: Kind::State, event: &[], position: Position::default() };
        sender.send(&Record {
            topic,
            partition: Some(0),
            key: Some(&key),
            value,
            headers: &[],
            origin,
        })
    }
}

fn to_json(value: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(value).context(|| "could not write the state")
}
