//! Takes a row's values out of the target's errors, which end up in logs. Its key stays. The server
//! may write any language, so this goes by the SQLSTATE and by punctuation.

use walfeed_client::error::{Error, without_quotation};
use walfeed_client::event::Relation;

const DATA_EXCEPTION: &str = "22";
const CONSTRAINT_VIOLATION: &str = "23";

/// `table` is the one that the error is about.
pub fn redact(mut error: Error, table: Option<&Relation>) -> Error {
    let Some(class) = error.sqlstate.as_deref().and_then(|code| code.get(..2)) else {
        return error;
    };
    // The context of a COPY quotes its line, whatever the error.
    let text = error.message.split("\ncontext: ").next().unwrap_or_default();
    let (message, detail) = text.split_once("\ndetail: ").unwrap_or((text, ""));
    error.message = match class {
        DATA_EXCEPTION => {
            let own = table.map(|table| format!("table {}: ", table.name));
            let end = own.and_then(|own| Some(message.find(&own)? + own.len())).unwrap_or(0);
            format!("{}{}", &message[..end], without_quotation(&message[end..]))
        }
        CONSTRAINT_VIOLATION if !table.is_some_and(|table| quotes_key(detail, table)) => {
            message.into()
        }
        _ => text.into(),
    };
    error
}

/// As in `Key (id)=(7) already exists.`
fn quotes_key(detail: &str, table: &Relation) -> bool {
    let names = detail.split_once(")=(").and_then(|(start, _)| start.split_once('('));
    let is_in_key = |name: &str| table.key().any(|column| column.name == name.trim_matches('"'));
    names.is_some_and(|(_, names)| names.split(", ").all(is_in_key))
}
