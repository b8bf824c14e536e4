//! The option `early-drop`: joins the rules in `walfeed_core::early_drop` to the server.

use walfeed_core::early_drop::{self, HeapRecord, Judgement, Log, Queued};

use crate::format::Format;
use crate::pg::catalog::Commits;
use crate::pg::decoding::{Reading, View};
use crate::plan::{FileJudge, Planner};

pub(super) struct EarlyDrop {
    rules: early_drop::EarlyDrop<View>,
    judge: FileJudge,
    /// Any row may yet be overtaken by an edit of the feed, and then asks for a `resync`.
    follows_feed: bool,
}

impl EarlyDrop {
    pub fn new(planner: Planner, follows_feed: bool) -> Self {
        Self { rules: Default::default(), judge: FileJudge::new(planner), follows_feed }
    }

    /// `checked` is the last snapshot under which a replay has checked the names.
    #[inline(always)]
    pub fn drops(
        &mut self,
        reading: &Reading,
        record: &HeapRecord,
        format: &impl Format,
        checked: &Option<Commits>,
    ) -> bool {
        let Self { rules, judge, follows_feed } = self;
        rules.drops(record, &mut Server { reading, judge, format, checked, follows_feed })
    }
}

struct Server<'a, F> {
    reading: &'a Reading<'a>,
    judge: &'a mut FileJudge,
    format: &'a F,
    checked: &'a Option<Commits>,
    follows_feed: &'a bool,
}

impl<F: Format> Log for Server<'_, F> {
    type View = View;

    #[inline]
    fn view(&self, xid: u32) -> Option<View> {
        self.reading.view(xid)
    }

    #[cold]
    fn judge(&mut self, record: &HeapRecord, view: View) -> Judgement {
        let (is_unwanted, work) = self.reading.look_ahead(record.xid, || {
            self.judge.is_unwanted(record.file, view, |tables| self.format.admits_table(tables))
        });
        Judgement { is_unwanted: is_unwanted == Some(true), work }
    }

    /// Names are checked at the first change that is replayed after any DDL.
    #[inline]
    fn needs_witness(&self, view: &View) -> bool {
        *self.follows_feed || view.own.is_some() || *self.checked != Some(view.commits)
    }

    fn withdraw(&mut self, xid: u32, queued: Queued) -> bool {
        self.reading.withdraw(xid, queued)
    }

    fn is_open(&self, xid: u32) -> bool {
        self.reading.is_open(xid)
    }
}
