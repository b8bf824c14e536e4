//! Which events become which of Debezium's records.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use walfeed_client::error::{Error, Result, one_line};
use walfeed_client::event::{Body, Event, Members, Op, Resync};
use walfeed_client::sink::LineFormat;
use walfeed_client::source::Source;
use walfeed_client::{Client, Control, Lsn};
use walfeed_core::Buffer;
use walfeed_core::value::number::integer;

use super::envelope::{self, SourceBlock};
use super::properties::Properties;
use super::schema::quoted;
use super::table::{Part, Row, Table};
use super::{java, value};
use crate::output::{Emit, MessageParts, Output, RowParts, Subject, subjects, table_names};

/// A buffer that has grown past this is given back.
const KEPT_BYTES: usize = 1 << 20;

pub struct Debezium {
    properties: Properties,
    /// By their names as the plugin writes them.
    tables: FxHashMap<Box<[u8]>, Rc<Table>>,
    source: SourceBlock,
    /// Whether a `resync` leads to a load.
    reloads: bool,
    /// Whether `source` is that of a chunk.
    is_in_chunk: bool,
    is_in_snapshot: bool,
    key: Buffer,
    other_key: Buffer,
    value: Buffer,
    control: Control,
}

/// One record's part of a change.
struct Step<'a> {
    op: u8,
    before: Option<&'a Row<'a>>,
    after: Option<&'a Row<'a>>,
    /// The name of the header that has the row's other key.
    header: Option<&'static str>,
}

impl Debezium {
    pub fn new(properties: Properties, client: &Client) -> Self {
        let (tables, source, is_in_chunk, is_in_snapshot) = Default::default();
        let (key, other_key, value) = Default::default();
        let (control, reloads) = (client.control.clone(), client.settings.is_incremental());
        Self {
            properties,
            tables,
            source,
            reloads,
            is_in_chunk,
            is_in_snapshot,
            key,
            other_key,
            value,
            control,
        }
    }

    pub(crate) fn encode(&mut self, event: Event, emit: Emit) -> Result<()> {
        let is_chunk = event.op() == Op::Read && !self.is_in_snapshot;
        if !std::mem::replace(&mut self.is_in_chunk, is_chunk) && is_chunk {
            self.source.begin_now(Some("\"incremental\""), self.source.lsn());
        }
        match event.body() {
            Body::Begin(_) => self.source.begin_transaction(event)?,
            Body::SnapshotEnd => self.is_in_snapshot = false,
            Body::Relation(_) => self.describe(event)?,
            Body::Row(_) => self.row(event, emit)?,
            Body::Truncate(_) => self.truncate(event, emit)?,
            Body::Message(_) => self.message(event, emit)?,
            Body::Resync(resync) if !self.reloads => {
                let Resync { name, reason, .. } = resync.parse()?;
                self.control.warn(one_line(&format!(
                    "table {name} has changed without events ({reason}), and Debezium's format has no \
                     record for that. To send its rows again, run once with [[reload]]."
                )));
            }
            _ => {}
        }
        self.value.reset(KEPT_BYTES);
        Ok(())
    }

