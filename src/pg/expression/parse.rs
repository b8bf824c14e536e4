//! The first check: one expression, of syntax whose analysis locks no table and runs no user's code.

use pgrx::pg_sys::{self, Node, NodeTag};
use rustc_hash::{FxHashMap, FxHashSet};
use walfeed_core::options::MAX_DEPTH;
use walfeed_core::{Error, Result, SqlState};

use super::{not_allowed, walk};
use crate::pg::styles::with_default_styles;
use crate::pg::version::{self, Tree};
use crate::pg::{c_bytes, c_string, list_cells, unwind};

/// Nodes go by their `location` in the text, which analysis keeps when it copies them.
#[derive(Default)]
pub(super) struct Parsed {
    pub root: *mut Node,
    /// Each column reference: its location and its dotted names.
    pub columns: Vec<(i32, Vec<Vec<u8>>)>,
    /// The column references that are only tested for equality with literals, or cast to text.
    pub compared_as_text: FxHashSet<i32>,
    pub strings: FxHashMap<i32, Vec<u8>>,
    pub type_names: Vec<Vec<u8>>,
}

/// Checks what can be checked without catalogs.
pub fn check_syntax(text: &[u8]) -> Result<()> {
    unwind::catch(|| parse(text).map(drop))
}

pub(super) fn parse(text: &[u8]) -> Result<Parsed> {
    let query = c_string(&[b"SELECT WHERE (", text, b"\n)"].concat());
    // SAFETY: the parser returns a list of `RawStmt`, and each node is read as what its tag says.
    unsafe {
        let mode = pg_sys::RawParseMode::RAW_PARSE_DEFAULT;
        let statements = with_default_styles(|| pg_sys::raw_parser(query.as_ptr(), mode));
        let root = only_condition(list_cells(statements))
            .ok_or_else(|| Error::new(SqlState::SYNTAX_ERROR, "expected one expression"))?;
        let mut parsed = Parsed { root, ..Parsed::default() };
        walk(Tree::Raw, root, |node, depth| {
            if depth > MAX_DEPTH {
                let message = format!("the expression nests more than {MAX_DEPTH} levels deep");
                return Err(Error::new(SqlState::STATEMENT_TOO_COMPLEX, message)
                    .hint("Use IN (...) or a flat chain of OR for a long list."));
            }
            parsed.admit(node)
        })?;
        Ok(parsed)
    }
}

/// The condition of the statement, if the text added nothing else to it.
///
/// # Safety
/// The cells hold `RawStmt`s.
unsafe fn only_condition(statements: &[pg_sys::ListCell]) -> Option<*mut Node> {
    let [only] = statements else { return None };
    // SAFETY: the caller's promise, and the tag is checked before the cast.
    let select = unsafe {
        let statement = (*only.ptr_value.cast::<pg_sys::RawStmt>()).stmt;
        ((*statement).type_ == NodeTag::T_SelectStmt)
            .then(|| &*statement.cast::<pg_sys::SelectStmt>())?
    };
    let lists = [select.groupClause, select.windowClause, select.sortClause, select.lockingClause];
    let nodes = [select.havingClause, select.limitCount, select.limitOffset];
    let is_bare =
        lists.iter().all(|list| list.is_null()) && nodes.iter().all(|node| node.is_null());
    (is_bare && !select.whereClause.is_null()).then_some(select.whereClause)
}

