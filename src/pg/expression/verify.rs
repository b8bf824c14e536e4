//! The third check: only built-in, immutable code, so that a filter reads no table and gives the
//! same answer on every replay.

use std::ffi::c_void;

use pgrx::pg_sys::{self, Node, NodeTag, Oid};
use walfeed_core::Result;

use super::parse::Parsed;
use super::{not_allowed, walk};
use crate::pg::catalog::types::{Class, TypeEntry, base_type};
use crate::pg::guard::callback;
use crate::pg::version::Tree;
use crate::pg::{c_bytes, is_built_in};

/// Marked immutable, yet it locks a table and calls that table's hash functions.
const SATISFIES_HASH_PARTITION: Oid = Oid::from_u32(5028);

const RELATIVE_TIMES: [&[u8]; 4] = [b"now", b"today", b"tomorrow", b"yesterday"];

/// # Safety
/// `root` is the analysed form of `parsed`.
pub(super) unsafe fn verify(root: *mut Node, parsed: &Parsed) -> Result<()> {
    // SAFETY: the caller's promise, and each node is read as what its tag says.
    unsafe {
        walk(Tree::Analysed, root, |node, _| {
            match (*node).type_ {
                NodeTag::T_List => return Ok(()),
                NodeTag::T_Var if (*node.cast::<pg_sys::Var>()).varattno <= 0 => {
                    return Err(not_allowed("system columns are"));
                }
                NodeTag::T_Const => check_constant(&*node.cast(), parsed)?,
                NodeTag::T_ArrayCoerceExpr
                | NodeTag::T_ArrayExpr
                | NodeTag::T_BoolExpr
                | NodeTag::T_BooleanTest
                | NodeTag::T_CaseExpr
                | NodeTag::T_CaseTestExpr
                | NodeTag::T_CoalesceExpr
                | NodeTag::T_CollateExpr
                | NodeTag::T_DistinctExpr
                | NodeTag::T_FuncExpr
                | NodeTag::T_MinMaxExpr
                | NodeTag::T_NamedArgExpr
                | NodeTag::T_NullIfExpr
                | NodeTag::T_NullTest
                | NodeTag::T_OpExpr
                | NodeTag::T_RelabelType
                | NodeTag::T_RowCompareExpr
                | NodeTag::T_RowExpr
                | NodeTag::T_ScalarArrayOpExpr
                | NodeTag::T_Var
                | NodeTag::T_XmlExpr => {}
                NodeTag::T_CoerceViaIO => return Err(not_allowed("casts by way of text are")),
                _ => return Err(not_allowed("this kind of expression is")),
            }
            functions(node).into_iter().try_for_each(check_function)?;
            check_type(pg_sys::exprType(node))?;
            if !is_built_in(pg_sys::exprCollation(node))
                || !is_built_in(pg_sys::exprInputCollation(node))
            {
                return Err(not_allowed("user-defined collations are"));
            }
            Ok(())
        })
    }
}

/// # Safety
/// `node` is a node of an analysed tree.
unsafe fn functions(node: *mut Node) -> Vec<Oid> {
    callback!(
        fn collect(function: Oid, found: *mut c_void) -> Result<bool> {
            // SAFETY: the state is the vector below.
            unsafe { &mut *found.cast::<Vec<Oid>>() }.push(function);
            Ok(false)
        }
    );
    let mut found = Vec::new();
    // SAFETY: the caller's promise.
    unsafe { pg_sys::check_functions_in_node(node, Some(collect), (&raw mut found).cast()) };
    found
}

fn check_function(function: Oid) -> Result<()> {
    // SAFETY: these only read the catalogs, and the function exists.
    let (volatility, name) =
        unsafe { (pg_sys::func_volatile(function), c_bytes(pg_sys::get_func_name(function))) };
    let problem = if !is_built_in(function) {
        "is user-defined"
    } else if volatility as u8 != b'i' || function == SATISFIES_HASH_PARTITION {
        "is not immutable"
    } else {
        return Ok(());
    };
    Err(not_allowed(&format!("function {} {problem}, so it is", name.escape_ascii())))
}

fn check_type(oid: Oid) -> Result<()> {
    let base = base_type(oid.into(), -1).0;
    match TypeEntry::get(base)?.class {
        _ if is_built_in(base) => Ok(()),
        Class::Enum => Ok(()),
        Class::Array { element } if matches!(TypeEntry::get(element)?.class, Class::Enum) => Ok(()),
        _ => Err(not_allowed("user-defined types are")),
    }
}

/// `'today'` becomes a constant, but another one each day.
fn check_constant(constant: &pg_sys::Const, parsed: &Parsed) -> Result<()> {
    let Some(text) = parsed.strings.get(&constant.location) else { return Ok(()) };
    // Arrays and ranges let quotes and backslashes stand within a word.
    let mut text = text.to_ascii_lowercase();
    text.retain(|byte| !b"\"\\".contains(byte));
    let mut words = text.split(|byte| !byte.is_ascii_alphabetic());
    if holds_time(constant.consttype)? && words.any(|word| RELATIVE_TIMES.contains(&word)) {
        return Err(not_allowed("literals such as 'now' and 'today' are"));
    }
    Ok(())
}

fn holds_time(oid: Oid) -> Result<bool> {
    use pg_sys::*;
    let times = [DATEOID, TIMEOID, TIMETZOID, TIMESTAMPOID, TIMESTAMPTZOID];
    let ranges = [DATERANGEOID, TSRANGEOID, TSTZRANGEOID];
    let multiranges = [DATEMULTIRANGEOID, TSMULTIRANGEOID, TSTZMULTIRANGEOID];
    Ok(match TypeEntry::get(oid.into())?.class {
        Class::Array { element } => holds_time(element.into())?,
        Class::Composite { .. } => true,
        _ => times.contains(&oid) || ranges.contains(&oid) || multiranges.contains(&oid),
    })
}
