//! From the options and the catalogs to a table's plan.

use std::fmt::Display;

use rustc_hash::FxHashSet;

use super::lineage::Lineage;
use super::names::{NameChecker, Scope, find_publications};
use super::publications::{Published, published};
use super::{Column, Key, Plan, Reported};
use crate::error::{Error, Result, SqlState};
use crate::filter::{self, Filters, Mask, MaskKey, RowFilter};
use crate::json::{Buffer, Snippet};
use crate::options::{Actions, Item, Partitions, Selection};
use crate::pg::charset::{Charset, InvalidText};
use crate::pg::decoding::Action;
use crate::pg::expression::Predicate;
use crate::pg::invalidation::Dependency;
use crate::pg::publication::Publication;
use crate::pg::relation::{Attribute, Identity, Relation};
use crate::pg::{Oid, catalog};
use crate::value::{self, EncoderBuilder};

pub struct Planner {
    pub selection: Selection,
    mask_key: MaskKey,
    names: NameChecker,
    unchecked: Option<Scope>,
    publications: Option<Vec<Publication>>,
}

/// What applies to one table.
struct Rules<'a> {
    /// The table, then its ancestors.
    members: &'a [&'a Lineage],
    /// The member that it is reported as.
    level: usize,
    items: Vec<&'a Item>,
    published: Option<Published>,
    /// The columns of the table itself.
    attributes: Vec<Attribute>,
    identity: Identity,
    charset: &'a Charset,
}

impl Planner {
    pub fn new(selection: Selection) -> Self {
        let (mask_key, names) = Default::default();
        Self { selection, mask_key, names, unchecked: Some(Scope::All), publications: None }
    }

    /// Notes a change in the catalogs. `None` stands for any.
    pub(super) fn outdate(&mut self, change: Option<Dependency>) {
        self.unchecked = self.unchecked.max(match change {
            Some(Dependency::Schema(_)) => Some(Scope::All),
            Some(Dependency::Relation(_)) | None => Some(Scope::Exact),
            _ => None,
        });
        if matches!(change, Some(Dependency::Publications) | None) {
            self.publications = None;
        }
    }

    pub(super) fn check_names(&mut self, charset: &Charset) -> Result<()> {
        if let Some(scope) = self.unchecked {
            self.names.check(&self.selection, scope, charset)?;
            self.unchecked = None;
        }
        if let (Some(names), None) = (&self.selection.publications, &self.publications) {
            self.publications =
                Some(find_publications(names, self.selection.ignore_missing, charset)?);
        }
        Ok(())
    }

    /// `None` for a table that is not selected. The names must have been checked.
    pub(super) fn plan(
        &self,
        table: Oid,
        charset: &Charset,
        dependencies: &mut FxHashSet<Dependency>,
    ) -> Result<Option<Plan>> {
        let lineage = Lineage::load(table, self.selection.partitions, charset)?;
        let members = lineage.members();
        for Lineage { relation, .. } in &members {
            dependencies.extend([
                Dependency::Relation(relation.oid()),
                Dependency::on_schema(relation.schema()),
            ]);
        }
        dependencies.extend(self.publications.is_some().then_some(Dependency::Publications));
        let Some(rules) = self.rules(&members, charset)? else { return Ok(None) };

        let published_actions =
            rules.published.as_ref().map_or(Actions::ALL, |published| published.actions);
        let actions = self.selection.actions.and(published_actions);
        let mut columns =
            rules.columns(&self.mask_key, &mut EncoderBuilder::new(charset, dependencies))?;
        let filters = rules.filters()?;
        if filters
            .iter()
            .flat_map(|filter| filter.predicate.inputs())
            .any(|input| input.is_user_type)
        {
            dependencies.insert(Dependency::EnumLabels);
        }
        Ok(Some(Plan {
            reported: rules.reported()?,
            actions,
            layout: lineage.relation.layout(),
            filters: Filters {
                all: filters,
                mode: self.selection.filter_mode,
                table: lineage.name.clone(),
            },
            key: rules.key(&mut columns, actions, self.selection.partitions)?,
            columns,
            has_old_row: matches!(rules.identity, Identity::Full { .. }),
            description: Default::default(),
        }))
    }

