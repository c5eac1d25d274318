//! Lists and deletes what lies under a path, following no symlink and crossing no mount.
//!
//! Every step is taken from an open folder, and the way back up is checked against the way down,
//! so nothing that is renamed or swapped meanwhile can lead the walk elsewhere. Depth costs no descriptors.

use crate::holders::FileId;
use crate::procfs::line_value;
use rustix::fd::{AsRawFd, OwnedFd};
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use std::ffi::{CStr, CString};
use std::io::{Error, ErrorKind, Result};
use std::time::Instant;

/// `O_PATH` asks nothing of the file system that it lands on, which may be a hung mount.
const STEP: OFlags = OFlags::PATH.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

fn step_into(parent: &OwnedFd, name: impl rustix::path::Arg) -> rustix::io::Result<OwnedFd> {
    fs::openat(parent, name, STEP | OFlags::DIRECTORY, Mode::empty())
}

fn own_link(fd: &OwnedFd) -> String {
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
struct Top {
    parent: OwnedFd,
    name: CString,
    status: Stat,
    mount: Vec<u8>,
}

impl Top {
    /// `path` is absolute. A symlink anywhere before its last name is an error.
    fn open(path: &[u8]) -> Result<Self> {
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

trait Visitor {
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

fn walk(top: Top, deadline: Instant, visitor: &mut impl Visitor) -> Result<()> {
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
fn refuse_foreign(owner: u32, name: &CStr, status: &Stat) -> Result<()> {
    if status.st_uid == owner {
        return Ok(());
    }
    Err(Error::other(format!("it holds another user's folder, {}", name.to_string_lossy())))
}

/// What lies under a path, the path itself first.
pub struct Survey<'a> {
    pub status: Stat,
    pub files: Vec<FileId>,
    /// The latest modification, in seconds since 1970.
    pub modified: f64,
    /// Whether a socket is bound to something in it.
    pub bound: bool,
    /// The size of all its regular files.
    pub bytes: u64,
    /// The first reason for which not all of it could be deleted.
    pub obstacle: Option<Error>,
    /// The first name that `is_precious` accepted.
    pub precious: Option<Vec<u8>>,
    is_precious: &'a dyn Fn(&[u8]) -> bool,
}

impl Survey<'_> {
    fn note(&mut self, name: &CStr, status: &Stat) {
        self.files.push(FileId::of(status));
        if FileType::from_raw_mode(status.st_mode) == FileType::RegularFile {
            self.bytes = self.bytes.saturating_add(status.st_size as u64);
        }
        self.modified = self.modified.max(status.st_mtime as f64 + status.st_mtime_nsec as f64 / 1e9);
        if self.precious.is_none() && (self.is_precious)(name.to_bytes()) {
            self.precious = Some(name.to_bytes().to_vec());
        }
    }
}

/// Connecting a datagram socket sends nothing and wakes no server, yet is refused only if nothing is
/// bound to that very file, under whatever name and in whichever network namespace.
fn is_bound(parent: &OwnedFd, name: &CStr) -> rustix::io::Result<bool> {
    let file = fs::openat(parent, name, STEP, Mode::empty())?;
    let probe = rustix::net::socket_with(AddressFamily::UNIX, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
    Ok(rustix::net::connect(probe, &SocketAddrUnix::new(own_link(&file))?) != Err(Errno::CONNREFUSED))
}

impl Visitor for Survey<'_> {
    fn enter(&mut self, _: &OwnedFd, name: &CStr, status: &Stat) -> Result<()> {
        refuse_foreign(self.status.st_uid, name, status)?;
        self.note(name, status);
        Ok(())
    }

    fn leave(&mut self, _: &OwnedFd, _: &CStr) -> Result<()> {
        Ok(())
    }

    fn file(&mut self, parent: &OwnedFd, name: &CStr) -> Result<()> {
        let status = fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW)?;
        self.note(name, &status);
        self.bound |= FileType::from_raw_mode(status.st_mode) == FileType::Socket
            && is_bound(parent, name) != Ok(false);
        Ok(())
    }

    fn obstacle(&mut self, error: Error) {
        self.obstacle.get_or_insert(error);
    }
}

pub fn survey<'a>(
    path: &[u8],
    is_precious: &'a dyn Fn(&[u8]) -> bool,
    deadline: Instant,
) -> Result<Survey<'a>> {
    let top = Top::open(path)?;
    let mut survey = Survey {
        status: top.status,
        files: Vec::new(),
        modified: 0.0,
        bound: false,
        bytes: 0,
        obstacle: None,
        precious: None,
        is_precious,
    };
    walk(top, deadline, &mut survey)?;
    Ok(survey)
}

struct Removal {
    /// With it, only that user's folders are emptied.
    owner: Option<u32>,
    first_obstacle: Option<Error>,
}

impl Visitor for Removal {
    fn enter(&mut self, folder: &OwnedFd, name: &CStr, status: &Stat) -> Result<()> {
        self.owner.map_or(Ok(()), |owner| refuse_foreign(owner, name, status))?;
        if status.st_mode & 0o700 != 0o700 {
            // If this is refused, so is the deletion, and that is the better error.
            let _ = fs::chmod(own_link(folder), Mode::from_raw_mode(status.st_mode | 0o700));
        }
        Ok(())
    }

    fn leave(&mut self, parent: &OwnedFd, name: &CStr) -> Result<()> {
        Ok(fs::unlinkat(parent, name, AtFlags::REMOVEDIR)?)
    }

    fn file(&mut self, parent: &OwnedFd, name: &CStr) -> Result<()> {
        Ok(fs::unlinkat(parent, name, AtFlags::empty())?)
    }

    fn obstacle(&mut self, error: Error) {
        self.first_obstacle.get_or_insert(error);
    }
}

/// Deletes all of `path` that it can. Given the `inode` that a survey saw, it deletes no other file of
/// that name, and empties only its owner's folders.
pub fn remove(path: &[u8], inode: Option<u64>, deadline: Instant) -> Result<()> {
    let top = Top::open(path)?;
    if inode.is_some_and(|inode| inode != top.status.st_ino) {
        return Err(Error::other("it was replaced after it had been checked"));
    }
    let mut removal = Removal { owner: inode.map(|_| top.status.st_uid), first_obstacle: None };
    walk(top, deadline, &mut removal)?;
    removal.first_obstacle.map_or(Ok(()), Err)
}
