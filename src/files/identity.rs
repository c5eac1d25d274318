//! What tells a file or folder from a later one of the same name.

use rustix::fs::{self, AtFlags, CWD, StatxFlags};
use std::ffi::CStr;
use std::io::Result;

pub struct PathIdentity {
    pub device: u64,
    pub inode: u64,
    /// Differs where an inode number is used again. It is 0 where the file system does not tell.
    pub generation: u64,
    /// When it was made, in seconds since 1970; where that is not kept, the later time of its last change.
    pub born: f64,
}

/// It does not follow a symlink at the end.
pub fn identify(path: &CStr) -> Result<PathIdentity> {
    let status = fs::lstat(path)?;
    let extended = fs::statx(CWD, path, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::BTIME).ok();
    let birth = extended.filter(|it| it.stx_mask & StatxFlags::BTIME.bits() != 0).map(|it| it.stx_btime);
    let birth = birth.map(|time| (time.tv_sec as u64).wrapping_mul(1_000_000_000) + u64::from(time.tv_nsec));
    Ok(PathIdentity {
        device: status.st_dev,
        inode: status.st_ino,
        generation: birth.or_else(|| handle_digest(path)).unwrap_or(0),
        born: birth.map_or(status.st_ctime as f64 + status.st_ctime_nsec as f64 / 1e9, |it| it as f64 / 1e9),
    })
}

/// The handle by which NFS would know the file, which holds the inode's generation.
fn handle_digest(path: &CStr) -> Option<u64> {
    // The size of the handle, its type, and room for the largest one.
    let (mut handle, mut mount) = ([0u32; 2 + 32], 0);
    handle[0] = 128;
    // SAFETY: the path is a C string, and the buffer is as large as its first field says.
    let answer = unsafe {
        libc::syscall(libc::SYS_name_to_handle_at, libc::AT_FDCWD, path.as_ptr(), &mut handle, &mut mount, 0)
    };
    (answer == 0)
        .then(|| handle.iter().fold(0u64, |sum, &word| sum.wrapping_mul(1_000_003) ^ u64::from(word)))
}
