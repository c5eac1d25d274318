//! Where orphans can be. Only an ancestor can adopt one, so they are children of the roots' ancestors.

use super::family::read_children;
use crate::error::Result;
use crate::proc::process::Process;
use crate::proc::procfs::{Dir, Pid};
use foldhash::HashMap;

#[derive(Default)]
pub struct Adopters {
    by_pid: HashMap<Pid, Process>,
    /// `/proc` hides some of them.
    pub incomplete: bool,
}

impl Adopters {
    pub fn add(&mut self, process: Process) {
        self.by_pid.insert(process.pid, process);
    }

    pub fn add_ancestors_of(&mut self, proc: &Dir, process: &Process) -> Result<()> {
        let mut child = process.clone();
        while child.pid != 1 && !self.includes(proc, child.ppid)? {
            let Some(parent) = child.parent(proc)? else {
                self.incomplete = true;
                break;
            };
            self.add(parent.clone());
            child = parent;
        }
        Ok(())
    }

    pub fn includes(&self, proc: &Dir, pid: Pid) -> Result<bool> {
        self.by_pid.get(&pid).map_or(Ok(false), |known| known.holds_pid(proc))
    }

    pub fn children(&self, proc: &Dir) -> Result<Vec<Pid>> {
        let mut pids = Vec::new();
        for adopter in self.by_pid.values() {
            if let Some((adopter, dir)) = adopter.repin(proc)? {
                pids.extend(read_children(&adopter, &dir)?.unwrap_or_default());
            }
        }
        Ok(pids)
    }
}
