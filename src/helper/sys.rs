//! The few C calls that `std` lacks. The numbers are those of x86-64, aarch64, POWER and RISC-V.

use std::ffi::{CStr, c_char, c_int, c_long, c_short, c_ulong};
use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::time::Duration;

const RLIMIT_NOFILE: c_int = 7;
const SIG_BLOCK: c_int = 0;
const MSG_DONTWAIT: c_int = 0x40;
const O_CLOEXEC: c_int = 0o2000000;
const RLIMIT_LOCKS: c_int = 10;
const F_SETFD: c_int = 2;
const FD_CLOEXEC: c_int = 1;
const SYS_PIDFD_OPEN: c_long = 434;
pub const POLLIN: c_short = 1;
pub const POLLOUT: c_short = 4;
pub const SIG_DFL: usize = 0;
pub const SIG_IGN: usize = 1;
pub const O_NONBLOCK: c_int = 0o4000;

#[repr(C)]
struct PollFd(c_int, c_short, c_short);

mod c {
    use super::*;

    unsafe extern "C" {
        pub fn prlimit64(pid: c_int, resource: c_int, new: *const [u64; 2], old: *mut [u64; 2]) -> c_int;
        pub fn execv(path: *const c_char, arguments: *const *const c_char) -> c_int;
        pub fn poll(fds: *mut PollFd, count: c_ulong, milliseconds: c_int) -> c_int;
        pub fn fcntl(fd: c_int, command: c_int, ...) -> c_int;
        pub fn syscall(number: c_long, ...) -> c_long;
        pub fn signal(signal: c_int, handler: usize) -> usize;
        pub fn sigprocmask(how: c_int, set: *const [u64; 16], old: *mut [u64; 16]) -> c_int;
        pub fn signalfd(fd: c_int, set: *const [u64; 16], flags: c_int) -> c_int;
        pub fn send(fd: c_int, bytes: *const u8, count: usize, flags: c_int) -> isize;
        pub fn fork() -> c_int;
        pub safe fn setsid() -> c_int;
    }
}

pub use c::setsid;

/// The soft and the hard limit.
fn limit(resource: c_int) -> [u64; 2] {
    let mut limit = [0; 2];
    // SAFETY: there is room for the two numbers, and no new limit is given.
    unsafe { c::prlimit64(0, resource, std::ptr::null(), &mut limit) };
    limit
}

fn set_soft_limit(resource: c_int, soft: u64) -> bool {
    // SAFETY: the new limit is two live numbers, and the old one is not asked for.
    unsafe { c::prlimit64(0, resource, &[soft, limit(resource)[1]], std::ptr::null_mut()) == 0 }
}

/// Says whether the kernel allowed it.
pub fn set_mark(mark: u64) -> bool {
    set_soft_limit(RLIMIT_LOCKS, mark)
}

pub fn raise_descriptor_limit() {
    set_soft_limit(RLIMIT_NOFILE, limit(RLIMIT_NOFILE)[1]);
}

/// Whether a program could still be started if this descriptor, the lowest free one, stayed open.
pub fn leaves_descriptors_to_spare(file: &File) -> bool {
    file.as_raw_fd() as u64 + 32 < limit(RLIMIT_NOFILE)[0]
}

/// Blocks the signals, and returns a file that gives their details without waiting.
pub fn signalfd(signals: &[c_int]) -> Option<File> {
    let mut set = [0; 16];
    signals.iter().for_each(|signal| set[0] |= 1 << (signal - 1));
    // SAFETY: the set is as large as the C library's, and a new descriptor has no other owner.
    unsafe {
        c::sigprocmask(SIG_BLOCK, &set, std::ptr::null_mut());
        Some(c::signalfd(-1, &set, O_NONBLOCK | O_CLOEXEC))
            .filter(|&fd| fd >= 0)
            .map(|fd| File::from_raw_fd(fd))
    }
}

/// Returns false if the packet should be sent again later.
pub fn send_at_once(socket: RawFd, packet: &[u8]) -> bool {
    // SAFETY: the bytes are live.
    let sent = unsafe { c::send(socket, packet.as_ptr(), packet.len(), MSG_DONTWAIT) };
    sent >= 0 || std::io::Error::last_os_error().kind() != std::io::ErrorKind::WouldBlock
}

/// Returns only on failure, with `errno`.
pub fn exec(path: &CStr, arguments: &[&CStr]) -> i32 {
    let pointers: Vec<_> =
        arguments.iter().map(|argument| argument.as_ptr()).chain([std::ptr::null()]).collect();
    // SAFETY: the strings are live, and the list ends with a null.
    unsafe { c::execv(path.as_ptr(), pointers.as_ptr()) };
    std::io::Error::last_os_error().raw_os_error().unwrap_or_default()
}

pub fn close_on_exec(fd: RawFd) {
    // SAFETY: takes plain numbers.
    unsafe { c::fcntl(fd, F_SETFD, FD_CLOEXEC) };
}

/// A negative number where there are no pidfds, which `wait` passes over.
pub fn pidfd_open(pid: u32) -> RawFd {
    // SAFETY: takes plain numbers.
    unsafe { c::syscall(SYS_PIDFD_OPEN, pid as c_long, 0 as c_long) as RawFd }
}

/// Waits until one of the descriptors is ready for its event, and says which are.
pub fn wait<const N: usize>(fds: [(RawFd, c_short); N], timeout: Option<Duration>) -> [bool; N] {
    let mut fds = fds.map(|(fd, event)| PollFd(fd, event, 0));
    let milliseconds =
        timeout.map_or(-1, |timeout| (timeout.as_millis() + 1).min(c_int::MAX as u128) as c_int);
    // SAFETY: the array holds the entries that the count says.
    unsafe { c::poll(fds.as_mut_ptr(), N as c_ulong, milliseconds) };
    fds.map(|fd| fd.2 != 0)
}

pub fn dispose(signal: c_int, disposition: usize) {
    assert!(matches!(disposition, SIG_DFL | SIG_IGN));
    // SAFETY: no handler is installed.
    unsafe { c::signal(signal, disposition) };
}

/// Must be called before any thread is started.
pub fn fork() -> i32 {
    // SAFETY: the program has one thread, so the child may go on as it likes.
    unsafe { c::fork() }
}
