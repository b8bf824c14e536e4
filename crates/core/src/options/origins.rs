//! The options `origins` and `exclude-origins`.

use super::Glob;
use super::given::{Given, contradiction, invalid, not_empty};
use super::scanner::Scanner;
use crate::Result;

/// The origins to send, or with `exclude` the ones not to.
#[derive(Clone)]
pub struct Origins {
    pub exclude: bool,
    pub local: bool,
    pub names: Vec<Glob>,
    /// Never sent. wal2json names origins by their ids.
    pub excluded_ids: Vec<u16>,
}

impl Origins {
    const ANY: Self =
        Self { exclude: true, local: false, names: Vec::new(), excluded_ids: Vec::new() };

    pub fn is_any(&self) -> bool {
        self.exclude && !self.local && self.names.is_empty() && self.excluded_ids.is_empty()
    }
}

pub(super) fn parse(given: &Given) -> Result<Origins> {
    let exclude = given.has("exclude-origins");
    let name = if exclude { "exclude-origins" } else { "origins" };
    if exclude && given.has("origins") {
        return Err(contradiction("option \"origins\"", "option \"exclude-origins\"")
            .hint("Give one of the two."));
    }
    // In quotes, the two keywords are names like any other.
    let item = |scanner: &mut Scanner| {
        let is_quoted = scanner.sees('"')?;
        let origin = scanner.free_text()?;
        let word = origin.exact().filter(|_| !is_quoted).map(str::to_ascii_lowercase);
        Ok((word.unwrap_or_default(), origin))
    };
    let list = given.list(name, item)?;
    let Some(list) = (if exclude { list } else { not_empty(name, list)? }) else {
        return Ok(Origins::ANY);
    };
    let has = |keyword: &str| list.iter().any(|(word, _)| word == keyword);
    match (has("any"), exclude || list.len() > 1) {
        (true, true) => Err(invalid(name, "\"any\" stands alone, in option \"origins\"")
            .hint("For local changes only, use origins=none.")),
        (true, false) => Ok(Origins::ANY),
        (false, _) => {
            let names = list.iter().filter(|(word, _)| word != "none");
            let names = names.map(|(_, name)| name.clone()).collect();
            Ok(Origins { exclude, local: has("none"), names, ..Origins::ANY })
        }
    }
}
