//! A source table matched with its target table, column by column.

use std::rc::Rc;

use walfeed_client::error::{Error, Result};
use walfeed_client::event::{Fields, Relation};

use super::batch::Cell;
use super::binary::Encoder;
use crate::schema::description::{TargetColumn, TargetTable};
use crate::schema::values::Doubt;
use crate::target::Target;

pub struct Table {
    pub relation: Rc<Relation>,
    pub target: TargetTable,
    /// These three have an item for each column of `relation`, in the same order.
    pub columns: Vec<TargetColumn>,
    pub encoders: Vec<Option<Encoder>>,
    pub doubts: Vec<Option<Doubt>>,
    /// The indexes of the columns of a key that the target does not keep unique by itself.
    pub unchecked_key: Vec<usize>,
    /// A condition for the rows that another source has put there, which must be left alone.
    pub other_sources_rows: Option<String>,
    pub upserts: bool,
    pub is_unsettled: bool,
    /// The index of the writer's queue for the keys that are written.
    pub written_keys: Option<usize>,
    pub is_order_sensitive: bool,
    key_width: usize,
}

impl Table {
    pub fn new(relation: Rc<Relation>, database: &mut Target, upserts: bool) -> Result<Self> {
        let target = database.describe(&relation.name)?;
        let (mut columns, mut encoders, mut doubts) = (Vec::new(), Vec::new(), Vec::new());
        for column in &relation.columns {
            let present = target.column_for(&relation.name, column)?;
            let is_alike = database.has_type_of(&relation, present, column)?;
            let encoder =
                if present.is_enum { Some(Encoder::Text) } else { Encoder::of(present.bare_oid) };
            encoders.push(encoder.filter(|&encoder| is_alike || encoder == Encoder::Text));
            doubts.push(present.doubt(column).filter(|_| !is_alike));
            columns.push(present.clone());
        }
        let key: Vec<_> = relation.key().map(|column| &*column.name).collect();
        let place = |name: &String| columns.iter().position(|column| column.name == *name);
        let unchecked_key = target.unchecked_key(&key).iter().map(place).collect::<Option<_>>();
        Ok(Self {
            unchecked_key: unchecked_key.unwrap_or_default(),
            is_order_sensitive: target.is_order_sensitive(&key),
            key_width: key.len(),
            // Its script may have made the same rows in both databases.
            upserts: upserts || target.extension_rows.is_some(),
            other_sources_rows: None,
            is_unsettled: false,
            written_keys: None,
            relation,
            target,
            columns,
            encoders,
            doubts,
        })
    }

    pub fn has_key(&self) -> bool {
        self.key_width > 0
    }

    pub fn is_key(&self, &(index, _): &Cell) -> bool {
        self.relation.columns[index].key
    }

    pub fn is_generated(&self, &(index, _): &Cell) -> bool {
        self.columns[index].is_generated
    }

    pub fn keeps_key(&self, old_key: &[Cell], values: &[Cell]) -> bool {
        self.has_key() && values.iter().filter(|cell| self.is_key(cell)).eq(old_key)
    }

    pub fn cells<'a>(&self, fields: &'a Fields) -> Result<Vec<Cell<'a>>> {
        let mut columns = self.relation.columns.iter();
        let mut cells = Vec::with_capacity(fields.0.len());
        for (name, value) in &fields.0 {
            if !columns.any(|column| column.name == name.0) {
                let table = &self.relation.name;
                return Err(Error::new(format!("a row does not fit the description of {table}")));
            }
            let index = self.columns.len() - columns.len() - 1;
            cells.push((index, value.as_ref().map(|text| &*text.0)));
        }
        Ok(cells)
    }
}
