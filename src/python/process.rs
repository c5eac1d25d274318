//! Processes, patterns, and the calls that find them.

use super::{all_bytes, duration, text};
use crate::error::{Error, Result};
use crate::limits::{Slot, UNLIMITED, mark_of};
use crate::pattern::{Patterns, arguments};
use crate::process::{Process, is_hidden, ticks_now};
use crate::procfs::{Dir, Pid};
use crate::scan::Filter;
use crate::tree::Streams;
use pyo3::exceptions::{PyPermissionError, PyProcessLookupError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyInt, PyTuple};
use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::sync::OnceLock;
use std::time::{Instant, SystemTime};

/// The kernel's PID_MAX_LIMIT.
const MOST_PIDS: Pid = 1 << 22;

/// A snapshot of a process, and its identity: a stale one never stands for a stranger on its pid.
#[pyclass(frozen, name = "Process", module = "reaper")]
pub struct PyProcess {
    pub process: Process,
    /// Read on first use; `None` if the read blocked.
    cmdline: OnceLock<Option<Vec<u8>>>,
}

impl From<Process> for PyProcess {
    fn from(process: Process) -> Self {
        Self { process, cmdline: OnceLock::new() }
    }
}

pub fn wrap(processes: Vec<Process>) -> Vec<PyProcess> {
    processes.into_iter().map(PyProcess::from).collect()
}

pub fn unwrap(processes: &[Bound<PyProcess>]) -> Vec<Process> {
    processes.iter().map(|process| process.get().process.clone()).collect()
}

impl PyProcess {
    fn raw_cmdline<'a>(this: &'a Bound<Self>) -> PyResult<Option<&'a [u8]>> {
        load_cmdlines(this.py(), vec![this.clone()])?;
        Ok(this.get().cmdline.get().and_then(Option::as_deref))
    }

    fn ask<T: Send>(
        &self,
        py: Python,
        question: impl FnOnce(&Dir, &Process) -> Result<T> + Send,
    ) -> PyResult<T> {
        Ok(py.detach(|| question(&Dir::proc()?, &self.process))?)
    }
}

#[pymethods]
impl PyProcess {
    #[new]
    fn new(pid: &Bound<PyAny>) -> PyResult<Self> {
        if pid.is_instance_of::<PyBool>() || !pid.is_instance_of::<PyInt>() {
            return Err(PyTypeError::new_err(format!("a pid is an int, not {}", pid.repr()?)));
        }
        let Some(pid) = pid.extract().ok().filter(|pid| (1..=MOST_PIDS).contains(pid)) else {
            return Err(PyValueError::new_err(format!("{pid} is not a pid")));
        };
        let proc = Dir::checked_proc()?;
        match Process::read(&proc, pid)? {
            Some(process) if process.is_process => Ok(process.into()),
            Some(_) => Err(PyValueError::new_err(format!("{pid} is the id of a thread, not of a process"))),
            None if is_hidden(&proc, pid) => Err(PyPermissionError::new_err((
                libc::EPERM,
                format!("no permission: /proc hides process {pid}"),
            ))),
            None => Err(PyProcessLookupError::new_err((libc::ESRCH, format!("there is no process {pid}")))),
        }
    }

    #[getter]
    fn pid(&self) -> Pid {
        self.process.pid
    }

    #[getter]
    fn ppid(&self) -> Pid {
        self.process.ppid
    }

    #[getter]
    fn pgid(&self) -> Pid {
        self.process.pgid
    }

    #[getter]
    fn sid(&self) -> Pid {
        self.process.sid
    }

    #[getter]
    fn uid(&self) -> u32 {
        self.process.uid
    }

    #[getter]
    fn state(&self) -> char {
        self.process.state.into()
    }

    #[getter]
    fn comm(&self) -> OsString {
        text(&self.process.comm)
    }

