//! Which columns of a selected table are sent, and which of them are its key.

use rustc_hash::FxHashSet;

use super::select::Selected;
use crate::options::MaskMethod;
use crate::{Action, Attribute, Error, Identity, Result, SqlState};

/// What the catalogs say of a selected table. The lists go with its lineage.
pub struct Definition<'a> {
    pub attributes: Vec<Vec<Attribute>>,
    /// Column numbers, with 0 for an expression. `None` for a table that is not partitioned.
    pub partition_keys: Vec<Option<Vec<i16>>>,
    pub identity: Identity,
    /// Whether inheritance children are reported under its name.
    pub includes_children: bool,
    /// Turns a name in the database's encoding into UTF-8.
    pub decode: &'a dyn Fn(&[u8]) -> String,
}

pub struct Column {
    /// Its index in a row of the table itself.
    pub source: usize,
    pub mask: Option<MaskMethod>,
    pub in_key: bool,
    pub name: Box<str>,
    /// As the reported table defines it. Boxed, because no row needs it.
    pub attribute: Box<Attribute>,
}

impl Column {
    /// Whether two different values are still different when they are sent.
    pub fn can_identify(&self) -> bool {
        matches!(self.mask, None | Some(MaskMethod::Hash))
    }

    /// Whether a mask makes it text, whatever its type.
    pub fn is_masked_as_text(&self) -> bool {
        matches!(self.mask, Some(MaskMethod::Hash | MaskMethod::Last4))
    }

    pub fn is_nullable(&self) -> bool {
        !self.attribute.not_null || self.mask == Some(MaskMethod::Null)
    }
}

impl Definition<'_> {
    /// The columns to send, in the reported table's order.
    pub fn columns(&self, selected: &Selected) -> Result<Vec<Column>> {
        let published = selected.published.as_ref().map(|published| {
            published.columns(&self.attributes[published.level], &selected.lineage[published.level])
        });
        let published: Option<FxHashSet<_>> = published.transpose()?.map(FxHashSet::from_iter);
        let column = |attribute: &Attribute| {
            let name = (self.decode)(&attribute.name);
            let is_selected = selected.keeps(&name)
                && published.as_ref().is_none_or(|published| published.contains(&attribute.name));
            // A partition may have its ancestor's columns in another order.
            let own = self.attributes[0].iter().find(|own| own.name == attribute.name)?;
            (is_selected && !own.is_virtual).then(|| Column {
                source: own.index(),
                mask: selected.mask(&name),
                in_key: false,
                name: name.into(),
                attribute: attribute.clone().into(),
            })
        };
        Ok(self.attributes[selected.level].iter().filter_map(column).collect())
    }

    /// Marks the key among `columns`, and returns its indexes there. `None` if no key finds exactly
    /// one row of the reported table.
    pub fn key(&self, selected: &Selected, columns: &mut [Column]) -> Result<Option<Vec<usize>>> {
        let (Identity::Key(numbers) | Identity::Full { primary_key: Some(numbers) }) =
            &self.identity
        else {
            return Ok(None);
        };
        let key: Vec<_> =
            self.attributes[0].iter().filter(|each| numbers.contains(&each.number)).collect();
        if !self.is_unique_in_reported(selected, &key) {
            return Ok(None);
        }
        let shows_key = |column: &Column| {
            key.iter().any(|part| part.index() == column.source) && column.can_identify()
        };
        let indexes: Vec<_> = (0..columns.len()).filter(|&at| shows_key(&columns[at])).collect();
        if indexes.len() == key.len() {
            indexes.iter().for_each(|&index| columns[index].in_key = true);
            return Ok(Some(indexes));
        }
        // Only the reader's own options make this an error. A publication leaves a generated key
        // column out, and before PostgreSQL 18 cannot be told to include it.
        let is_hidden = |part: &&Attribute| {
            let name = (self.decode)(&part.name);
            !selected.keeps(&name)
                || selected.mask(&name).is_some_and(|mask| mask != MaskMethod::Hash)
        };
        let (table, actions) = (&selected.lineage[0], selected.actions);
        let is_needed =
            !table.is_partitioned && (actions.has(Action::Update) || actions.has(Action::Delete));
        if !is_needed || !key.iter().any(is_hidden) {
            return Ok(None);
        }
        let message = format!("the key of table {} is not selected, or is masked", table.name);
        Err(Error::new(SqlState::INVALID_COLUMN_REFERENCE, message)
            .detail("Updates and deletes find their row by the key.")
            .hint("Select every column of the replica identity, masked by hash at most, or set actions=insert,truncate.")
            .of_rule())
    }

    /// A key is unique across partitions if it includes each partition key, and is never unique
    /// across inheritance children.
    fn is_unique_in_reported(&self, selected: &Selected, key: &[&Attribute]) -> bool {
        let decides_partition = |level: usize| {
            let in_key = |number: &i16| {
                let column = self.attributes[level].iter().find(|each| each.number == *number);
                column.is_some_and(|column| key.iter().any(|part| part.name == column.name))
            };
            self.partition_keys[level].as_ref().is_some_and(|numbers| numbers.iter().all(in_key))
        };
        !self.includes_children && (1..=selected.level).all(decides_partition)
    }
}
