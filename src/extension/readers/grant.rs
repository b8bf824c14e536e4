//! Which options can be granted, and whether the caller holds a grant.

use std::str::FromStr;

use walfeed_core::options::{Items, contradiction};
use walfeed_core::plan::strict::flaw;
use walfeed_core::{Error, Result, SqlState};

use super::token;
use crate::extension::arguments::{self, Rights};
use crate::pg::catalog::Catalogs;
use crate::pg::catalog::grants::{self, Grant};
use crate::pg::charset::Charset;
use crate::pg::row::Draft;
use crate::pg::sql::slots::Slot;
use crate::pg::sql::{Call, privileges, with_latest};
use crate::pg::{guard, report};

pub(super) struct Granted {
    pub grant: Grant,
    pub slot: Slot,
}

impl Granted {
    /// The latest committed grant of the slot that the first argument names.
    pub fn to_caller(arguments: &[Option<Vec<u8>>]) -> Result<Self> {
        let name = arguments.first().cloned().flatten().ok_or_else(|| is_null("slot"))?;
        // It is the same for a slot that does not exist, so that no role learns of another's.
        let denied = || {
            let message = format!(
                "permission denied for slot \"{}\"",
                Charset::of_database().decode_lossy(&name)
            );
            Error::new(SqlState::INSUFFICIENT_PRIVILEGE, message).hint(
                "A superuser grants a slot with walfeed.grant_reader, in the slot's database.",
            )
        };
        let grant = with_latest(|catalogs| grants::find(catalogs, &name));
        let grant =
            grant.filter(|grant| privileges::is_member_of(grant.role)).ok_or_else(denied)?;
        let slot = Slot::find(&name).ok_or_else(|| void(&name))?;
        let granted = Self { grant, slot };
        granted.check_token().map(|()| granted)
    }

    pub fn check_token(&self) -> Result<()> {
        let is_same =
            self.grant.token.is_some() && token::read(&self.grant.slot)? == self.grant.token;
        if is_same { Ok(()) } else { Err(void(&self.grant.slot)) }
    }
}

fn void(slot: &[u8]) -> Error {
    let message =
        format!("the grant of slot \"{}\" is void", Charset::of_database().decode_lossy(slot));
    Error::new(SqlState::INSUFFICIENT_PRIVILEGE, message)
        .detail("The slot that it was made for is gone, or the grant came from a dump.")
        .hint("A superuser can grant it again, with walfeed.grant_reader. Then start over with walfeed.load.")
}

fn is_null(name: &str) -> Error {
    Error::new(
        SqlState::INVALID_PARAMETER_VALUE,
        format!("the argument \"{name}\" must not be null"),
    )
}

/// The argument at `index`, whose SQL type `T` can read.
pub(super) fn required<T: FromStr>(
    arguments: &[Option<Vec<u8>>],
    index: usize,
    name: &str,
) -> Result<T> {
    let text = arguments.get(index).and_then(Option::as_deref);
    text.and_then(|text| str::from_utf8(text).ok()?.parse().ok()).ok_or_else(|| is_null(name))
}

/// `walfeed.check_grant`: raises what would stop a reader with these options at once.
pub fn check_grant(call: &Call) -> Result<Option<Vec<u8>>> {
    let (options, mut planner) =
        arguments::read(&call.arguments()?, Rights::Caller, Catalogs::NOW)?;
    if options.streaming || options.two_phase == Some(true) {
        let option = if options.streaming { "streaming" } else { "two-phase" };
        return Err(contradiction(&format!("option \"{option}\""), "a granted reader")
            .hint("Leave it out: walfeed.peek returns whole transactions that have committed."));
    }
    if !options.selection.narrows() {
        let warning =
            Error::new(SqlState::WARNING, "the grant covers every table, with all its columns");
        report::warn(
            &warning.hint("To share less, give the option \"tables\" or \"feed\", and strict=on."),
        );
    }
    planner.check_names()?;
    for table in Catalogs::NOW.logged_tables() {
        guard::check_for_interrupts();
        planner.plan(&Draft::new(table.oid), &Catalogs::NOW.lineage(table.oid), Catalogs::NOW)?;
    }
    Ok(None)
}

/// Refuses rules that would stop a granted reader for good: no later edit of a feed repairs the past.
pub fn check_strict_readers(feed: &str, items: &Items) -> Result<()> {
    let Some((item, flaw)) = items.iter().find_map(|item| Some((item, flaw(item)?))) else {
        return Ok(());
    };
    for grant in with_latest(grants::all).into_iter().filter(|grant| grant.token.is_some()) {
        let (options, charset) = arguments::options(&grant.options)?;
        if options.selection.is_strict() && options.selection.feed.as_deref() == Some(feed) {
            let slot = charset.decode_lossy(&grant.slot);
            return Err(Error::new(
                SqlState::INVALID_PARAMETER_VALUE,
                format!("the item \"{item}\" {flaw}"),
            )
            .detail(format!("Slot \"{slot}\" is granted with this feed and the option \"strict\"."))
            .hint("Name each table and list its columns, or revoke that grant first."));
        }
    }
    Ok(())
}
