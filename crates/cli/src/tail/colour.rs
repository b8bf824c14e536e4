//! Events for a person at a terminal: the same JSON, in colour.

use walfeed_client::event::{Event, Op};

const PLAIN: &[u8] = b"\x1b[0m";
const DIM: &[u8] = b"\x1b[2m";
const NAME: &[u8] = b"\x1b[36m";

pub fn paint(event: Event, out: &mut Vec<u8>) {
    let colour: &[u8] = match event.op() {
        Op::Begin | Op::Commit | Op::Progress => return painted(out, DIM, event.json()),
        Op::Insert | Op::Read => b"\x1b[1;32m",
        Op::Update => b"\x1b[1;33m",
        Op::Delete | Op::Truncate => b"\x1b[1;31m",
        _ => b"\x1b[1;35m",
    };
    let (head, mut rest) = event.split();
    painted(out, colour, head);
    while let Some(start) = memchr::memchr(b'"', rest) {
        out.extend(&rest[..start]);
        let string;
        (string, rest) = rest[start..].split_at(string_len(&rest[start..]));
        if rest.starts_with(b":") { painted(out, NAME, string) } else { out.extend(string) }
    }
    out.extend(rest);
}

fn painted(out: &mut Vec<u8>, colour: &[u8], text: &[u8]) {
    [colour, text, PLAIN].into_iter().for_each(|part| out.extend(part));
}

/// The length, with its quotes, of the string that `json` starts with.
fn string_len(json: &[u8]) -> usize {
    let mut index = 1;
    while index < json.len() && json[index] != b'"' {
        index += if json[index] == b'\\' { 2 } else { 1 };
    }
    json.len().min(index + 1)
}
