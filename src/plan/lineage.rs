//! A table with its ancestors.

use crate::error::Result;
use crate::options::{Partitions, TableName};
use crate::pg::charset::Charset;
use crate::pg::relation::Relation;
use crate::pg::{Oid, catalog, guard};

pub(super) struct Lineage {
    pub relation: Relation,
    pub name: TableName,
    parents: Vec<Lineage>,
}

impl Lineage {
    /// Parents by plain inheritance count only under `partitions=inherited`.
    pub fn load(oid: Oid, partitions: Partitions, charset: &Charset) -> Result<Self> {
        guard::check_stack_depth();
        let relation = Relation::open(oid)?;
        let name = TableName {
            schema: charset.decode_lossy(&catalog::schema_name(relation.schema())?),
            table: charset.decode_lossy(&relation.name()),
        };
        let follow = relation.is_partition() || partitions == Partitions::Inherited;
        let parents = if follow { catalog::parents(oid) } else { Vec::new() };
        let parents = parents.into_iter().map(|parent| Self::load(parent, partitions, charset));
        Ok(Self { relation, name, parents: parents.collect::<Result<_>>()? })
    }

    /// The table, then its ancestors from the nearest up. Among several parents the first comes
    /// last, as the highest.
    pub fn members(&self) -> Vec<&Self> {
        let mut members = vec![self];
        let mut next = 0;
        while let Some(member) = members.get(next) {
            members.extend(member.parents.iter().rev());
            next += 1;
        }
        members
    }
}
