//! What runs beside `tail` and `apply` so that they can be operated: metrics, health, systemd's
//! notifications, and the time limit of a check.

mod health;
mod http;
mod metrics;
mod systemd;

use std::io::{ErrorKind, IsTerminal};
use std::net::TcpListener;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use walfeed_client::Control;
use walfeed_client::error::{Error, Result};
use walfeed_client::settings::Settings;

use crate::console::Console;
use crate::flags::ReaderFlags;
use crate::{notify, signals};
use health::Monitor;

/// How long a check waits for what a run would wait for without limit.
const CHECK_TIMEOUT: Duration = Duration::from_secs(10);

/// How the command was started.
#[derive(Clone, Copy, PartialEq)]
pub enum Launch {
    Flags,
    File,
    /// It only tries what it would need.
    Check,
}

/// Returns the reader's settings, and the control to run it under.
pub fn start(
    mut flags: ReaderFlags,
    launch: Launch,
    console: &Arc<Console>,
) -> Result<(Settings, Control)> {
    flags.service.log_format.into_iter().for_each(|format| console.log.set_format(format));
    let (address, control) = (flags.service.listen.take(), console.control());
    let mut settings = flags.into_settings();
    if launch == Launch::Check {
        address.map_or(Ok(()), |address| check_address(&address, &control))?;
        give_up_on_long_waits(console);
        return Ok((settings, control));
    }
    // A command that someone typed should end with its terminal.
    if launch == Launch::File || !std::io::stderr().is_terminal() {
        signals::ignore_hangups(&control)?;
    }
    let monitor = Monitor::new(console, &control);
    // At boot, the database may come up after us.
    settings.waits_for_servers =
        !settings.until_caught_up && (settings.standby || notify::has_socket());
    systemd::notify_regularly(monitor.clone());
    if let Some(address) = address {
        let listener =
            TcpListener::bind(&address).map_err(|cause| cannot_listen(&address, &cause))?;
        listener
            .local_addr()
            .iter()
            .for_each(|bound| control.info(format_args!("listening on http://{bound}")));
        let slot = settings.slot.clone();
        http::serve(listener, move |path| match path {
            "/metrics" => (200, metrics::render(&monitor, &slot)),
            "/healthz" => match monitor.health() {
                Ok(doing) => (200, format!("{doing}\n")),
                Err(cause) => (503, format!("{cause}\n")),
            },
            _ => (404, "walfeed serves /metrics and /healthz\n".into()),
        });
        settings.measures_lag = true;
    }
    Ok((settings, control))
}

/// A file is often checked while its service runs.
fn check_address(address: &str, control: &Control) -> Result<()> {
    match TcpListener::bind(address) {
        Err(cause) if cause.kind() == ErrorKind::AddrInUse => {
            control.warn(format_args!(
                "{address} is in use, which is as it should be only if this service is running"
            ));
            Ok(())
        }
        bound => bound.map(drop).map_err(|cause| cannot_listen(address, &cause)),
    }
}

fn cannot_listen(address: &str, cause: &std::io::Error) -> Error {
    Error::new(format!("could not listen on {address}: {cause}"))
        .hint("Give [[listen]] an address of this machine, and a port that nothing else uses.")
}

fn give_up_on_long_waits(console: &Arc<Console>) {
    let console = console.clone();
    thread::spawn(move || {
        loop {
            thread::sleep(CHECK_TIMEOUT / 40);
            if let Some(wait) = console.obstacle(CHECK_TIMEOUT) {
                console.error(format_args!("gave up {wait}"));
                std::process::exit(1);
            }
        }
    });
}
