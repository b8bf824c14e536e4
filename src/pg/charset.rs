//! Between the database's encoding and UTF-8.
//!
//! The server's conversion functions are loaded by name rather than through `pg_conversion`, so
//! they work in the callbacks that have no transaction, and no user's conversion is ever chosen.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::ffi::{c_char, c_int};

use pgrx::pg_sys::{self, Datum};
use walfeed_core::json::Escapes;
use walfeed_core::{Error, Result, SqlState, TableName};

use super::{c_bytes, c_string};

const SQL_ASCII: c_int = 0;
const UTF8: c_int = 6;
/// In the encodings after this one, a byte of ASCII can be part of another character, and the server mangles them.
const LAST_SERVER_ENCODING: c_int = pg_sys::pg_enc::PG_KOI8U as c_int;

/// Bytes that are no text in the charset, or that Unicode has no character for.
#[derive(Debug)]
pub struct InvalidText;

#[derive(Clone)]
pub struct Charset {
    /// What the text really is. It differs from the database's encoding only under SQL_ASCII.
    encoding: c_int,
    escapes: Escapes,
    to_utf8: OnceCell<pg_sys::PGFunction>,
    from_utf8: OnceCell<pg_sys::PGFunction>,
}

impl Charset {
    /// A SQL_ASCII database is taken to hold UTF-8.
    pub fn of_database() -> Self {
        Self::new(match database_encoding() {
            SQL_ASCII => UTF8,
            encoding => encoding,
        })
    }

    /// The charset for the option `encoding`.
    pub fn declared(name: &[u8]) -> Result<Self> {
        let refuse = |problem: String| {
            Error::new(SqlState::INVALID_PARAMETER_VALUE, problem)
                .about("invalid value for option \"encoding\"")
                .hint(
                    "Name what a SQL_ASCII database really holds, such as UTF8, LATIN1 or WIN1252.",
                )
        };
        let encoding = encoding_by_name(name);
        if !(0..=LAST_SERVER_ENCODING).contains(&encoding)
            || (encoding != UTF8 && conversion_names(encoding).is_none())
        {
            let name = String::from_utf8_lossy(name);
            let problem = format!("\"{name}\" is no server encoding that converts to Unicode");
            return Err(refuse(problem));
        }
        match database_encoding() {
            SQL_ASCII => Ok(Self::new(encoding)),
            own if encoding == own || encoding == UTF8 => Ok(Self::new(own)),
            own => Err(refuse(format!("this database is in {}", encoding_name(own)))),
        }
    }

    fn new(encoding: c_int) -> Self {
        let escapes =
            if database_encoding() == UTF8 { Escapes::LineBreaks } else { Escapes::NonAscii };
        Self { encoding, escapes, to_utf8: OnceCell::new(), from_utf8: OnceCell::new() }
    }

    pub fn escapes(&self) -> Escapes {
        self.escapes
    }

    #[inline]
    pub fn decode<'a>(&self, bytes: &'a [u8]) -> std::result::Result<Cow<'a, str>, InvalidText> {
        if self.encoding == UTF8 || bytes.is_ascii() {
            return simdutf8::basic::from_utf8(bytes).map(Cow::Borrowed).or(Err(InvalidText));
        }
        let mut converted = Vec::new();
        if self.convert(Direction::ToUtf8, bytes, &mut converted) < bytes.len() {
            return Err(InvalidText);
        }
        String::from_utf8(converted).map(Cow::Owned).or(Err(InvalidText))
    }

    /// With U+FFFD for each byte that is no text.
    pub fn decode_lossy(&self, mut bytes: &[u8]) -> String {
        if self.encoding == UTF8 || bytes.is_ascii() {
            return String::from_utf8_lossy(bytes).into_owned();
        }
        let mut converted = Vec::new();
        while let Some(rest) =
            bytes.get(self.convert(Direction::ToUtf8, bytes, &mut converted) + 1..)
        {
            converted.extend("\u{FFFD}".as_bytes());
            bytes = rest;
        }
        String::from_utf8_lossy(&converted).into_owned()
    }

    pub fn table_name(&self, schema: &[u8], table: &[u8]) -> TableName {
        TableName { schema: self.decode_lossy(schema), table: self.decode_lossy(table) }
    }

    /// With `?` for each character that the charset lacks.
    pub fn encode_lossy(&self, mut text: &str) -> Vec<u8> {
        if self.encoding == UTF8 || text.is_ascii() {
            return text.into();
        }
        let mut converted = Vec::new();
        loop {
            let done = self.convert(Direction::FromUtf8, text.as_bytes(), &mut converted);
            let mut rest = text[done..].chars();
            if rest.next().is_none() {
                return converted;
            }
            converted.push(b'?');
            text = rest.as_str();
        }
    }

    /// Shortens a name as the server does, to 63 bytes of its own encoding.
    pub fn clip_name(&self, name: &str) -> String {
        let bytes = self.encode_lossy(name);
        let limit = pg_sys::NAMEDATALEN as c_int - 1;
        // SAFETY: the length is that of `bytes`.
        let len =
            unsafe { pg_sys::pg_mbcliplen(bytes.as_ptr().cast(), bytes.len() as c_int, limit) };
        self.decode_lossy(&bytes[..len as usize])
    }

    /// The error for [`InvalidText`] found in `subject`. It shows no byte: the value may be private.
    #[cold]
    pub fn invalid(&self, subject: impl std::fmt::Display) -> Error {
        let message = format!("{subject} is not valid {} text", encoding_name(self.encoding));
        Error::new(SqlState::CHARACTER_NOT_IN_REPERTOIRE, message).hint(
            if database_encoding() == SQL_ASCII {
                "Set the option \"encoding\" to what the database really holds; LATIN1 accepts any byte."
            } else {
                "To read past it, leave it out with the option \"tables\" or \"exclude-tables\"."
            },
        )
    }

    /// Converts up to the first invalid character, and returns how much of `input` that was.
    fn convert(&self, direction: Direction, input: &[u8], output: &mut Vec<u8>) -> usize {
        const PIECE: usize = 64 * 1024;
        const MAX_GROWTH: usize = 4;
        let (cell, from, to) = match direction {
            Direction::ToUtf8 => (&self.to_utf8, self.encoding, UTF8),
            Direction::FromUtf8 => (&self.from_utf8, UTF8, self.encoding),
        };
        let function = *cell.get_or_init(|| load_conversion(self.encoding, direction));
        if function.is_none() {
            let ascii = input.iter().take_while(|byte| byte.is_ascii()).count();
            output.extend(&input[..ascii]);
            return ascii;
        }
        let mut done = 0;
        while done < input.len() {
            let piece = &input[done..input.len().min(done + PIECE)];
            let room = piece.len() * MAX_GROWTH + 1;
            if output.try_reserve(room).is_err() {
                Error::out_of_memory().throw();
            }
            // SAFETY: a conversion writes at most `room` bytes, the last a NUL. With its final
            // argument true it stops at a bad or cut character, and returns the bytes it read.
            let read = unsafe {
                let end = output.as_mut_ptr().add(output.len());
                let [from, to, len] = [from, to, piece.len() as c_int].map(Datum::from);
                let (source, target, stop) = (piece.as_ptr().into(), end.into(), true.into());
                let call = pg_sys::DirectFunctionCall6Coll;
                let read = call(function, pg_sys::InvalidOid, from, to, source, target, len, stop);
                output.set_len(output.len() + c_bytes(end.cast::<c_char>()).len());
                read.value() as u32 as usize
            };
            if read == 0 {
                break;
            }
            done += read;
        }
        done
    }
}

