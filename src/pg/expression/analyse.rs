//! The second check: names become columns and built-in objects.
//!
//! Columns come from `p_pre_columnref_hook`, since a range-table entry needs a lock on the table.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, Node, Oid};
use rustc_hash::FxHashMap;
use walfeed_core::{Attribute, Error, Result, SqlState};

use super::parse::Parsed;
use super::{LABEL_VARNO, not_allowed};
use crate::pg::catalog::relation::Relation;
use crate::pg::catalog::types::{Class, TypeEntry, base_type};
use crate::pg::charset::Charset;
use crate::pg::guard::callback;
use crate::pg::{c_string, is_built_in, version};

const SYSTEM_COLUMNS: [&[u8]; 6] = [b"ctid", b"xmin", b"xmax", b"cmin", b"cmax", b"tableoid"];

type Columns = FxHashMap<i32, *mut Node>;

/// Who is to evaluate the tree.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Use {
    Predicate,
    /// A query, which needs a cast where a predicate is given a label or a base type.
    Query,
}

/// `qualifiers` are the table names that a column may be written with.
pub(super) fn analyse(
    parsed: &Parsed,
    relation: &Relation,
    qualifiers: &[Vec<u8>],
    charset: &Charset,
    purpose: Use,
) -> Result<*mut Node> {
    for name in &parsed.type_names {
        // SAFETY: the string is valid.
        let oid = unsafe { pg_sys::TypenameGetTypid(c_string(name).as_ptr()) };
        if oid == Oid::INVALID || !is_built_in(oid) {
            return Err(not_allowed("types that are not built in are"));
        }
    }
    let attributes = relation.attributes();
    let mut columns = Columns::default();
    for (location, names) in &parsed.columns {
        let attribute = find_column(names, &attributes, qualifiers, charset)?;
        let as_text = parsed.compared_as_text.contains(location);
        let variable = variable(attribute, as_text, charset)?;
        let node = match purpose {
            Use::Predicate => variable.cast(),
            // SAFETY: it has just been made for this attribute.
            Use::Query => unsafe { cast_column(attribute, &*variable) },
        };
        columns.insert(*location, node);
    }
    // SAFETY: the tree passed the first check, and the hook's state outlives the analysis.
    unsafe {
        let state = pg_sys::make_parsestate(null_mut());
        (*state).p_pre_columnref_hook = Some(resolve_column);
        (*state).p_ref_hook_state = (&raw mut columns).cast();
        let node =
            pg_sys::transformExpr(state, parsed.root, pg_sys::ParseExprKind::EXPR_KIND_WHERE);
        let node = pg_sys::coerce_to_boolean(state, node, c"WHERE".as_ptr());
        pg_sys::assign_expr_collations(state, node);
        Ok(version::expand_virtual_columns(node, relation.raw()))
    }
}

fn find_column<'a>(
    names: &[Vec<u8>],
    attributes: &'a [Attribute],
    qualifiers: &[Vec<u8>],
    charset: &Charset,
) -> Result<&'a Attribute> {
    let name = match names {
        [name] => Some(name),
        [table, name] if qualifiers.contains(table) => Some(name),
        _ => None,
    };
    if name.is_some_and(|name| SYSTEM_COLUMNS.contains(&&name[..])) {
        return Err(not_allowed("system columns are"));
    }
    attributes.iter().find(|attribute| Some(&attribute.name) == name).ok_or_else(|| {
        let name = charset.decode_lossy(&names.join(&b'.'));
        Error::new(SqlState::UNDEFINED_COLUMN, format!("column \"{name}\" does not exist"))
            .hint("Check the spelling; a string goes in single quotes or $$dollar quotes$$.")
            .of_rule()
    })
}

/// A domain is seen as its base type, so that no literal is ever checked against its constraints.
/// An enum that is compared with literals is seen as its label, so that an absent one is no error.
fn variable(attribute: &Attribute, as_text: bool, charset: &Charset) -> Result<*mut pg_sys::Var> {
    let (base, modifier) = base_type(attribute.type_oid, attribute.modifier);
    let is_enum = matches!(TypeEntry::get(base)?.class, Class::Enum);
    let (source, type_oid, collation) = match (is_enum, as_text) {
        (true, true) => (LABEL_VARNO, pg_sys::TEXTOID, pg_sys::DEFAULT_COLLATION_OID),
        _ if is_enum || is_built_in(base) => (1, base.into(), attribute.collation.into()),
        _ => {
            let name = charset.decode_lossy(&attribute.name);
            let subject = format!("the user-defined type of column \"{name}\" is");
            return Err(not_allowed(&subject).of_rule());
        }
    };
    // SAFETY: only allocates.
    Ok(unsafe {
        pg_sys::makeVar(source.into(), attribute.number, type_oid, modifier, collation, 0)
    })
}

/// The column, cast to the type that a predicate sees.
///
/// # Safety
/// `seen` is from [`variable`], for this attribute.
unsafe fn cast_column(attribute: &Attribute, seen: &pg_sys::Var) -> *mut Node {
    let (number, own, collation) = (attribute.number, attribute.type_oid, attribute.collation);
    // SAFETY: a domain can be cast to its base type, and any type to text.
    unsafe {
        let column =
            pg_sys::makeVar(1, number, own.into(), attribute.modifier, collation.into(), 0);
        pg_sys::coerce_to_target_type(
            null_mut(),
            column.cast(),
            own.into(),
            seen.vartype,
            -1,
            pg_sys::CoercionContext::COERCION_EXPLICIT,
            pg_sys::CoercionForm::COERCE_EXPLICIT_CAST,
            -1,
        )
    }
}

callback!(
    fn resolve_column(
        state: *mut pg_sys::ParseState,
        reference: *mut pg_sys::ColumnRef,
    ) -> Result<*mut Node> {
        // SAFETY: `analyse` has set the hook's state. Null makes the server report a missing column.
        unsafe {
            let columns = &*(*state).p_ref_hook_state.cast::<Columns>();
            let variable = columns.get(&(*reference).location);
            Ok(variable.map_or(null_mut(), |found| pg_sys::copyObjectImpl(found.cast()).cast()))
        }
    }
);
