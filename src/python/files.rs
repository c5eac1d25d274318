//! Files: what lies under a path, who holds it, and its removal.

use super::process::{PyProcess, wrap};
use super::{cause, duration, os_error, text};
use crate::files::holders::{FileId, Use, Wanted};
use crate::files::{self, Extent, Folder, Survey};
use crate::proc::procfs::Pid;
use crate::proc::scan::Among;
use crate::workers::threads::within;
use pyo3::exceptions::PyTimeoutError;
use pyo3::prelude::*;
use std::ffi::{CStr, CString, OsString};
use std::io::ErrorKind;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Instant;

pub const NO_ANSWER: &str = "its file system did not finish in time";

/// A device's inode is given as 0.
type RawId = (u64, u64);

/// The fields of `Facts` in python/reaper/_sweep/files.py.
type Facts = (u32, f64, f64, u8, Option<String>, Vec<(OsString, u32, RawId)>);

fn facts(found: Survey) -> Facts {
    let raw = |file| match file {
        FileId::Inode { device, inode } => (device, inode),
        FileId::Device(number) => (number, 0),
    };
    let changed = found.status.st_ctime as f64 + found.status.st_ctime_nsec as f64 / 1e9;
    let entries = found.entries.into_iter().map(|(name, mode, id)| (text(name.to_bytes()), mode, raw(id)));
    (
        found.status.st_uid,
        found.modified,
        changed,
        found.usage as u8,
        found.obstacle.as_ref().map(cause),
        entries.collect(),
    )
}

/// Does `work` on each of a folder's entries, on a thread that can be left behind and that takes no signal.
/// An entry that has gone gives neither a result nor an obstacle.
fn for_each_entry<T: Send + Sync + 'static, R: Send + 'static>(
    py: Python,
    folder: OsString,
    entries: Vec<(OsString, T)>,
    seconds: f64,
    work: impl Fn(&Folder, &CStr, &T, Instant) -> std::io::Result<R> + Send + Sync + 'static,
) -> PyResult<Vec<(Option<R>, Option<String>)>> {
    let deadline = Instant::now() + duration(seconds);
    let all = move || {
        let folder = Folder::open(folder.as_bytes())?;
        let one = |(name, given): &(OsString, T)| match CString::new(name.as_bytes())
            .map_err(Into::into)
            .and_then(|name| work(&folder, &name, given, deadline))
        {
            Ok(result) => (Some(result), None),
            Err(error) if error.kind() == ErrorKind::NotFound => (None, None),
            Err(error) if error.kind() == ErrorKind::TimedOut => (None, Some(NO_ANSWER.into())),
            Err(error) => (None, Some(cause(&error))),
        };
        Ok(entries.iter().map(one).collect())
    };
    let answer = py.detach(|| within(duration(seconds + 0.1), all));
    answer.unwrap_or(Err(rustix::io::Errno::TIMEDOUT.into())).map_err(os_error)
}

#[pyfunction]
pub fn survey(
    py: Python,
    folder: OsString,
    names: Vec<OsString>,
    seconds: f64,
) -> PyResult<Vec<(Option<Facts>, Option<String>)>> {
    let entries = names.into_iter().map(|name| (name, ())).collect();
    for_each_entry(py, folder, entries, seconds, |folder, name, (), deadline| {
        files::survey(folder, name, deadline).map(facts)
    })
}

#[pyfunction]
pub fn remove(
    py: Python,
    folder: OsString,
    inodes: Vec<(OsString, u64)>,
    extent: Extent,
    seconds: f64,
) -> PyResult<Vec<Option<String>>> {
    let work = move |folder: &Folder, name: &CStr, &inode: &u64, deadline| {
        files::remove(folder, name, inode, extent, deadline)
    };
    Ok(for_each_entry(py, folder, inodes, seconds, work)?.into_iter().map(|(_, obstacle)| obstacle).collect())
}

#[pyfunction]
pub fn exists_within(py: Python, path: OsString, seconds: f64) -> PyResult<bool> {
    let name = path.to_string_lossy().into_owned();
    let found = py.detach(|| within(duration(seconds), move || rustix::fs::stat(&path).is_ok()));
    found.ok_or_else(|| PyTimeoutError::new_err(format!("the file system of {name} did not answer in time")))
}

#[pyfunction]
pub fn identify(py: Python, path: OsString) -> PyResult<((u64, u64, u64), f64)> {
    let path = CString::new(path.as_bytes())?;
    let found = py.detach(|| files::identify(&path)).map_err(os_error)?;
    Ok(((found.device, found.inode, found.generation), found.born))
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

type Holders = (Vec<(usize, PyProcess)>, Vec<PyProcess>, Vec<PyProcess>);

#[pyfunction]
#[pyo3(signature = (paths, how, *, uid = None, pids = None))]
pub fn holders(
    py: Python,
    paths: Vec<(OsString, Vec<RawId>)>,
    how: Use,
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
        crate::files::holders::holders(&among, wanted, how)
    })?;
    Ok((
        found.held.into_iter().map(|(place, process)| (place, process.into())).collect(),
        wrap(found.unreadable),
        wrap(found.stuck),
    ))
}

#[pyfunction]
pub fn is_local(py: Python, path: PathBuf) -> PyResult<bool> {
    Ok(py.detach(|| std::fs::File::open(path).map(|file| files::is_local(file.as_fd())))?)
}
