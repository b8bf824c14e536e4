//! The server's messages, with `|` between them, from the wire to a sink. Nothing may panic, and
//! the shortcuts that route an event must agree with serde_json.

#![no_main]

#[path = "../command/mod.rs"]
mod command;

use std::sync::mpsc::{Sender, channel};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use command::error::Result;
use command::lsn::Lsn;
use command::pq::{Chunk, Connection, Database};
use command::reader::assemble::Assembler;
use command::reader::confirm::Confirmer;
use command::reader::stream::{Message, Stream};
use command::reader::{Arguments, Event, Op, Sink, Source};
use command::*;
use serde_json::{Map, Value};

const ALREADY_HELD: Lsn = Lsn(0x10);

/// One for all inputs, since each stream starts a thread.
static WIRE: LazyLock<Mutex<(Sender<Chunk>, Stream)>> = LazyLock::new(|| {
    let (server, received) = channel();
    let stream = Stream::start(Connection(received), &arguments(""), Lsn(0)).unwrap();
    Mutex::new((server, stream))
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (server, stream) = &mut *WIRE.lock().unwrap();
    let arguments = arguments(if input.len().is_multiple_of(2) { "xid" } else { "" });
    let mut assembler = Assembler::new(&arguments, Confirmer::new(Lsn(0), Lsn(0)), ALREADY_HELD);
    for bytes in input.split(|&byte| byte == b'|') {
        server.send(bytes.into()).unwrap();
        match stream.next(Duration::ZERO) {
            Ok(Some(Message::Events(batch))) => {
                assert_eq!(batch.lines().collect::<Vec<_>>().join(&b'\n'), bytes[25..]);
                let accept = |line| assembler.accept(Event::new(line)?, &mut Checker);
                if batch.lines().try_for_each(accept).is_err() {
                    return;
                }
            }
            Ok(Some(Message::Keepalive { position, .. })) => {
                assert_eq!(position.0.to_be_bytes(), bytes[1..9]);
                assembler.confirmer.keepalive(position);
            }
            _ => return,
        }
        let reached = assembler.confirmer.reached();
        assert!(assembler.confirmer.advance(reached).is_none_or(|safe| safe <= reached));
    }
});

fn arguments(include: &str) -> Arguments {
    Arguments {
        database: Database { dbname: None },
        slot: "s".into(),
        options: vec![("include".into(), include.into())],
        create: false,
        snapshot: false,
        until_caught_up: false,
        spool_dir: Some(std::env::temp_dir()),
        receive_timeout: Duration::ZERO,
        failover: false,
        source_replaced: None,
    }
}

struct Checker;

impl Sink for Checker {
    fn write(&mut self, event: Event) -> Result<()> {
        let Ok(fields) = event.parse::<Map<String, Value>>() else { return Ok(()) };
        // The shortcuts are for what the plugin writes: no spaces, and no key twice.
        let is_compact = serde_json::to_vec(&fields).unwrap().len() == event.json.len();
        if is_compact && fields.values().all(|value| value.is_string() || value.is_u64()) {
            assert_eq!(event.op == Op::Commit, fields["op"] == "commit");
            let position = |name| fields.get(name)?.as_str()?.parse::<Lsn>().ok();
            assert_eq!(event.end_lsn().ok(), position("end_lsn"));
            assert_eq!(event.commit_lsn().ok(), position("commit_lsn"));
        }
        Ok(())
    }

    fn end_unit(&mut self, end: Lsn) -> Result<()> {
        assert_eq!(end.to_string().parse::<Lsn>().unwrap(), end);
        Ok(())
    }

    fn open(&mut self, _source: &Source) -> Result<Lsn> {
        Ok(ALREADY_HELD)
    }

    fn abandon(&mut self) -> Result<()> {
        Ok(())
    }

    fn salvage(&mut self) -> Result<Lsn> {
        Ok(ALREADY_HELD)
    }

    fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    fn sync(&mut self) -> Result<Lsn> {
        Ok(ALREADY_HELD)
    }
}
