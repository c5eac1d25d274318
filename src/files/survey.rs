//! What lies under a path.

use super::walk::{STEP, Top, Visitor, own_link, refuse_foreign, walk};
use crate::files::holders::FileId;
use rustix::fd::OwnedFd;
use rustix::fs::{self, AtFlags, FileType, Mode, Stat};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use std::ffi::CStr;
use std::io::{Error, Result};
use std::time::Instant;

pub struct Survey<'a> {
    pub status: Stat,
    /// The path itself first.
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
