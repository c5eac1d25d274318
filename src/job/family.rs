//! Who a process's children are.

use crate::error::Result;
use crate::proc::process::{Process, own_pid};
use crate::proc::procfs::{Dir, Pid, pids};
use foldhash::HashMap;

#[derive(Default)]
pub enum Family {
    /// Each thread has a `children` file. It may skip an entry when an earlier one is collected during
    /// the read, so whoever finds that a listed child has gone must list again.
    #[default]
    Files,
    /// The kernel was built without those files, so the whole node is read.
    Table(HashMap<Pid, Vec<Pid>>),
}

impl Family {
    pub fn new(proc: &Dir) -> Self {
        match proc.status(format!("self/task/{}/children", own_pid())) {
            Some(_) => Self::Files,
            None => Self::Table(HashMap::default()),
        }
    }

    pub fn refresh(&mut self, proc: &Dir) -> Result<()> {
        if let Self::Table(children) = self {
            children.clear();
            for pid in proc.numbers(".")?.unwrap_or_default() {
                if let Some(process) = Process::read(proc, pid)? {
                    children.entry(process.ppid).or_default().push(pid);
                }
            }
        }
        Ok(())
    }

    /// The children of the process pinned by `dir`, or `None` if it has been collected.
    pub fn children(&self, parent: &Process, dir: &Dir) -> Result<Option<Vec<Pid>>> {
        match self {
            Self::Files => read_children(parent, dir),
            Self::Table(children) => {
                Ok(dir.status(c"stat").map(|_| children.get(&parent.pid).cloned().unwrap_or_default()))
            }
        }
    }
}

/// Reads the `children` file of each thread.
pub fn read_children(parent: &Process, dir: &Dir) -> Result<Option<Vec<Pid>>> {
    let threads =
        if parent.threads > 1 { dir.numbers("task")?.unwrap_or_default() } else { vec![parent.pid] };
    let mut children = None;
    // An exiting thread hands its children to the main thread, which is therefore read last.
    for &tid in threads.iter().rev() {
        if let Some(text) = dir.read_records(format!("task/{tid}/children"))? {
            children.get_or_insert_with(Vec::new).extend(pids(&text));
        }
    }
    Ok(children)
}

/// The children of a process, zombies included.
pub fn children(proc: &Dir, parent: &Process) -> Result<Vec<Process>> {
    let Some((parent, dir)) = parent.repin(proc)? else { return Ok(Vec::new()) };
    let mut family = Family::new(proc);
    family.refresh(proc)?;
    let mut children = Vec::new();
    for pid in family.children(&parent, &dir)?.unwrap_or_default() {
        children.extend(Process::read(proc, pid)?.filter(|child| child.ppid == parent.pid));
    }
    Ok(children)
}
