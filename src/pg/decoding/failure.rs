//! Tells the reader where an error stopped decoding, and how to get past it.

use walfeed_core::{Error, Lsn};

use super::{Context, Decoder, RowChange, Transaction, full_xid};
use crate::pg::charset::Charset;

/// What was being decoded.
#[derive(Clone, Copy)]
pub(super) enum Subject<'a> {
    Row(&'a RowChange<'a>),
    Truncate,
    Message,
    /// The start or the end of a transaction, or of a streamed block.
    Boundary,
}

/// Adds the subject and its position to an error. A non-transactional message has no transaction.
#[cold]
pub(super) fn locate(
    error: Error,
    decoder: &impl Decoder,
    context: &Context,
    transaction: Option<&Transaction>,
    subject: Subject,
) -> Error {
    const LEAVE_TABLE_OUT: &str = "The slot has not passed it. To read on, leave the column or the \
        table out with the option \"tables\" or \"exclude-tables\", which skips it for good.";
    const LEAVE_MESSAGE_OUT: &str = "The slot has not passed it. To read on, leave it out with the \
        option \"messages\", or \"ddl\" if it is a DDL record.";
    let (what, hint) = match subject {
        Subject::Row(change) => {
            let bare =
                || format!("\"{}\"", Charset::of_database().decode_lossy(&change.table_name()));
            let table = decoder.known_name(change.table).unwrap_or_else(bare);
            (format!("a row of table {table}"), Some(LEAVE_TABLE_OUT))
        }
        Subject::Truncate => ("a truncate".into(), Some(LEAVE_TABLE_OUT)),
        Subject::Message => ("a message".into(), Some(LEAVE_MESSAGE_OUT)),
        Subject::Boundary => ("the record".into(), None),
    };
    let mut location = format!("walfeed was decoding {what} at {}", context.position().lsn);
    if let Some(transaction) = transaction {
        location += &format!(", in transaction {}", full_xid(transaction.xid()));
        // `final_lsn` is also set when a transaction spills, and `end_lsn` only by its last record.
        if transaction.end_lsn() != Lsn::default() {
            location += &format!(", which commits or is prepared at {}", transaction.final_lsn());
        }
    }
    let report = error.report();
    match hint.filter(|_| report.hint.is_none() && !report.state.interrupts()) {
        Some(hint) => error.hint(hint).context(location),
        None => error.context(location),
    }
}
