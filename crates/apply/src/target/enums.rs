//! Keeps the target's enums in step with the source's, by polling: no event tells of a change.

use std::collections::{BTreeSet, HashMap};

use walfeed_client::error::Result;
use walfeed_client::event::Relation;
use walfeed_client::pq::literal;

use super::state::Target;
use super::types::{ENUM_LABELS, query_used_types};
use crate::schema::enums::{AddValue, Label, Position, missing_labels, types_with_renamed_labels};

/// The labels of every enum within the listed types.
const LABELS: &str = "
    SELECT listed, format_type(type, NULL), e.oid, enumlabel
    FROM used JOIN pg_enum e ON enumtypid = type ORDER BY listed, type, enumsortorder";

impl Target<'_> {
    /// Stores the labels as they are now, so that a later rename can be told from an addition.
    pub(super) fn remember_labels(&mut self, relation: &Relation) -> Result<()> {
        let labels = self.source_labels(relation.user_types().collect())?;
        self.store_labels(&labels, "NOTHING")
    }

    /// Adds the labels that the target lacks, which can be used after the next commit. A rename
    /// changes the text of existing rows, so it makes their tables stale. `also` is a table to
    /// cover besides those in the metadata. Returns whether there was anything to do.
    pub fn follow_labels(&mut self, also: Option<&Relation>) -> Result<bool> {
        let relations = self.metadata.selected_relations();
        let all = relations.iter().map(|(_, relation)| &**relation).chain(also);
        let labels = self.source_labels(all.flat_map(Relation::user_types).collect())?;
        if labels.is_empty() {
            return Ok(false);
        }
        let mut has_changed = false;
        let is_same_enum =
            |a: &Label, b: &Label| a.column_type == b.column_type && a.enum_name == b.enum_name;
        for labels in labels.chunk_by(is_same_enum) {
            has_changed |= self.add_labels(labels)?;
        }
        let known = "SELECT label_id, label FROM walfeed_apply.labels WHERE origin = $1";
        let known = self.session.sql()?.query(known, &[&self.metadata.origin])?;
        let known: HashMap<_, _> = known.iter().filter_map(|r| r.get(0).zip(r.get(1))).collect();
        let renamed = types_with_renamed_labels(&labels, &known);
        has_changed |= self.mark_stale_by_type(|name| renamed.contains(name))?;
        let update = "UPDATE SET label = excluded.label WHERE labels.label <> excluded.label";
        self.store_labels(&labels, update).map(|()| has_changed)
    }

    /// For the labels of one enum. Returns whether any was missing.
    fn add_labels(&mut self, labels: &[Label]) -> Result<bool> {
        let name = &labels[0].enum_name;
        let is_enum = "SELECT FROM pg_type WHERE oid = to_regtype($1) AND typtype = 'e'";
        if !self.session.finds(is_enum, &[name])? {
            return Ok(false);
        }
        let present = self.session.column(ENUM_LABELS, &[name])?;
        let steps = missing_labels(labels, &present);
        for &AddValue { label, position } in &steps {
            let position = match position {
                Position::Before(next) => format!("BEFORE {}", literal(next)),
                Position::After(previous) => format!("AFTER {}", literal(previous)),
                Position::Last => String::new(),
            };
            let add = format!("ADD VALUE IF NOT EXISTS {} {position}", literal(label));
            self.session.execute(&format!("ALTER TYPE {name} {add}"))?;
        }
        Ok(!steps.is_empty())
    }

    fn source_labels(&mut self, types: BTreeSet<&str>) -> Result<Vec<Label>> {
        if types.is_empty() {
            return Ok(Vec::new());
        }
        let rows = query_used_types(self.source.connection()?, LABELS, &types)?;
        let labels = rows.iter().map(|row| {
            let [column_type, enum_name, oid, text] = row.texts().map(String::from);
            Label { column_type, enum_name, oid, text }
        });
        Ok(labels.collect())
    }

    fn store_labels(&mut self, labels: &[Label], on_conflict: &str) -> Result<()> {
        if labels.is_empty() {
            return Ok(());
        }
        let by_oid: HashMap<_, _> = labels.iter().map(|label| (&label.oid, &label.text)).collect();
        let insert = format!(
            "INSERT INTO walfeed_apply.labels SELECT $1, key::oid, value FROM json_each_text($2)
             ON CONFLICT (origin, label_id) DO {on_conflict}"
        );
        let by_oid = serde_json::json!(by_oid).to_string();
        self.session.sql()?.query(&insert, &[&self.metadata.origin, &by_oid]).map(drop)
    }
}
