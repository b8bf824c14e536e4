//! Tables and composite types, opened without a lock: a prepared transaction that is being decoded
//! may hold any lock, and the historic snapshot keeps the definition steady anyway.

use pgrx::pg_sys::{self, Oid};

use super::catalog::{self, name_bytes};
use super::tuple::Layout;
use super::version;
use crate::error::Result;

pub struct Relation(pg_sys::Relation);

/// A column that has not been dropped.
#[derive(Clone)]
pub struct Attribute {
    pub name: Vec<u8>,
    pub number: i16,
    pub type_oid: Oid,
    pub modifier: i32,
    pub collation: Oid,
    pub not_null: bool,
    pub generated: bool,
    /// A generated column that is computed when read, so the log never holds it.
    pub is_virtual: bool,
    is_plain: bool,
}

impl Attribute {
    /// Its place among a row's cells.
    pub fn index(&self) -> usize {
        self.number as usize - 1
    }
}

/// What the log holds of a row's old version.
pub enum Identity {
    Nothing,
    /// These columns, by number.
    Key(Vec<i16>),
    Full {
        primary_key: Option<Vec<i16>>,
    },
}

impl Relation {
    pub fn open(oid: Oid) -> Result<Self> {
        // SAFETY: returns a counted reference, or null.
        let relation = unsafe { pg_sys::RelationIdGetRelation(oid) };
        if relation.is_null() { Err(catalog::vanished(oid)) } else { Ok(Self(relation)) }
    }

    pub(super) fn raw(&self) -> pg_sys::Relation {
        self.0
    }

    /// A copy, since any catalog access may rebuild the entry.
    fn class(&self) -> pg_sys::FormData_pg_class {
        // SAFETY: an open relation has its row.
        unsafe { *(*self.0).rd_rel }
    }

    pub fn oid(&self) -> Oid {
        self.class().oid
    }

    pub fn name(&self) -> Vec<u8> {
        name_bytes(&self.class().relname).to_vec()
    }

    /// Whether the column's values can be long enough to be stored out of line.
    pub fn may_toast(&self, column: &Attribute) -> bool {
        const POINTER_LEN: i32 = 24;
        let (base, modifier) = super::types::base_type(column.type_oid, column.modifier);
        // SAFETY: only computes, and gives -1 for no limit.
        let longest = unsafe { pg_sys::type_maximum_size(base, modifier) };
        self.class().reltoastrelid != Oid::INVALID
            && !column.is_plain
            && !(0..=POINTER_LEN).contains(&longest)
    }

    pub fn attributes(&self) -> Vec<Attribute> {
        // SAFETY: an open relation has its descriptor, and nothing here can rebuild it.
        let columns = unsafe { version::attributes((*self.0).rd_att) };
        let live = columns.iter().filter(|column| !column.attisdropped);
        live.map(|column| Attribute {
            name: name_bytes(&column.attname).to_vec(),
            number: column.attnum,
            type_oid: column.atttypid,
            modifier: column.atttypmod,
            collation: column.attcollation,
            not_null: column.attnotnull,
            generated: column.attgenerated != 0,
            is_virtual: column.attgenerated as u8 == b'v',
            is_plain: column.attstorage as u8 == b'p',
        })
        .collect()
    }

    pub fn layout(&self) -> Layout {
        // SAFETY: an open relation has its descriptor.
        unsafe { Layout::new((*self.0).rd_att) }
    }

    /// Whether its identity is an index that has been dropped.
    pub fn lacks_identity_index(&self) -> bool {
        self.class().relreplident as u8 == b'i' && matches!(self.identity(), Identity::Nothing)
    }

    /// The numbers of its columns, unless it is deferrable.
    pub fn primary_key(&self) -> Option<Vec<i16>> {
        catalog::immediate_key(self.key_indexes().0)
    }

    /// As the relation cache lists it: from PostgreSQL 18 on, a deferrable one too.
    pub fn listed_primary_key(&self) -> Option<Vec<i16>> {
        catalog::index_key(self.key_indexes().0).map(|(columns, _)| columns)
    }

    /// The indexes of the primary key and of the replica identity.
    fn key_indexes(&self) -> (Oid, Oid) {
        // SAFETY: listing the indexes fills in both fields, and opens none of them.
        unsafe {
            pg_sys::list_free(pg_sys::RelationGetIndexList(self.0));
            ((*self.0).rd_pkindex, (*self.0).rd_replidindex)
        }
    }

    pub fn identity(&self) -> Identity {
        match self.class().relreplident as u8 {
            b'f' => Identity::Full { primary_key: self.primary_key() },
            _ => catalog::immediate_key(self.key_indexes().1)
                .map_or(Identity::Nothing, Identity::Key),
        }
    }
}

impl Drop for Relation {
    fn drop(&mut self) {
        // After a server error the abort releases it.
        if !std::thread::panicking() {
            // SAFETY: gives back the reference that `open` took.
            unsafe { pg_sys::RelationClose(self.0) }
        }
    }
}
