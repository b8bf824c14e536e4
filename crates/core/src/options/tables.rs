//! The grammar of the option `tables`.

use std::fmt;

use rustc_hash::FxHashSet;

use super::glob::quoted;
use super::scanner::{Clip, Scanner};
use super::{Glob, Pattern};
use crate::Result;

const GRAMMAR: &str = "An item is: [schema.]table [(column, ...)] [EXCEPT (column, ...)] \
                       [MASK (column null|last4|hash, ...)] [WHERE (expression)].";

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum MaskMethod {
    Null,
    Last4,
    Hash,
}

impl MaskMethod {
    pub fn keyword(self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Last4 => "last4",
            Self::Hash => "hash",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Item {
    pub pattern: Pattern,
    pub columns: Option<Vec<String>>,
    pub except: Vec<String>,
    pub masks: Vec<(String, MaskMethod)>,
    pub filter: Option<String>,
}

impl Item {
    pub fn is_restricted(&self) -> bool {
        self.columns.is_some() || self.filter.is_some() || self.guarded_columns().next().is_some()
    }

    pub fn restricts_as(&self, other: &Self) -> bool {
        *self == Self { pattern: self.pattern.clone(), ..other.clone() }
    }

    /// The columns of EXCEPT and MASK, which a misspelt name would leak.
    pub fn guarded_columns(&self) -> impl Iterator<Item = &String> {
        self.except.iter().chain(self.masks.iter().map(|(column, _)| column))
    }

    pub fn keeps(&self, column: &str) -> bool {
        let is_in = |names: &Vec<String>| names.iter().any(|name| name == column);
        self.columns.as_ref().is_none_or(is_in) && !is_in(&self.except)
    }
}

/// As text that parses to the same item.
impl fmt::Display for Item {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Pattern { schema, table } = &self.pattern;
        if schema.exact() != Some("public") {
            write!(formatter, "{}.", schema.written())?;
        }
        formatter.write_str(&table.written())?;
        let names = |names: &[String]| names.iter().map(|name| quoted(name)).collect::<Vec<_>>();
        let mask = |(name, method): &(String, MaskMethod)| {
            format!("{} {}", quoted(name), method.keyword())
        };
        // A comment at the filter's end would swallow the parenthesis.
        let filter =
            |sql: &String| if sql.contains("--") { format!("{sql}\n") } else { sql.clone() };
        let clauses = [
            ("", names(self.columns.as_deref().unwrap_or_default())),
            ("EXCEPT ", names(&self.except)),
            ("MASK ", self.masks.iter().map(mask).collect()),
            ("WHERE ", self.filter.iter().map(filter).collect()),
        ];
        let mut given = clauses.iter().filter(|(_, parts)| !parts.is_empty());
        given.try_for_each(|(keyword, parts)| write!(formatter, " {keyword}({})", parts.join(", ")))
    }
}

pub fn parse_tables(text: &str, clip: Clip) -> Result<Vec<Item>> {
    let mut scanner = Scanner::new(text, clip);
    let mut named = FxHashSet::default();
    let items = scanner.list(None, |scanner| {
        let start = scanner.skip_space()?;
        let item = item(scanner)?;
        if item.pattern.exact().is_some() && !named.insert(item.pattern.clone()) {
            return Err(scanner.error_at(start, &format!("table {} is named twice", item.pattern)).hint(
                "Every item's restrictions apply. To select more rows, join the conditions with OR in one item.",
            ));
        }
        Ok(item)
    });
    match items {
        Ok(items) if items.is_empty() => Err(scanner.error("expected a table name").hint(GRAMMAR)),
        Err(error) if error.report().hint.is_none() => Err(error.hint(GRAMMAR)),
        items => items,
    }
}

pub(super) fn pattern(scanner: &mut Scanner) -> Result<Pattern> {
    let first = scanner.glob("a table name")?;
    Ok(match scanner.take('.')? {
        true => Pattern { schema: first, table: scanner.glob("a table name")? },
        false => Pattern { schema: Glob::literal("public"), table: first },
    })
}

fn item(scanner: &mut Scanner) -> Result<Item> {
    let column = |scanner: &mut Scanner| scanner.name("a column name");
    let pattern = pattern(scanner)?;
    let columns = scanner.sees('(')?.then(|| in_parentheses(scanner, column)).transpose()?;
    let mut item = Item { pattern, columns, except: Vec::new(), masks: Vec::new(), filter: None };
    loop {
        if item.except.is_empty() && scanner.take_keyword("except")? {
            item.except = in_parentheses(scanner, column)?;
        } else if item.masks.is_empty() && scanner.take_keyword("mask")? {
            item.masks =
                in_parentheses(scanner, |scanner| Ok((column(scanner)?, mask_method(scanner)?)))?;
        } else if item.filter.is_none() && scanner.take_keyword("where")? {
            item.filter = Some(scanner.parenthesised()?.into());
        } else {
            return Ok(item);
        }
    }
}

fn in_parentheses<T>(
    scanner: &mut Scanner,
    item: impl FnMut(&mut Scanner) -> Result<T>,
) -> Result<Vec<T>> {
    scanner.expect('(')?;
    if scanner.sees(')')? {
        return Err(scanner.error("expected a column name"));
    }
    scanner.list(Some(')'), item)
}

fn mask_method(scanner: &mut Scanner) -> Result<MaskMethod> {
    for method in [MaskMethod::Null, MaskMethod::Last4, MaskMethod::Hash] {
        if scanner.take_keyword(method.keyword())? {
            return Ok(method);
        }
    }
    Err(scanner.error("expected null, last4 or hash"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Vec<Item>> {
        parse_tables(text, &str::to_owned)
    }

    #[test]
    fn spelling_and_spacing_do_not_matter() {
        let plain = parse("crm.people (id, é) EXCEPT (a) MASK (b hash) WHERE (id > 1), public.t*");
        let typed = parse(
            "\r\n CRM . \"people\"(ID,é,) -- who\r\n except(A)mask(\"b\" HASH)where( id > 1 ),T*,\n",
        );
        assert_eq!(plain.unwrap(), typed.unwrap());
    }

    #[test]
    fn an_item_is_written_so_that_it_parses_again() {
        for text in [
            "t",
            r#"*."B"*"9" (a, "B", "1", "é""") EXCEPT (where) MASK (mask last4, b null)"#,
            r#""a.b"."*" WHERE (a = ')')"#,
        ] {
            assert_eq!(parse(text).unwrap()[0].to_string(), text);
        }
        let commented = parse("t WHERE (a -- b\n)").unwrap();
        assert_eq!(parse(&commented[0].to_string()).unwrap(), commented);
    }

    #[test]
    fn a_quoted_star_is_no_wildcard() {
        let items = parse(r#""a""*", "B"*"#).unwrap();
        assert_eq!(items[0].pattern.exact(), Some(("public", "a\"*")));
        assert!(items[1].pattern.table.matches("Bx") && !items[1].pattern.table.matches("bx"));
    }

    #[test]
    fn a_filter_ends_at_its_own_parenthesis() {
        for filter in [
            "a = ')'",
            "\")\" = 1",
            "a = $$)$$",
            "a = $x$)$$)$x$",
            r"a = E'\')'",
            r"a = '\'",
            "(a) /* ) /* ) */ */",
            "a$b$ = 1",
        ] {
            let items = parse(&format!("t WHERE ({filter}), u")).unwrap();
            assert_eq!((items[0].filter.as_deref(), items.len()), (Some(filter), 2));
        }
    }

    #[test]
    fn errors_give_the_line_and_the_column() {
        for (text, expected) in [
            ("", "expected a table name at line 1, column 1"),
            ("a,\n é b", "expected \",\" at line 2, column 4"),
            ("a ()", "expected a column name at line 1, column 4"),
            ("a MASK (b md5)", "expected null, last4 or hash at line 1, column 11"),
            ("a WHERE (b = 'c)", "unclosed quote at line 1, column 14"),
            ("a WHERE ((b)", "unclosed parenthesis at line 1, column 9"),
            ("a WHERE (true; select 1)", "without \";\" at line 1, column 14"),
            ("a, public.A", "named twice at line 1, column 4"),
        ] {
            let error = parse(text).unwrap_err();
            assert!(error.report().message.contains(expected), "{text}: {error:?}");
        }
    }
}
