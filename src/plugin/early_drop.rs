//! The option `early-drop`: joins the rules in `walfeed_core::early_drop` to the server.

use walfeed_core::early_drop::{self, HeapRecord, Judgement, Log, Queued};

use crate::format::Format;
use crate::pg::catalog::Commits;
use crate::pg::decoding::{OwnDdl, Reading, View};
use crate::plan::{FileJudge, Planner};

pub(super) struct EarlyDrop {
    rules: early_drop::EarlyDrop<View>,
    judge: FileJudge,
    own_ddl: OwnDdl,
    /// Any row may yet be overtaken by an edit of the feed, and then asks for a `resync`.
    follows_feed: bool,
}

impl EarlyDrop {
    pub fn new(planner: Planner, follows_feed: bool) -> Self {
        Self {
            rules: Default::default(),
            judge: FileJudge::new(planner),
            own_ddl: OwnDdl::default(),
            follows_feed,
        }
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
        let Self { rules, judge, own_ddl, follows_feed } = self;
        rules.drops(record, &mut Server { reading, judge, own_ddl, format, checked, follows_feed })
    }
}

struct Server<'a, F> {
    reading: &'a Reading<'a>,
    judge: &'a mut FileJudge,
    own_ddl: &'a mut OwnDdl,
    format: &'a F,
    checked: &'a Option<Commits>,
    follows_feed: &'a bool,
}

impl<F: Format> Log for Server<'_, F> {
    type View = View;

    #[inline]
    fn view(&self, xid: u32) -> Option<View> {
        self.reading.view(xid, self.own_ddl)
    }

    #[cold]
    fn judge(&mut self, record: &HeapRecord, view: View) -> Judgement {
        let mut work = 0;
        let is_unwanted =
            self.reading.look_ahead(record.xid, self.own_ddl, &mut work, |is_doomed| {
                let admits = |tables: [&_; 2]| self.format.admits_table(tables);
                // The catalog rows of DDL that has been rolled back are soon gone.
                Ok(self.judge.is_unwanted(record.file, view, admits)?.unwrap_or(is_doomed))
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

    fn top_xid(&self, xid: u32) -> u32 {
        self.reading.top_xid(xid)
    }

    fn is_open(&self, xid: u32) -> bool {
        self.reading.is_open(xid)
    }
}
