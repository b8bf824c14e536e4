//! The SQL that turns a table's rows into hashes, on either side. A row is hashed by its text, which
//! depends on no collation, and is the same in every supported version.

/// A table's rows in one of the two databases.
pub struct Side {
    pub parts: Vec<SidePart>,
    /// The indexes of the key's values.
    pub key: Vec<usize>,
    /// For each value, whether it is hashed by itself first.
    pub is_long: Vec<bool>,
    /// As in [`super::hasher::Hasher`].
    pub hash: String,
    pub utf8: String,
}

pub struct SidePart {
    /// With a WHERE clause.
    pub from: String,
    pub values: Vec<String>,
}

/// What a query is to give of each row, besides the hash of its key, `id`.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Detail {
    /// `digest`, the hash of the whole row.
    Digest,
    /// And `stamp`, which every write changes.
    Stamp,
    /// And `key`: its values in hex, between commas, with `-` for a null.
    Key,
}

impl Side {
    /// A subquery. `id_test` follows the hash of a row's key, and `test` is any further condition.
    pub fn rows(&self, detail: Detail, id_test: Option<&str>, test: &str) -> String {
        let part = |SidePart { from, values }: &SidePart| {
            let digest = self.hash_of(values, 0..values.len());
            let id = if self.key.is_empty() {
                digest.clone()
            } else {
                self.hash_of(values, self.key.iter().copied())
            };
            let mut list = format!("{id} AS id");
            list.extend((!self.key.is_empty()).then(|| format!(", {digest} AS digest")));
            list.extend((detail >= Detail::Stamp).then_some(", xmin::text::bigint AS stamp"));
            list.extend(
                (detail == Detail::Key).then(|| format!(", {} AS key", self.key_text(values))),
            );
            let id_test = id_test.map(|id_test| format!("AND {id} {id_test}")).unwrap_or_default();
            format!("SELECT {list} FROM {from} AND {test} {id_test}")
        };
        match self.parts.iter().map(part).collect::<Vec<_>>().join(" UNION ALL ") {
            parts if parts.is_empty() => {
                "(SELECT 0::bigint AS id, 0 AS digest, 0 AS stamp, '' AS key WHERE false) AS each"
                    .into()
            }
            // Without the OFFSET, the planner would compute the hash once for each use.
            parts if self.key.is_empty() => {
                format!("(SELECT *, id AS digest FROM ({parts} OFFSET 0) AS parts) AS each")
            }
            parts => format!("({parts}) AS each"),
        }
    }

    fn hash_of(&self, values: &[String], indexes: impl Iterator<Item = usize>) -> String {
        let value = |at: usize| match self.is_long[at] {
            true => self.hash.replace('@', &format!("{}::text", values[at])),
            false => values[at].clone(),
        };
        self.hash.replace(
            '@',
            &format!("ROW({})::text", indexes.map(value).collect::<Vec<_>>().join(", ")),
        )
    }

    fn key_text(&self, values: &[String]) -> String {
        let hex = |text: String| format!("encode({}, 'hex')", self.utf8.replace('@', &text));
        let value = |it: &String| {
            format!(
                "CASE num_nulls({it}) WHEN 0 THEN {} ELSE '-' END",
                hex(format!("format('%s', {it})"))
            )
        };
        match &self.key[..] {
            [] => hex(format!("left(ROW({})::text, 200)", values.join(", "))),
            key => key.iter().map(|&at| value(&values[at])).collect::<Vec<_>>().join(" || ',' || "),
        }
    }
}