#[derive(Clone, Copy)]
enum Direction {
    ToUtf8,
    FromUtf8,
}

fn database_encoding() -> c_int {
    // SAFETY: has no precondition.
    unsafe { pg_sys::GetDatabaseEncoding() }
}

/// Calls a built-in SQL function, which needs no catalog. The C functions behind these two have
/// other names in some builds.
///
/// # Safety
/// The function takes one such argument.
unsafe fn call(function: u32, argument: Datum) -> Datum {
    // SAFETY: the caller's promise.
    unsafe { pg_sys::OidFunctionCall1Coll(function.into(), pg_sys::InvalidOid, argument) }
}

/// Negative for an unknown name.
fn encoding_by_name(name: &[u8]) -> c_int {
    const PG_CHAR_TO_ENCODING: u32 = 1264;
    let name = c_string(name);
    // SAFETY: it takes a name, which it reads up to the NUL.
    unsafe { call(PG_CHAR_TO_ENCODING, Datum::from(name.as_ptr())) }.value() as c_int
}

fn encoding_name(encoding: c_int) -> String {
    const PG_ENCODING_TO_CHAR: u32 = 1597;
    // SAFETY: it takes an integer and returns a name.
    let name = unsafe { c_bytes(call(PG_ENCODING_TO_CHAR, Datum::from(encoding)).cast_mut_ptr()) };
    String::from_utf8_lossy(name).into_owned()
}

/// The server's library for an encoding, and the encoding's part of the function names in it.
fn conversion_names(encoding: c_int) -> Option<(String, String)> {
    let name = encoding_name(encoding).to_ascii_lowercase();
    let (library, function) = match name.as_str() {
        "sql_ascii" | "utf8" | "mule_internal" => return None,
        "latin1" => ("iso8859_1", "iso8859_1"),
        "koi8r" | "koi8u" => ("cyrillic", &*name),
        "euc_jis_2004" => ("euc2004", &*name),
        _ if name.starts_with("latin") || name.starts_with("iso_8859") => ("iso8859", "iso8859"),
        _ if name.starts_with("win") => ("win", "win"),
        _ => (&*name, &*name),
    };
    Some((format!("$libdir/utf8_and_{library}"), function.into()))
}

fn load_conversion(encoding: c_int, direction: Direction) -> pg_sys::PGFunction {
    let (library, name) = conversion_names(encoding)?;
    let function = match direction {
        Direction::ToUtf8 => format!("{name}_to_utf8"),
        Direction::FromUtf8 => format!("utf8_to_{name}"),
    };
    let (library, function) = (c_string(library.as_bytes()), c_string(function.as_bytes()));
    // SAFETY: the names are valid strings, and every conversion is a version-1 function.
    unsafe {
        let (library, function) = (library.as_ptr(), function.as_ptr());
        let address = pg_sys::load_external_function(library, function, true, std::ptr::null_mut());
        std::mem::transmute::<*mut std::ffi::c_void, pg_sys::PGFunction>(address)
    }
}
