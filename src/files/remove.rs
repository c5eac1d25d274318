//! Deletion.

use super::usage::{Usage, usage};
use super::walk::{Folder, Visitor, own_link, refuse_foreign, walk};
use rustix::fd::OwnedFd;
use rustix::fs::{self, AtFlags, FileType, Mode, Stat};
use std::ffi::CStr;
use std::io::{Error, Result};
use std::time::Instant;

#[derive(Clone, Copy, PartialEq)]
#[cfg_attr(
    feature = "python",
    pyo3::pyclass(frozen, eq, from_py_object, rename_all = "SCREAMING_SNAKE_CASE")
)]
pub enum Extent {
    /// Its owner has asked for it.
    Everything,
    /// For a sweep: no file that has come into use since it was surveyed, and no other user's folder.
    OnlyUnused,
}

struct Removal {
    extent: Extent,
    owner: u32,
    leases: bool,
    first_obstacle: Option<Error>,
}

impl Visitor for Removal {
    fn enter(&mut self, folder: &OwnedFd, name: &CStr, status: &Stat) -> Result<()> {
        if self.extent == Extent::OnlyUnused {
            refuse_foreign(self.owner, name, status)?;
        }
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
        let mut _lease = None;
        if self.extent == Extent::OnlyUnused {
            let kind = FileType::from_raw_mode(fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW)?.st_mode);
            _lease = match usage(parent, name, kind, self.leases) {
                (Usage::InUse, _) => return Err(Error::other("it came into use after it had been checked")),
                (_, lease) => lease,
            };
        }
        Ok(fs::unlinkat(parent, name, AtFlags::empty())?)
    }

    fn obstacle(&mut self, error: Error) {
        self.first_obstacle.get_or_insert(error);
    }
}

/// Deletes all of an entry that it can, provided that the entry still has `inode`.
pub fn remove(folder: &Folder, name: &CStr, inode: u64, extent: Extent, deadline: Instant) -> Result<()> {
    let status = folder.status_of(name)?;
    if inode != status.st_ino {
        return Err(Error::other("it was replaced after it had been checked"));
    }
    let mut removal = Removal { extent, owner: status.st_uid, leases: folder.leases, first_obstacle: None };
    walk(folder, name, &status, deadline, &mut removal)?;
    removal.first_obstacle.map_or(Ok(()), Err)
}
