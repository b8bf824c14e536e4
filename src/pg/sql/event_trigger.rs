//! Following a DDL statement from its start to its end.
//!
//! A statement sends a relcache invalidation for every table that it changes, by whatever cascade,
//! so collecting those finds them all.

use std::cell::{Cell, RefCell};
use std::ffi::c_void;

use pgrx::pg_sys::{self, Datum, Node, NodeTag};
use rustc_hash::FxHashSet;
use walfeed_core::{Oid, Result};

use super::Call;
use crate::pg::catalog::Catalogs;
use crate::pg::guard::callback;
use crate::pg::settings::logs_for_decoding;
use crate::pg::{c_bytes, is_built_in, list_cells, version};

/// A statement that is running, or has just ended.
#[derive(Default)]
pub struct Statement {
    pub tag: Vec<u8>,
    /// Absent inside a function, where only the outer statement's text is known.
    pub sql: Option<Vec<u8>>,
    /// The relations that it may have changed, and perhaps some that others changed meanwhile.
    pub touched: FxHashSet<Oid>,
    /// The tables whose values it computed anew.
    pub rewritten: FxHashSet<Oid>,
    /// Whether it did so only by casting columns to their new types.
    pub only_casts: bool,
    /// The table that an `ALTER TABLE` or a `CREATE INDEX` names.
    pub target: Option<Oid>,
    pub renamed_schema: Option<Oid>,
    /// Whether it may hold a query: to fill a table, or for a view in a new schema.
    pub has_query: bool,
    /// Whether it has taken more than one transaction.
    pub is_concurrent: bool,
    tree: *mut Node,
    nesting: i32,
    /// The first command id that is its own.
    command: pg_sys::CommandId,
}

thread_local! {
    /// Innermost last.
    static RUNNING: RefCell<Vec<Statement>> = const { RefCell::new(Vec::new()) };
    static LISTENING: Cell<bool> = const { Cell::new(false) };
}

fn with_running(change: impl FnOnce(&mut Vec<Statement>)) {
    let _ = RUNNING.try_with(|running| change(&mut running.borrow_mut()));
}

/// Records an event, and returns the statement if this is its end.
pub fn follow(call: &Call) -> Result<Option<Statement>> {
    // SAFETY: the node's tag is checked, and it lasts for the call.
    let event = unsafe { &*call.context::<pg_sys::EventTriggerData>(NodeTag::T_EventTriggerData)? };
    // SAFETY: a backend has one thread; the event has its name and its statement's tree.
    unsafe {
        if !logs_for_decoding() {
            return Ok(None);
        }
        match c_bytes(event.event) {
            b"ddl_command_start" => start(event),
            b"table_rewrite" => note_rewrite(),
            _ => return Ok(end(event.parsetree)),
        }
    }
    Ok(None)
}

unsafe fn start(event: &pg_sys::EventTriggerData) {
    // SAFETY: the event is valid, and the library is never unloaded.
    let statement = unsafe {
        if !LISTENING.replace(true) {
            pg_sys::CacheRegisterRelcacheCallback(Some(relation_changed), Datum::from(0));
            pg_sys::RegisterXactCallback(Some(transaction_ended), std::ptr::null_mut());
            pg_sys::RegisterSubXactCallback(Some(subtransaction_ended), std::ptr::null_mut());
        }
        pg_sys::CommandCounterIncrement();
        Statement {
            tag: c_bytes(pg_sys::GetCommandTagName(event.tag)).to_vec(),
            sql: statement_text(event.parsetree),
            has_query: matches!(
                (*event.parsetree).type_,
                NodeTag::T_CreateTableAsStmt | NodeTag::T_CreateSchemaStmt
            ),
            only_casts: super::alter_table::only_casts(event.parsetree),
            tree: event.parsetree,
            nesting: pg_sys::GetCurrentTransactionNestLevel(),
            command: pg_sys::GetCurrentCommandId(false),
            ..Statement::default()
        }
    };
    with_running(|running| running.push(statement));
}

/// The text of the client's statement, if that is the one that `tree` stands for.
unsafe fn statement_text(tree: *mut Node) -> Option<Vec<u8>> {
    // SAFETY: an active portal keeps its text and its planned statements.
    unsafe {
        let portal = pg_sys::ActivePortal.as_ref()?;
        let own = (list_cells(portal.stmts).iter())
            .map(|cell| &*cell.ptr_value.cast::<pg_sys::PlannedStmt>())
            .find(|planned| pg_sys::equal(planned.utilityStmt.cast(), tree.cast()))?;
        let text = c_bytes(portal.sourceText).get(usize::try_from(own.stmt_location).ok()?..)?;
        // A length of zero means the rest.
        let text = if own.stmt_len > 0 { text.get(..own.stmt_len as usize)? } else { text };
        Some(text.trim_ascii().to_vec())
    }
}

