//! What the package itself asks of a process. These are functions, to keep them off the public class.

use super::process::PyProcess;
use super::{duration, text};
use crate::job::Streams;
use crate::proc::limits::{Slot, Tag, UNLIMITED, mark_on};
use crate::proc::procfs::Pid;
use pyo3::prelude::*;
use std::collections::HashMap;
use std::ffi::OsString;
use std::time::Instant;

#[pyfunction]
pub fn identity_of(process: &PyProcess) -> (Pid, u64) {
    process.process.identity()
}

#[pyfunction]
pub fn age_of(process: &PyProcess) -> f64 {
    process.process.age()
}

#[pyfunction]
pub fn status_of(process: &PyProcess) -> Option<i32> {
    process.process.status()
}

#[pyfunction]
pub fn is_kernel_thread(process: &PyProcess) -> bool {
    process.process.kernel_thread
}

#[pyfunction]
pub fn is_in_foreground(process: &PyProcess) -> bool {
    process.process.in_foreground
}

#[pyfunction]
pub fn is_wedged(process: &Bound<PyProcess>) -> PyResult<bool> {
    Ok(PyProcess::raw_cmdline(process)?.is_none())
}

#[pyfunction]
pub fn handles(process: &PyProcess, signal: i32) -> bool {
    process.process.handles(signal)
}

#[pyfunction]
pub fn ignores(process: &PyProcess, signal: i32) -> bool {
    process.process.ignores(signal)
}

#[pyfunction]
pub fn wait_for(py: Python, process: &PyProcess, seconds: f64) -> PyResult<bool> {
    process.ask(py, |proc, it| crate::proc::handle::wait_for(proc, it, Instant::now() + duration(seconds)))
}

#[pyfunction]
pub fn send(py: Python, process: &PyProcess, signal: i32) -> PyResult<()> {
    process.ask(py, |proc, it| crate::proc::handle::send(proc, it, signal).map(drop))
}

#[pyfunction]
pub fn parent_of(py: Python, process: &PyProcess) -> PyResult<Option<PyProcess>> {
    Ok(process.ask(py, |proc, it| it.parent(proc))?.map(PyProcess::from))
}

#[pyfunction]
pub fn children_of(py: Python, process: &PyProcess) -> PyResult<Vec<PyProcess>> {
    Ok(super::process::wrap(process.ask(py, crate::job::children)?))
}

#[pyfunction]
pub fn exe_of(py: Python, process: &PyProcess) -> PyResult<Option<OsString>> {
    process
        .ask(py, |proc, it| Ok(it.living_dir(proc)?.and_then(|dir| dir.link(c"exe")).map(|exe| text(&exe))))
}

#[pyfunction]
pub fn streams_of(py: Python, process: &PyProcess) -> PyResult<(Option<OsString>, Vec<OsString>)> {
    let Streams { stdin, outputs, .. } = process.ask(py, Streams::of)?;
    Ok((stdin.map(|stdin| text(&stdin)), outputs.iter().flatten().map(|output| text(output)).collect()))
}

#[pyfunction]
pub fn descriptors_of(py: Python, process: &PyProcess) -> PyResult<HashMap<i32, OsString>> {
    let descriptors = process.ask(py, |proc, it| it.descriptors(proc))?;
    Ok(descriptors.into_iter().map(|(number, target)| (number, text(&target))).collect())
}

#[pyfunction]
pub fn mark_of(py: Python, process: &PyProcess) -> PyResult<Option<u64>> {
    process.ask(py, mark_on)
}

#[pyfunction]
pub fn set_mark(py: Python, process: &PyProcess, mark: Option<u64>) -> PyResult<bool> {
    process.ask(py, |proc, it| Slot::Mark.set(proc, it, mark.unwrap_or(UNLIMITED)))
}

#[pyfunction]
pub fn stop_tag_of(py: Python, process: &PyProcess) -> PyResult<Option<u32>> {
    Ok(process.ask(py, |proc, it| Tag::of(proc, it.pid))?.filter(|tag| tag.by_stop).map(|tag| tag.ladder))
}

#[pyfunction]
pub fn become_subreaper() -> bool {
    rustix::process::set_child_subreaper(Some(rustix::process::getpid())).is_ok()
}

#[pyfunction]
pub fn clear_tag(py: Python, process: &PyProcess) -> PyResult<bool> {
    process.ask(py, |proc, it| Slot::Tag.set(proc, it, UNLIMITED))
}
