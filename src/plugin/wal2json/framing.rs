//! Records to protocol messages, cut and placed as wal2json cuts and places them.

use crate::error::{Result, SqlState};
use crate::format::wal2json::version2::Stamp;
use crate::format::wal2json::{Encoders, Row, Template, version1, version2};
use crate::json::Buffer;
use crate::options::wal2json::{Style, Version};
use crate::pg::decoding::{Context, Message, Position, Transaction};
use crate::pg::guard;

pub(super) struct Framer {
    style: Style,
    /// In format 1 without chunks, the transaction so far.
    buffer: Buffer,
    stamp: Stamp,
    begun_at: Position,
    has_changes: bool,
}

impl Framer {
    pub fn new(style: Style) -> Self {
        let (buffer, stamp, begun_at) = Default::default();
        Self { style, buffer, stamp, begun_at, has_changes: false }
    }

    pub fn begin(&mut self, context: &Context, transaction: &Transaction) {
        (self.begun_at, self.has_changes) = (context.position(), false);
        match self.style.version {
            Version::One => version1::begin(&mut self.buffer, transaction, &self.style),
            Version::Two => {
                self.stamp.set(Some(transaction), &self.style);
                if self.style.transaction {
                    version2::begin(&mut self.buffer, &self.stamp, transaction);
                }
            }
        }
        self.end_record(context);
    }

    pub fn commit(&mut self, context: &Context, transaction: &Transaction) {
        match self.style.version {
            Version::One => version1::commit(&mut self.buffer, &self.style),
            Version::Two if self.style.transaction => {
                version2::commit(&mut self.buffer, &self.stamp, transaction)
            }
            Version::Two => {}
        }
        // A walsender gives a message the position at which it was started, and SQL the one at
        // which it was finished.
        let is_from_begin = self.holds_transactions() && context.is_replication_stream();
        self.send(context, if is_from_begin { self.begun_at } else { context.position() });
    }

    #[inline]
    pub fn row(
        &mut self,
        context: &Context,
        template: &Template,
        row: &Row,
        encoders: &mut Encoders,
    ) -> Result<()> {
        let lsn = context.position().lsn;
        self.record(context, |framer| match template {
            Template::One(template) => framer.change(|out| template.row(out, row, encoders)),
            Template::Two(template) => {
                template.row(&mut framer.buffer, &framer.stamp, lsn, row, encoders)
            }
        })
    }

    pub fn truncate(&mut self, context: &Context, template: &version2::Template) {
        template.truncate(&mut self.buffer, &self.stamp, context.position().lsn);
        self.end_record(context);
    }

    pub fn message(&mut self, context: &Context, message: &Message) -> Result<()> {
        let style = self.style;
        self.record(context, |framer| match style.version {
            Version::One => framer.change(|out| {
                version1::message(out, message, true, &style);
                Ok(())
            }),
            Version::Two => {
                version2::message(&mut framer.buffer, &framer.stamp, message, true);
                Ok(())
            }
        })
    }

    /// A message outside any transaction.
    pub fn lone_message(&mut self, context: &Context, message: &Message) {
        match self.style.version {
            Version::One => version1::lone_message(&mut self.buffer, message, &self.style),
            Version::Two => {
                self.stamp.set(None, &self.style);
                version2::message(&mut self.buffer, &self.stamp, message, false);
            }
        }
        self.send(context, context.position());
    }

    #[inline]
    fn change(&mut self, write: impl FnOnce(&mut Buffer) -> Result<()>) -> Result<()> {
        let is_first = !std::mem::replace(&mut self.has_changes, true);
        version1::change(&mut self.buffer, is_first, &self.style, write)
    }

    /// The buffer's own hint names an option that only the native format has.
    #[inline]
    fn record(
        &mut self,
        context: &Context,
        write: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        guard::catch(|| write(self)).map_err(|error| match error.report().state {
            SqlState::PROGRAM_LIMIT_EXCEEDED | SqlState::OUT_OF_MEMORY => {
                error.hint(if self.holds_transactions() {
                    "Format 1 sends a transaction as one message. Use write-in-chunks or format-version=2."
                } else {
                    "To read past it, leave the large column out with the option \"tables\"."
                })
            }
            _ => error,
        })?;
        self.end_record(context);
        Ok(())
    }

    #[inline]
    fn holds_transactions(&self) -> bool {
        self.style.version == Version::One && !self.style.chunks
    }

    #[inline]
    fn end_record(&mut self, context: &Context) {
        if !self.holds_transactions() {
            self.send(context, context.position());
        }
    }

    #[inline]
    fn send(&mut self, context: &Context, position: Position) {
        const KEEP: usize = 16 << 20;
        if !self.buffer.bytes().is_empty() {
            context.send(&mut self.buffer, position);
            self.buffer.reset(KEEP);
        }
    }
}
