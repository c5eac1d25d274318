//! Patterns, and the calls that find processes or ask many at once.

use super::process::{PyProcess, unwrap, wrap};
use super::{all_bytes, text};
use crate::error::Error;
use crate::proc::pattern::Patterns;
use crate::proc::procfs::{Dir, Pid};
use crate::proc::scan::{Among, Filter, Seen, select};
use pyo3::prelude::*;
use std::ffi::OsString;

#[pyclass(frozen, name = "Patterns", module = "reaper._native")]
pub struct PyPatterns(pub Patterns);

#[pymethods]
impl PyPatterns {
    #[new]
    fn new(py: Python, patterns: Vec<OsString>) -> PyResult<Self> {
        Ok(Self(py.detach(|| Patterns::new(&all_bytes(patterns)))?))
    }

    fn matching(&self, process: &Bound<PyProcess>) -> PyResult<Vec<usize>> {
        let cmdline = if self.0.is_empty() { None } else { PyProcess::raw_cmdline(process)? };
        Ok(self.0.matching(&process.get().process.comm, cmdline.unwrap_or_default()))
    }

    fn matching_comm(&self, process: &PyProcess) -> Vec<usize> {
        self.0.matching(&process.process.comm, b"")
    }
}

#[pyclass(name = "Seen", module = "reaper._native")]
pub struct PySeen(Seen);

#[pymethods]
impl PySeen {
    #[new]
    fn new() -> Self {
        Self(Seen::default())
    }
}

#[pyfunction]
#[pyo3(signature = (patterns = Vec::new(), uid = None, seen = None))]
pub fn scan(
    py: Python,
    patterns: Vec<Bound<PyPatterns>>,
    uid: Option<u32>,
    seen: Option<&mut PySeen>,
) -> PyResult<Vec<PyProcess>> {
    let patterns = Patterns::any_of(patterns.iter().map(|each| &each.get().0));
    let (among, seen) = (uid.map_or(Among::All, Among::User), seen.map(|seen| &mut seen.0));
    let found = py.detach(|| crate::proc::scan::scan(&patterns, &among, seen))?;
    Ok(found
        .into_iter()
        .map(|found| PyProcess { process: found.process, cmdline: found.cmdline.into() })
        .collect())
}

#[pyfunction]
pub fn in_group(py: Python, pgid: Pid) -> PyResult<Vec<PyProcess>> {
    Ok(wrap(py.detach(|| select(Filter::Group(pgid)))?))
}

#[pyfunction]
pub fn in_session(py: Python, sid: Pid) -> PyResult<Vec<PyProcess>> {
    Ok(wrap(py.detach(|| select(Filter::Session(sid)))?))
}

#[pyfunction]
pub fn marked(py: Python) -> PyResult<Vec<PyProcess>> {
    Ok(wrap(py.detach(|| select(Filter::Marked))?))
}

#[pyfunction]
pub fn descendants(py: Python, root: &PyProcess) -> PyResult<Vec<PyProcess>> {
    Ok(wrap(py.detach(|| crate::job::descendants(root.process.clone()))?))
}

#[pyfunction]
pub fn lineage(py: Python) -> PyResult<Vec<PyProcess>> {
    Ok(wrap(py.detach(|| crate::proc::process::lineage(&Dir::checked_proc()?))?))
}

#[pyfunction]
pub fn load_cmdlines(py: Python, mut processes: Vec<Bound<PyProcess>>) -> PyResult<()> {
    processes.retain(|process| process.get().cmdline.get().is_none());
    if !processes.is_empty() {
        let wanted = unwrap(&processes);
        // Where no thread can be had, a command line counts as unreadable, so that a ladder still runs.
        let lines = match py.detach(|| crate::proc::scan::cmdlines(wanted)) {
            Err(Error::Node(_)) => Default::default(),
            lines => lines?,
        };
        for process in processes.iter().map(Bound::get) {
            let _ = process.cmdline.set(lines.get(&process.process.identity()).cloned());
        }
    }
    Ok(())
}

#[pyfunction]
pub fn contents(py: Python, processes: Vec<Bound<PyProcess>>, file: &str) -> PyResult<Vec<OsString>> {
    let processes = unwrap(&processes);
    Ok(py
        .detach(|| crate::proc::scan::contents(&processes, file))?
        .iter()
        .map(|content| text(content))
        .collect())
}

type Values = Vec<Option<OsString>>;

#[pyfunction]
pub fn variables(
    py: Python,
    processes: Vec<Bound<PyProcess>>,
    names: Vec<OsString>,
) -> PyResult<Vec<Option<Values>>> {
    let processes = unwrap(&processes);
    let found = py.detach(|| crate::proc::environ::variables(processes.clone(), all_bytes(names)))?;
    let decode = |values: &crate::proc::environ::Values| {
        values.iter().map(|value| value.as_deref().map(text)).collect()
    };
    Ok(processes.iter().map(|process| found.get(&process.identity()).map(decode)).collect())
}
