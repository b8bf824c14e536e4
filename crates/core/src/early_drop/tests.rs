//! Against a model of the reorder buffer.

use super::HeapKind::*;
use super::verdicts::PATIENCE;
use super::*;

#[derive(Default)]
struct Model {
    view: u32,
    unwanted: Vec<Oid>,
    needs_witness: bool,
    has_spilled: bool,
    aborted: Vec<u32>,
    queue: Vec<HeapRecord>,
    looks: usize,
}

impl Log for Model {
    type View = u32;

    fn view(&self, _: u32) -> Option<u32> {
        Some(self.view)
    }

    fn judge(&mut self, record: &HeapRecord, _: Self::View) -> Judgement {
        self.looks += 1;
        Judgement { is_unwanted: self.unwanted.contains(&record.file.number), work: 0 }
    }

    fn needs_witness(&self, _: &u32) -> bool {
        self.needs_witness
    }

    fn withdraw(&mut self, xid: u32, queued: Queued) -> bool {
        let before = self.queue.len();
        if !self.has_spilled {
            self.queue.retain(|each| each.xid != xid || each.lsn < queued.first);
            assert_eq!(before - self.queue.len(), queued.count);
        }
        !self.has_spilled
    }

    /// The subtransactions of 7 are 70 to 79.
    fn top_xid(&self, xid: u32) -> u32 {
        if xid >= 10 { xid / 10 } else { xid }
    }

    fn is_open(&self, xid: u32) -> bool {
        !self.aborted.contains(&xid)
    }
}

#[derive(Default)]
struct Reader {
    early_drop: EarlyDrop<u32>,
    log: Model,
    position: u64,
}

impl Reader {
    fn without(file: Oid) -> Self {
        let mut reader = Self::default();
        reader.commit_ddl(&[file]);
        reader
    }

    fn commit_ddl(&mut self, unwanted: &[Oid]) {
        (self.log.view, self.log.unwanted) = (self.log.view + 1, unwanted.into());
    }

    fn read(&mut self, xid: u32, number: Oid, kinds: &[HeapKind]) {
        for &kind in kinds {
            self.position += 1;
            let (lsn, file) = (Lsn(self.position), RelFile { tablespace: 0, number });
            let record = HeapRecord { kind, xid, lsn, len: 100, file, origin: 0 };
            if !self.early_drop.drops(&record, &mut self.log) {
                self.log.queue.push(record);
            }
        }
    }

    fn queued(&self) -> Vec<HeapKind> {
        self.log.queue.iter().map(|record| record.kind).collect()
    }
}

const ROWS: [&[HeapKind]; 5] = [
    &[Row],
    &[ToastChunk, ToastChunk, Row],
    &[ToastChunk, PartOfBatch, PartOfBatch, Row],
    &[SpeculativeInsert, SpeculativeConfirm],
    &[ToastChunk, SpeculativeInsert, SpeculativeConfirm],
];

#[test]
fn a_row_stays_or_goes_with_all_its_records() {
    for kinds in ROWS {
        let mut reader = Reader::without(1);
        for file in [1, 2, 1] {
            reader.read(7, file, kinds);
        }
        assert_eq!(reader.queued(), kinds);
        assert!(reader.log.queue.iter().all(|record| record.file.number == 2));
    }
}

#[test]
fn a_table_that_becomes_wanted_within_a_row_keeps_its_chunks() {
    for kinds in ROWS {
        for split in 0..kinds.len() {
            let mut reader = Reader::without(1);
            reader.read(7, 1, &[Row]);
            reader.read(7, 1, &kinds[..split]);
            reader.commit_ddl(&[]);
            reader.read(7, 1, &kinds[split..]);
            let earlier = kinds[..split].iter().filter(|&&kind| kind != PartOfBatch);
            assert_eq!(reader.queued(), Vec::from_iter(earlier.chain(&kinds[split..]).copied()));
        }
    }
}

#[test]
fn a_batch_of_which_a_part_was_kept_keeps_its_chunks_and_its_end() {
    let mut reader = Reader::without(1);
    reader.log.needs_witness = true;
    reader.read(7, 1, &[ToastChunk, PartOfBatch, PartOfBatch, Row]);
    assert_eq!(reader.queued(), [ToastChunk, PartOfBatch, Row]);
}

#[test]
fn a_row_is_kept_if_what_came_before_it_cannot_be_withdrawn() {
    let mut reader = Reader::without(1);
    reader.log.has_spilled = true;
    let kinds = [ToastChunk, Row, SpeculativeInsert, SpeculativeConfirm];
    reader.read(7, 1, &kinds);
    assert_eq!(reader.queued(), kinds);
}

#[test]
fn a_confirmation_goes_only_with_its_own_insert() {
    let mut reader = Reader::without(1);
    let kinds = [ToastChunk, SpeculativeInsert, SpeculativeAbort, SpeculativeConfirm];
    reader.read(7, 1, &kinds);
    reader.read(7, 2, &[SpeculativeInsert]);
    reader.read(7, 1, &[SpeculativeConfirm]);
    assert_eq!(reader.queued().len(), 6);
}

#[test]
fn each_transaction_leaves_one_witness_for_each_view() {
    let mut reader = Reader::without(1);
    reader.log.needs_witness = true;
    for _ in 0..2 {
        [7, 8, 7, 8].into_iter().for_each(|xid| reader.read(xid, 1, &[Row, Delete]));
        reader.commit_ddl(&[1]);
    }
    assert_eq!(Vec::from_iter(reader.log.queue.iter().map(|record| record.xid)), [7, 8, 7, 8]);
}

#[test]
fn subtransactions_share_a_witness_until_it_aborts() {
    let mut reader = Reader::without(1);
    reader.log.needs_witness = true;
    [70, 71].into_iter().for_each(|xid| reader.read(xid, 1, &[Row]));
    reader.log.aborted = vec![70, 71];
    [72, 7, 73].into_iter().for_each(|xid| reader.read(xid, 1, &[Row]));
    assert_eq!(Vec::from_iter(reader.log.queue.iter().map(|record| record.xid)), [70, 72]);
}

#[test]
fn a_table_that_becomes_unwanted_is_soon_dropped() {
    let mut reader = Reader::default();
    reader.read(7, 1, &[Row]);
    reader.commit_ddl(&[1]);
    reader.read(7, 1, &[Row; PATIENCE as usize + 10]);
    assert_eq!(reader.queued().len(), PATIENCE as usize);
}

#[test]
#[cfg_attr(miri, ignore = "slow")]
fn constant_ddl_cannot_make_every_row_look_at_the_catalogs() {
    let mut reader = Reader::default();
    for _ in 0..200_000 {
        reader.commit_ddl(&[1]);
        reader.read(7, 1, &[Row]);
    }
    assert!(reader.log.looks < 8000, "{}", reader.log.looks);

    let kept = reader.queued().len();
    reader.read(7, 1, &[Row; 1000]);
    assert!(reader.queued().len() <= kept + 64);
}