    #[getter]
    fn cmdline<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(this.py(), arguments(Self::raw_cmdline(this)?.unwrap_or_default()).into_iter().map(text))
    }

    #[getter]
    fn start_time(&self) -> f64 {
        let since_boot = rustix::time::clock_gettime(rustix::time::ClockId::Boottime);
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
        let boot = now - since_boot.tv_sec as f64 - since_boot.tv_nsec as f64 / 1e9;
        ((boot + self.process.start as f64 / rustix::param::clock_ticks_per_second() as f64) * 100.0).round()
            / 100.0
    }

    #[getter]
    fn rss(&self) -> u64 {
        self.process.rss_pages * rustix::param::page_size() as u64
    }

    #[getter]
    fn _age(&self) -> f64 {
        ticks_now().saturating_sub(self.process.start) as f64 / rustix::param::clock_ticks_per_second() as f64
    }

    #[getter]
    fn _identity(&self) -> (Pid, u64) {
        self.process.identity()
    }

    #[getter]
    fn _kernel_thread(&self) -> bool {
        self.process.kernel_thread
    }

    #[getter]
    fn _wedged(this: &Bound<Self>) -> PyResult<bool> {
        Ok(Self::raw_cmdline(this)?.is_none())
    }

    fn _handles(&self, signal: i32) -> bool {
        self.process.handles(signal)
    }

    fn is_alive(&self, py: Python) -> PyResult<bool> {
        self.ask(py, |proc, process| process.is_alive(proc))
    }

    fn _wait(&self, py: Python, seconds: f64) -> PyResult<bool> {
        self.ask(py, |proc, process| {
            crate::handle::wait_for(proc, process, Instant::now() + duration(seconds))
        })
    }

    fn _parent(&self, py: Python) -> PyResult<Option<Self>> {
        Ok(self.ask(py, |proc, process| process.parent(proc))?.map(Self::from))
    }

    fn _exe(&self, py: Python) -> PyResult<Option<OsString>> {
        self.ask(py, |proc, process| {
            Ok(process.living_dir(proc)?.and_then(|dir| dir.link(c"exe")).map(|exe| text(&exe)))
        })
    }

    fn _read(&self, py: Python, file: &str) -> PyResult<OsString> {
        self.ask(py, |proc, process| {
            let Some((_, dir)) = process.repin(proc)? else { return Ok(OsString::new()) };
            Ok(text(&dir.read_records(file)?.unwrap_or_default()))
        })
    }

    fn _streams(&self, py: Python) -> PyResult<(Option<OsString>, Vec<OsString>)> {
        let Streams { stdin, outputs } = self.ask(py, Streams::of)?;
        Ok((stdin.map(|stdin| text(&stdin)), outputs.iter().flatten().map(|output| text(output)).collect()))
    }

    fn _descriptors(&self, py: Python) -> PyResult<HashMap<i32, OsString>> {
        self.ask(py, |proc, process| {
            let Some(dir) = process.living_dir(proc)? else { return Ok(HashMap::new()) };
            let numbers = dir.numbers("fd")?.unwrap_or_default();
            Ok(numbers
                .into_iter()
                .filter_map(|fd| Some((fd, text(&dir.link(format!("fd/{fd}"))?))))
                .collect())
        })
    }

    fn _mark(&self, py: Python) -> PyResult<Option<u64>> {
        self.ask(py, |proc, process| {
            let mark = mark_of(proc, process.pid)?;
            Ok(if mark.is_some() && process.holds_pid(proc)? { mark } else { None })
        })
    }

    fn _set_mark(&self, py: Python, mark: Option<u64>) -> PyResult<bool> {
        self.ask(py, |proc, process| Slot::Mark.set(proc, process, mark.unwrap_or(UNLIMITED)))
    }

    fn __eq__(&self, other: &Self) -> bool {
        self.process.is(&other.process)
    }

    fn __hash__(&self) -> u64 {
        self.process.start << 22 | self.process.pid as u64
    }

    fn __repr__(&self, py: Python) -> PyResult<String> {
        Ok(format!("Process(pid={}, comm={})", self.process.pid, self.comm().into_pyobject(py)?.repr()?))
    }
}

