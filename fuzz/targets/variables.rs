//! `${NAME}` in a configuration file. Putting each variable back as it was written must give the text.

#![no_main]

use walfeed_core::parse::{BadVariable, substitute};

libfuzzer_sys::fuzz_target!(|text: &str| {
    match substitute(text, |name| Some(format!("${{{name}}}"))) {
        Ok(same) => assert_eq!(same, text),
        Err(BadVariable::HasModifier(name)) => assert!(text.contains(&format!("${{{name}:"))),
        Err(BadVariable::Unset(name)) => panic!("{name} is set"),
    }
    match substitute(text, |_| None) {
        Ok(same) => assert_eq!(same, text),
        Err(BadVariable::Unset(name)) => assert!(text.contains(&format!("${{{name}}}"))),
        Err(BadVariable::HasModifier(_)) => {}
    }
});
