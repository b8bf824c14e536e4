//! From a selected table's definition to its plan.

use std::fmt::Display;

use rustc_hash::FxHashSet;

use super::placement::Placement;
use super::{Column, Plan};
use crate::error::{Error, Result, SqlState};
use crate::filter::{self, Filters, Mask, MaskKey, RowFilter};
use crate::options::{Actions, MaskMethod, Partitions, Selection};
use crate::pg::catalog::{self, View};
use crate::pg::charset::{Charset, InvalidText};
use crate::pg::decoding::Action;
use crate::pg::expression::{Input, Predicate};
use crate::pg::invalidation::Dependency;
use crate::pg::relation::{Attribute, Identity, Relation};
use crate::value::{self, EncoderBuilder};

struct Builder<'a> {
    placement: &'a Placement<'a>,
    /// One for each of the placement's members.
    relations: Vec<Relation>,
    /// The columns of the table itself.
    attributes: Vec<Attribute>,
    identity: Identity,
    charset: &'a Charset,
}

pub(super) fn build(
    placement: &Placement,
    selection: &Selection,
    mask_key: &MaskKey,
    charset: &Charset,
    dependencies: &mut FxHashSet<Dependency>,
) -> Result<Plan> {
    let relations = placement
        .members
        .iter()
        .map(|member| Relation::open(member.oid))
        .collect::<Result<Vec<_>>>()?;
    let (attributes, identity, layout) =
        (relations[0].attributes(), relations[0].identity(), relations[0].layout());
    let builder = Builder { placement, relations, attributes, identity, charset };

    let actions =
        selection.actions.and(placement.reach.as_ref().map_or(Actions::ALL, |reach| reach.actions));
    let mut columns = builder.columns(mask_key, &mut EncoderBuilder::new(charset, dependencies))?;
    let filters = builder.filters()?;
    if filters.iter().flat_map(|filter| filter.predicate.inputs()).any(|input| input.is_user_type) {
        dependencies.insert(Dependency::EnumLabels);
    }
    Ok(Plan {
        reported: placement.reported(charset),
        actions,
        layout,
        filters: Filters {
            all: filters,
            mode: selection.filter_mode,
            table: placement.members[0].name.clone(),
            are_stored: selection.feed.is_some() || selection.publications.is_some(),
        },
        key: builder.key(&mut columns, actions, selection.partitions)?,
        columns,
        has_old_row: matches!(builder.identity, Identity::Full { .. }),
        is_restricted: placement.is_restricted(),
        description: Default::default(),
    })
}

pub(super) fn compile_filter(
    sql: &str,
    table: &Relation,
    qualifiers: &[Vec<u8>],
    name: impl Display,
    charset: &Charset,
) -> Result<Predicate> {
    Predicate::from_text(&charset.encode_lossy(sql), table, qualifiers, charset)
        .map_err(|error| filter::refused(error, sql, name))
}

