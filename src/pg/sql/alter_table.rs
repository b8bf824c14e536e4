//! What the parse tree of an `ALTER TABLE` says about the values that it rewrites.

use pgrx::pg_sys::{self, AlterTableType, Node, NodeTag};

use crate::pg::{c_bytes, list_cells, version};

/// Whether the statement computes no value other than by a column's cast to its new type.
///
/// # Safety
/// `tree` is a raw parse tree.
pub(super) unsafe fn only_casts(tree: *const Node) -> bool {
    // SAFETY: each node is read as what its tag, or its parent's definition, says.
    unsafe {
        let Some(statement) = node::<pg_sys::AlterTableStmt>(tree, NodeTag::T_AlterTableStmt)
        else {
            return false;
        };
        list_cells(statement.cmds).iter().all(|cell| {
            let command = &*cell.ptr_value.cast::<pg_sys::AlterTableCmd>();
            match command.subtype {
                AlterTableType::AT_AlterColumnType => {
                    is_cast(c_bytes(command.name), &*command.def.cast::<pg_sys::ColumnDef>())
                }
                AlterTableType::AT_ColumnDefault
                | AlterTableType::AT_SetNotNull
                | AlterTableType::AT_DropNotNull
                | AlterTableType::AT_AddConstraint
                | AlterTableType::AT_DropConstraint => true,
                _ => false,
            }
        })
    }
}

/// Migration tools write `USING column::type`, which is what no `USING` means.
unsafe fn is_cast(column: &[u8], definition: &pg_sys::ColumnDef) -> bool {
    // SAFETY: as for `only_casts`.
    unsafe {
        let mut using = definition.raw_default;
        if let Some(cast) = node::<pg_sys::TypeCast>(using, NodeTag::T_TypeCast)
            && pg_sys::equal(cast.typeName.cast(), definition.typeName.cast())
        {
            using = cast.arg;
        }
        let reference = node::<pg_sys::ColumnRef>(using, NodeTag::T_ColumnRef);
        match reference.map(|reference| list_cells(reference.fields)) {
            Some([name]) => {
                node::<Node>(name.ptr_value.cast(), NodeTag::T_String).is_some()
                    && c_bytes(version::string_value(name.ptr_value.cast())) == column
            }
            _ => using.is_null(),
        }
    }
}

unsafe fn node<'a, T>(node: *const Node, tag: NodeTag) -> Option<&'a T> {
    // SAFETY: it is null or a node, and the caller gives the tag of `T`.
    unsafe { (node.as_ref()?.type_ == tag).then(|| &*node.cast()) }
}
