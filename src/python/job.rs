//! The members of a job.

use super::process::{PyProcess, wrap};
use super::{all_bytes, duration, text};
use crate::error::Result;
use crate::job::{Along, Fate, Group, Job, Judged, Ladder, Order, Origin, Role, Scope, Sender, Turn, Whom};
use crate::proc::process::Process;
use crate::proc::procfs::{Dir, Pid};
use pyo3::prelude::*;
use std::ffi::OsString;

#[pyclass(frozen, name = "Member", module = "reaper._native")]
pub struct PyMember {
    process: Process,
    #[pyo3(get)]
    role: Role,
    #[pyo3(get)]
    fate: Fate,
    #[pyo3(get)]
    alive: bool,
    #[pyo3(get)]
    status: Option<i32>,
    #[pyo3(get)]
    mark: Option<u64>,
    #[pyo3(get)]
    waits_for: Option<Pid>,
    #[pyo3(get)]
    interrupted: bool,
    #[pyo3(get)]
    catches: bool,
}

#[pymethods]
impl PyMember {
    #[getter]
    fn process(&self) -> PyProcess {
        self.process.clone().into()
    }

    #[getter]
    fn pid(&self) -> Pid {
        self.process.pid
    }

    #[getter]
    fn comm(&self) -> OsString {
        text(&self.process.comm)
    }
}

#[pyclass(name = "JobCore", module = "reaper._native")]
pub struct PyJob(Job);

#[pymethods]
impl PyJob {
    #[new]
    fn new(py: Python, notable: Option<Vec<OsString>>) -> PyResult<Self> {
        let judged = notable.map_or(Judged::All, |names| Judged::Notable(all_bytes(names)));
        Ok(Self(py.detach(|| Job::new(judged))?))
    }

    fn add(&mut self, process: &PyProcess, role: Role, origin: Origin) -> PyResult<()> {
        Ok(self.0.add(process.process.clone(), role, origin)?)
    }

    fn exclude(&mut self, process: &PyProcess, along: Along) -> PyResult<()> {
        Ok(self.0.exclude(process.process.clone(), along)?)
    }

    fn claim_mark(&mut self, mark: u64, uid: Option<u32>) {
        self.0.claim_mark(mark, uid);
    }

    fn claim_group(&mut self, pgid: Pid) {
        self.0.claim_group(pgid);
    }

    fn search(&mut self, scope: Scope) {
        self.0.search(scope);
    }

    fn rescan(&mut self) {
        self.0.rescan();
    }

    fn explore(&mut self, py: Python) -> PyResult<(Vec<PyProcess>, Vec<u64>)> {
        Ok((wrap(py.detach(|| self.0.explore())?), self.0.take_new_marks()))
    }

    fn includes(&self, identity: (Pid, u64)) -> bool {
        self.0.includes(identity.0, identity.1)
    }

    fn members(&mut self, py: Python) -> PyResult<Vec<PyMember>> {
        py.detach(|| -> Result<()> { self.0.check_all(&Dir::proc()?) })?;
        let members = self.0.members.iter().filter(|member| member.fate != Fate::Ignored);
        Ok(members
            .map(|it| PyMember {
                process: it.process.clone(),
                role: it.role,
                fate: it.fate,
                alive: it.alive,
                status: it.status,
                mark: it.mark,
                interrupted: it.standing.gets_interrupt,
                catches: it.standing.catches,
                waits_for: if let Turn::After(at) = it.standing.turn {
                    Some(self.0.members[at].process.pid)
                } else {
                    None
                },
            })
            .collect())
    }

    fn __len__(&self) -> usize {
        self.0.members.len()
    }

    #[getter]
    fn hidden(&self) -> Vec<Pid> {
        self.0.hidden()
    }

    #[getter]
    fn settled(&self) -> bool {
        self.0.settled()
    }

    #[getter]
    fn stop_in_charge(&self) -> bool {
        self.0.stop_in_charge()
    }

    fn begin(&mut self, id: u32, sender: Sender, signal: i32, order: Order, patience: f64) -> PyResult<()> {
        Ok(self.0.begin(Ladder::new(id, sender, signal, order, duration(patience)))?)
    }

    fn possible_wrappers(&mut self) -> Vec<PyProcess> {
        wrap(self.0.possible_wrappers())
    }

    fn signal(&mut self, py: Python, whom: Whom) -> PyResult<Vec<PyProcess>> {
        Ok(wrap(py.detach(|| self.0.signal(whom))?))
    }

    fn freeze(&mut self, py: Python) -> PyResult<bool> {
        Ok(py.detach(|| self.0.freeze())?)
    }

    fn kill(&mut self, py: Python, group: Group, time_left: f64) -> PyResult<()> {
        Ok(py.detach(|| self.0.kill(group, duration(time_left)))?)
    }

    fn wait(&mut self, py: Python, group: Group, slice: f64) -> PyResult<bool> {
        Ok(py.detach(|| self.0.wait(group, duration(slice)))?)
    }

    fn end(&mut self, py: Python) -> PyResult<()> {
        Ok(py.detach(|| self.0.end())?)
    }
}
