//! Reading SQL-like text, with errors that give the line and the column.

use super::Glob;
use crate::{Error, Result, SqlState};

/// How deep a filter may nest. The server recurses on it, with a stack of 2 MB by default.
pub const MAX_DEPTH: usize = 200;

/// Truncates a name to `NAMEDATALEN`, which counts bytes of the database's encoding.
pub type Clip<'a> = &'a dyn Fn(&str) -> String;

pub(super) struct Scanner<'a> {
    text: &'a str,
    pub offset: usize,
    clip: Clip<'a>,
}

fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '_' | '$') || !character.is_ascii()
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str, clip: Clip<'a>) -> Self {
        Self { text, offset: 0, clip }
    }

    fn rest(&self) -> &'a str {
        &self.text[self.offset..]
    }

    pub fn error_at(&self, offset: usize, problem: &str) -> Error {
        let (before, after) = self.text.split_at(offset);
        let line = before.matches('\n').count() + 1;
        let column = before.rsplit('\n').next().unwrap_or_default().chars().count() + 1;
        let excerpt: String = after.chars().take_while(|c| !"\r\n".contains(*c)).take(40).collect();
        let near =
            if after.is_empty() { "at the end".into() } else { format!("near \"{excerpt}\"") };
        let message = format!("{problem} at line {line}, column {column}, {near}");
        Error::new(SqlState::SYNTAX_ERROR, message)
    }

    pub fn error(&self, problem: &str) -> Error {
        self.error_at(self.offset, problem)
    }

    /// Moves past spaces and comments, and returns the offset of what follows.
    pub fn skip_space(&mut self) -> Result<usize> {
        loop {
            self.offset = self.text.len() - self.rest().trim_ascii_start().len();
            if !self.skip_comment()? {
                return Ok(self.offset);
            }
        }
    }

    fn skip_comment(&mut self) -> Result<bool> {
        let start = self.offset;
        if self.rest().starts_with("--") {
            self.offset += self.rest().find(['\n', '\r']).unwrap_or(self.rest().len());
        } else if self.rest().starts_with("/*") {
            let mut depth = 0;
            while depth > 0 || self.offset == start {
                let (deeper, len) = match self.rest().as_bytes() {
                    [] => return Err(self.error_at(start, "unclosed comment")),
                    [b'/', b'*', ..] => (1, 2),
                    [b'*', b'/', ..] => (-1, 2),
                    _ => (0, self.rest().ceil_char_boundary(1)),
                };
                depth += deeper;
                self.offset += len;
            }
        }
        Ok(self.offset > start)
    }

    pub fn at_end(&mut self) -> Result<bool> {
        Ok(self.skip_space()? == self.text.len())
    }

    pub fn sees(&mut self, character: char) -> Result<bool> {
        self.skip_space()?;
        Ok(self.rest().starts_with(character))
    }

    pub fn take(&mut self, character: char) -> Result<bool> {
        let found = self.sees(character)?;
        self.offset += usize::from(found);
        Ok(found)
    }

    pub fn expect(&mut self, character: char) -> Result<()> {
        match self.take(character)? {
            true => Ok(()),
            false => Err(self.error(&format!("expected \"{character}\""))),
        }
    }

    fn word(&self) -> &'a str {
        let rest = self.rest();
        &rest[..rest.find(|c| !is_name_character(c)).unwrap_or(rest.len())]
    }

    pub fn take_keyword(&mut self, keyword: &str) -> Result<bool> {
        self.skip_space()?;
        let found = self.word().eq_ignore_ascii_case(keyword);
        self.offset += if found { keyword.len() } else { 0 };
        Ok(found)
    }

    /// Items with commas between them, and perhaps one after the last, up to `close` or the end.
    pub fn list<T>(
        &mut self,
        close: Option<char>,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let is_over = |scanner: &mut Self| match close {
            Some(close) => scanner.take(close),
            None => scanner.at_end(),
        };
        let mut items = Vec::new();
        while !is_over(self)? {
            items.push(item(self)?);
            if !self.take(',')? {
                if is_over(self)? {
                    break;
                }
                let closing = close.map(|close| format!(" or \"{close}\"")).unwrap_or_default();
                return Err(self.error(&format!("expected \",\"{closing}")));
            }
        }
        Ok(items)
    }

    /// A name that folds and quotes as in SQL, in which an unquoted `*` is a wildcard.
    pub fn glob(&mut self, what: &str) -> Result<Glob> {
        let start = self.skip_space()?;
        let glob = self.name_parts(|c| is_name_character(c).then(|| c.to_ascii_lowercase()))?;
        match glob.exact() {
            Some("") => Err(self.error_at(start, &format!("expected {what}"))),
            Some(name) => Ok(Glob::literal(&(self.clip)(name))),
            None => Ok(glob),
        }
    }

    pub fn name(&mut self, what: &str) -> Result<String> {
        let start = self.skip_space()?;
        let name = self.glob(what)?.exact().map(Into::into);
        name.ok_or_else(|| self.error_at(start, &format!("expected {what}, without \"*\"")))
    }

    /// Free text up to a comma or a line's end, as it is written but for the spaces around it.
    /// Quotes protect any character.
    pub fn free_text(&mut self) -> Result<Glob> {
        let start = self.offset;
        let mut quoted = false;
        let is_end = |character| {
            quoted ^= character == '"';
            !quoted && matches!(character, ',' | '\n' | '\r')
        };
        let item = self.rest().split(is_end).next().unwrap_or_default().trim_ascii_end();
        if item.is_empty() {
            return Err(self.error("expected a name"));
        }
        self.offset += item.len();
        Self { text: &self.text[..self.offset], offset: start, clip: self.clip }.name_parts(Some)
    }

    /// Reads quoted text, wildcards, and the characters that `unquoted` accepts, as it maps them.
    fn name_parts(&mut self, unquoted: impl Fn(char) -> Option<char>) -> Result<Glob> {
        let mut glob = Glob::literal("");
        while let Some(character) = self.rest().chars().next() {
            if character == '"' {
                self.quoted(false)?.replace("\"\"", "\"").chars().for_each(|c| glob.push(c));
                continue;
            }
            match (character, unquoted(character)) {
                ('*', _) => glob.push_wildcard(),
                (_, Some(mapped)) => glob.push(mapped),
                (_, None) => break,
            }
            self.offset += character.len_utf8();
        }
        Ok(glob)
    }

    /// Moves past the quoted text that starts here, and returns its inside as it is written.
    fn quoted(&mut self, backslash_escapes: bool) -> Result<&'a str> {
        let bytes = self.rest().as_bytes();
        let mut index = 1;
        loop {
            index += match bytes.get(index..).unwrap_or_default() {
                [] => return Err(self.error("unclosed quote")),
                [b'\\', ..] if backslash_escapes => 2,
                [one, two, ..] if *one == bytes[0] && one == two => 2,
                [one, ..] if *one == bytes[0] => break,
                _ => 1,
            };
        }
        let inside = &self.rest()[1..index];
        self.offset += index + 1;
        Ok(inside)
    }

    /// The SQL text between a pair of parentheses. Only its end is found here; the server parses it.
    pub fn parenthesised(&mut self) -> Result<&'a str> {
        self.expect('(')?;
        let (start, mut depth) = (self.offset, 1);
        while depth > 0 {
            self.skip_space()?;
            let word = self.word();
            match self.rest().as_bytes() {
                [] => return Err(self.error_at(start - 1, "unclosed parenthesis")),
                [b'\'' | b'"', ..] => _ = self.quoted(false)?,
                [b'e' | b'E', b'\'', ..] => {
                    self.offset += 1;
                    self.quoted(true)?;
                }
                [b'$', ..] => self.skip_dollar_quote()?,
                [b';', ..] => return Err(self.error("expected one expression, without \";\"")),
                _ if !word.is_empty() => self.offset += word.len(),
                [byte, ..] => {
                    depth += usize::from(*byte == b'(');
                    depth -= usize::from(*byte == b')');
                    if depth > MAX_DEPTH {
                        let problem =
                            format!("the expression nests more than {MAX_DEPTH} levels deep");
                        let message = self.error(&problem).report().message.clone();
                        return Err(Error::new(SqlState::STATEMENT_TOO_COMPLEX, message));
                    }
                    self.offset += 1;
                }
            }
        }
        Ok(self.text[start..self.offset - 1].trim_ascii())
    }

    fn skip_dollar_quote(&mut self) -> Result<()> {
        let (word, rest) = (self.word(), self.rest());
        let Some(tag_len) = word[1..].find('$') else {
            self.offset += word.len();
            return Ok(());
        };
        let (tag, body) = rest.split_at(tag_len + 2);
        let len = body.find(tag).ok_or_else(|| self.error("unclosed dollar quote"))?;
        self.offset += len + 2 * tag.len();
        Ok(())
    }
}
