//! Every difference between PostgreSQL 14 and 18.
//!
//! The unsafe functions take pointers that must be valid, and do nothing else that is unsafe.

use std::ffi::c_void;

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, Node, ReorderBufferTXN, SysCacheIdentifier};
use walfeed_core::early_drop::RelFile;

use super::ffi;
use super::guard::callback;
use super::settings::show;

const MAJOR: u32 = pg_sys::PG_VERSION_NUM / 10_000;

/// From 16, `ReorderBufferProcessTXN` keeps a walsender alive through changes that send nothing.
pub const SERVER_REPORTS_PROGRESS: bool = MAJOR >= 16;

/// Whether a commit's invalidations reach the transactions that are open. It goes by the running
/// server, which may be of another minor release than the headers.
pub fn distributes_invalidations() -> bool {
    let first_minor = match MAJOR {
        14 => 18,
        15 => 13,
        16 => 9,
        17 => 5,
        _ => 0,
    };
    let number = String::from_utf8_lossy(&show(c"server_version_num")).parse::<u32>();
    number.is_ok_and(|number| number % 100 >= first_minor)
}

/// Not for a standby.
pub fn flush_position() -> pg_sys::XLogRecPtr {
    // SAFETY: only reads shared memory.
    unsafe {
        pg_sys::GetFlushRecPtr(
            #[cfg(since_pg15)]
            std::ptr::null_mut(),
        )
    }
}

/// On a standby: the end of the record that is being replayed, which may be visible already.
pub fn replay_end() -> pg_sys::XLogRecPtr {
    // 14 has no slots on a standby, so nothing there depends on the difference.
    #[cfg(since_pg15)]
    use pg_sys::GetCurrentReplayRecPtr as position;
    #[cfg(not(since_pg15))]
    use pg_sys::GetXLogReplayRecPtr as position;
    // SAFETY: only reads shared memory.
    unsafe { position(std::ptr::null_mut()) }
}

/// Waits for the transactions that are between writing their commit record and marking themselves
/// committed. `CreateCheckPoint` waits for them in the same way.
pub fn await_commit_sections() {
    const POLL_MICROSECONDS: std::ffi::c_long = 100;
    let mut count = 0;
    // SAFETY: the second function reads as many ids as the first has returned.
    unsafe {
        let committing = pg_sys::GetVirtualXIDsDelayingChkpt(
            &mut count,
            #[cfg(since_pg15)]
            (pg_sys::DELAY_CHKPT_START as i32),
        );
        while count > 0
            && pg_sys::HaveVirtualXIDsDelayingChkpt(
                committing,
                count,
                #[cfg(since_pg15)]
                (pg_sys::DELAY_CHKPT_START as i32),
            )
        {
            super::guard::check_for_interrupts();
            pg_sys::pg_usleep(POLL_MICROSECONDS);
        }
    }
}

pub const PUBLISHES_SCHEMAS: bool = MAJOR >= 15;

#[cfg(not(since_pg18))]
pub const IS_PREPARED: u32 = pg_sys::RBTXN_PREPARE;
#[cfg(since_pg18)]
pub const IS_PREPARED: u32 = pg_sys::RBTXN_IS_PREPARED;

pub const PUBLICATION_CACHES: &[SysCacheIdentifier::Type] = &[
    SysCacheIdentifier::PUBLICATIONOID,
    SysCacheIdentifier::PUBLICATIONRELMAP,
    #[cfg(since_pg15)]
    SysCacheIdentifier::PUBLICATIONNAMESPACEMAP,
];

pub unsafe fn attributes<'a>(descriptor: pg_sys::TupleDesc) -> &'a [pg_sys::FormData_pg_attribute] {
    // SAFETY: a descriptor ends in its attributes, which from 18 follow the compact ones.
    unsafe {
        let count = (*descriptor).natts as usize;
        #[cfg(not(since_pg18))]
        let first = (*descriptor).attrs.as_ptr();
        #[cfg(since_pg18)]
        let first = (*descriptor).compact_attrs.as_ptr().add(count).cast();
        std::slice::from_raw_parts(first, count)
    }
}

