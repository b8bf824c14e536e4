//! A configuration file's text, and errors that name a line of it. They never quote one, since it
//! may hold a password.

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use walfeed_client::error::{Context, Error, Result, one_line};

const MAX_BYTES: u64 = 4 << 20;

pub struct ConfigFile {
    name: String,
    pub text: String,
}

impl ConfigFile {
    pub fn read(path: &Path) -> Result<Self> {
        let (name, mut bytes) = (path.display().to_string(), Vec::new());
        let read =
            File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
        if read.context(|| format!("could not read {name}"))? as u64 > MAX_BYTES {
            return Err(Error::new(format!("{name} is larger than 4 MB"))
                .hint("Keep a long selection in a feed."));
        }
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        // TOML would keep CRLF within a string, and a stored selection would then differ.
        let file = Self { name, text: text.replace("\r\n", "\n") };
        match file.text.find(char::REPLACEMENT_CHARACTER).filter(|_| is_malformed) {
            Some(offset) => Err(file
                .error(Some(offset), "this is not UTF-8")
                .hint("Save the file in that encoding.")),
            None => Ok(file),
        }
    }

    /// `offset` is into the text.
    pub fn error(&self, offset: Option<usize>, problem: impl Display) -> Error {
        let lines = offset
            .map(|offset| self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count());
        let line = lines.map(|lines| format!(", line {}", lines + 1)).unwrap_or_default();
        Error::new(one_line(&format!("{}{line}: {problem}", self.name)))
    }
}
