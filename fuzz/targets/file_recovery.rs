//! What `tail --file` makes of the files that it finds. An input that starts with `{` is a state
//! file, a `|` and a file of events. Any other is a list of steps, crashes among them, after each
//! of which the file must hold just the whole transactions that reached the disk.

#![no_main]

use std::fs;
use std::path::Path;

use walfeed_client::error::Result;
use walfeed_client::event::Event;
use walfeed_client::file::{FileSettings, FileSink};
use walfeed_client::sink::Sink;
use walfeed_client::source::Source;
use walfeed_client::{Client, Control, Lsn};

thread_local! {
    static CLIENT: &'static Client =
        Box::leak(Client::new(Default::default(), Control::silent()).into());
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("events");
    if input.starts_with(b"{") { recover_anything(&path, input) } else { run_steps(&path, input) }
});

fn open(path: &Path, slot_position: Lsn) -> Result<(FileSink<'static>, Lsn)> {
    let settings = FileSettings { path: path.into(), rotate_size: None };
    let mut sink = FileSink::new(settings, None, CLIENT.with(|client| *client));
    let mut source = Source::default();
    (source.system, source.timeline, source.wal_end) = (1, 1, Lsn(u64::MAX));
    (source.slot, source.slot_position) = ("s".into(), Some(slot_position));
    let end = sink.open(&source)?;
    Ok((sink, end))
}

/// Recovery only ever cuts, and a second one finds nothing more to do.
fn recover_anything(path: &Path, input: &[u8]) {
    let mut parts = input.splitn(2, |&byte| byte == b'|');
    fs::write(path.with_added_extension("state"), parts.next().unwrap()).unwrap();
    let events = parts.next().unwrap_or_default();
    fs::write(path, events).unwrap();
    let recover = || (open(path, Lsn(0)).ok().map(|(_, end)| end), fs::read(path).unwrap());
    let (end, kept) = recover();
    assert!(events.starts_with(&kept));
    // The command itself never writes a state of over 512 bytes.
    if end.is_some() && input.len() - events.len() <= 512 {
        assert_eq!(recover(), (end, kept));
    }
}

fn run_steps(path: &Path, steps: &[u8]) {
    let (mut sink, mut confirmed) = open(path, Lsn(0)).unwrap();
    // All that was written, and the length of it after each unit. Unit N ends at position N.
    let (mut written, mut ends, mut durable) = (Vec::new(), vec![0], 0);
    for &[step, amount] in steps.as_chunks().0.iter().take(64) {
        let mut write = |json: String| {
            sink.write(Event::new(json.as_bytes()).unwrap()).unwrap();
            written.extend(json.bytes().chain([b'\n']));
        };
        match step % 8 {
            0 | 1 => {
                // Now and then, more than the write buffer holds.
                let text = "é".repeat(usize::from(amount) << if step == 1 { 10 } else { 0 });
                write(format!(r#"{{"op":"insert","new":{{"a":"{text}","end_lsn":"F/F"}}}}"#));
            }
            2 | 3 => {
                let end = Lsn(ends.len() as u64);
                write(format!(r#"{{"op":"commit","xid":1,"end_lsn":"{end}"}}"#));
                sink.end_unit(end).unwrap();
                ends.push(written.len());
            }
            4 => sink.flush().unwrap(),
            5 => {
                durable = ends.len() - 1;
                assert_eq!(sink.sync().unwrap(), Lsn(durable as u64));
                if amount % 2 == 0 {
                    confirmed = Lsn(durable as u64);
                    sink.before_confirming(confirmed).unwrap();
                }
            }
            6 => {
                sink.abandon().unwrap();
                written.truncate(ends[ends.len() - 1]);
            }
            _ => {
                drop(sink);
                let intact = lose_power(path, ends[durable], amount, step >= 128);
                ends.retain(|&end| end <= intact);
                durable = ends.len() - 1;
                written.truncate(ends[durable]);
                let end;
                (sink, end) = open(path, confirmed).unwrap();
                assert_eq!(end, Lsn(durable as u64));
                assert!(fs::read(path).unwrap() == written);
            }
        }
    }
}

/// Loses a share of what was not synced: the end of it, or a hole. Returns the length before that.
fn lose_power(path: &Path, synced: usize, share: u8, leaves_hole: bool) -> usize {
    let mut bytes = fs::read(path).unwrap();
    let intact = synced + (bytes.len() - synced) * usize::from(share) / 255;
    match leaves_hole {
        true => bytes[intact..].iter_mut().take(20).for_each(|byte| *byte = 0),
        false => bytes.truncate(intact),
    }
    fs::write(path, bytes).unwrap();
    intact
}
