//! `walfeed.load`: a snapshot under a grant's options.

use rustc_hash::FxHashSet;
use walfeed_core::options::{Item, MAX_VALUE_LEN, parse_tables};
use walfeed_core::{Error, Result, SqlState, TableName};

use super::grant::Granted;
use crate::extension::Snapshot;
use crate::extension::arguments::Rights;
use crate::pg::catalog::Catalogs;
use crate::pg::charset::Charset;
use crate::pg::sql::{Call, Output, RowSource, Scan};
use crate::pg::styles::with_monetary_locale;

pub struct Load {
    snapshot: Snapshot,
    monetary_locale: Vec<u8>,
}

impl RowSource for Load {
    /// The caller chooses its own snapshot, and an old one would see a feed before it was narrowed.
    const READS_LATEST: bool = true;

    fn start(_: &Call, arguments: &[Option<Vec<u8>>], catalogs: Catalogs) -> Result<Self> {
        let grant = Granted::to_caller(arguments)?.grant;
        let only = arguments.get(1).and_then(Option::as_deref).map(names).transpose()?;
        let start = || Snapshot::new(&grant.options, Rights::Grant, only.as_ref(), catalogs);
        let snapshot = with_monetary_locale(&grant.monetary_locale, start)?;
        Ok(Self { snapshot, monetary_locale: grant.monetary_locale })
    }

    fn next(&mut self, scan: &mut Scan) -> Result<Option<Output<'_>>> {
        with_monetary_locale(&self.monetary_locale, || self.snapshot.next(scan))
    }
}

/// A filter of the caller's own could probe the hidden columns.
fn names(text: &[u8]) -> Result<FxHashSet<TableName>> {
    const SUBJECT: &str = "the argument \"tables\"";
    if text.len() > MAX_VALUE_LEN {
        return Err(Error::new(
            SqlState::PROGRAM_LIMIT_EXCEEDED,
            format!("{SUBJECT} is longer than 1 MB"),
        ));
    }
    let charset = Charset::of_database();
    let hint =
        "List whole names, such as 'orders, crm.people'. The grant decides on columns and rows.";
    let items = parse_tables(&charset.decode_lossy(text), &|name| charset.clip_name(name))
        .map_err(|error| error.about(format_args!("invalid value for {SUBJECT}")).hint(hint))?;
    let name = |item: &Item| {
        item.pattern.exact_name().filter(|_| !item.is_restricted()).ok_or_else(|| {
            let message = format!("{SUBJECT} takes only names, and not \"{item}\"");
            Error::new(SqlState::INVALID_PARAMETER_VALUE, message).hint(hint)
        })
    };
    items.iter().map(name).collect()
}
