//! Files: what lies under a path, who holds it, and its removal.

use super::process::{PyProcess, wrap};
use super::scan::PyPatterns;
use super::{cause, duration, os_error, text};
use crate::files;
use crate::files::holders::{FileId, Wanted};
use crate::proc::procfs::Pid;
use crate::proc::scan::Among;
use pyo3::prelude::*;
use std::ffi::{CString, OsString};
use std::os::unix::ffi::OsStrExt;
use std::time::Instant;

/// A device's inode is given as 0.
type RawId = (u64, u64);

#[pyclass(frozen, get_all, name = "Survey", module = "reaper._native")]
pub struct PySurvey {
    uid: u32,
    mode: u32,
    inode: u64,
    modified: f64,
    changed: f64,
    bound: bool,
    bytes: u64,
    obstacle: Option<String>,
    precious: Option<OsString>,
    files: Vec<RawId>,
}

#[pyfunction]
pub fn survey(py: Python, path: OsString, precious: &PyPatterns, seconds: f64) -> PyResult<PySurvey> {
    let raw = |file: &FileId| match *file {
        FileId::Inode { device, inode } => (device, inode),
        FileId::Device(number) => (number, 0),
    };
    py.detach(|| {
        let is_precious = |name: &[u8]| !precious.0.matching(name, b"").is_empty();
        let found = files::survey(path.as_bytes(), &is_precious, Instant::now() + duration(seconds))
            .map_err(os_error)?;
        Ok(PySurvey {
            uid: found.status.st_uid,
            mode: found.status.st_mode,
            inode: found.status.st_ino,
            modified: found.modified,
            changed: found.status.st_ctime as f64 + found.status.st_ctime_nsec as f64 / 1e9,
            bound: found.bound,
            bytes: found.bytes,
            obstacle: found.obstacle.as_ref().map(cause),
            precious: found.precious.as_deref().map(text),
            files: found.files.iter().map(raw).collect(),
        })
    })
}

#[pyfunction]
pub fn remove(py: Python, path: OsString, inode: Option<u64>, seconds: f64) -> PyResult<()> {
    py.detach(|| files::remove(path.as_bytes(), inode, Instant::now() + duration(seconds))).map_err(os_error)
}

/// Whether the dynamic loader finds a library. It is unloaded again, and none of its functions is called.
#[pyfunction]
pub fn has_library(py: Python, name: CString) -> bool {
    py.detach(|| {
        // SAFETY: the name is a C string, and the handle is closed once and never used.
        unsafe {
            let library = libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_LOCAL);
            if !library.is_null() {
                libc::dlclose(library);
            }
            !library.is_null()
        }
    })
}

type Holders = (Vec<(usize, PyProcess)>, Vec<PyProcess>);

#[pyfunction]
#[pyo3(signature = (paths, *, mappings, uid = None, pids = None))]
pub fn holders(
    py: Python,
    paths: Vec<(OsString, Vec<RawId>)>,
    mappings: bool,
    uid: Option<u32>,
    pids: Option<Vec<Pid>>,
) -> PyResult<Holders> {
    let id = |&(device, inode): &RawId| {
        if inode == 0 { FileId::Device(device) } else { FileId::Inode { device, inode } }
    };
    let among = pids.map(Among::These).or(uid.map(Among::User)).unwrap_or(Among::All);
    let found = py.detach(|| {
        let mut wanted = Wanted::default();
        for (place, (path, files)) in paths.iter().enumerate() {
            wanted.insert(place, path.as_bytes(), &files.iter().map(id).collect::<Vec<_>>());
        }
        crate::files::holders::holders(&among, wanted, mappings)
    })?;
    Ok((
        found.held.into_iter().map(|(place, process)| (place, process.into())).collect(),
        wrap(found.unreadable),
    ))
}
