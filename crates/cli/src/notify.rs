//! The datagrams of sd_notify(3). The crate `sd-notify` does not know abstract sockets.

use std::ffi::OsString;
use std::io;
use std::os::unix::net::{SocketAddr, UnixDatagram};

fn socket_name() -> Option<OsString> {
    std::env::var_os("NOTIFY_SOCKET").filter(|name| !name.is_empty())
}

pub fn has_socket() -> bool {
    socket_name().is_some()
}

/// It never blocks, and does nothing without a socket.
pub fn send(lines: &str) -> io::Result<()> {
    let Some(name) = socket_name() else { return Ok(()) };
    let address = match name.as_encoded_bytes() {
        #[cfg(target_os = "linux")]
        [b'@', name @ ..] => {
            <SocketAddr as std::os::linux::net::SocketAddrExt>::from_abstract_name(name)
        }
        _ => SocketAddr::from_pathname(&name),
    };
    let socket = UnixDatagram::unbound()?;
    socket.set_nonblocking(true)?;
    socket.send_to_addr(lines.as_bytes(), &address?).map(drop)
}