impl Parsed {
    /// # Safety
    /// `node` is a node of a raw tree.
    unsafe fn admit(&mut self, node: *mut Node) -> Result<()> {
        // SAFETY: each node is read as what its tag says.
        unsafe {
            match (*node).type_ {
                NodeTag::T_ColumnRef => {
                    let column = &*node.cast::<pg_sys::ColumnRef>();
                    let names = names(column.fields).ok_or_else(|| not_allowed("\"*\" is"))?;
                    self.columns.push((column.location, names));
                }
                NodeTag::T_A_Const => {
                    let constant = node.cast::<pg_sys::A_Const>();
                    if let Some(text) = version::string_literal(constant) {
                        self.strings.insert((*constant).location, c_bytes(text).to_vec());
                    }
                }
                NodeTag::T_A_Expr => {
                    let operation = &*node.cast::<pg_sys::A_Expr>();
                    let name = built_in_name(operation.name, "user-defined operators are")?;
                    let gives_operand = operation.kind == pg_sys::A_Expr_Kind::AEXPR_NULLIF;
                    if (name == b"=" || name == b"<>") && !gives_operand {
                        let (left, right) = (operation.lexpr, operation.rexpr);
                        for (one, other) in [(left, right), (right, left)] {
                            if is_untyped_literal(other, 0) {
                                self.note_as_text(one);
                            }
                        }
                    }
                }
                NodeTag::T_CaseExpr => {
                    let case = &*node.cast::<pg_sys::CaseExpr>();
                    let test =
                        |arm: &pg_sys::ListCell| (*arm.ptr_value.cast::<pg_sys::CaseWhen>()).expr;
                    let is_literal = |arm| is_untyped_literal(test(arm).cast(), 0);
                    if list_cells(case.args).iter().all(is_literal) {
                        self.note_as_text(case.arg.cast());
                    }
                }
                NodeTag::T_FuncCall => {
                    let call = &*node.cast::<pg_sys::FuncCall>();
                    built_in_name(call.funcname, "user-defined functions are")?;
                    let is_plain = call.agg_order.is_null()
                        && call.agg_filter.is_null()
                        && call.over.is_null();
                    if !is_plain || call.agg_star || call.agg_distinct {
                        return Err(not_allowed("aggregate and window functions are"));
                    }
                }
                NodeTag::T_TypeCast => {
                    let cast = &*node.cast::<pg_sys::TypeCast>();
                    let name = built_in_name((*cast.typeName).names, "user-defined types are")?;
                    if name == b"text" || name == b"varchar" {
                        self.note_as_text(cast.arg);
                    }
                    self.type_names.push(name);
                }
                NodeTag::T_CollateClause => {
                    let clause = &*node.cast::<pg_sys::CollateClause>();
                    built_in_name(clause.collname, "user-defined collations are")?;
                }
                NodeTag::T_A_ArrayExpr
                | NodeTag::T_BoolExpr
                | NodeTag::T_BooleanTest
                | NodeTag::T_CoalesceExpr
                | NodeTag::T_Integer
                | NodeTag::T_List
                | NodeTag::T_MinMaxExpr
                | NodeTag::T_NamedArgExpr
                | NodeTag::T_NullTest
                | NodeTag::T_ResTarget
                | NodeTag::T_RowExpr
                | NodeTag::T_TypeName
                | NodeTag::T_XmlExpr => {}
                NodeTag::T_SubLink => return Err(not_allowed("subqueries are")),
                NodeTag::T_SQLValueFunction => {
                    return Err(not_allowed("functions that are not immutable are"));
                }
                NodeTag::T_A_Indirection => return Err(not_allowed("subscripts and fields are")),
                _ => return Err(not_allowed("this kind of expression is")),
            }
        }
        Ok(())
    }

    /// # Safety
    /// `node` is null or a node of a raw tree.
    unsafe fn note_as_text(&mut self, node: *mut Node) {
        // SAFETY: the caller's promise, and the tag is checked before the cast.
        unsafe {
            if !node.is_null() && (*node).type_ == NodeTag::T_ColumnRef {
                self.compared_as_text.insert((*node.cast::<pg_sys::ColumnRef>()).location);
            }
        }
    }
}

/// A literal without a cast, or a list or an array of such.
///
/// # Safety
/// `node` is null or a node of a raw tree.
unsafe fn is_untyped_literal(node: *mut Node, depth: usize) -> bool {
    // SAFETY: the caller's promise, and each node is read as what its tag says.
    unsafe {
        let items = match node.as_ref().map(|node| node.type_) {
            Some(NodeTag::T_A_Const) => return true,
            Some(NodeTag::T_List) if depth == 0 => node.cast(),
            Some(NodeTag::T_A_ArrayExpr) if depth == 0 => {
                (*node.cast::<pg_sys::A_ArrayExpr>()).elements
            }
            _ => return false,
        };
        list_cells(items).iter().all(|item| is_untyped_literal(item.ptr_value.cast(), 1))
    }
}

/// The parts of a dotted name, unless one is `*`.
///
/// # Safety
/// `list` is a list of nodes.
unsafe fn names(list: *const pg_sys::List) -> Option<Vec<Vec<u8>>> {
    // SAFETY: the caller's promise, and the tag is checked before the node is read.
    unsafe {
        let name = |cell: &pg_sys::ListCell| {
            let node = cell.ptr_value.cast::<Node>();
            ((*node).type_ == NodeTag::T_String)
                .then(|| c_bytes(version::string_value(node)).to_vec())
        };
        list_cells(list).iter().map(name).collect()
    }
}

/// The last part of a name that can only be found in `pg_catalog`.
///
/// # Safety
/// `list` is a list of nodes.
unsafe fn built_in_name(list: *const pg_sys::List, otherwise: &str) -> Result<Vec<u8>> {
    // SAFETY: the caller's promise.
    match unsafe { names(list) }.as_deref() {
        Some([name]) => Ok(name.clone()),
        Some([schema, name]) if schema == b"pg_catalog" => Ok(name.clone()),
        _ => Err(not_allowed(otherwise)),
    }
}
