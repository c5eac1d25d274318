//! Walks what lies under a path, to `survey` or `remove` it, following no symlink and crossing no mount.
//!
//! Every step is taken from an open folder, and the way back up is checked against the way down,
//! so nothing that is renamed or swapped meanwhile can lead the walk elsewhere. Depth costs no descriptors.

use super::holders::FileId;
use super::usage::has_truthful_leases;
use crate::proc::procfs::line_value;
use crate::proc::stat::number;
use rustix::fd::{AsRawFd, OwnedFd};
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, Stat, StatxFlags};
use rustix::io::Errno;
use std::ffi::{CStr, CString};
use std::io::{Error, ErrorKind, Result};
use std::time::Instant;

/// `O_PATH` asks nothing of the file system that it lands on, which may be a hung mount.
pub const STEP: OFlags = OFlags::PATH.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

fn step_into(parent: &OwnedFd, name: impl rustix::path::Arg) -> rustix::io::Result<OwnedFd> {
    fs::openat(parent, name, STEP | OFlags::DIRECTORY, Mode::empty())
}

pub fn own_link(fd: &OwnedFd) -> String {
    format!("/proc/thread-self/fd/{}", fd.as_raw_fd())
}

/// Unlike the device number, this also tells a bind mount from what it is mounted on.
fn mount_of(fd: &OwnedFd) -> Result<u64> {
    let status = fs::statx(fd, c"", AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC, StatxFlags::MNT_ID);
    if let Some(status) = status.ok().filter(|it| it.stx_mask & StatxFlags::MNT_ID.bits() != 0) {
        return Ok(status.stx_mnt_id);
    }
    // Before Linux 5.8, and for a FUSE mount that the caller may not look into.
    let info = std::fs::read(format!("/proc/thread-self/fdinfo/{}", fd.as_raw_fd()))?;
    line_value(&info, b"mnt_id:")
        .and_then(number)
        .ok_or_else(|| Error::other("this kernel does not tell mounts apart"))
}

/// An open folder, whose entries are to be walked.
pub struct Folder {
    fd: OwnedFd,
    mount: u64,
    pub(super) leases: bool,
}

impl Folder {
    /// `path` is absolute. A symlink anywhere in it is an error.
    pub fn open(path: &[u8]) -> Result<Self> {
        let names = || path.split(|&byte| byte == b'/').filter(|name| !name.is_empty());
        if !path.starts_with(b"/") || names().any(|name| matches!(name, b"." | b"..")) {
            return Err(Error::other("not a plain absolute path"));
        }
        let fd =
            names().try_fold(fs::open("/", STEP, Mode::empty())?, |parent, name| step_into(&parent, name))?;
        Ok(Self { mount: mount_of(&fd)?, leases: has_truthful_leases(&fd), fd })
    }

    pub(super) fn status_of(&self, name: &CStr) -> Result<Stat> {
        if matches!(name.to_bytes(), b"" | b"." | b"..") || name.to_bytes().contains(&b'/') {
            return Err(Error::other("not a plain absolute path"));
        }
        let entry = fs::openat(&self.fd, name, STEP, Mode::empty())?;
        if mount_of(&entry)? != self.mount {
            return Err(Error::other("it is a mount point"));
        }
        Ok(fs::fstat(entry)?)
    }
}

struct Level {
    id: FileId,
    /// Its name in the level above.
    name: CString,
    pending: Vec<(CString, FileType)>,
}

pub trait Visitor {
    fn enter(&mut self, folder: &OwnedFd, name: &CStr, status: &Stat) -> Result<()>;
    fn leave(&mut self, parent: &OwnedFd, name: &CStr) -> Result<()>;
    fn file(&mut self, parent: &OwnedFd, name: &CStr) -> Result<()>;
    /// Something was passed over, and the walk goes on.
    fn obstacle(&mut self, error: Error);
}

fn entries(folder: &OwnedFd) -> Result<Vec<(CString, FileType)>> {
    let listing = fs::openat(folder, c".", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
    let mut entries = Vec::new();
    for entry in fs::Dir::new(listing)? {
        let entry = entry?;
        if !matches!(entry.file_name().to_bytes(), b"." | b"..") {
            entries.push((entry.file_name().to_owned(), entry.file_type()));
        }
    }
    Ok(entries)
}

/// Visits one entry. For a folder that is to be walked, returns it.
fn visit(
    here: &OwnedFd,
    name: CString,
    kind: FileType,
    mount: u64,
    visitor: &mut impl Visitor,
) -> Result<Option<(OwnedFd, Level)>> {
    let maybe_folder = matches!(kind, FileType::Directory | FileType::Unknown);
    let folder = match if maybe_folder { step_into(here, &name) } else { Err(Errno::NOTDIR) } {
        Err(Errno::NOTDIR | Errno::LOOP) => return visitor.file(here, &name).map(|()| None),
        folder => folder?,
    };
    if mount_of(&folder)? != mount {
        return Err(Error::other(format!("it holds a mount point, {}", name.to_string_lossy())));
    }
    let status = fs::fstat(&folder)?;
    visitor.enter(&folder, &name, &status)?;
    let level = Level { id: FileId::of(&status), name, pending: entries(&folder)? };
    Ok(Some((folder, level)))
}

pub fn walk(
    folder: &Folder,
    name: &CStr,
    status: &Stat,
    deadline: Instant,
    visitor: &mut impl Visitor,
) -> Result<()> {
    let mut here = folder.fd.try_clone()?;
    let pending = vec![(name.to_owned(), FileType::from_raw_mode(status.st_mode))];
    let mut levels = vec![Level { id: FileId::of(&fs::fstat(&here)?), name: CString::default(), pending }];
    while let Some(mut level) = levels.pop() {
        if Instant::now() > deadline {
            return Err(Errno::TIMEDOUT.into());
        }
        let result = if let Some((name, kind)) = level.pending.pop() {
            levels.push(level);
            visit(&here, name, kind, folder.mount, visitor).map(|below| {
                if let Some((folder, level)) = below {
                    here = folder;
                    levels.push(level);
                }
            })
        } else if let Some(above) = levels.last() {
            here = step_into(&here, c"..")?;
            if FileId::of(&fs::fstat(&here)?) != above.id {
                return Err(Error::other("a folder was moved during the walk"));
            }
            visitor.leave(&here, &level.name)
        } else {
            Ok(())
        };
        match result {
            Err(error) if error.kind() != ErrorKind::NotFound => visitor.obstacle(error),
            _ => {}
        }
    }
    Ok(())
}

/// Root must not empty, for a user, a folder that the user could not.
pub fn refuse_foreign(owner: u32, name: &CStr, status: &Stat) -> Result<()> {
    if status.st_uid == owner {
        return Ok(());
    }
    Err(Error::other(format!("it holds another user's folder, {}", name.to_string_lossy())))
}
