//! A source table matched with its target table, column by column.

use std::rc::Rc;

use walfeed_client::error::{Error, Result};
use walfeed_client::event::{Fields, Relation};

use super::batch::Cell;
use crate::schema::description::{TargetColumn, TargetTable};

pub struct Table {
    pub relation: Rc<Relation>,
    /// One for each column of `relation`, in the same order.
    pub columns: Vec<TargetColumn>,
    pub only_name: String,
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
    pub fn new(relation: Rc<Relation>, target: TargetTable, upserts: bool) -> Result<Self> {
        let columns = relation.columns.iter().map(|column| {
            target.column(&column.name).cloned().ok_or_else(|| {
                let (column, table) = (&column.name, &relation.name);
                Error::new(format!("column \"{column}\" of table {table} is not in the target"))
                    .hint(
                        "Add it there, have it added and loaded with [[reload]], or add \
                     [[options]] ddl=on.",
                    )
            })
        });
        let key: Vec<_> = relation.key().map(|column| &*column.name).collect();
        Ok(Self {
            columns: columns.collect::<Result<_>>()?,
            is_order_sensitive: target.is_order_sensitive(&key),
            key_width: key.len(),
            only_name: target.only_name,
            other_sources_rows: None,
            is_unsettled: false,
            written_keys: None,
            relation,
            upserts,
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