    fn rules<'a>(
        &'a self,
        members: &'a [&'a Lineage],
        charset: &'a Charset,
    ) -> Result<Option<Rules<'a>>> {
        let Selection { tables, exclude, partitions, .. } = &self.selection;
        let table = &members[0].relation;
        let items_for = |members: &[&Lineage]| -> Vec<&Item> {
            let matches =
                |item: &&Item| members.iter().any(|member| item.pattern.matches(&member.name));
            tables.iter().flatten().filter(matches).collect()
        };
        let is_selected =
            |member: &&Lineage| tables.is_none() || !items_for(&member.members()).is_empty();
        let is_excluded =
            |member: &&Lineage| exclude.iter().any(|pattern| pattern.matches(&member.name));
        if !table.is_user_table() || members.iter().any(is_excluded) {
            return Ok(None);
        }
        let items = items_for(members);
        if tables.is_some() && items.is_empty() {
            return Ok(None);
        }
        let published =
            match self.publications.as_ref().map(|all| published(all, members)).transpose()? {
                Some(None) => return Ok(None),
                published => published.flatten(),
            };
        let highest = match (partitions, &published) {
            (Partitions::Leaf, _) => 0,
            (_, Some(published)) => published.level,
            (_, None) => members.len() - 1,
        };
        let level = members[1..=highest].iter().rposition(is_selected).map_or(0, |above| above + 1);
        let (attributes, identity) = (table.attributes(), table.identity());
        Ok(Some(Rules { members, level, items, published, attributes, identity, charset }))
    }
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

