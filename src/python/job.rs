//! The members of a job.

use super::process::{PyProcess, wrap};
use super::{all_bytes, duration, text};
use crate::job::{Fate, Judged, Role, Tree};
use crate::proc::limits::Tag;
use crate::proc::procfs::Pid;
use pyo3::prelude::*;
use std::ffi::OsString;

#[pyclass(frozen, eq, from_py_object, name = "Role", module = "reaper._native", rename_all = "UPPERCASE")]
#[derive(Clone, Copy, PartialEq)]
pub enum PyRole {
    Ordinary,
    Shell,
    Relay,
    Last,
}

#[pyclass(name = "Tree", module = "reaper._native")]
pub struct PyTree(Tree);

type Named = Vec<(Pid, OsString)>;

#[pymethods]
impl PyTree {
    #[new]
    fn new(py: Python, notable: Option<Vec<OsString>>, ladder: Option<u32>, hold: bool) -> PyResult<Self> {
        let judged = notable.map_or(Judged::All, |names| Judged::Notable(all_bytes(names)));
        let tag = ladder.map(|ladder| Tag { ladder, held: hold, receipt: None });
        Ok(Self(py.detach(|| Tree::new(judged, tag))?))
    }

    fn add(&mut self, process: &PyProcess, role: PyRole, root: bool) -> PyResult<()> {
        let role = match role {
            PyRole::Ordinary => Role::Ordinary,
            PyRole::Shell => Role::Shell,
            PyRole::Relay => Role::Relay,
            PyRole::Last => Role::Last,
        };
        Ok(self.0.add(process.process.clone(), role, root)?)
    }

    fn spare(&mut self, process: &PyProcess) {
        self.0.spare(process.process.clone());
    }

    fn shield(&mut self, process: &PyProcess) -> PyResult<()> {
        Ok(self.0.shield(process.process.clone())?)
    }

    fn add_mark(&mut self, mark: u64, uid: Option<u32>) {
        self.0.add_mark(mark, uid);
    }

    fn add_group(&mut self, pgid: Pid) {
        self.0.add_group(pgid);
    }

    fn look_around_caller(&mut self) {
        self.0.look_around_caller();
    }

    fn look_everywhere(&mut self) {
        self.0.look_everywhere();
    }

    fn rescan(&mut self) {
        self.0.rescan();
    }

    fn explore(&mut self, py: Python) -> PyResult<Vec<PyProcess>> {
        Ok(wrap(py.detach(|| self.0.explore())?))
    }

    fn take_new_marks(&mut self) -> Vec<u64> {
        self.0.take_new_marks()
    }

    fn includes(&self, identity: (Pid, u64)) -> bool {
        self.0.includes(identity.0, identity.1)
    }

    fn __len__(&self) -> usize {
        self.0.members.len()
    }

    #[getter]
    fn settled(&self) -> bool {
        self.0.settled()
    }

    #[getter]
    fn held(&self) -> bool {
        self.0.held
    }

    fn signal(&mut self, py: Python, signal: i32, leader_first: bool, drain: f64) -> PyResult<()> {
        Ok(py.detach(|| self.0.signal(signal, leader_first, duration(drain)))?)
    }

    fn freeze(&mut self, py: Python) -> PyResult<bool> {
        Ok(py.detach(|| self.0.freeze())?)
    }

    fn kill(&mut self, py: Python, last: bool, time_left: f64) -> PyResult<()> {
        Ok(py.detach(|| self.0.kill(last, duration(time_left)))?)
    }

    fn wait(&mut self, py: Python, last: bool, slice: f64) -> PyResult<bool> {
        Ok(py.detach(|| self.0.wait(last, duration(slice)))?)
    }

    fn untag(&mut self, py: Python) -> PyResult<()> {
        Ok(py.detach(|| self.0.untag())?)
    }

    fn living(&mut self, py: Python) -> PyResult<Vec<PyProcess>> {
        Ok(py.detach(|| {
            self.0.living().map(|members| members.iter().map(|m| m.process.clone().into()).collect())
        })?)
    }

    fn denied(&self) -> Vec<Pid> {
        self.0.members.iter().filter(|m| m.alive && m.fate == Fate::Denied).map(|m| m.process.pid).collect()
    }

    fn hidden(&self) -> Vec<Pid> {
        self.0.hidden()
    }

    fn ended(&self) -> (Named, Named, Named) {
        let with = |fates: &[Fate]| {
            let gone = self.0.members.iter().filter(|member| !member.alive && fates.contains(&member.fate));
            gone.map(|member| (member.process.pid, text(&member.process.comm))).collect()
        };
        (with(&[Fate::Untouched, Fate::Late, Fate::Denied]), with(&[Fate::Signalled]), with(&[Fate::Killed]))
    }
}