/// The old and the new tuple of an insert, update or delete. Either may be null.
#[inline]
pub unsafe fn tuples(
    change: *const pg_sys::ReorderBufferChange,
) -> [*const pg_sys::HeapTupleData; 2] {
    // SAFETY: a change to a row has this member of the union.
    let row = unsafe { &(*change).data.tp };
    [row.oldtuple, row.newtuple].map(|tuple| {
        #[cfg(not(since_pg17))]
        // SAFETY: the buffer is valid where it is not null.
        let tuple =
            unsafe { tuple.as_mut() }.map_or(std::ptr::null_mut(), |buffer| &raw mut buffer.tuple);
        tuple.cast_const()
    })
}

/// When the transaction committed, was prepared or rolled back, whichever is being decoded.
pub fn end_time(transaction: &ReorderBufferTXN) -> i64 {
    #[cfg(not(since_pg15))]
    return transaction.commit_time;
    #[cfg(since_pg15)]
    // SAFETY: every member of the union is a timestamp.
    return unsafe { transaction.xact_time.commit_time };
}

/// In 14 to 17, `ReorderBufferPrepare` calls `prepare_cb` after a concurrent abort only if the top
/// transaction has this flag, while `ReorderBufferProcessTXN` sets it on the subtransaction that
/// met the abort. With the flag set from the start, the prepare is always reported.
pub fn ensure_prepare(_transaction: &mut ReorderBufferTXN) {
    #[cfg(not(since_pg18))]
    {
        _transaction.concurrent_abort = true;
    }
}

pub struct DecodedRecord<'a> {
    pub header: &'a pg_sys::XLogRecord,
    pub main_data: *const u8,
    pub blocks: *const pg_sys::DecodedBkpBlock,
    pub origin: u16,
}

/// The log record that is being decoded.
#[inline(always)]
pub unsafe fn current_record<'a>(
    reader: *const pg_sys::XLogReaderState,
) -> Option<DecodedRecord<'a>> {
    // SAFETY: the reader keeps its record until the next is read.
    unsafe {
        #[cfg(not(since_pg15))]
        let (record, header) = (reader, (*reader).decoded_record.as_ref()?);
        #[cfg(since_pg15)]
        let (record, header) = ((*reader).record, &(*reader).record.as_ref()?.header);
        let (main_data, blocks) =
            ((*record).main_data.cast(), (&raw const (*record).blocks).cast());
        Some(DecodedRecord { header, main_data, blocks, origin: (*record).record_origin })
    }
}

#[cfg(since_pg16)]
pub use pg_sys::RelFileLocator;
#[cfg(not(since_pg16))]
pub use pg_sys::RelFileNode as RelFileLocator;

#[inline(always)]
pub unsafe fn block_file(block: *const pg_sys::DecodedBkpBlock) -> RelFile {
    #[cfg(not(since_pg16))]
    // SAFETY: the block is valid.
    let RelFileLocator { spcNode: tablespace, relNode: number, .. } = unsafe { (*block).rnode };
    #[cfg(since_pg16)]
    // SAFETY: the block is valid.
    let RelFileLocator { spcOid: tablespace, relNumber: number, .. } = unsafe { (*block).rlocator };
    RelFile { tablespace: tablespace.into(), number: number.into() }
}

/// The file of the catalog row that a tuplecid is about.
pub unsafe fn tuplecid_file(change: *const pg_sys::ReorderBufferChange) -> RelFileLocator {
    // SAFETY: the change has this member of the union.
    unsafe {
        #[cfg(not(since_pg16))]
        return (*change).data.tuplecid.node;
        #[cfg(since_pg16)]
        return (*change).data.tuplecid.locator;
    }
}

#[cfg(since_pg18)]
pub use pg_sys::ReorderBufferFreeChange as free_change;
#[cfg(not(since_pg18))]
pub use pg_sys::ReorderBufferReturnChange as free_change;

/// From 15, `skipped` makes a walsender release the commits that wait for it.
pub unsafe fn update_progress(context: *mut pg_sys::LogicalDecodingContext, skipped: bool) {
    // SAFETY: the context is valid.
    unsafe {
        #[cfg(not(since_pg15))]
        let _ = (pg_sys::OutputPluginUpdateProgress(context), skipped);
        #[cfg(since_pg15)]
        pg_sys::OutputPluginUpdateProgress(context, skipped);
    }
}

