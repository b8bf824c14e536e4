//! What the calling role may read.

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, AclMaskHow, AclResult};
use walfeed_core::Oid;

use crate::pg::{ffi, version};

/// Whether `SELECT` of these columns, by number, would be allowed.
pub fn may_select(table: Oid, columns: &[i16]) -> bool {
    let (table, select) = (table.into(), pg_sys::ACL_SELECT as pg_sys::AclMode);
    let ok = |result| result == AclResult::ACLCHECK_OK;
    // SAFETY: these only read the catalogs.
    unsafe {
        let role = pg_sys::GetUserId();
        let by_column = || match columns {
            [] => {
                ok(pg_sys::pg_attribute_aclcheck_all(table, role, select, AclMaskHow::ACLMASK_ANY))
            }
            _ => columns
                .iter()
                .all(|&column| ok(pg_sys::pg_attribute_aclcheck(table, column, role, select))),
        };
        ok(version::check_schema_usage(pg_sys::get_rel_namespace(table), role))
            && (ok(pg_sys::pg_class_aclcheck(table, role, select)) || by_column())
    }
}

pub fn owns(table: Oid) -> bool {
    // SAFETY: only reads a variable.
    version::owns_table(table.into(), unsafe { pg_sys::GetUserId() })
}

pub fn row_security_applies(table: Oid) -> bool {
    const ENABLED: std::ffi::c_int = 2;
    // SAFETY: only reads the catalogs.
    unsafe {
        pg_guard_ffi_boundary(|| ffi::check_enable_rls(table.into(), 0.into(), true)) == ENABLED
    }
}

/// False for a role that has been dropped, whoever asks.
pub fn is_member_of(role: Oid) -> bool {
    // SAFETY: these only read the catalogs.
    unsafe {
        !pg_sys::GetUserNameFromId(role.into(), true).is_null()
            && pg_sys::is_member_of_role(pg_sys::GetUserId(), role.into())
    }
}

pub fn is_superuser() -> bool {
    // SAFETY: only reads the catalogs.
    unsafe { pg_sys::superuser() }
}

pub fn may_replicate() -> bool {
    // SAFETY: these only read the catalogs.
    unsafe { pg_sys::superuser() || pg_sys::has_rolreplication(pg_sys::GetUserId()) }
}