impl Builder<'_> {
    /// An ancestor's columns are found in the table by name: their order may differ.
    fn own(&self, name: &[u8]) -> Option<&Attribute> {
        self.attributes.iter().find(|attribute| attribute.name == name)
    }

    fn columns(&self, mask_key: &MaskKey, encoders: &mut EncoderBuilder) -> Result<Vec<Column>> {
        let Placement { members, level, reach, .. } = self.placement;
        let published = reach.as_ref().map(|reach| {
            reach.columns(&self.relations[reach.level].attributes(), &members[reach.level])
        });
        let published: Option<FxHashSet<_>> = published.transpose()?.map(FxHashSet::from_iter);
        let mut columns = Vec::new();
        for attribute in self.relations[*level].attributes() {
            let name = self.charset.decode_lossy(&attribute.name);
            let is_selected = self.placement.keeps(&name)
                && published.as_ref().is_none_or(|published| published.contains(&attribute.name));
            let Some(own) = self.own(&attribute.name).filter(|own| is_selected && !own.is_virtual)
            else {
                continue;
            };
            let invalid = |InvalidText| {
                self.charset.invalid(format_args!(
                    "the name of column \"{name}\" of table {}",
                    members[*level].name
                ))
            };
            columns.push(Column {
                label: value::label(&attribute.name, self.charset).map_err(invalid)?,
                source: own.index(),
                encoder: encoders.build(own.type_oid)?,
                mask: self
                    .placement
                    .mask(&name)
                    .map(|method| Mask::new(method, mask_key))
                    .transpose()?,
                in_key: false,
                name: name.into(),
                attribute: attribute.into(),
            });
        }
        Ok(columns)
    }

    fn filters(&self) -> Result<Vec<RowFilter>> {
        let mut filters = Vec::new();
        if let Some(reach) = &self.placement.reach {
            for (arms, actions) in reach.filters() {
                let (predicate, sql) = Predicate::from_stored(&arms, &self.relations[reach.level])?;
                let sql =
                    sql.map_or("of the publications".into(), |sql| self.charset.decode_lossy(&sql));
                filters.push(self.filter(predicate, sql, actions));
            }
        }
        for sql in self.placement.filters() {
            let qualifiers: Vec<_> = self.relations.iter().map(Relation::name).collect();
            let name = &self.placement.members[0].name;
            let predicate =
                compile_filter(sql, &self.relations[0], &qualifiers, name, self.charset)?;
            filters.push(self.filter(predicate, sql.into(), Actions::ALL));
        }
        Ok(filters)
    }

    fn filter(&self, predicate: Predicate, sql: String, actions: Actions) -> RowFilter {
        let read = |input: &Input| {
            self.own(&input.column).expect("a partition has its ancestors' columns")
        };
        let inputs: Vec<_> = predicate.inputs().iter().map(read).collect();
        let in_identity = match &self.identity {
            Identity::Full { .. } => true,
            Identity::Key(key) => inputs.iter().all(|input| key.contains(&input.number)),
            Identity::Nothing => false,
        };
        RowFilter {
            sources: inputs.iter().map(|input| input.index()).collect(),
            predicate,
            sql,
            actions,
            in_identity,
        }
    }

    /// Finds the key among `columns`, and marks them.
    fn key(
        &self,
        columns: &mut [Column],
        actions: Actions,
        partitions: Partitions,
    ) -> Result<Option<Vec<usize>>> {
        let numbers = match &self.identity {
            Identity::Key(numbers) | Identity::Full { primary_key: Some(numbers) } => numbers,
            _ => return Ok(None),
        };
        let key: Vec<_> = self
            .attributes
            .iter()
            .filter(|attribute| numbers.contains(&attribute.number))
            .collect();
        if !self.is_unique_in_reported(&key, partitions) {
            return Ok(None);
        }
        let shows_key = |column: &Column| {
            key.iter().any(|part| part.index() == column.source)
                && matches!(column.mask, None | Some(Mask::Hash(_)))
        };
        let places: Vec<_> =
            (0..columns.len()).filter(|&place| shows_key(&columns[place])).collect();
        if places.len() == key.len() {
            places.iter().for_each(|&place| columns[place].in_key = true);
            return Ok(Some(places));
        }
        // A publication may leave a key out, as it does a generated one, and has no way not to.
        let is_hidden = |part: &&Attribute| {
            let name = self.charset.decode_lossy(&part.name);
            !self.placement.keeps(&name)
                || self.placement.mask(&name).is_some_and(|mask| mask != MaskMethod::Hash)
        };
        let table = &self.placement.members[0];
        let is_needed =
            !table.is_partitioned && (actions.has(Action::Update) || actions.has(Action::Delete));
        if !is_needed || !key.iter().any(is_hidden) {
            return Ok(None);
        }
        let message = format!("the key of table {} is not selected, or is masked", table.name);
        Err(Error::new(SqlState::INVALID_COLUMN_REFERENCE, message)
            .detail("Updates and deletes find their row by the key.")
            .hint("Select every column of the replica identity, masked by hash at most, or set actions=insert,truncate."))
    }

    /// A key is unique across partitions when it decides the partition, and never across children.
    fn is_unique_in_reported(&self, key: &[&Attribute], partitions: Partitions) -> bool {
        let Placement { members, level, .. } = self.placement;
        let has_heirs =
            || !members[0].is_partitioned && !View::NOW.children(members[0].oid).is_empty();
        if partitions == Partitions::Inherited && has_heirs() {
            return false;
        }
        (1..=*level).all(|above| {
            let attributes = self.relations[above].attributes();
            let in_key = |number: &i16| {
                attributes.iter().any(|each| {
                    each.number == *number && key.iter().any(|part| part.name == each.name)
                })
            };
            members[above].is_partitioned
                && catalog::partition_key(members[above].oid).iter().all(in_key)
        })
    }
}
