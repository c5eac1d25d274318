//! Asks the kernel whether anybody uses a file. Its answer holds for every user and every container.

use super::walk::{STEP, own_link};
use rustix::fd::{AsRawFd, BorrowedFd, OwnedFd};
use rustix::fs::{self, FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use std::ffi::CStr;

/// tmpfs, ext4, XFS, btrfs, F2FS and ZFS. On an overlay a mapping holds another inode than the one that is
/// leased, and on a network file system a refusal only means that the server has not delegated the file.
const TRUTHFUL_LEASES: [u32; 6] = [0x0102_1994, 0xef53, 0x5846_5342, 0x9123_683e, 0xf2f5_2010, 0x2fc1_2fc1];
const OVERLAY: u32 = 0x794c_7630;
const F_SETSIG: libc::c_int = 10;
const F_SETOWN_EX: libc::c_int = 15;
const F_OWNER_TID: libc::c_int = 0;

/// From the surest reason to delete to the surest reason not to.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Usage {
    Unused,
    /// A folder or a FIFO: only the processes' descriptors and working directories can tell.
    MayBeOpen,
    /// A file with no lease to be had: only their mappings can, besides.
    MayBeMapped,
    InUse,
}

pub fn has_truthful_leases(folder: &OwnedFd) -> bool {
    fs::fstatfs(folder).is_ok_and(|it| TRUTHFUL_LEASES.contains(&(it.f_type as u32)))
}

/// Whether it is on one of this node's own disks, or in its memory.
pub fn is_local(file: BorrowedFd) -> bool {
    fs::fstatfs(file)
        .is_ok_and(|it| it.f_type as u32 == OVERLAY || TRUTHFUL_LEASES.contains(&(it.f_type as u32)))
}

/// While the descriptor that comes with `Unused` is open, whoever opens the file has to wait.
pub fn usage(parent: &OwnedFd, name: &CStr, kind: FileType, leases: bool) -> (Usage, Option<OwnedFd>) {
    match kind {
        FileType::Symlink => (Usage::Unused, None),
        FileType::Socket if is_bound(parent, name) == Ok(false) => (Usage::Unused, None),
        FileType::Socket => (Usage::InUse, None),
        FileType::RegularFile => match if leases { lease(parent, name) } else { Err(Errno::INVAL) } {
            Ok(file) => (Usage::Unused, Some(file)),
            Err(Errno::AGAIN) => (Usage::InUse, None),
            Err(_) => (Usage::MayBeMapped, None),
        },
        _ => (Usage::MayBeOpen, None),
    }
}

/// A write lease is refused while the file is open or mapped anywhere else.
///
/// Whoever opens it meanwhile makes the kernel signal the holder. That signal is aimed at this thread, which
/// blocks all signals, and is one that would be ignored in any case.
fn lease(parent: &OwnedFd, name: &CStr) -> rustix::io::Result<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = fs::openat(parent, name, flags, Mode::empty())?;
    let owner = [F_OWNER_TID, rustix::thread::gettid().as_raw_nonzero().get()];
    // SAFETY: the descriptor is open, and `owner` is laid out as `struct f_owner_ex`.
    let leased = unsafe {
        libc::fcntl(file.as_raw_fd(), F_SETOWN_EX, &owner) == 0
            && libc::fcntl(file.as_raw_fd(), F_SETSIG, libc::SIGURG) == 0
            && libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_WRLCK) == 0
    };
    if leased {
        Ok(file)
    } else {
        Err(Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::INVAL))
    }
}

/// Connecting a datagram socket sends nothing and wakes no server, yet is refused only if nothing is
/// bound to that very file, under whatever name and in whichever network namespace.
fn is_bound(parent: &OwnedFd, name: &CStr) -> rustix::io::Result<bool> {
    let file = fs::openat(parent, name, STEP, Mode::empty())?;
    let probe = rustix::net::socket_with(AddressFamily::UNIX, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
    Ok(rustix::net::connect(probe, &SocketAddrUnix::new(own_link(&file))?) != Err(Errno::CONNREFUSED))
}
