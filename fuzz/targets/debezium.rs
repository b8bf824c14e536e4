//! Debezium's records for events, one a line, which bring the parsers of types, defaults and values
//! into play. Nothing may panic.

#![no_main]

use walfeed_client::event::Event;
use walfeed_client::settings::Settings;
use walfeed_client::sink::LineFormat;
use walfeed_client::source::Source;
use walfeed_client::{Client, Control};
use walfeed_kafka::{Debezium, Properties};

const MODES: [&[&str]; 3] = [
    &["schemas.enable=true"],
    &["decimal.handling.mode=double", "time.precision.mode=connect", "hstore.handling.mode=map"],
    &["decimal.handling.mode=string", "interval.handling.mode=string", "binary.handling.mode=hex"],
];

libfuzzer_sys::fuzz_target!(|input: &str| {
    let client = Client::new(Settings::default(), Control::silent());
    for mode in MODES {
        let given = Vec::from_iter(mode.iter().chain(&["topic.prefix=p"]).map(ToString::to_string));
        let mut format = Debezium::new(Properties::parse(&given).unwrap(), &client);
        format.open(&Source::default());
        _ = input
            .lines()
            .try_for_each(|line| format.write(Event::new(line.as_bytes())?, &mut |_| Ok(())));
    }
});
