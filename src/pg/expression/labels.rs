//! Finds the constants that an expression compares with an enum column's label.

use pgrx::pg_sys::{self, Node, NodeTag};
use walfeed_core::Result;

use super::walk;
use crate::pg::version::Tree;
use crate::pg::{array_texts, list_cells, text_bytes};

/// The operators `=` and `<>` on text.
const COMPARISONS: [u32; 2] = [98, 531];

/// Each text that is tested for equality with a variable, and that variable's number.
///
/// # Safety
/// `root` is a planned expression, in which constants are folded.
pub(super) unsafe fn compared_texts(root: *mut Node) -> Result<Vec<(i16, Vec<u8>)>> {
    let mut found = Vec::new();
    // SAFETY: the caller's promise, and each node is read as what its tag says.
    unsafe {
        let mut note = |variable: *mut Node, constant: *mut Node| {
            if let Some(variable) = cast::<pg_sys::Var>(variable, NodeTag::T_Var) {
                found.extend(texts(constant).into_iter().map(|text| (variable.varattno, text)));
            }
        };
        walk(Tree::Analysed, root, |node, _| {
            if let Some([left, right]) = compared(node) {
                note(left, right);
                note(right, left);
            } else if let Some(case) = cast::<pg_sys::CaseExpr>(node, NodeTag::T_CaseExpr) {
                for arm in list_cells(case.args) {
                    let test = (*arm.ptr_value.cast::<pg_sys::CaseWhen>()).expr;
                    if let Some([_, constant]) = compared(test.cast()) {
                        note(case.arg.cast(), constant);
                    }
                }
            }
            Ok(())
        })?;
    }
    Ok(found)
}

/// The node, under any casts that change nothing, if it has this tag.
///
/// # Safety
/// `node` is null or a node, and `T` is the tag's structure.
unsafe fn cast<'a, T>(mut node: *mut Node, tag: NodeTag) -> Option<&'a T> {
    // SAFETY: the caller's promise.
    unsafe {
        while node.as_ref()?.type_ == NodeTag::T_RelabelType {
            node = (*node.cast::<pg_sys::RelabelType>()).arg.cast();
        }
        ((*node).type_ == tag).then(|| &*node.cast())
    }
}

/// # Safety
/// `node` is a node.
unsafe fn compared(node: *mut Node) -> Option<[*mut Node; 2]> {
    // SAFETY: the caller's promise; a `DistinctExpr` is an `OpExpr`.
    unsafe {
        let (operator, operands) = match (*node).type_ {
            NodeTag::T_OpExpr | NodeTag::T_DistinctExpr => {
                let operation = &*node.cast::<pg_sys::OpExpr>();
                (operation.opno, operation.args)
            }
            NodeTag::T_ScalarArrayOpExpr => {
                let operation = &*node.cast::<pg_sys::ScalarArrayOpExpr>();
                (operation.opno, operation.args)
            }
            _ => return None,
        };
        let [left, right] = list_cells(operands) else { return None };
        COMPARISONS
            .contains(&operator.into())
            .then(|| [left, right].map(|each| each.ptr_value.cast()))
    }
}

/// # Safety
/// `node` is an operand of a comparison of text: text, or an array of that.
unsafe fn texts(node: *mut Node) -> Vec<Vec<u8>> {
    // SAFETY: the caller's promise, and the constant's type is checked.
    unsafe {
        match cast::<pg_sys::Const>(node, NodeTag::T_Const).filter(|each| !each.constisnull) {
            Some(text) if text.consttype == pg_sys::TEXTOID => vec![text_bytes(text.constvalue)],
            Some(array) if array.consttype == pg_sys::TEXTARRAYOID => {
                array_texts(array.constvalue).into_iter().flatten().collect()
            }
            _ => Vec::new(),
        }
    }
}
