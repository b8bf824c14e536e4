//! Reading options, as far as that needs the server: its encoding and its SQL parser.

use walfeed_core::Result;
use walfeed_core::options::{Item, Items, Options, RawOption, parse_tables};
use walfeed_core::plan::filters::refused;

use crate::pg::charset::Charset;
use crate::pg::expression::check_syntax;

/// Also gives the database's charset, which the option `encoding` may settle.
pub fn read(raw: &[RawOption]) -> Result<(Options, Charset)> {
    let is_encoding = |name: &[u8]| name.trim_ascii().eq_ignore_ascii_case(b"encoding");
    let charset = match raw.iter().find(|(name, _)| is_encoding(name)) {
        Some((_, Some(name))) => Charset::declared(name.trim_ascii())?,
        _ => Charset::of_database(),
    };
    let decode = |(name, value): &RawOption| {
        let name = charset.decode_lossy(name);
        let value = value.as_ref().map(|value| charset.decode(value).map(String::from)).transpose();
        let value =
            value.map_err(|_| charset.invalid(format_args!("the value of option \"{name}\"")))?;
        Ok((name, value))
    };
    let written = raw.iter().map(decode).collect::<Result<Vec<_>>>()?;
    let options = Options::parse(&written, &|name| charset.clip_name(name))?;
    check_filters(options.selection.tables.as_deref().unwrap_or_default(), &charset)?;
    Ok((options, charset))
}

/// Parses the rules of the feed `name`, which are in the database's encoding.
pub fn read_feed(name: &str, rules: &[u8], charset: &Charset) -> Result<Items> {
    let parse = || {
        let text = charset.decode(rules).map_err(|_| charset.invalid("its text"))?;
        let items = parse_tables(&text, &|name| charset.clip_name(name))?;
        check_filters(&items, charset).map(|()| items.into())
    };
    parse().map_err(|error| error.about(format_args!("invalid feed \"{name}\"")))
}

fn check_filters(items: &[Item], charset: &Charset) -> Result<()> {
    items.iter().try_for_each(|Item { pattern, filter, .. }| {
        let Some(sql) = filter else { return Ok(()) };
        check_syntax(&charset.encode_lossy(sql)).map_err(|error| refused(error, sql, pattern))
    })
}
