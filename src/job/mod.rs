//! The members of a job, followed from the first look at them until the last has gone.
//!
//! Looking: `walk` finds members from their parents, and `orphans` finds those whose parents have died.
//! A process that may be special is handed to the caller, who adds it or spares it. Looking changes nothing.
//!
//! Stopping begins with `Job::begin`. From then on each look also `tags` the members, and `forks` sees to
//! the children that the tag came too late for. `order` says whose turn it is for the graceful signal,
//! `signal` sends it and SIGKILL, and `wait` waits.

mod adopters;
mod family;
mod forks;
mod observe;
mod order;
mod orphans;
mod signal;
mod streams;
mod tags;
mod ties;
mod wait;
mod walk;

pub use family::children;
pub use order::{Order, Turn};
pub use orphans::Scope;
pub use signal::Whom;
pub use streams::Streams;
pub use tags::{Ladder, Sender};

use crate::error::Result;
use crate::proc::process::{Process, lineage};
use crate::proc::procfs::{Dir, Pid};
use foldhash::{HashMap, HashSet};
use observe::Candidate;

/// What kind of program a member is. The caller tells them by name.
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(feature = "python", pyo3::pyclass(frozen, eq, from_py_object, rename_all = "UPPERCASE"))]
pub enum Role {
    Ordinary,
    Shell,
    /// At the signal it deletes its unfinished targets, which may be a checkpoint, and waits for its children.
    /// So it goes first. It gets INT for TERM, which it would pass on.
    Make,
    /// It passes a signal on to its children, and then kills them on a timer.
    Launcher,
    /// `reaper run`: a launcher, but one that kills nobody while `stop` is in charge.
    Supervisor,
    /// It has a handler, but nothing to save: it only serves its parent.
    Helper,
    /// Slurm's `srun`, which turns the signal into SIGKILL. The caller signals its step instead.
    Srun,
    /// It cleans up after the others, and so goes last. So do its descendants.
    Cleaner,
}

/// How a process came to be added.
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(feature = "python", pyo3::pyclass(frozen, eq, from_py_object, rename_all = "UPPERCASE"))]
pub enum Origin {
    /// The caller named it.
    Root,
    /// `explore` found it, and asked about it.
    Found,
}

/// Who is kept out of a job along with a process.
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(feature = "python", pyo3::pyclass(frozen, eq, from_py_object, rename_all = "UPPERCASE"))]
pub enum Along {
    Descendants,
    /// Their other children may still be members, and orphans are looked for among those.
    Ancestors,
}

/// The two parts of a job, which are stopped one after the other.
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(feature = "python", pyo3::pyclass(frozen, eq, from_py_object, rename_all = "UPPERCASE"))]
pub enum Group {
    Workers,
    Cleaners,
}

/// What the ladder has done to a member.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
#[cfg_attr(
    feature = "python",
    pyo3::pyclass(frozen, eq, hash, from_py_object, rename_all = "SCREAMING_SNAKE_CASE")
)]
pub enum Fate {
    Untouched,
    /// A member started it after getting the graceful signal, perhaps as part of a save.
    Late,
    Signalled,
    /// It has had the graceful signal from somebody else.
    SignalledElsewhere,
    Killed,
    /// It may not be signalled.
    Denied,
    /// It was dead when first seen, or was spared after all.
    Ignored,
}

pub struct Member {
    pub process: Process,
    pub role: Role,
    pub fate: Fate,
    /// As far as is known.
    pub alive: bool,
    /// As `waitpid` gives it, where it could be read before the member was collected.
    pub status: Option<i32>,
    pub mark: Option<u64>,
    origin: Origin,
    /// `None` until a ladder has seen it.
    tagging: Option<tags::Tagging>,
    old_forks: forks::OldForks,
    streams: Streams,
    pub standing: order::Standing,
}

impl Member {
    fn group(&self) -> Group {
        if self.role == Role::Cleaner { Group::Cleaners } else { Group::Workers }
    }

    /// Whether its children will carry a ladder's tag.
    fn is_tagged(&self) -> bool {
        self.tagging.is_some_and(|tagging| tagging.tagged)
    }
}

/// Which processes the caller wants to judge before they become members.
#[derive(Default)]
pub enum Judged {
    #[default]
    None,
    /// Those whose comm is one of these, those that are deaf to both INT and TERM, and doubtful orphans.
    Notable(Vec<Vec<u8>>),
    All,
}

