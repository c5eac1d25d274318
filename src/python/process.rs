//! The `Process` class.

use super::scan::load_cmdlines;
use super::text;
use crate::error::Result;
use crate::proc::pattern::arguments;
use crate::proc::process::{Process, is_hidden};
use crate::proc::procfs::{Dir, LARGEST_PID, Pid};
use crate::proc::scan::Cmdline;
use pyo3::exceptions::{PyPermissionError, PyProcessLookupError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyInt, PyTuple};
use std::ffi::OsString;
use std::sync::OnceLock;

/// A snapshot of a process, and its identity: a stale one never stands for a stranger on its pid.
#[pyclass(frozen, name = "Process", module = "reaper")]
pub struct PyProcess {
    pub process: Process,
    /// Read on first use; `None` if the read blocked.
    pub cmdline: OnceLock<Option<Cmdline>>,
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
    pub fn raw_cmdline<'a>(this: &'a Bound<Self>) -> PyResult<Option<&'a [u8]>> {
        if this.get().cmdline.get().is_none() {
            load_cmdlines(this.py(), vec![this.clone()])?;
        }
        Ok(this.get().cmdline.get().and_then(Option::as_deref))
    }

    pub fn ask<T: Send>(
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
        let Some(pid) = pid.extract().ok().filter(|pid| (1..=LARGEST_PID).contains(pid)) else {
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
        self.process.start_time()
    }

    #[getter]
    fn rss(&self) -> u64 {
        self.process.rss_pages * rustix::param::page_size() as u64
    }

    fn is_alive(&self, py: Python) -> PyResult<bool> {
        self.ask(py, |proc, process| process.is_alive(proc))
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
