//! Reads the literals of arrays and of hstore, as their output functions write them.

use std::borrow::Cow;

pub enum Element<'a> {
    Null,
    Value(Cow<'a, str>),
    /// One of an array with several dimensions.
    Array,
}

/// Those of the first dimension. Any bounds before the brace are passed over.
pub fn elements(text: &str, delimiter: char) -> Option<Vec<Element<'_>>> {
    let (mut rest, mut elements) = (text[text.find('{')? + 1..].strip_suffix('}')?, Vec::new());
    while !rest.is_empty() {
        elements.push(match rest.as_bytes()[0] {
            b'"' => Element::Value(take_quoted(&mut rest)?.into()),
            b'{' => skip_array(&mut rest).map(|()| Element::Array)?,
            _ => {
                let bare;
                (bare, rest) = rest.split_at(rest.find(delimiter).unwrap_or(rest.len()));
                if bare == "NULL" { Element::Null } else { Element::Value(bare.into()) }
            }
        });
        rest = rest.strip_prefix(delimiter).unwrap_or(rest);
    }
    Some(elements)
}

pub fn pairs(mut rest: &str) -> Option<Vec<(String, Option<String>)>> {
    let mut pairs = Vec::new();
    while !rest.is_empty() {
        let key = take_quoted(&mut rest)?;
        rest = rest.strip_prefix("=>")?;
        let value = match rest.strip_prefix("NULL") {
            Some(after) => {
                rest = after;
                None
            }
            None => Some(take_quoted(&mut rest)?),
        };
        pairs.push((key, value));
        rest = rest.strip_prefix(", ").unwrap_or(rest);
    }
    Some(pairs)
}

fn take_quoted(rest: &mut &str) -> Option<String> {
    let (mut characters, mut text) = (rest.strip_prefix('"')?.chars(), String::new());
    loop {
        match characters.next()? {
            '"' => break,
            '\\' => text.push(characters.next()?),
            character => text.push(character),
        }
    }
    *rest = characters.as_str();
    Some(text)
}

fn skip_array(rest: &mut &str) -> Option<()> {
    let mut depth = 0;
    loop {
        *rest = &rest[rest.find(['{', '}', '"'])?..];
        match rest.as_bytes()[0] {
            b'"' => _ = take_quoted(rest)?,
            brace => (depth, *rest) = (depth + if brace == b'{' { 1 } else { -1 }, &rest[1..]),
        }
        if depth == 0 {
            return Some(());
        }
    }
}
