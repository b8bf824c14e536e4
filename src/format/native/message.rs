//! Logical messages. Any role can emit one, so no content may be an error.

use base64_simd::AsOut;

use super::{Event, Tag};
use crate::json::{self, Buffer};
use crate::pg::charset::Charset;
use crate::pg::decoding::Message;

/// What the options say about a message's content.
#[derive(Clone, Copy)]
pub enum Content {
    Plain,
    PerhapsJson,
    Oversize,
}

/// A message without a tag stands outside any transaction.
pub fn write(
    out: &mut Buffer,
    tag: Option<&Tag>,
    message: &Message,
    content: Content,
    charset: &Charset,
) {
    let mut event = Event::new(out, "message");
    event.tag(tag.unwrap_or(&Tag::default())).boolean("transactional", tag.is_some());
    event.lossy_text("prefix", message.prefix, charset);
    let bytes = message.content;
    match content {
        Content::Oversize => event.field("oversize").extend(br#"["content"]"#),
        _ => match memchr::memchr(0, bytes).map_or_else(|| charset.decode(bytes).ok(), |_| None) {
            Some(text) if matches!(content, Content::PerhapsJson) && json::is_embeddable(&text) => {
                json::minify(event.field("json"), &text, charset.escapes());
            }
            Some(text) => json::string(event.field("text"), &text, charset.escapes()),
            None => base64(event.field("base64"), bytes),
        },
    }
    if tag.is_none() {
        event.lsn("end_lsn", message.lsn);
    }
    event.end();
}

fn base64(out: &mut Buffer, bytes: &[u8]) {
    let alphabet = base64_simd::STANDARD;
    out.push(b'"');
    out.lend(alphabet.encoded_length(bytes.len()), |room| {
        alphabet.encode(bytes, room.as_out()).len()
    });
    out.push(b'"');
}