unsafe fn note_rewrite() {
    const REWRITE_OID: u32 = 4566;
    const REWRITE_REASON: u32 = 4567;
    const NEW_ACCESS_METHOD: usize = 8;
    let [table, reason] = [REWRITE_OID, REWRITE_REASON].map(|function| {
        // SAFETY: both take no argument, and this is the event that they are for.
        unsafe { pg_sys::OidFunctionCall0Coll(function.into(), pg_sys::InvalidOid) }.value()
    });
    if reason != NEW_ACCESS_METHOD {
        with_running(|running| {
            _ = running.last_mut().map(|statement| statement.rewritten.insert(table as Oid))
        });
    }
}

unsafe fn end(tree: *mut Node) -> Option<Statement> {
    let mut ended = None;
    with_running(|running| {
        if let Some(index) = running.iter().rposition(|statement| statement.tree == tree) {
            ended = running.drain(index..).next();
        }
    });
    let mut statement = ended?;
    // SAFETY: the tree is read as what its tag says, and the statement has locked what it names.
    unsafe {
        let name = match (*tree).type_ {
            NodeTag::T_AlterTableStmt => (*tree.cast::<pg_sys::AlterTableStmt>()).relation,
            NodeTag::T_IndexStmt => (*tree.cast::<pg_sys::IndexStmt>()).relation,
            NodeTag::T_RenameStmt => {
                let rename = &*tree.cast::<pg_sys::RenameStmt>();
                statement.renamed_schema = (rename.renameType == pg_sys::ObjectType::OBJECT_SCHEMA)
                    .then(|| pg_sys::get_namespace_oid(rename.newname, true).into());
                return Some(statement);
            }
            _ => return Some(statement),
        };
        let (lock, missing_ok) =
            (pg_sys::NoLock as pg_sys::LOCKMODE, pg_sys::RVROption::RVR_MISSING_OK);
        let table =
            pg_sys::RangeVarGetRelidExtended(name, lock, missing_ok, None, std::ptr::null_mut());
        statement.target = (table != pg_sys::InvalidOid).then_some(table.into());
    }
    Some(statement)
}

callback!(
    fn relation_changed(_unused: Datum, relation: pg_sys::Oid) {
        with_running(|running| {
            if let Some(statement) = running.last_mut().filter(|_| !is_built_in(relation)) {
                statement.touched.insert(relation.into());
            }
        });
    }
);

callback!(
    fn transaction_ended(event: pg_sys::XactEvent::Type, _unused: *mut c_void) {
        with_running(|running| match event {
            pg_sys::XactEvent::XACT_EVENT_ABORT => running.clear(),
            // A statement with CONCURRENTLY goes on in a new transaction, from command 0.
            pg_sys::XactEvent::XACT_EVENT_COMMIT => running
                .iter_mut()
                .for_each(|statement| (statement.command, statement.is_concurrent) = (0, true)),
            _ => {}
        });
    }
);

callback!(
    fn subtransaction_ended(
        event: pg_sys::SubXactEvent::Type,
        _own: u32,
        _parent: u32,
        _unused: *mut c_void,
    ) {
        if event == pg_sys::SubXactEvent::SUBXACT_EVENT_ABORT_SUB {
            // SAFETY: only reads a variable.
            let aborted = unsafe { pg_sys::GetCurrentTransactionNestLevel() };
            with_running(|running| running.retain(|statement| statement.nesting < aborted));
        }
    }
);

impl Statement {
    /// Lends two snapshots that differ only by what this statement did.
    pub fn before_and_after<T>(&self, compare: impl FnOnce(Catalogs, Catalogs) -> T) -> T {
        // SAFETY: both are private copies, which last until they are popped here or by an abort.
        unsafe {
            pg_sys::PushCopiedSnapshot(pg_sys::GetLatestSnapshot());
            let after = pg_sys::GetActiveSnapshot();
            pg_sys::PushCopiedSnapshot(after);
            let before = pg_sys::GetActiveSnapshot();
            (*before).curcid = self.command;
            let result = compare(Catalogs::of(before), Catalogs::of(after));
            pg_sys::PopActiveSnapshot();
            pg_sys::PopActiveSnapshot();
            result
        }
    }
}

/// The xid of the top transaction, which gets one if it has none.
pub fn transaction_id() -> u32 {
    // SAFETY: DDL runs in a transaction that may write.
    unsafe { pg_sys::GetTopTransactionId() }.into()
}

pub use version::log_message;
