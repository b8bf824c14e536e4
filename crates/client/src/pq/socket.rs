//! Asking the kernel about a connection's socket.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// Returns false if the time ran out, or `poll` was interrupted.
pub fn wait_for_input(socket: &impl AsFd, timeout: Duration) -> bool {
    let timeout = Timespec::try_from(timeout).ok();
    poll(&mut [PollFd::new(socket, PollFlags::IN)], timeout.as_ref()).is_ok_and(|ready| ready > 0)
}

/// The bytes that have crossed a TCP connection. Both are 0 for other sockets.
#[derive(Clone, Copy, Default)]
pub struct Traffic {
    pub received: u64,
    /// Only those that the peer has acknowledged.
    pub sent: u64,
}

#[cfg(target_os = "linux")]
pub fn traffic(socket: BorrowedFd) -> Traffic {
    use std::os::fd::AsRawFd;

    let mut len = size_of::<libc::tcp_info>() as libc::socklen_t;
    // SAFETY: the struct holds only integers, and the kernel writes at most `len` bytes of it. On
    // failure it stays zero.
    let info = unsafe {
        let mut info: libc::tcp_info = std::mem::zeroed();
        let out = (&raw mut info).cast();
        libc::getsockopt(socket.as_raw_fd(), libc::IPPROTO_TCP, libc::TCP_INFO, out, &mut len);
        info
    };
    Traffic { received: info.tcpi_bytes_received, sent: info.tcpi_bytes_acked }
}

#[cfg(not(target_os = "linux"))]
pub fn traffic(_: BorrowedFd) -> Traffic {
    Traffic::default()
}
