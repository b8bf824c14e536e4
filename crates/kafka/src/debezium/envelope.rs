//! What surrounds a row in Debezium's values: where it came from, and when.

use std::time::{SystemTime, UNIX_EPOCH};

use walfeed_client::Lsn;
use walfeed_client::error::{Error, Result};
use walfeed_client::event::{Event, TableName, unquote};
use walfeed_core::Buffer;
use walfeed_core::value::number::{integer, unsigned};

use super::properties::Properties;
use super::schema::{Schema, quoted};
use super::types::{binary_schema, enum_schema};
use super::value::time::micros_since_1970;
use crate::topic::Template;

const CONNECTOR: &str = "io.debezium.connector.postgresql";

/// The block `source` of the current transaction or load, in the pieces between what varies.
#[derive(Default)]
pub struct SourceBlock {
    /// Up to `"ts_ms":`, and `,"db":"..."`.
    head: Vec<u8>,
    database: Vec<u8>,
    /// The JSON for `snapshot` outside one: a null, unless its default replaces that.
    no_snapshot: &'static str,
    before_lsn: Buffer,
    before_names: Buffer,
    before_last_lsn: Buffer,
    end: Buffer,
    /// For the events that have no position of their own.
    lsn: Lsn,
}

impl SourceBlock {
    pub fn new(properties: &Properties, database: &str) -> Self {
        let (version, name) = (env!("CARGO_PKG_VERSION"), quoted(&properties.topic_prefix));
        let head = format!(
            r#""source":{{"version":"{version}","connector":"postgresql","name":{name},"ts_ms":"#
        );
        let database = format!(r#","db":{}"#, quoted(database));
        let no_snapshot = if properties.replaces_null { "\"false\"" } else { "null" };
        Self { head: head.into(), database: database.into(), no_snapshot, ..Self::default() }
    }

    pub fn begin_transaction(&mut self, begin: Event) -> Result<()> {
        let time = begin.members().get(b"\"time\"").and_then(unquote);
        let time = time.and_then(|time| micros_since_1970(&time.get(..26)?.replace('T', " ")));
        let time = time.ok_or_else(|| Error::new("a transaction has no time"))?;
        // pgoutput has the 32 bits that are stored in rows.
        let xid = Some(begin.xid()? as u32);
        self.begin(None, time as i64, begin.commit_lsn()?, xid, begin.members().get(b"\"origin\""));
        Ok(())
    }

    /// For events outside any transaction. `snapshot` is the JSON for that field, in a load.
    pub fn begin_now(&mut self, snapshot: Option<&str>, lsn: Lsn) {
        self.begin(snapshot, now() / 1000, lsn, None, None);
    }

    pub fn lsn(&self) -> Lsn {
        self.lsn
    }

    fn begin(
        &mut self,
        snapshot: Option<&str>,
        micros: i64,
        lsn: Lsn,
        xid: Option<u32>,
        origin: Option<&[u8]>,
    ) {
        self.lsn = lsn;
        let out = restart(&mut self.before_lsn, &self.head);
        integer(out, micros.div_euclid(1000));
        let snapshot = snapshot.unwrap_or(self.no_snapshot).as_bytes();
        let parts = [br#","snapshot":"#, snapshot, &self.database, br#","sequence":"[\""#];
        parts.iter().for_each(|part| out.extend(part));
        unsigned(out, lsn.0);
        out.extend(br#"\",\""#);
        let out = restart(&mut self.before_names, br#"\"]","ts_us":"#);
        integer(out, micros);
        out.extend(br#","ts_ns":"#);
        integer(out, micros.saturating_mul(1000));
        let out = restart(&mut self.before_last_lsn, br#","txId":"#);
        if let Some(xid) = xid {
            unsigned(out, xid.into())
        } else {
            out.extend(b"null")
        }
        out.extend(br#","lsn":"#);
        let out = restart(&mut self.end, br#","xmin":null,"origin":"#);
        out.extend(origin.unwrap_or(b"null"));
        out.extend(br#","origin_lsn":null},"transaction":null"#);
    }

    /// The members `source` and `transaction`. `lsn` is the change's own, in decimal.
    #[inline]
    pub fn write(&self, out: &mut Buffer, names: &[u8], lsn: Option<&[u8]>) {
        let write_lsn = |out: &mut Buffer| match lsn {
            Some(digits) => out.extend(digits),
            None => unsigned(out, self.lsn.0),
        };
        out.extend(self.before_lsn.bytes());
        write_lsn(out);
        out.extend(self.before_names.bytes());
        out.extend(names);
        out.extend(self.before_last_lsn.bytes());
        write_lsn(out);
        out.extend(self.end.bytes());
    }
}

fn restart<'a>(buffer: &'a mut Buffer, start: &[u8]) -> &'a mut Buffer {
    buffer.truncate(0);
    buffer.extend(start);
    buffer
}

pub fn source_names(schema: &str, table: &str) -> Vec<u8> {
    format!(r#","schema":{},"table":{}"#, quoted(schema), quoted(table)).into()
}

/// The members from `op` on, and the closing brace.
#[inline]
pub fn write_end(out: &mut Buffer, op: u8) {
    out.extend(br#","op":""#);
    out.push(op);
    out.extend(br#"","ts_ms":"#);
    let mut room = itoa::Buffer::new();
    let nanos = room.format(now().max(1_000_000)).as_bytes();
    let [millis, micros] = [6, 3].map(|digits| &nanos[..nanos.len() - digits]);
    [millis, br#","ts_us":"#, micros, br#","ts_ns":"#, nanos, b"}"]
        .iter()
        .for_each(|part| out.extend(part));
}

/// Nanoseconds since 1970.
#[inline]
pub fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_nanos() as i64)
}

/// The table's topic in Debezium, after which its schemas are named wherever the records go.
pub fn topic(prefix: &str, name: &TableName) -> String {
    Template::of_debezium(prefix).fill(&[&name.schema, &name.table])
}

pub fn row_schema(prefix: &str, row: &Schema) -> Schema {
    let mut fields = vec![row.optional("before"), row.optional("after"), source(), transaction()];
    fields.push(Schema::of("string").required("op"));
    fields.extend(["ts_ms", "ts_us", "ts_ns"].map(|name| Schema::of("int64").optional(name)));
    Schema::structure(&fields).versioned(&format!("{prefix}.Envelope"), 2)
}

/// For the key and for the value.
pub fn message_schemas(properties: &Properties) -> [Schema; 2] {
    let named = |fields: &[String], name| {
        Schema::structure(fields).versioned(&format!("{CONNECTOR}.{name}"), 1)
    };
    let string = Schema::of("string");
    let message = [string.optional("prefix"), binary_schema(properties).optional("content")];
    let value = [
        string.required("op"),
        Schema::of("int64").optional("ts_ms"),
        source(),
        transaction(),
        named(&message, "Message").required("message"),
    ];
    [named(&message[..1], "MessageKey"), named(&value, "MessageValue")]
}

fn source() -> String {
    let (string, long) = (Schema::of("string"), Schema::of("int64"));
    let kinds =
        "true,first,first_in_data_collection,last_in_data_collection,last,false,incremental";
    let fields = [
        string.required("version"),
        string.required("connector"),
        string.required("name"),
        long.required("ts_ms"),
        enum_schema(&[kinds.into()]).field("snapshot", true, Some("\"false\"")),
        string.required("db"),
        string.optional("sequence"),
        long.optional("ts_us"),
        long.optional("ts_ns"),
        string.required("schema"),
        string.required("table"),
        long.optional("txId"),
        long.optional("lsn"),
        long.optional("xmin"),
        string.optional("origin"),
        long.optional("origin_lsn"),
    ];
    Schema::structure(&fields).versioned(&format!("{CONNECTOR}.Source"), 1).required("source")
}

fn transaction() -> String {
    let long = Schema::of("int64");
    let id = Schema::of("string").required("id");
    let fields = [id, long.required("total_order"), long.required("data_collection_order")];
    Schema::structure(&fields).versioned("event.block", 1).optional("transaction")
}
