//! Logical messages. Any role can emit one, so no content may be an error.

use walfeed_core::json::{self, Buffer};
use walfeed_core::options::Glob;
use walfeed_core::value::binary::base64;

use super::Native;
use super::object::Object;
use crate::format::Tag;
use crate::pg::decoding::Message;

impl Native {
    pub(super) fn is_listed(&self, prefix: &[u8], list: &[Glob]) -> bool {
        let prefix = self.charset.decode_lossy(prefix);
        list.iter().any(|listed| listed.matches(&prefix))
    }

    pub(super) fn message(&self, out: &mut Buffer, tag: &Tag, message: &Message) {
        let (mut event, charset) = (Object::event(out, "message"), &self.charset);
        event.tag(tag).boolean("transactional", message.source.is_some());
        event.lossy_text("prefix", message.prefix, charset);
        let is_json = self.is_listed(message.prefix, &self.json_messages);
        let bytes = message.content;
        if self.max_value_bytes.is_some_and(|limit| bytes.len() > limit) {
            event.field("oversize").extend(br#"["content"]"#);
        } else {
            match memchr::memchr(0, bytes).map_or_else(|| charset.decode(bytes).ok(), |_| None) {
                Some(text) if is_json && json::is_embeddable(&text) => {
                    json::minify(event.field("json"), &text, charset.escapes());
                }
                Some(text) => json::string(event.field("text"), &text, charset.escapes()),
                None => {
                    event.field("base64").push(b'"');
                    base64(event.0, bytes);
                    event.0.push(b'"');
                }
            }
        }
        if message.source.is_none() {
            event.lsn("end_lsn", message.lsn);
        }
        event.end();
    }
}
