//! The server's messages, with `|` between them, from the wire to a sink. Nothing may panic, and
//! the shortcuts that route an event must agree with serde_json.

#![no_main]

use serde_json::{Map, Value};
use walfeed_client::error::Result;
use walfeed_client::event::{Event, Op};
use walfeed_client::load::Loader;
use walfeed_client::options::PluginOptions;
use walfeed_client::reader::assemble::Assembler;
use walfeed_client::reader::confirm::Confirmer;
use walfeed_client::reader::deliver::Delivery;
use walfeed_client::reader::protocol::Message;
use walfeed_client::settings::Settings;
use walfeed_client::sink::{Change, LoadSink, Sink, StoredLoads};
use walfeed_client::source::Source;
use walfeed_client::{Client, Control, Lsn};

/// The sink has every transaction up to here.
const STORED: Lsn = Lsn(0x10);

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let client = client(if input.len().is_multiple_of(2) { "xid" } else { "" });
    let loader = Loader::start(&client, &mut Checker, &[], &Source::default()).unwrap();
    let delivery = Delivery::new(&client, Confirmer::new(Lsn(0), Lsn(0)), loader, STORED);
    let mut assembler = Assembler::new(&client, delivery);
    for bytes in input.split(|&byte| byte == b'|') {
        match Message::decode(bytes) {
            Ok(Message::XLogData { events, .. }) => {
                assert_eq!(events.iter().collect::<Vec<_>>().join(&b'\n'), bytes[25..]);
                let accept = |line| assembler.accept(Event::new(line)?, &mut Checker);
                if events.iter().try_for_each(accept).is_err() {
                    return;
                }
            }
            Ok(Message::Keepalive { position, .. }) => {
                assert_eq!(position.0.to_be_bytes(), bytes[1..9]);
                assembler.delivery.confirmer.keepalive(position);
            }
            Err(_) => return,
        }
        let reached = assembler.delivery.confirmer.reached();
        assert!(assembler.delivery.confirmer.advance(reached).is_none_or(|safe| safe <= reached));
    }
});

/// It never connects, since the sink asks for no load.
fn client(include: &str) -> Client {
    let options = PluginOptions::from_iter([("include", include)]);
    let settings = Settings { options, spool_dir: std::env::temp_dir(), ..Settings::default() };
    Client::new(settings, Control::silent())
}

struct Checker;

impl LoadSink for Checker {
    fn stored_loads(&mut self) -> Result<StoredLoads> {
        Ok(StoredLoads::default())
    }

    fn note_loads(&mut self, _: Vec<Change>) -> Result<()> {
        unreachable!("nothing is kept complete")
    }

    fn end_load_step(&mut self, _: Vec<Change>) -> Result<()> {
        unreachable!("no load was asked for")
    }
}

impl Sink for Checker {
    fn write(&mut self, event: Event) -> Result<()> {
        let Ok(fields) = serde_json::from_slice::<Map<String, Value>>(event.json()) else {
            return Ok(());
        };
        // The shortcuts are for what the plugin writes: no spaces, and no key twice.
        let is_compact = serde_json::to_vec(&fields).unwrap().len() == event.json().len();
        if is_compact && fields.values().all(|value| value.is_string() || value.is_u64()) {
            assert_eq!(event.op() == Op::Commit, fields["op"] == "commit");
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
        Ok(STORED)
    }

    fn abandon(&mut self) -> Result<()> {
        Ok(())
    }

    fn salvage(&mut self) -> Result<Lsn> {
        Ok(STORED)
    }

    fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    fn sync(&mut self) -> Result<Lsn> {
        Ok(STORED)
    }
}
