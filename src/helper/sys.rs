//! The few C calls that `std` lacks. The numbers are those of x86-64, aarch64, POWER and RISC-V.

use std::ffi::{CStr, c_char, c_int, c_long, c_short, c_ulong};
use std::os::fd::RawFd;
use std::time::Duration;

const RLIMIT_LOCKS: c_int = 10;
const F_SETFD: c_int = 2;
const FD_CLOEXEC: c_int = 1;
const SYS_PIDFD_OPEN: c_long = 434;
const POLLIN: c_short = 1;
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
        pub fn fork() -> c_int;
        pub safe fn setsid() -> c_int;
    }
}

pub use c::setsid;

/// Says whether the kernel allowed it.
pub fn set_mark(mark: u64) -> bool {
    // SAFETY: the new limit is two live numbers, and the old one is not asked for.
    unsafe { c::prlimit64(0, RLIMIT_LOCKS, &[mark, u64::MAX], std::ptr::null_mut()) == 0 }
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

/// A negative number where there are no pidfds, which `wait_readable` passes over.
pub fn pidfd_open(pid: u32) -> RawFd {
    // SAFETY: takes plain numbers.
    unsafe { c::syscall(SYS_PIDFD_OPEN, pid as c_long, 0 as c_long) as RawFd }
}

/// Waits until one of two descriptors can be read, and says whether the first can.
pub fn wait_readable(fds: [RawFd; 2], timeout: Option<Duration>) -> bool {
    let mut fds = fds.map(|fd| PollFd(fd, POLLIN, 0));
    let milliseconds =
        timeout.map_or(-1, |timeout| (timeout.as_millis() + 1).min(c_int::MAX as u128) as c_int);
    // SAFETY: the array holds the two entries that the count says.
    unsafe { c::poll(fds.as_mut_ptr(), 2, milliseconds) };
    fds[0].2 != 0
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
