//! The server's output plugin interface, as a trait.

mod callbacks;
mod change;
mod context;
mod failure;
mod stale_caches;

use std::fmt;

pub use callbacks::register;
pub use change::{Action, RowChange, Source, Transaction, Truncation, full_xid};
pub use context::{Context, Position, RawOption, Record, plugin_name};

use super::Oid;
use crate::error::Result;

/// The origin of what was not replayed from elsewhere.
pub const LOCAL_ORIGIN: u16 = 0;

/// A place in the log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lsn(pub u64);

impl fmt::Display for Lsn {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:X}/{:X}", self.0 >> 32, self.0 as u32)
    }
}

pub struct Message<'a> {
    /// The end of its record.
    pub lsn: Lsn,
    pub prefix: &'a [u8],
    pub content: &'a [u8],
}

/// A step in a transaction's life.
#[derive(Clone, Copy)]
pub enum Step {
    Begin,
    Commit,
    BeginPrepare,
    Prepare,
    CommitPrepared,
    RollbackPrepared {
        prepare_end: Lsn,
        prepare_time: i64,
    },
    StreamStart,
    StreamStop,
    /// Of the whole transaction, or of one subtransaction.
    StreamAbort {
        subtransaction: Option<u32>,
    },
    StreamPrepare,
    StreamCommit,
}

/// One reader's decoding. Only rows, truncates and transactional messages are sure to come inside a
/// transaction, so only they may read catalogs.
///
/// A server error unwinds out of any method, and after a concurrent abort the server goes on with
/// the same value.
pub trait Decoder: Sized {
    fn start(context: &Context) -> Result<Self>;

    fn step(&mut self, context: &Context, transaction: &Transaction, step: Step) -> Result<()>;

    fn row(&mut self, context: &Context, change: &RowChange) -> Result<()>;

    fn truncate(&mut self, context: &Context, truncation: &Truncation) -> Result<()>;

    /// `source` is `None` for a message that stands outside any transaction.
    fn message(
        &mut self,
        context: &Context,
        source: Option<Source>,
        message: &Message,
    ) -> Result<()>;

    /// Whether to drop the record that is being read, which came from `origin`.
    fn drops_origin(&mut self, context: &Context, origin: u16) -> bool;

    /// The name that a table's changes go under, if it is known. This is asked after an error, when
    /// no catalog may be read.
    fn known_name(&self, table: Oid) -> Option<String>;
}
