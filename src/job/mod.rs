//! The members of a job, followed from the first look at them until the last has gone.
//!
//! `walk` finds them from their parents, and `orphans` finds those whose parents have died. `order` says
//! whose turn it is for the graceful signal, and `stop` signals and waits. The tree decides nothing
//! about a process that may be special: it hands it to the caller, who adds it or spares it.

mod adopters;
mod family;
mod order;
mod orphans;
mod sighting;
mod stop;
mod streams;
mod ties;
mod walk;

pub use streams::Streams;

use crate::error::Result;
use crate::proc::limits::Tag;
use crate::proc::process::{Process, lineage, own_pid};
use crate::proc::procfs::{Dir, Pid};
use foldhash::{HashMap, HashSet};
use sighting::Lead;
use std::time::Instant;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Ordinary,
    /// It only wraps its children.
    Shell,
    /// It wraps its children, and would pass a signal on to them.
    Relay,
    /// It cleans up after the others. So do its descendants.
    Last,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Untouched,
    /// Born after the graceful signal, so it is only waited for.
    Late,
    Signalled,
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
    /// A root, or what a root wraps.
    leads: bool,
    /// Whether its children will carry this ladder's tag.
    tagged: bool,
    /// Whether a `stop` command has taken charge of it.
    held: bool,
    streams: Streams,
    turn: order::Turn,
}

/// Which processes the caller wants to judge before they become members.
#[derive(Default)]
pub enum Judged {
    #[default]
    None,
    /// Those whose comm starts with one of these, and those that are deaf to both INT and TERM.
    Notable(Vec<Vec<u8>>),
    All,
}

#[derive(Default)]
pub struct Tree {
    judged: Judged,
    /// It is no job: it only lists a subtree, which may hold the caller or start at PID 1.
    only_descends: bool,
    /// What members are tagged with. A tree without it only looks.
    tag: Option<Tag>,
    /// The caller's own receipt. What the caller starts inherits it, without having been signalled.
    own_receipt: Option<(i32, Pid)>,
    /// Whether a `stop` command has taken charge of the whole job.
    pub held: bool,
    /// Whether this pass has found a hold that was not known.
    new_hold: bool,

    /// Parents before children.
    pub members: Vec<Member>,
    /// The latest member to hold each pid.
    by_pid: HashMap<Pid, usize>,
    /// Never members, and nor is anything reached through them.
    spared: HashMap<Pid, Process>,
    /// Never members, though their children may be: the caller and its ancestors.
    shielded: HashMap<Pid, Process>,
    /// Children that `/proc` hides.
    hidden: HashSet<Pid>,

    leads: Vec<Lead>,
    family: family::Family,
    claims: ties::Claims,
    adopters: adopters::Adopters,
    search: orphans::Search,
    /// When the first graceful signals had been sent, in clock ticks.
    signalled_at: Option<u64>,
    /// Set by the forced step: a new member is stopped the moment it is seen.
    forcing: bool,
}

impl Tree {
    pub fn new(judged: Judged, tag: Option<Tag>) -> Result<Self> {
        let proc = Dir::checked_proc()?;
        let own_receipt = Tag::of(&proc, own_pid())?.and_then(|tag| tag.receipt);
        let mut tree =
            Self { judged, tag, own_receipt, family: family::Family::new(&proc), ..Self::default() };
        tree.shield_chain(lineage(&proc)?);
        Ok(tree)
    }

    /// Keeps `process` and its ancestors out, and looks for orphans among their children.
    pub fn shield(&mut self, process: Process) -> Result<()> {
        self.shield_chain(process.lineage(&Dir::proc()?)?);
        Ok(())
    }

    fn shield_chain(&mut self, chain: Vec<Process>) {
        self.shielded.extend(chain.into_iter().map(|process| (process.pid, process)));
    }

    /// Queues a root, or a process that `explore` asked about. The next `explore` takes it in.
    pub fn add(&mut self, process: Process, role: Role, root: bool) -> Result<()> {
        if root {
            self.adopters.add_ancestors_of(&Dir::proc()?, &process)?;
        }
        self.leads.push(Lead::Added { process, role, root });
        Ok(())
    }

    pub fn spare(&mut self, process: Process) {
        if let Some(at) = self.place_of(&process) {
            self.members[at].alive = false;
            self.members[at].fate = Fate::Ignored;
        }
        self.spared.insert(process.pid, process);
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
        among(&self.shielded) || among(&self.spared) || process.pid == 1 || process.kernel_thread
    }

    /// A `stop` of one worker does not count, even once that worker is all that is left.
    fn note_hold(&mut self) {
        let found_root_free = self.signalled_at.is_none() && self.members.iter().any(|m| m.leads && !m.held);
        let mut job = self.members.iter().filter(|member| member.alive && member.role != Role::Last);
        self.held |= std::mem::take(&mut self.new_hold) && !found_root_free && job.all(|member| member.held);
    }

    /// Children that exist but cannot be identified, and so are never signalled.
    pub fn hidden(&self) -> Vec<Pid> {
        self.hidden.iter().copied().filter(|&pid| crate::proc::handle::runs_unseen(pid)).collect()
    }

    /// The members that are alive right now.
    pub fn living(&mut self) -> Result<Vec<&Member>> {
        let proc = Dir::proc()?;
        for at in 0..self.members.len() {
            self.outlasts(&proc, at, Instant::now())?;
        }
        Ok(self.members.iter().filter(|member| member.alive).collect())
    }

    /// Waits for a member until `deadline`, and says whether it is still alive.
    fn outlasts(&mut self, proc: &Dir, at: usize, deadline: Instant) -> Result<bool> {
        let member = &mut self.members[at];
        member.alive = member.alive && !crate::proc::handle::wait_for(proc, &member.process, deadline)?;
        Ok(member.alive)
    }
}

/// The living descendants of `root`, parents before children.
pub fn descendants(root: Process) -> Result<Vec<Process>> {
    let proc = Dir::checked_proc()?;
    let mut tree = Tree { only_descends: true, family: family::Family::new(&proc), ..Tree::default() };
    tree.leads.push(Lead::Added { process: root, role: Role::Ordinary, root: true });
    tree.walk(&proc)?;
    let below = tree.members.into_iter().skip(1);
    Ok(below.filter(|member| member.alive).map(|member| member.process).collect())
}
