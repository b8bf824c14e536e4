//! What the catalogs say about a type. The type cache is avoided: it locks a composite's table.

use pgrx::pg_sys::{self, SysCacheIdentifier};
use rustc_hash::FxHashMap;
use walfeed_core::{Error, Oid, Result, SqlState};

use super::scan::{Catalogs, Index, Row};
use crate::pg::storage::Storage;
use crate::pg::styles::{BUILT_IN_PATH, with_default_styles, with_settings};
use crate::pg::{c_bytes, c_string, name_bytes};

pub const OID_TYPE: Oid = pg_sys::OIDOID.to_u32();
pub const TEXT_TYPE: Oid = pg_sys::TEXTOID.to_u32();

#[derive(Clone, Copy)]
pub(in crate::pg) enum Class {
    Enum,
    Domain { base: Oid },
    Array { element: Oid },
    Composite { relation: Oid },
    Range,
    Multirange,
    Base,
}

/// A row of `pg_type`.
pub(in crate::pg) struct TypeEntry {
    pub schema: Oid,
    pub class: Class,
    pub storage: Storage,
    /// What separates values of this type in an array's literal.
    pub delimiter: u8,
}

impl TypeEntry {
    pub fn get(oid: Oid) -> Result<Self> {
        const ARRAY_OUT: Oid = 751;
        type_row(oid, |row| Self {
            schema: row.typnamespace.into(),
            storage: Storage::new(row.typlen, row.typalign, row.typbyval),
            delimiter: row.typdelim as u8,
            class: match row.typtype as u8 {
                b'd' => Class::Domain { base: row.typbasetype.into() },
                b'e' => Class::Enum,
                b'r' => Class::Range,
                b'm' => Class::Multirange,
                b'c' => Class::Composite { relation: row.typrelid.into() },
                // Not `int2vector` and `oidvector`: they start at 0, and have their own literal.
                _ if row.typoutput == ARRAY_OUT.into() => {
                    Class::Array { element: row.typelem.into() }
                }
                _ => Class::Base,
            },
        })
    }
}

/// The type under any number of domains, with its modifier.
pub fn base_type(oid: Oid, mut modifier: i32) -> (Oid, i32) {
    // SAFETY: only reads the catalogs.
    (unsafe { pg_sys::getBaseTypeAndTypmod(oid.into(), &mut modifier) }.into(), modifier)
}

/// The type directly under a domain, which may be a domain too, with its modifier.
pub fn under_domain(oid: Oid) -> Result<Option<(Oid, i32)>> {
    type_row(oid, |row| {
        (row.typtype as u8 == b'd').then_some((row.typbasetype.into(), row.typtypmod))
    })
}

/// A type's name as `format_type` spells it, with its schema unless it is built in.
pub fn type_name(oid: Oid, modifier: i32) -> Vec<u8> {
    with_settings(&[BUILT_IN_PATH], || with_default_styles(|| type_name_for_reader(oid, modifier)))
}

/// A type's name as `format_type` spells it under the reader's search path.
pub fn type_name_for_reader(oid: Oid, modifier: i32) -> Vec<u8> {
    // SAFETY: only reads the catalogs, and returns a string.
    unsafe { c_bytes(pg_sys::format_type_with_typemod(oid.into(), modifier)).to_vec() }
}

/// A type's name as the catalog stores it, such as `_int4`.
pub fn stored_type_name(oid: Oid) -> Result<Vec<u8>> {
    type_row(oid, |row| name_bytes(&row.typname).to_vec())
}

/// An array type's element type, and what separates the elements in its literal.
pub fn array_element(oid: Oid) -> Result<Option<(Oid, u8)>> {
    let Class::Array { element } = TypeEntry::get(oid)?.class else { return Ok(None) };
    Ok(Some((element, TypeEntry::get(element)?.delimiter)))
}

/// An enum's labels, in its order.
pub fn enum_labels(oid: Oid) -> Result<Option<Vec<Vec<u8>>>> {
    let is_enum = matches!(TypeEntry::get(oid)?.class, Class::Enum);
    Ok(is_enum.then(|| labels_with_oids(oid).into_iter().map(|(_, label)| label).collect()))
}

pub(super) fn labels_with_oids(of_enum: Oid) -> Vec<(Oid, Vec<u8>)> {
    const LABELS_IN_ORDER: Index = Index { catalog: 3501, index: 3534, columns: [2] };
    let read = |row: &Row| {
        let order = f32::from_le_bytes(row.value("enumsortorder")?.fixed());
        Some((order, (row.oid("oid"), row.name("enumlabel"))))
    };
    // The server may scan the catalog itself in place of the index.
    let mut labels = Catalogs::NOW.find(LABELS_IN_ORDER, [of_enum], read);
    labels.sort_by(|one, other| one.0.total_cmp(&other.0));
    labels.into_iter().map(|(_, label)| label).collect()
}

/// Whether an enum, or a domain over one, has this label.
pub fn has_label(type_oid: Oid, label: &[u8]) -> bool {
    let (owner, name) = (pg_sys::Oid::from(base_type(type_oid, -1).0), c_string(label));
    let (cache, none) = (SysCacheIdentifier::ENUMTYPOIDNAME as i32, pg_sys::Datum::from(0));
    // SAFETY: this cache's keys are an oid and a name, and a name is shorter than `NAMEDATALEN`.
    label.len() < pg_sys::NAMEDATALEN as usize
        && unsafe {
            pg_sys::SearchSysCacheExists(cache, owner.into(), name.as_ptr().into(), none, none)
        }
}

/// Enum labels, looked up once each. One map serves all enums: no two labels share an oid.
#[derive(Default)]
pub struct Labels(FxHashMap<Oid, Box<[u8]>>);

impl Labels {
    #[inline]
    pub fn of(&mut self, value: Oid) -> &[u8] {
        self.0.entry(value).or_insert_with(|| {
            let read = |row: &pg_sys::FormData_pg_enum| name_bytes(&row.enumlabel).into();
            // SAFETY: this cache holds rows of pg_enum.
            unsafe { cached(SysCacheIdentifier::ENUMOID, value, read) }
                .unwrap_or_else(|error| error.throw())
        })
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}

fn type_row<T>(oid: Oid, read: impl FnOnce(&pg_sys::FormData_pg_type) -> T) -> Result<T> {
    // SAFETY: this cache holds rows of pg_type.
    unsafe { cached(SysCacheIdentifier::TYPEOID, oid, read) }
}

/// Reads the fixed part of a row in a syscache.
///
/// # Safety
/// The cache has one key, an oid, and its rows are `R`.
unsafe fn cached<R, T>(
    cache: SysCacheIdentifier::Type,
    oid: Oid,
    read: impl FnOnce(&R) -> T,
) -> Result<T> {
    // SAFETY: the caller's promise; the row is held until it has been read.
    unsafe {
        let tuple = pg_sys::SearchSysCache1(cache as i32, pg_sys::Oid::from(oid).into());
        let header = tuple.as_ref().ok_or_else(|| vanished(oid))?.t_data;
        let result = read(&*header.byte_add((*header).t_hoff.into()).cast());
        pg_sys::ReleaseSysCache(tuple);
        Ok(result)
    }
}

pub(super) fn vanished(oid: Oid) -> Error {
    Error::new(SqlState::INTERNAL_ERROR, format!("object {oid} is not in the catalogs"))
}
