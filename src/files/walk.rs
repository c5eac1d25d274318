//! Walks what lies under a path, to `survey` or `remove` it, following no symlink and crossing no mount.
//!
//! Every step is taken from an open folder, and the way back up is checked against the way down,
//! so nothing that is renamed or swapped meanwhile can lead the walk elsewhere. Depth costs no descriptors.

use crate::files::holders::FileId;
use crate::proc::procfs::line_value;
use rustix::fd::{AsRawFd, OwnedFd};
use rustix::fs::{self, FileType, Mode, OFlags, Stat};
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
fn mount_of(fd: &OwnedFd) -> Result<Vec<u8>> {
    let info = std::fs::read(format!("/proc/thread-self/fdinfo/{}", fd.as_raw_fd()))?;
    line_value(&info, b"mnt_id:")
        .map(<[u8]>::to_vec)
        .ok_or_else(|| Error::other("this kernel does not tell mounts apart"))
}

/// A path's last name, and the folder that it is in.
pub struct Top {
    parent: OwnedFd,
    name: CString,
    pub status: Stat,
    mount: Vec<u8>,
}

impl Top {
    /// `path` is absolute. A symlink anywhere before its last name is an error.
    pub fn open(path: &[u8]) -> Result<Self> {
        let mut names: Vec<&[u8]> =
            path.split(|&byte| byte == b'/').filter(|name| !name.is_empty()).collect();
        let plain = path.starts_with(b"/") && !names.iter().any(|name| matches!(*name, b"." | b".."));
        let name = CString::new(
            names.pop().filter(|_| plain).ok_or_else(|| Error::other("not a plain absolute path"))?,
        )?;
        let root = fs::open("/", STEP, Mode::empty())?;
        let parent = names.into_iter().try_fold(root, |parent, name| step_into(&parent, name))?;
        let (top, mount) = (fs::openat(&parent, &name, STEP, Mode::empty())?, mount_of(&parent)?);
        if mount_of(&top)? != mount {
            return Err(Error::other("it is a mount point"));
        }
        Ok(Self { parent, name, status: fs::fstat(top)?, mount })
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
    mount: &[u8],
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

pub fn walk(top: Top, deadline: Instant, visitor: &mut impl Visitor) -> Result<()> {
    let mut here = top.parent;
    let pending = vec![(top.name, FileType::from_raw_mode(top.status.st_mode))];
    let mut levels = vec![Level { id: FileId::of(&fs::fstat(&here)?), name: CString::default(), pending }];
    while let Some(mut level) = levels.pop() {
        if Instant::now() > deadline {
            return Err(Errno::TIMEDOUT.into());
        }
        let result = if let Some((name, kind)) = level.pending.pop() {
            levels.push(level);
            visit(&here, name, kind, &top.mount, visitor).map(|below| {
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
