//! The page `/metrics`.

use std::time::Instant;

use walfeed_client::event::Op;
use walfeed_client::status::{Phase, TableCounts};

use super::health::Monitor;
use crate::exposition::{family, labels};

pub fn render(monitor: &Monitor, slot: &str) -> String {
    let status = &monitor.control.status;
    let (phase, TableCounts { following, loading, stale }) = (status.phase(), *status.tables());
    // A standby does not know what the other instance has delivered.
    let is_standby = phase == Phase::StandingBy;
    let (seconds, bytes, retained) = {
        let (lag, now) = (status.lag(), Instant::now());
        let (seconds, bytes) =
            (lag.time(now).map(|time| time.as_millis() as f64 / 1000.0), lag.bytes(now));
        (seconds.filter(|_| !is_standby), bytes.filter(|_| !is_standby), lag.retained_bytes())
    };
    let plain = |value: Option<f64>| value.map(|value| (String::new(), value));
    let gauge = |name, help, value| family(name, "gauge", help, plain(value));
    let flag = |name, help, is_on: bool| gauge(name, help, Some(f64::from(u8::from(is_on))));
    let counter = |name, help, count: u64| family(name, "counter", help, plain(Some(count as f64)));
    let info = labels(&[("slot", slot), ("version", env!("CARGO_PKG_VERSION"))]);
    let events =
        Op::ALL.map(|(op, name)| (labels(&[("op", name)]), status.events(op).get() as f64));
    let tables =
        [("following", following), ("loading", loading), ("stale", stale)].map(|(state, count)| {
            (labels(&[("state", state)]), if is_standby { 0.0 } else { count as f64 })
        });
    [
        family("walfeed_info", "gauge", "The slot, and the command's version.", [(info, 1.0)]),
        flag(
            "walfeed_connected",
            "Whether it reads from the source.",
            matches!(phase, Phase::Streaming | Phase::FirstLoad),
        ),
        flag("walfeed_standby", "Whether it waits for another instance to end.", is_standby),
        flag("walfeed_healthy", "Whether /healthz answers 200.", monitor.health().is_ok()),
        gauge(
            "walfeed_lag_seconds",
            "Age of the oldest change that the destination lacks.",
            seconds,
        ),
        gauge(
            "walfeed_lag_bytes",
            "WAL between the destination and the source.",
            bytes.map(|bytes| bytes as f64),
        ),
        gauge(
            "walfeed_retained_bytes",
            "WAL that the slot keeps.",
            retained.map(|bytes| bytes as f64),
        ),
        family("walfeed_events_total", "counter", "Events given to the destination.", events),
        counter(
            "walfeed_load_rows_total",
            "Rows given to the destination by loads.",
            status.events(Op::Read).get(),
        ),
        counter(
            "walfeed_reconnects_total",
            "Streams begun again after one ended.",
            status.reconnects.get(),
        ),
        counter(
            "walfeed_dead_letters_total",
            "Events set aside or passed over.",
            status.dead_letters.get(),
        ),
        family("walfeed_tables", "gauge", "Tables by the state of their loads.", tables),
    ]
    .concat()
}