/// Turns the slot two-phase, and returns whether this version can.
pub fn request_two_phase(_context: &mut pg_sys::LogicalDecodingContext) -> bool {
    #[cfg(since_pg15)]
    {
        _context.twophase_opt_given = true;
    }
    cfg!(since_pg15)
}

/// The builder must be consistent, and have given some transaction a snapshot. It then has one at
/// hand, and raises no error.
#[inline]
pub unsafe fn latest_snapshot(builder: *mut pg_sys::SnapBuild) -> pg_sys::Snapshot {
    // SAFETY: the builder is valid.
    unsafe {
        ffi::SnapBuildGetOrBuildSnapshot(
            builder,
            #[cfg(not(since_pg16))]
            0,
        )
    }
}

/// Writes a transactional logical message to the log.
pub fn log_message(prefix: &std::ffi::CStr, content: &[u8]) {
    // SAFETY: both are valid for the call, and the closure owns nothing.
    unsafe {
        pg_guard_ffi_boundary(|| {
            ffi::LogLogicalMessage(
                prefix.as_ptr(),
                content.as_ptr().cast(),
                content.len(),
                true,
                #[cfg(since_pg17)]
                false,
            )
        });
    }
}

pub fn check_schema_usage(schema: pg_sys::Oid, role: pg_sys::Oid) -> pg_sys::AclResult::Type {
    let usage = pg_sys::ACL_USAGE as pg_sys::AclMode;
    // SAFETY: only reads the catalogs.
    unsafe {
        #[cfg(not(since_pg16))]
        return pg_sys::pg_namespace_aclcheck(schema, role, usage);
        #[cfg(since_pg16)]
        return pg_sys::object_aclcheck(pg_sys::NamespaceRelationId, schema, role, usage);
    }
}

pub fn owns_table(table: pg_sys::Oid, role: pg_sys::Oid) -> bool {
    // SAFETY: only reads the catalogs.
    unsafe {
        #[cfg(not(since_pg16))]
        return pg_sys::pg_class_ownercheck(table, role);
        #[cfg(since_pg16)]
        return pg_sys::object_ownercheck(pg_sys::RelationRelationId, table, role);
    }
}

/// The text of a string literal in a raw parse tree.
pub unsafe fn string_literal(constant: *const pg_sys::A_Const) -> Option<*const std::ffi::c_char> {
    // SAFETY: the tag tells which member the union holds.
    unsafe {
        let value = (&raw const (*constant).val).cast::<Node>();
        ((*value).type_ == pg_sys::NodeTag::T_String).then(|| string_value(value))
    }
}

/// The text of a `String` node.
pub unsafe fn string_value(node: *const Node) -> *const std::ffi::c_char {
    // SAFETY: the node is a `String`.
    unsafe {
        #[cfg(not(since_pg15))]
        return (*node.cast::<pg_sys::Value>()).val.str_;
        #[cfg(since_pg15)]
        return (*node.cast::<pg_sys::String>()).sval;
    }
}

/// Replaces each virtual generated column of range-table entry 1 with its expression.
pub unsafe fn expand_virtual_columns(node: *mut Node, _relation: pg_sys::Relation) -> *mut Node {
    #[cfg(since_pg18)]
    // SAFETY: the expression is over this relation.
    let node = unsafe { pg_sys::expand_generated_columns_in_expr(node, _relation, 1) };
    node
}

#[derive(Clone, Copy)]
pub enum Tree {
    Raw,
    Analysed,
}

/// The nodes directly below `node`.
pub unsafe fn children(tree: Tree, node: *mut Node) -> Vec<*mut Node> {
    callback!(
        fn collect(child: *mut Node, found: *mut c_void) -> Result<bool> {
            // SAFETY: the state is the vector below.
            unsafe { &mut *found.cast::<Vec<_>>() }.extend((!child.is_null()).then_some(child));
            Ok(false)
        }
    );
    let mut found: Vec<*mut Node> = Vec::new();
    let state = (&raw mut found).cast();
    // SAFETY: the node is of the tree named, and the closure owns nothing.
    unsafe {
        pg_guard_ffi_boundary(|| match tree {
            Tree::Raw => ffi::raw_expression_tree_walker(node, collect, state),
            Tree::Analysed => ffi::expression_tree_walker(node, collect, state),
        });
    }
    found
}