    /// For a `relation` that has been encoded: why its table's keys are unfit for compaction, if they are.
    #[inline]
    pub(crate) fn key_flaw(&self, event: Event) -> Option<&'static str> {
        let names = (event.op() == Op::Relation).then(|| table_names(event.json()))?;
        self.tables.get(names)?.key_flaw
    }

    fn describe(&mut self, event: Event) -> Result<()> {
        let table = Rc::new(Table::new(event, &self.properties, &self.control)?);
        self.tables.insert(table_names(event.json()).into(), table);
        Ok(())
    }

    fn table(&self, names: &[u8]) -> Result<Rc<Table>> {
        self.tables.get(names).cloned().ok_or_else(|| {
            let names = one_line(&String::from_utf8_lossy(names));
            Error::new(format!("a table was not described: {names}"))
        })
    }

    #[inline]
    fn row(&mut self, event: Event, emit: Emit) -> Result<()> {
        let (parts, op) = (RowParts::of(event), event.op());
        // Even one that changes the key, and so would be two other operations.
        if op == Op::Update && self.properties.skipped.contains(&b'u') {
            return Ok(());
        }
        let table = self.table(parts.names)?;
        let after = parts
            .new
            .map(|new| table.row(new, if op == Op::Read { Part::Read } else { Part::Changed }))
            .transpose()?;
        // The log has an old row under `REPLICA IDENTITY FULL`, and otherwise an old key if that
        // has changed or gone.
        let before = match (parts.old, parts.key) {
            (Some(old), _) => Some(table.row(old, Part::Changed)?),
            (_, Some(key)) if op == Op::Delete || (op == Op::Update && parts.changes_key()) => {
                Some(table.row(key, Part::Key)?)
            }
            _ => None,
        };
        let (before, after) = (before.as_ref(), after.as_ref());
        let lsn = parts.lsn.filter(|_| op != Op::Read);
        write_key(&mut self.key, &table, after.or(before))?;
        if op == Op::Update && before.is_some() {
            write_key(&mut self.other_key, &table, before)?;
            if self.key.bytes() != self.other_key.bytes() {
                for step in [
                    Step { op: b'd', before, after: None, header: Some("__debezium.newkey") },
                    Step { op: b'c', before: None, after, header: Some("__debezium.oldkey") },
                ] {
                    std::mem::swap(&mut self.key, &mut self.other_key);
                    self.emit_step(&table, parts.names, &step, lsn, emit)?;
                }
                return Ok(());
            }
        }
        let op = match op {
            Op::Insert => b'c',
            Op::Update => b'u',
            Op::Delete => b'd',
            _ => b'r',
        };
        self.emit_step(&table, parts.names, &Step { op, before, after, header: None }, lsn, emit)
    }

    #[inline]
    fn emit_step(
        &mut self,
        table: &Table,
        names: &[u8],
        step: &Step,
        lsn: Option<&[u8]>,
        emit: Emit,
    ) -> Result<()> {
        if self.properties.skipped.contains(&step.op) {
            return Ok(());
        }
        let out = &mut self.value;
        out.truncate(0);
        let wrapper = &table.value_wrappers[usize::from(step.op == b'r')];
        out.extend(wrapper);
        for (label, row) in [(&br#"{"before":"#[..], step.before), (br#","after":"#, step.after)] {
            out.extend(label);
            match row {
                Some(row) => table.write_value(out, row)?,
                None => out.extend(b"null"),
            }
        }
        out.push(b',');
        self.source.write(out, &table.source_names, lsn);
        envelope::write_end(out, step.op);
        close(out, wrapper);
        let header = step.header.map(|name| (name, Some(payload(&self.other_key, table))));
        let output = Output {
            key: Some(self.key.bytes()).filter(|key| !key.is_empty()),
            headers: header.as_slice(),
            ..Output::new(Subject::Table(names), out.bytes())
        };
        emit(&output)?;
        if step.op == b'd' && self.properties.has_tombstones {
            emit(&Output { value: None, ..output })?;
        }
        Ok(())
    }

    fn truncate(&mut self, event: Event, emit: Emit) -> Result<()> {
        self.key.truncate(0);
        for names in subjects(event)? {
            let step = Step { op: b't', before: None, after: None, header: None };
            // An outbox table is not described to this format.
            if let Ok(table) = self.table(names) {
                self.emit_step(&table, names, &step, None, emit)?;
            }
        }
        Ok(())
    }

    fn message(&mut self, event: Event, emit: Emit) -> Result<()> {
        if event.is_outside_transaction() {
            self.source.begin_now(None, event.end_lsn()?);
        }
        let message = MessageParts::of(event)?;
        let [key_wrapper, value_wrapper] = envelope::message_schemas(&self.properties)
            .map(|schema| if self.properties.has_schemas { schema.wrapper() } else { Vec::new() });
        let prefix = format!(r#"{{"prefix":{}"#, quoted(&message.prefix));
        let key = Buffer::collect(|out| {
            [&key_wrapper, prefix.as_bytes(), b"}"].iter().for_each(|part| out.extend(part));
            close(out, &key_wrapper);
        });
        let out = &mut self.value;
        out.extend(&value_wrapper);
        out.extend(br#"{"op":"m","ts_ms":"#);
        integer(out, envelope::now() / 1_000_000);
        out.push(b',');
        self.source.write(out, &envelope::source_names("", ""), None);
        [br#","message":"#, prefix.as_bytes(), br#","content":"#]
            .iter()
            .for_each(|part| out.extend(part));
        let content = message.content.as_deref().unwrap_or(&self.properties.placeholder);
        value::bytes(out, content, self.properties.binary_mode);
        out.extend(b"}}");
        close(out, &value_wrapper);
        emit(&Output {
            key: Some(&key),
            ..Output::new(Subject::Message(&message.prefix), out.bytes())
        })
    }
}

/// Leaves `out` empty if the record has no key.
#[inline]
fn write_key(out: &mut Buffer, table: &Table, row: Option<&Row>) -> Result<()> {
    out.truncate(0);
    let Some(row) = row.filter(|row| table.has_key() && !row.is_empty()) else { return Ok(()) };
    out.extend(&table.key_wrapper);
    table.write_key(out, row)?;
    if let Some(respelt) = java::respell(&out.bytes()[table.key_wrapper.len()..]) {
        out.truncate(table.key_wrapper.len());
        out.extend(&respelt);
    }
    close(out, &table.key_wrapper);
    Ok(())
}

fn payload<'a>(key: &'a Buffer, table: &Table) -> &'a [u8] {
    let wrapped = Members::of(key.bytes()).get(b"\"payload\"");
    wrapped.filter(|_| !table.key_wrapper.is_empty()).unwrap_or(key.bytes())
}

#[inline]
fn close(out: &mut Buffer, wrapper: &[u8]) {
    if !wrapper.is_empty() {
        out.push(b'}');
    }
}

/// Each record's value on a line, and no tombstones.
impl LineFormat for Debezium {
    fn name(&self) -> &'static str {
        "debezium"
    }

    fn open(&mut self, source: &Source) {
        self.source = SourceBlock::new(&self.properties, &source.database);
        self.source.begin_now(None, source.wal_end);
        (self.is_in_chunk, self.is_in_snapshot) = (false, false);
    }

    fn begin_snapshot(&mut self, position: Lsn) {
        self.is_in_snapshot = true;
        self.source.begin_now(Some("\"true\""), position);
    }

    fn write(&mut self, event: Event, line: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        self.encode(event, &mut |output| output.value.map_or(Ok(()), &mut *line))
    }
}
