//! What lies under a path, and whether any of it is in use.

use super::holders::FileId;
use super::usage::{Usage, usage};
use super::walk::{Folder, Visitor, refuse_foreign, walk};
use rustix::fd::OwnedFd;
use rustix::fs::{self, AtFlags, FileType, Stat};
use std::ffi::{CStr, CString};
use std::io::{Error, Result};
use std::time::Instant;

pub struct Survey {
    pub status: Stat,
    /// The name, mode and id of all that is there, the path itself first.
    pub entries: Vec<(CString, u32, FileId)>,
    /// The latest modification, in seconds since 1970.
    pub modified: f64,
    /// That of the entry which is most in use.
    pub usage: Usage,
    /// The first reason for which not all of it could be deleted.
    pub obstacle: Option<Error>,
    leases: bool,
}

impl Survey {
    fn note(&mut self, name: &CStr, status: &Stat, usage: Usage) {
        self.entries.push((name.to_owned(), status.st_mode, FileId::of(status)));
        self.modified = self.modified.max(status.st_mtime as f64 + status.st_mtime_nsec as f64 / 1e9);
        if usage > self.usage {
            self.usage = usage;
        }
    }
}

impl Visitor for Survey {
    fn enter(&mut self, _: &OwnedFd, name: &CStr, status: &Stat) -> Result<()> {
        refuse_foreign(self.status.st_uid, name, status)?;
        self.note(name, status, Usage::MayBeOpen);
        Ok(())
    }

    fn leave(&mut self, _: &OwnedFd, _: &CStr) -> Result<()> {
        Ok(())
    }

    fn file(&mut self, parent: &OwnedFd, name: &CStr) -> Result<()> {
        let status = fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW)?;
        self.note(name, &status, usage(parent, name, FileType::from_raw_mode(status.st_mode), self.leases).0);
        Ok(())
    }

    fn obstacle(&mut self, error: Error) {
        self.obstacle.get_or_insert(error);
    }
}

pub fn survey(folder: &Folder, name: &CStr, deadline: Instant) -> Result<Survey> {
    let status = folder.status_of(name)?;
    let (entries, leases) = (Vec::new(), folder.leases);
    let mut survey = Survey { status, entries, modified: 0.0, usage: Usage::Unused, obstacle: None, leases };
    walk(folder, name, &status, deadline, &mut survey)?;
    Ok(survey)
}