#[pyclass(frozen, name = "Patterns", module = "reaper._native")]
pub struct PyPatterns(pub Patterns);

#[pymethods]
impl PyPatterns {
    #[new]
    fn new(py: Python, patterns: Vec<OsString>) -> PyResult<Self> {
        Ok(Self(py.detach(|| Patterns::new(&all_bytes(patterns)))?))
    }

    #[pyo3(signature = (process, comm_only = false))]
    fn matching(&self, process: &Bound<PyProcess>, comm_only: bool) -> PyResult<Vec<usize>> {
        let cmdline = if comm_only || self.0.is_empty() { None } else { PyProcess::raw_cmdline(process)? };
        Ok(self.0.matching(&process.get().process.comm, cmdline.unwrap_or_default()))
    }
}

#[pyfunction]
#[pyo3(signature = (patterns, uid = None))]
pub fn scan(py: Python, patterns: &PyPatterns, uid: Option<u32>) -> PyResult<Vec<PyProcess>> {
    let found = py.detach(|| crate::scan::scan(&patterns.0, uid))?;
    Ok(found
        .into_iter()
        .map(|found| PyProcess { process: found.process, cmdline: found.cmdline.into() })
        .collect())
}

#[pyfunction]
#[pyo3(signature = (*, group = None, session = None))]
pub fn select(py: Python, group: Option<Pid>, session: Option<Pid>) -> PyResult<Vec<PyProcess>> {
    let filter = group.map(Filter::Group).or(session.map(Filter::Session)).unwrap_or(Filter::Marked);
    Ok(wrap(py.detach(|| crate::scan::select(filter))?))
}

#[pyfunction]
pub fn descendants(py: Python, root: &PyProcess) -> PyResult<Vec<PyProcess>> {
    Ok(wrap(py.detach(|| crate::tree::descendants(root.process.clone()))?))
}

#[pyfunction]
pub fn lineage(py: Python) -> PyResult<Vec<PyProcess>> {
    Ok(wrap(py.detach(|| crate::process::lineage(&Dir::checked_proc()?))?))
}

#[pyfunction]
pub fn load_cmdlines(py: Python, mut processes: Vec<Bound<PyProcess>>) -> PyResult<()> {
    processes.retain(|process| process.get().cmdline.get().is_none());
    if !processes.is_empty() {
        let wanted = unwrap(&processes);
        // Where no thread can be had, a command line counts as unreadable, so that a ladder still runs.
        let lines = match py.detach(|| crate::scan::cmdlines(wanted)) {
            Err(Error::Node(_)) => Default::default(),
            lines => lines?,
        };
        for process in processes.iter().map(Bound::get) {
            let _ = process.cmdline.set(lines.get(&process.process.identity()).cloned());
        }
    }
    Ok(())
}

type Values = Vec<Option<OsString>>;

#[pyfunction]
pub fn variables(
    py: Python,
    processes: Vec<Bound<PyProcess>>,
    names: Vec<OsString>,
) -> PyResult<Vec<Option<Values>>> {
    let processes = unwrap(&processes);
    let found = py.detach(|| crate::environ::variables(processes.clone(), all_bytes(names)))?;
    let decode =
        |values: &crate::environ::Values| values.iter().map(|value| value.as_deref().map(text)).collect();
    Ok(processes.iter().map(|process| found.get(&process.identity()).map(decode)).collect())
}

#[pyfunction]
pub fn recover_number(py: Python, processes: Vec<Bound<PyProcess>>, name: OsString) -> PyResult<Values> {
    let processes = unwrap(&processes);
    let found = py.detach(|| crate::environ::recover_number(processes.clone(), name.as_bytes()))?;
    Ok(processes.iter().map(|process| found.get(&process.identity()).map(|value| text(value))).collect())
}