#[derive(Default)]
pub struct Job {
    judged: Judged,
    /// It is no job: it only lists a subtree, which may hold the caller or start at PID 1.
    only_descends: bool,
    /// In the order in which they were found.
    pub members: Vec<Member>,
    /// The latest member to hold each pid.
    by_pid: HashMap<Pid, usize>,
    /// Never members, and nor is anything reached through them.
    spared: HashMap<Pid, Process>,
    /// Never members, though their children may be: the caller and its ancestors.
    outside: HashMap<Pid, Process>,
    /// Children that `/proc` hides.
    hidden: HashSet<Pid>,

    candidates: Vec<Candidate>,
    family: family::Family,
    claims: ties::Claims,
    adopters: adopters::Adopters,
    search: orphans::Search,
    ladder: Option<Ladder>,
}

impl Job {
    pub fn new(judged: Judged) -> Result<Self> {
        let proc = Dir::checked_proc()?;
        let outside = lineage(&proc)?.into_iter().map(|process| (process.pid, process)).collect();
        Ok(Self { judged, outside, family: family::Family::new(&proc), ..Self::default() })
    }

    /// Queues a process for the next `explore`. For one that is a member already, it changes the role.
    pub fn add(&mut self, process: Process, role: Role, origin: Origin) -> Result<()> {
        if let Some(at) = self.place_of(&process) {
            self.members[at].role = role;
            return Ok(());
        }
        if origin == Origin::Root {
            self.adopters.add_ancestors_of(&Dir::proc()?, &process)?;
        }
        self.candidates.push(Candidate::Added { process, role, origin });
        Ok(())
    }

    pub fn exclude(&mut self, process: Process, along: Along) -> Result<()> {
        if along == Along::Ancestors {
            for each in process.lineage(&Dir::proc()?)? {
                self.adopters.add(each.clone());
                self.outside.insert(each.pid, each);
            }
            return Ok(());
        }
        if let Some(at) = self.place_of(&process) {
            self.members[at].alive = false;
            self.members[at].fate = Fate::Ignored;
        }
        self.spared.insert(process.pid, process);
        Ok(())
    }

    fn place_of(&self, process: &Process) -> Option<usize> {
        let same = |&at: &usize| self.members[at].process.is(process);
        self.by_pid.get(&process.pid).copied().filter(same)
    }

    /// Whether the process with this identity is or was a member.
    pub fn includes(&self, pid: Pid, start: u64) -> bool {
        self.by_pid.get(&pid).is_some_and(|&at| self.members[at].process.start == start)
    }

    fn living_member(&self, pid: Pid) -> Option<&Member> {
        self.by_pid.get(&pid).map(|&at| &self.members[at]).filter(|member| member.alive)
    }

    fn is_living_member(&self, pid: Pid) -> bool {
        self.living_member(pid).is_some()
    }

    fn is_kept_out(&self, process: &Process) -> bool {
        let among = |kept: &HashMap<Pid, Process>| kept.get(&process.pid).is_some_and(|it| it.is(process));
        among(&self.outside) || among(&self.spared) || process.pid == 1 || process.kernel_thread
    }

    /// The places of the members that are taken to be alive, and of which `test` is true.
    fn places(&self, test: impl Fn(&Member) -> bool) -> Vec<usize> {
        (0..self.members.len()).filter(|&at| self.members[at].alive && test(&self.members[at])).collect()
    }

    /// Children that exist but cannot be identified, and so are never signalled.
    pub fn hidden(&self) -> Vec<Pid> {
        self.hidden.iter().copied().filter(|&pid| crate::proc::handle::runs_unseen(pid)).collect()
    }
}

/// The living descendants of `root`, parents before children.
pub fn descendants(root: Process) -> Result<Vec<Process>> {
    let proc = Dir::checked_proc()?;
    let mut job = Job { only_descends: true, family: family::Family::new(&proc), ..Job::default() };
    job.candidates.push(Candidate::Added { process: root, role: Role::Ordinary, origin: Origin::Root });
    job.walk(&proc)?;
    let below = job.members.into_iter().skip(1);
    Ok(below.filter(|member| member.alive).map(|member| member.process).collect())
}
