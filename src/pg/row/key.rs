//! A row's key, kept beyond the row or handed to a client in a token.

use pgrx::pg_sys::{self, Datum};
use walfeed_core::Oid;
use walfeed_core::token::{self, KeyPart, Purpose};

use super::table::Table;
use super::value::Cell;
use crate::pg::catalog::types::base_type;
use crate::pg::settings::cluster_secret;
use crate::pg::storage::{Form, Storage};

/// Its bytes come from a row, or from a token that this cluster sealed, so each is a value of its
/// type. Forging a token takes the control file, and whoever has that has the password hashes too.
#[derive(Default)]
pub struct Key(Vec<KeyPart>);

impl Key {
    /// The columns at these indexes of a row of `table`. `None` unless each has a value.
    pub fn of(table: &Table, cells: &[Cell], columns: impl Iterator<Item = usize>) -> Option<Self> {
        let part = |index: usize| {
            let Cell::Value(value) = cells[index] else { return None };
            assert!(std::ptr::eq(value.of_type, table.column_type(index)));
            let base_type = base_type(table.column_types[index].into(), -1).0;
            Some(KeyPart { number: index as i16 + 1, base_type, bytes: value.form.bytes().into() })
        };
        columns.map(part).collect::<Option<_>>().map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn seal(&self, purpose: &impl Purpose) -> String {
        token::seal(&cluster_secret(), &self.0, purpose)
    }

    pub fn open<P: Purpose>(token: &[u8]) -> Option<(Self, P)> {
        token::open(&cluster_secret(), token).map(|(parts, purpose)| (Self(parts), purpose))
    }

    /// Its values for these columns of `table`, in the current memory context. `None` if it is of
    /// other columns, or does not fit their present types.
    pub(in crate::pg) fn datums(&self, table: &Table, numbers: &[i16]) -> Option<Vec<Datum>> {
        let datum = |&number: &i16| {
            let part = self.0.iter().find(|part| part.number == number)?;
            let index = number as usize - 1;
            let wanted = base_type(table.column_types[index].into(), -1).0;
            datum(part, wanted, table.column_type(index).storage)
        };
        numbers.iter().map(datum).collect::<Option<_>>().filter(|_| numbers.len() == self.0.len())
    }
}

/// A key outlasts the changes of type that need no `resync`, or only an empty one.
fn datum(part: &KeyPart, wanted: Oid, storage: Storage) -> Option<Datum> {
    use pg_sys::{INT2OID, INT4OID, INT8OID, TEXTOID, VARCHAROID};
    let form = Form::Fixed(&part.bytes);
    let integer = match part.base_type.into() {
        INT2OID => Some(i64::from(i16::from_le_bytes(form.fixed()))),
        INT4OID => Some(i64::from(i32::from_le_bytes(form.fixed()))),
        INT8OID => Some(i64::from_le_bytes(form.fixed())),
        _ => None,
    };
    let is_text = |oid: Oid| matches!(oid.into(), TEXTOID | VARCHAROID);
    match (integer, wanted.into()) {
        (Some(integer), INT2OID) => i16::try_from(integer).ok().map(Datum::from),
        (Some(integer), INT4OID) => i32::try_from(integer).ok().map(Datum::from),
        (Some(integer), INT8OID) => Some(integer.into()),
        _ if part.base_type != wanted && !(is_text(part.base_type) && is_text(wanted)) => None,
        _ => Some(storage.datum_of(&part.bytes)),
    }
}
