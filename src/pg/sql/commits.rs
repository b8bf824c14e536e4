//! How a snapshot relates to the commits in the log.
//!
//! A commit is in the log, and may have been sent to a reader, before it is visible: briefly as a
//! rule, and for as long as it takes while it waits for a synchronous standby. And one that is
//! asynchronous is visible before it is flushed, so a crash can still undo it.

use pgrx::pg_sys;
use walfeed_core::Lsn;

use super::latest::Latest;
use crate::pg::decoding::full_xid;
use crate::pg::{ffi, guard, version};

/// Waits until every commit in the log is visible, and returns where the log ended then.
/// `lock_timeout` ends the wait.
pub fn await_visibility() -> Lsn {
    // SAFETY: these take any xid that has been assigned, and wait only for another's.
    unsafe {
        if pg_sys::RecoveryInProgress() {
            return Lsn(pg_sys::GetXLogReplayRecPtr(std::ptr::null_mut()));
        }
        let end = end_of_records();
        version::await_commit_sections();
        let now = Latest::take();
        let later = full_xid((*now.0).xmax.into())..next_xid();
        let running = now.running();
        now.release();
        for xid in running.into_iter().chain(later) {
            guard::check_for_interrupts();
            let xid = pg_sys::TransactionId::from(xid as u32);
            if xid >= pg_sys::FirstNormalTransactionId && pg_sys::TransactionIdDidCommit(xid) {
                let (table, row) = (std::ptr::null_mut(), std::ptr::null_mut());
                pg_sys::XactLockTableWait(xid, table, row, pg_sys::XLTW_Oper::XLTW_None);
            }
        }
        end
    }
}

pub fn next_xid() -> u64 {
    // SAFETY: only reads shared memory.
    unsafe { ffi::ReadNextFullTransactionId() }.value
}

/// Makes every visible commit durable, and returns a position past them all, which a stream will
/// reach without further writes.
pub fn flush_visible() -> Lsn {
    // SAFETY: a primary may flush up to the end of any record.
    unsafe {
        if pg_sys::RecoveryInProgress() {
            return Lsn(version::replay_end());
        }
        let end = end_of_records();
        pg_sys::XLogFlush(end.0);
        end
    }
}

/// Not for a standby. At the start of a page, the insert position lies past the page's header, to
/// which the log cannot be flushed.
fn end_of_records() -> Lsn {
    const PAGE: u64 = pg_sys::XLOG_BLCKSZ as u64;
    const SHORT_HEADER: u64 = 24;
    const LONG_HEADER: u64 = 40;
    // SAFETY: only reads shared memory, and a setting that never changes.
    let (insert, segment) = unsafe { (pg_sys::GetXLogInsertRecPtr(), pg_sys::wal_segment_size) };
    let header = if insert % (segment as u64) < PAGE { LONG_HEADER } else { SHORT_HEADER };
    Lsn(if insert % PAGE == header { insert - header } else { insert })
}
