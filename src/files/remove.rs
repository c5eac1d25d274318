//! Deletion.

use super::walk::{Top, Visitor, own_link, refuse_foreign, walk};
use rustix::fd::OwnedFd;
use rustix::fs::{self, AtFlags, Mode, Stat};
use std::ffi::CStr;
use std::io::{Error, Result};
use std::time::Instant;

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