impl Rules<'_> {
    /// An ancestor's columns are found in the table by name: their order may differ.
    fn own(&self, name: &[u8]) -> Option<&Attribute> {
        self.attributes.iter().find(|attribute| attribute.name == name)
    }

    fn reported(&self) -> Result<Reported> {
        let Lineage { relation, name, .. } = self.members[self.level];
        let mut fields = Buffer::default();
        for (field, text) in [
            ("\"schema\":", catalog::schema_name(relation.schema())?),
            (",\"table\":", relation.name()),
        ] {
            fields.extend(field.as_bytes());
            value::text(&mut fields, &text, self.charset).map_err(|InvalidText| {
                self.charset.invalid(format_args!("the name of table {name}"))
            })?;
        }
        let fields = Snippet::new(fields.bytes());
        Ok(Reported {
            oid: relation.oid(),
            name: name.clone(),
            fields,
            is_partitioned: relation.is_partitioned(),
        })
    }

    fn columns(&self, mask_key: &MaskKey, encoders: &mut EncoderBuilder) -> Result<Vec<Column>> {
        let published: Option<FxHashSet<_>> = self.published.as_ref().map(|published| {
            let attributes = self.members[published.level].relation.attributes().into_iter();
            attributes
                .filter(|each| published.columns.contains(&each.number))
                .map(|each| each.name)
                .collect()
        });
        let Lineage { relation, name: table, .. } = self.members[self.level];
        let mut columns = Vec::new();
        for attribute in relation.attributes() {
            let name = self.charset.decode_lossy(&attribute.name);
            let is_selected = self.items.iter().all(|item| item.keeps(&name))
                && published.as_ref().is_none_or(|published| published.contains(&attribute.name));
            let Some(own) = self.own(&attribute.name).filter(|own| is_selected && !own.is_virtual)
            else {
                continue;
            };
            let masks = self
                .items
                .iter()
                .flat_map(|item| &item.masks)
                .filter(|(column, _)| *column == name);
            let invalid = |InvalidText| {
                self.charset.invalid(format_args!("the name of column \"{name}\" of table {table}"))
            };
            columns.push(Column {
                label: value::label(&attribute.name, self.charset).map_err(invalid)?,
                source: own.index(),
                encoder: encoders.build(own.type_oid)?,
                mask: Mask::strictest(masks.map(|(_, method)| *method), mask_key)?,
                in_key: false,
                name,
                attribute,
            });
        }
        Ok(columns)
    }

    fn filters(&self) -> Result<Vec<RowFilter>> {
        let table = self.members[0];
        let mut filters = Vec::new();
        if let Some(published) = &self.published {
            for (arms, actions) in &published.filters {
                let (predicate, sql) =
                    Predicate::from_stored(arms, &self.members[published.level].relation)?;
                filters.push(self.filter(predicate, self.charset.decode_lossy(&sql), *actions));
            }
        }
        let mut texts: Vec<_> = self.items.iter().filter_map(|item| item.filter.as_ref()).collect();
        // So that the order of the items cannot decide which filter meets a row first.
        texts.sort();
        for sql in texts {
            let qualifiers: Vec<_> =
                self.members.iter().map(|member| member.relation.name()).collect();
            let predicate =
                compile_filter(sql, &table.relation, &qualifiers, &table.name, self.charset)?;
            filters.push(self.filter(predicate, sql.clone(), Actions::ALL));
        }
        Ok(filters)
    }

    fn filter(&self, predicate: Predicate, sql: String, actions: Actions) -> RowFilter {
        let read = |input: &crate::pg::expression::Input| {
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
    fn key(&self, columns: &mut [Column], actions: Actions, partitions: Partitions) -> Result<Key> {
        let numbers = match &self.identity {
            Identity::Key(numbers) | Identity::Full { primary_key: Some(numbers) } => numbers,
            _ => return Ok(Key::Unknown),
        };
        let key: Vec<_> = self
            .attributes
            .iter()
            .filter(|attribute| numbers.contains(&attribute.number))
            .collect();
        if !self.is_unique_in_reported(&key, partitions) {
            return Ok(Key::Unknown);
        }
        let shows_key = |column: &Column| {
            key.iter().any(|part| part.index() == column.source)
                && matches!(column.mask, None | Some(Mask::Hash(_)))
        };
        let places: Vec<_> =
            (0..columns.len()).filter(|&place| shows_key(&columns[place])).collect();
        if places.len() == key.len() {
            places.iter().for_each(|&place| columns[place].in_key = true);
            return Ok(Key::Columns(places));
        }
        let message =
            format!("the key of table {} is not selected, or is masked", self.members[0].name);
        let error = Error::new(SqlState::INVALID_COLUMN_REFERENCE, message)
            .detail("Updates and deletes find their row by the key.")
            .hint("Select every column of the replica identity, masked by hash at most, or set actions=insert,truncate.");
        // A publication may leave the key out, since the server then refuses updates and deletes.
        let is_needed = self.published.is_none() && !self.members[0].relation.is_partitioned();
        if is_needed && (actions.has(Action::Update) || actions.has(Action::Delete)) {
            return Err(error);
        }
        Ok(Key::Hidden(error))
    }

    /// A key is unique across partitions when it decides the partition, and never across children.
    fn is_unique_in_reported(&self, key: &[&Attribute], partitions: Partitions) -> bool {
        let table = &self.members[0].relation;
        if partitions == Partitions::Inherited
            && !table.is_partitioned()
            && !catalog::children(table.oid()).is_empty()
        {
            return false;
        }
        self.members[1..=self.level].iter().all(|Lineage { relation, .. }| {
            let attributes = relation.attributes();
            let in_key = |number: &i16| {
                attributes.iter().any(|each| {
                    each.number == *number && key.iter().any(|part| part.name == each.name)
                })
            };
            relation.is_partitioned() && catalog::partition_key(relation.oid()).iter().all(in_key)
        })
    }
}
