//! How to create one of the source's types in the target. A domain's constraints and default are
//! left out: they are the source's SQL, and its values have already passed them.

use walfeed_client::error::{Error, Result};
use walfeed_client::pq::{identifier, literal};

pub struct SourceType {
    pub schema: String,
    /// As `format_type` writes it. So are the names in `kind`.
    pub name: String,
    pub kind: Kind,
}

pub enum Kind {
    /// An array or a multirange, which the server creates along with the type that it names.
    Implicit(String),
    Domain(String),
    Range(String),
    Enum(Vec<String>),
    /// Each attribute's name and type.
    Composite(Vec<(String, String)>),
    /// A base type, or the row type of a table.
    Other,
}

impl SourceType {
    /// The types that the target must have first.
    pub fn dependencies(&self) -> Vec<&str> {
        match &self.kind {
            Kind::Implicit(inner) | Kind::Domain(inner) | Kind::Range(inner) => vec![inner],
            Kind::Composite(fields) => fields.iter().map(|(_, inner)| &**inner).collect(),
            Kind::Enum(_) | Kind::Other => Vec::new(),
        }
    }

    /// `None` if the type comes with its dependency.
    pub fn create_statement(&self) -> Result<Option<String>> {
        let name = &self.name;
        Ok(Some(match &self.kind {
            Kind::Implicit(_) => return Ok(None),
            Kind::Domain(base) => format!("CREATE DOMAIN {name} AS {base}"),
            Kind::Range(subtype) => format!("CREATE TYPE {name} AS RANGE (subtype = {subtype})"),
            Kind::Enum(labels) => {
                let labels: Vec<_> = labels.iter().map(|label| literal(label)).collect();
                format!("CREATE TYPE {name} AS ENUM ({})", labels.join(", "))
            }
            Kind::Composite(fields) => {
                let field = |(name, inner): &(String, _)| format!("{} {inner}", identifier(name));
                let fields: Vec<_> = fields.iter().map(field).collect();
                format!("CREATE TYPE {name} AS ({})", fields.join(", "))
            }
            Kind::Other => {
                return Err(Error::new(format!("type {name} is not in the target"))
                    .hint("Create it there, or the extension that it belongs to, and run again."));
            }
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of_kind(kind: Kind) -> SourceType {
        SourceType { schema: "s".into(), name: "s.t".into(), kind }
    }

    #[test]
    fn names_and_labels_are_quoted() {
        let statement = |kind| of_kind(kind).create_statement().unwrap().unwrap();
        assert_eq!(
            statement(Kind::Enum(vec!["it's".into(), String::new()])),
            "CREATE TYPE s.t AS ENUM (E'it''s', E'')"
        );
        assert_eq!(
            statement(Kind::Composite(vec![("a\"b".into(), "numeric(5,2)".into())])),
            "CREATE TYPE s.t AS (\"a\"\"b\" numeric(5,2))"
        );
    }

    #[test]
    fn an_array_needs_only_its_element_type() {
        let array = of_kind(Kind::Implicit("s.mood".into()));
        assert_eq!(array.dependencies(), ["s.mood"]);
        assert_eq!(array.create_statement().unwrap(), None);
    }

    #[test]
    fn a_base_type_is_left_to_the_user() {
        let error = of_kind(Kind::Other).create_statement().unwrap_err();
        assert_eq!(error.message, "type s.t is not in the target");
    }
}
