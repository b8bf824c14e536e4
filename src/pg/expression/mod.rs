//! Row filters, through the server's parser and executor.
//!
//! A reader's text runs inside the server under a historic snapshot, so it passes three checks
//! before anything is evaluated: [`parse`] admits only harmless syntax, [`analyse`] resolves it
//! against built-in objects, and [`verify`] admits only immutable, built-in code.

mod analyse;
mod labels;
mod parse;
mod predicate;
mod verify;

pub use parse::check_syntax;
use pgrx::pg_sys::{Node, NodeTag};
pub use predicate::{Predicate, as_query};
use walfeed_core::{Error, Result, SqlState};

use super::version::{self, Tree};

/// A `Var` of this range-table index stands for an enum column's label, as text.
const LABEL_VARNO: u8 = 2;

fn not_allowed(what: &str) -> Error {
    Error::new(SqlState::FEATURE_NOT_SUPPORTED, format!("{what} not allowed")).hint(
        "A filter may use the table's columns, constants, and built-in immutable functions and operators.",
    )
}

/// Visits each node, parents first, with its depth. A node is entered only after `visit` passed it.
///
/// # Safety
/// `root` is a valid tree of the kind named.
unsafe fn walk(
    tree: Tree,
    root: *mut Node,
    mut visit: impl FnMut(*mut Node, usize) -> Result<()>,
) -> Result<()> {
    let mut pending = vec![(root, 0)];
    while let Some((node, depth)) = pending.pop() {
        visit(node, depth)?;
        // SAFETY: the caller's promise.
        let (children, tag) = unsafe { (version::children(tree, node), (*node).type_) };
        let below = depth + usize::from(tag != NodeTag::T_List);
        pending.extend(children.into_iter().rev().map(|child| (child, below)));
    }
    Ok(())
}
