//! The libraries know no flags, so their messages name a setting as `[[receive_timeout]]`. This
//! turns that into the flag whose field has that name.

/// Each setting as the libraries write it, and its flag.
pub struct Spelling(Vec<(String, String)>);

impl Spelling {
    pub fn of(program: &clap::Command) -> Self {
        let arguments = program.get_subcommands().flat_map(clap::Command::get_arguments);
        let pairs = arguments.filter_map(|argument| {
            let short = argument.get_short().map(|letter| format!("-{letter}"));
            let flag = short.or(argument.get_long().map(|name| format!("--{name}")))?;
            Some((format!("[[{}]]", argument.get_id()), flag))
        });
        Self(pairs.collect())
    }

    pub fn apply(&self, text: &str) -> String {
        self.0.iter().fold(text.into(), |text, (setting, flag)| text.replace(setting, flag))
    }
}

#[cfg(test)]
mod tests {
    use clap::{Arg, Command};

    use super::*;

    #[test]
    fn a_setting_becomes_its_shortest_flag_and_other_brackets_stay() {
        let tail = Command::new("tail")
            .arg(Arg::new("dbname").short('d').long("dbname"))
            .arg(Arg::new("spool_dir").long("spool-dir"));
        let spelling = Spelling::of(&Command::new("walfeed").subcommand(tail));
        assert_eq!(
            spelling.apply("see [[spool_dir]] or [[dbname]]; key [[1]] in [[table]]"),
            "see --spool-dir or -d; key [[1]] in [[table]]"
        );
    }
}
