//! What the operating system knows and Rust's standard library does not tell.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering};

static STDOUT_WAS_CLOSED: AtomicBool = AtomicBool::new(false);

/// Rust's runtime opens `/dev/null` in place of a closed standard output, so this runs before it.
#[used]
#[cfg_attr(target_os = "macos", unsafe(link_section = "__DATA,__mod_init_func"))]
#[cfg_attr(not(target_os = "macos"), unsafe(link_section = ".init_array"))]
static CHECK_STDOUT: extern "C" fn() = {
    extern "C" fn check() {
        // SAFETY: this only asks about the descriptor, and fails if there is none.
        let is_closed = unsafe { libc::fcntl(libc::STDOUT_FILENO, libc::F_GETFD) } == -1;
        STDOUT_WAS_CLOSED.store(is_closed, Ordering::Relaxed);
    }
    check
};

pub fn stdout_was_closed() -> bool {
    STDOUT_WAS_CLOSED.load(Ordering::Relaxed)
}

/// The bytes that have crossed a TCP connection. Other sockets count none.
#[derive(Clone, Copy, Default)]
pub struct Traffic {
    pub received: u64,
    /// Those that the peer has acknowledged.
    pub sent: u64,
}

#[cfg(target_os = "linux")]
pub fn traffic(socket: BorrowedFd) -> Traffic {
    let mut len = size_of::<libc::tcp_info>() as libc::socklen_t;
    // SAFETY: the struct holds only integers, and the kernel writes at most `len` bytes of it. On
    // failure it stays zero.
    let info = unsafe {
        let mut info: libc::tcp_info = std::mem::zeroed();
        let place = (&raw mut info).cast();
        libc::getsockopt(socket.as_raw_fd(), libc::IPPROTO_TCP, libc::TCP_INFO, place, &mut len);
        info
    };
    Traffic { received: info.tcpi_bytes_received, sent: info.tcpi_bytes_acked }
}

#[cfg(not(target_os = "linux"))]
pub fn traffic(_: BorrowedFd) -> Traffic {
    Traffic::default()
}
