//! What every format starts from and ends with: the parts of events, and records that have no topic yet.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;
use walfeed_client::error::Result;
use walfeed_client::event::{Event, Members};

pub type Header<'a> = (&'a str, Option<&'a [u8]>);
pub type Emit<'a, 'b> = &'a mut (dyn FnMut(&Output) -> Result<()> + 'b);

#[derive(Clone, Copy)]
pub struct Output<'a> {
    pub subject: Subject<'a>,
    pub key: Option<&'a [u8]>,
    /// `None` for a tombstone.
    pub value: Option<&'a [u8]>,
    pub headers: &'a [Header<'a>],
    pub is_for_every_partition: bool,
}

#[derive(Clone, Copy)]
pub enum Subject<'a> {
    /// By [`table_names`].
    Table(&'a [u8]),
    /// By its prefix.
    Message(&'a str),
    /// `prefix` is the message's, or the table's name.
    Outbox { prefix: &'a str, topic: &'a str },
}

impl<'a> Output<'a> {
    #[inline]
    pub fn new(subject: Subject<'a>, value: &'a [u8]) -> Self {
        Self { subject, key: None, value: Some(value), headers: &[], is_for_every_partition: false }
    }
}

/// The members `"schema":"...","table":"..."` of an object, which serve as a key without being
/// parsed. Empty if it has none.
#[inline]
pub fn table_names(object: &[u8]) -> &[u8] {
    take_names(&mut Members::of(object)).unwrap_or_default()
}

#[inline]
fn take_names<'a>(members: &mut Members<'a>) -> Option<&'a [u8]> {
    loop {
        let start = members.rest().get(1..)?;
        if members.next()?.0 == b"\"schema\"" {
            members.next()?;
            return Some(&start[..start.len() - members.rest().len()]);
        }
    }
}

/// The [`table_names`] of each table that an event is about.
pub fn subjects(event: Event<'_>) -> Result<Vec<&[u8]>> {
    #[derive(Deserialize)]
    struct Listed<'a> {
        #[serde(borrow)]
        tables: Option<Vec<&'a RawValue>>,
    }
    let listed = event.parse::<Listed>()?.tables;
    let objects = listed
        .map_or(vec![event.json()], |all| all.iter().map(|each| each.get().as_bytes()).collect());
    Ok(objects.into_iter().map(table_names).filter(|names| !names.is_empty()).collect())
}

/// A row event's members, as they were written.
#[derive(Default)]
pub struct RowParts<'a> {
    pub names: &'a [u8],
    pub lsn: Option<&'a [u8]>,
    /// It may be `null`.
    pub key: Option<&'a [u8]>,
    pub old: Option<&'a [u8]>,
    /// It runs on to the event's end, which [`Members`] does not read past its brace.
    pub new: Option<&'a [u8]>,
}

impl<'a> RowParts<'a> {
    #[inline]
    pub fn of(event: Event<'a>) -> Self {
        let mut members = event.members();
        let mut parts =
            Self { names: take_names(&mut members).unwrap_or_default(), ..Self::default() };
        loop {
            // This is most of the event, and whoever wants it walks over it anyway.
            parts.new = members.rest().strip_prefix(b",\"new\":");
            match parts.new.is_none().then(|| members.next()).flatten() {
                Some((b"\"lsn\"", value)) => parts.lsn = Some(value),
                Some((b"\"key\"", value)) => parts.key = Some(value),
                Some((b"\"old\"", value)) => parts.old = Some(value),
                Some(_) => {}
                None => return parts,
            }
        }
    }

    /// Each member of the key, with its value in the new row.
    #[inline]
    pub fn new_key(&self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        let new = Members::of(self.new.unwrap_or_default());
        let key = Members::of(self.key.unwrap_or_default());
        key.map(move |(name, old)| (name, new.clone().get(name).unwrap_or(old)))
    }

    #[inline]
    pub fn changes_key(&self) -> bool {
        self.new_key().ne(Members::of(self.key.unwrap_or_default()))
    }
}

pub struct MessageParts {
    pub prefix: String,
    /// `None` if `max-value-bytes` left it out.
    pub content: Option<Vec<u8>>,
}

impl MessageParts {
    pub fn of(event: Event) -> Result<Self> {
        #[derive(Deserialize)]
        struct Message<'a> {
            prefix: String,
            text: Option<String>,
            base64: Option<Cow<'a, str>>,
        }
        let Message { prefix, text, base64 } = event.parse()?;
        let decoded = base64.and_then(|text| base64_simd::STANDARD.decode_to_vec(&*text).ok());
        let json = || event.members().get(b"\"json\"").map(Vec::from);
        Ok(Self { prefix, content: text.map(String::into_bytes).or(decoded).or_else(json) })
    }
}
