//! Reading and moving a slot for a role that lacks `REPLICATION`. The caller checks its grant.

use std::ffi::CStr;
use std::ptr::null_mut;

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, Datum, NullableDatum};
use walfeed_core::{Error, Lsn, Result, SqlState};

use super::Events;
use crate::pg::decoding::take_reached;
use crate::pg::unwind::catch;
use crate::pg::{c_string, guard, name_bytes, text_datum, version};

/// A copy of a slot of this database that has our own plugin.
pub struct Slot {
    name: pg_sys::NameData,
    pub confirmed: Lsn,
}

impl Slot {
    pub fn find(name: &[u8]) -> Option<Self> {
        // SAFETY: the slots lie in shared memory for good. The copy may be outdated at once, which
        // the server checks when it acquires the slot; only the position can change meanwhile.
        unsafe {
            let slot = pg_sys::SearchNamedReplicationSlot(c_string(name).as_ptr(), true);
            let data = (&raw const slot.as_ref()?.data).read_volatile();
            let is_ours =
                data.database == pg_sys::MyDatabaseId && name_bytes(&data.plugin) == b"walfeed";
            (is_ours && name_bytes(&data.name) == name)
                .then_some(Self { name: data.name, confirmed: Lsn(data.confirmed_flush) })
        }
    }

    /// Adds whole transactions until there are `limit` events, and returns the position reached.
    pub fn peek(&self, limit: i32, options: &[Vec<u8>], events: &mut Events) -> Result<Lsn> {
        let mut texts: Vec<_> = options.iter().map(|text| text_datum(text)).collect();
        // SAFETY: the function takes a name, a position, a count and a `text[]`. It leaves its rows
        // of a position, an xid and a text in a store, which is ours to read and to end.
        unsafe {
            let options = pg_sys::construct_array(
                texts.as_mut_ptr(),
                texts.len() as i32,
                pg_sys::TEXTOID,
                -1,
                false,
                b'i' as _,
            );
            let mut result = pg_sys::ReturnSetInfo {
                type_: pg_sys::NodeTag::T_ReturnSetInfo,
                econtext: (*(*events.call.0).resultinfo.cast::<pg_sys::ReturnSetInfo>()).econtext,
                allowedModes: pg_sys::SetFunctionReturnMode::SFRM_Materialize as i32,
                ..Default::default()
            };
            take_reached();
            let arguments = [
                Some((&raw const self.name).into()),
                None,
                Some(limit.into()),
                Some(options.into()),
            ];
            call_as_superuser(c"pg_logical_slot_peek_changes", arguments, &raw mut result)?;
            let reached = take_reached().ok_or_else(|| {
                Error::new(
                    SqlState::NOT_IN_PREREQUISITE_STATE,
                    "the slot's plugin is not the extension's library",
                )
            })?;
            let row = pg_sys::MakeSingleTupleTableSlot(
                result.setDesc,
                &raw const pg_sys::TTSOpsMinimalTuple,
            );
            while pg_sys::tuplestore_gettupleslot(result.setResult, true, false, row) {
                guard::check_for_interrupts();
                pg_sys::slot_getsomeattrs_int(row, 3);
                events.push_datums([*(*row).tts_values, *(*row).tts_values.add(2)]);
            }
            pg_sys::ExecDropSingleTupleTableSlot(row);
            pg_sys::tuplestore_end(result.setResult);
            Ok(reached.max(self.confirmed))
        }
    }

    pub fn advance(&self, to: Lsn) -> Result<()> {
        let arguments = [Some((&raw const self.name).into()), Some(to.0.into())];
        // SAFETY: the function takes a name and a position.
        unsafe { call_as_superuser(c"pg_replication_slot_advance", arguments, null_mut()) }
    }
}

/// How far a slot can be read: the flushed log, or on a standby what has been replayed.
pub fn end_of_log() -> Lsn {
    // SAFETY: these only read shared memory.
    Lsn(unsafe {
        if pg_sys::RecoveryInProgress() {
            pg_sys::GetXLogReplayRecPtr(null_mut())
        } else {
            version::flush_position()
        }
    })
}

/// Calls a built-in function that acquires a slot. Decoding runs no code but the server's and ours.
///
/// # Safety
/// The arguments are those that the function takes, and `result` is null unless it returns a set.
unsafe fn call_as_superuser<const N: usize>(
    name: &CStr,
    arguments: [Option<Datum>; N],
    result: *mut pg_sys::ReturnSetInfo,
) -> Result<()> {
    const BOOTSTRAP_SUPERUSER: pg_sys::Oid = pg_sys::Oid::from_u32(10);
    const RESTRICTED: u32 =
        pg_sys::SECURITY_LOCAL_USERID_CHANGE | pg_sys::SECURITY_RESTRICTED_OPERATION;
    // SAFETY: the caller's promise. The call has room for its arguments, and the closure owns nothing.
    unsafe {
        if !pg_sys::MyReplicationSlot.is_null() {
            return Err(Error::new(
                SqlState::NOT_IN_PREREQUISITE_STATE,
                "this session holds a replication slot",
            )
            .hint("Use a new connection."));
        }
        let mut function = pg_sys::FmgrInfo::default();
        pg_sys::fmgr_info(pg_sys::fmgr_internal_function(name.as_ptr()), &mut function);
        let size = size_of::<pg_sys::FunctionCallInfoBaseData>() + N * size_of::<NullableDatum>();
        let call = pg_sys::palloc0(size).cast::<pg_sys::FunctionCallInfoBaseData>();
        ((*call).flinfo, (*call).nargs, (*call).resultinfo) =
            (&raw mut function, N as i16, result.cast());
        for (place, argument) in (*call).args.as_mut_slice(N).iter_mut().zip(arguments) {
            *place = NullableDatum {
                value: argument.unwrap_or(Datum::from(0)),
                isnull: argument.is_none(),
            };
        }
        let (body, mut user, mut flags) =
            (function.fn_addr.unwrap_unchecked(), pg_sys::Oid::INVALID, 0);
        pg_sys::GetUserIdAndSecContext(&mut user, &mut flags);
        pg_sys::SetUserIdAndSecContext(BOOTSTRAP_SUPERUSER, flags | RESTRICTED as i32);
        let outcome = catch(|| Ok(_ = pg_guard_ffi_boundary(|| body(call))));
        pg_sys::SetUserIdAndSecContext(user, flags);
        // `PostgresMain` releases it after an error, but an exception block would keep it from that.
        if !pg_sys::MyReplicationSlot.is_null() {
            pg_sys::ReplicationSlotRelease();
        }
        outcome
    }
}
