//! Walks over the members of a JSON object that the plugin wrote, without parsing their values.
//!
//! The text is known to be valid and to have no spaces between tokens, so only the end of each value
//! needs finding. performance.md compares this with two JSON parsers. Other text ends the walk.

use std::borrow::Cow;

use wide::u8x16;

/// Each item is a name, with its quotes, and a value, as they were written.
#[derive(Clone)]
pub struct Members<'a>(&'a [u8]);

impl<'a> Members<'a> {
    /// Has no items for what is not an object, such as `null`.
    #[inline]
    pub fn of(object: &'a [u8]) -> Self {
        Self(if object.first() == Some(&b'{') { object } else { &[] })
    }

    /// The text from the brace or the comma before the next member.
    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        self.0
    }

    /// The value of the first member with this name, which includes its quotes.
    pub fn get(mut self, name: &[u8]) -> Option<&'a [u8]> {
        self.find_map(|(each, value)| (each == name).then_some(value))
    }
}

impl<'a> Iterator for Members<'a> {
    type Item = (&'a [u8], &'a [u8]);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        // The first byte is the brace or the comma before the member.
        let rest = self.0.get(1..).filter(|rest| rest.first() == Some(&b'"'))?;
        let (name, rest) = rest.split_at_checked(string_len(rest)?)?;
        let rest = rest.get(1..)?;
        let (value, rest) = rest.split_at_checked(value_len(rest)?)?;
        self.0 = rest;
        Some((name, value))
    }
}

/// The text of a JSON string. `None` for any other value.
#[inline]
pub fn unquote(value: &[u8]) -> Option<Cow<'_, str>> {
    match value {
        [b'"', inner @ .., b'"'] if memchr::memchr(b'\\', inner).is_none() => {
            str::from_utf8(inner).ok().map(Cow::Borrowed)
        }
        _ => serde_json::from_slice::<String>(value).ok().map(Cow::Owned),
    }
}

/// Writes an object, from names and values as [`Members`] gives them.
pub fn write_object<'a>(
    out: &mut Vec<u8>,
    members: impl IntoIterator<Item = (&'a [u8], &'a [u8])>,
) {
    out.push(b'{');
    for (index, (name, value)) in members.into_iter().enumerate() {
        let parts: [&[u8]; 4] = [if index > 0 { b"," } else { b"" }, name, b":", value];
        parts.iter().for_each(|part| out.extend_from_slice(part));
    }
    out.push(b'}');
}

#[inline(always)]
fn string_len(text: &[u8]) -> Option<usize> {
    let mut at = 1;
    loop {
        at += find_quote_or_backslash(text.get(at..)?)?;
        if text[at] == b'"' {
            return Some(at + 1);
        }
        at += 2;
    }
}

/// Most strings end within one block, which is quicker to test here than through `memchr2`.
#[inline(always)]
fn find_quote_or_backslash(text: &[u8]) -> Option<usize> {
    let found = text.first_chunk().map_or(0, |&block| {
        let block = u8x16::from_array(block);
        (block.simd_eq(u8x16::splat(b'"')) | block.simd_eq(u8x16::splat(b'\\'))).to_bitmask()
    });
    if found == 0 {
        memchr::memchr2(b'"', b'\\', text)
    } else {
        Some(found.trailing_zeros() as usize)
    }
}

#[inline(always)]
fn value_len(text: &[u8]) -> Option<usize> {
    match text.first()? {
        b'"' => string_len(text),
        b'{' | b'[' => container_len(text),
        _ => text.iter().position(|byte| matches!(byte, b',' | b'}')),
    }
}

fn container_len(text: &[u8]) -> Option<usize> {
    let (mut at, mut depth) = (0, 0_usize);
    loop {
        match text.get(at)? {
            b'"' => at += string_len(&text[at..])? - 1,
            b'{' | b'[' => depth += 1,
            b'}' | b']' if depth == 1 => return Some(at + 1),
            b'}' | b']' => depth -= 1,
            _ => {}
        }
        at += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OBJECT: &str = r#"{"a\"":"x\\","":1.10,"n":null,"long":"seventeen or more \"}\" bytes","o":{"p":["]",{}]},"z":1e999}"#;

    #[test]
    fn members_stay_as_they_were_written() {
        let members = Members::of(OBJECT.as_bytes());
        assert_eq!(members.clone().count(), 6);
        assert_eq!(members.clone().get(b"\"o\""), Some(&br#"{"p":["]",{}]}"#[..]));
        let mut again = Vec::new();
        write_object(&mut again, members);
        assert_eq!(again, OBJECT.as_bytes());
    }

    #[test]
    fn text_that_breaks_off_ends_the_walk() {
        for end in 0..OBJECT.len() {
            assert!(Members::of(&OBJECT.as_bytes()[..end]).count() < 6);
        }
        assert_eq!([&b"null"[..], b"{}"].map(|text| Members::of(text).count()), [0, 0]);
    }
}
