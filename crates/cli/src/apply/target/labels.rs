//! Enum labels, which the source adds and renames without any event.

use std::collections::{BTreeSet, HashMap};

use super::Target;
use super::types::over_used_types;
use crate::apply::events::Shape;
use crate::error::Result;
use crate::pq::literal;

/// The labels of every enum within the listed types.
const LABELS: &str = "
    SELECT listed, format_type(type, NULL), e.oid, enumlabel
    FROM used JOIN pg_enum e ON enumtypid = type ORDER BY listed, type, enumsortorder";

struct Label {
    /// The column type that holds the enum.
    within: String,
    enum_name: String,
    id: String,
    text: String,
}

impl Target<'_> {
    /// Notes the labels as they are, so that a later rename can be told from an addition.
    pub(super) fn remember_labels(&mut self, shape: &Shape) -> Result<()> {
        let labels = self.source_labels(shape.own_types().collect())?;
        self.store_labels(&labels, "NOTHING")
    }

    /// Adds the labels that the target lacks, which can be used after the next commit. A rename
    /// changes rows, so it makes their tables stale. Returns whether there was anything to do.
    pub fn follow_labels(&mut self, also: Option<&Shape>) -> Result<bool> {
        let shapes = self.ledger.selected_shapes();
        let all = shapes.iter().map(|(_, shape)| &**shape).chain(also);
        let labels = self.source_labels(all.flat_map(Shape::own_types).collect())?;
        if labels.is_empty() {
            return Ok(false);
        }
        let mut has_changed = false;
        for labels in labels.chunk_by(|a, b| a.within == b.within && a.enum_name == b.enum_name) {
            has_changed |= self.add_labels(labels)?;
        }
        let known = "SELECT label_id, label FROM walfeed_apply.labels WHERE origin = $1";
        let known = self.link.sql()?.query(known, &[&self.ledger.origin])?;
        let known: HashMap<_, _> = known.iter().filter_map(|r| r.get(0).zip(r.get(1))).collect();
        let is_renamed =
            |label: &&Label| known.get(&*label.id).is_some_and(|&was| was != label.text);
        let renamed: Vec<_> =
            labels.iter().filter(is_renamed).map(|label| &*label.within).collect();
        for (name, shape) in &shapes {
            if shape.own_types().any(|own| renamed.contains(&own)) {
                self.mark_stale(name, None)?;
                has_changed = true;
            }
        }
        let update = "UPDATE SET label = excluded.label WHERE labels.label <> excluded.label";
        self.store_labels(&labels, update).map(|()| has_changed)
    }

    fn add_labels(&mut self, labels: &[Label]) -> Result<bool> {
        let name = &labels[0].enum_name;
        if !self
            .link
            .finds("SELECT FROM pg_type WHERE oid = to_regtype($1) AND typtype = 'e'", &[name])?
        {
            return Ok(false);
        }
        let present = self.link.column(
            "SELECT enumlabel FROM pg_enum WHERE enumtypid = to_regtype($1) ORDER BY enumsortorder",
            &[name],
        )?;
        let mut place = present.first().map(|first| format!("BEFORE {}", literal(first)));
        let mut has_added = false;
        for Label { text, .. } in labels {
            if !present.contains(text) {
                let (label, place) = (literal(text), place.unwrap_or_default());
                self.link.execute(&format!(
                    "ALTER TYPE {name} ADD VALUE IF NOT EXISTS {label} {place}"
                ))?;
                has_added = true;
            }
            place = Some(format!("AFTER {}", literal(text)));
        }
        Ok(has_added)
    }

    fn source_labels(&mut self, types: BTreeSet<&str>) -> Result<Vec<Label>> {
        if types.is_empty() {
            return Ok(Vec::new());
        }
        let types = serde_json::json!(types).to_string();
        let rows = self.upstream.connection()?.query(&over_used_types(LABELS), &[&types])?;
        let labels = rows.iter().map(|row| {
            let [within, enum_name, id, text] =
                [0, 1, 2, 3].map(|n| row.get(n).unwrap_or_default().into());
            Label { within, enum_name, id, text }
        });
        Ok(labels.collect())
    }

    fn store_labels(&mut self, labels: &[Label], on_conflict: &str) -> Result<()> {
        if labels.is_empty() {
            return Ok(());
        }
        let by_id: HashMap<_, _> = labels.iter().map(|label| (&label.id, &label.text)).collect();
        let insert = format!(
            "INSERT INTO walfeed_apply.labels SELECT $1, key::oid, value FROM json_each_text($2)
             ON CONFLICT (origin, label_id) DO {on_conflict}"
        );
        let by_id = serde_json::json!(by_id).to_string();
        self.link.sql()?.query(&insert, &[&self.ledger.origin, &by_id]).map(drop)
    }
}
