//! One look at one process: who it is, whether it may be taken in, and who its children are.
//!
//! A member is tagged before its children are listed. So each child is either in that list or born
//! with the tag, by which `orphans` finds it wherever it goes. Nothing here changes the job, so many
//! threads can look at once.

use super::forks::OldForks;
use super::tags::Tagging;
use super::{Job, Judged, Origin, Role};
use crate::error::Result;
use crate::proc::handle::{Delivery, send};
use crate::proc::limits::{Change, Tag, mark_of};
use crate::proc::process::{Process, is_hidden, ticks_now};
use crate::proc::procfs::{Dir, Pid};

/// A reason to look at a process.
pub enum Candidate {
    /// The caller has added it.
    Added { process: Process, role: Role, origin: Origin },
    /// It has lost its parent, and has a tie to the job.
    Orphan(Process),
    /// It was in a member's list of children.
    Child { pid: Pid, parent: usize, listed_at: u64 },
    /// A child that was identified while it still had its parent.
    Claimed { process: Process, parent: usize },
    /// It is to be looked at again.
    Member(usize),
}

impl Candidate {
    /// The snapshot that it comes with.
    pub fn process(&self) -> Option<&Process> {
        match self {
            Self::Added { process, .. } | Self::Claimed { process, .. } | Self::Orphan(process) => {
                Some(process)
            }
            Self::Child { .. } | Self::Member(_) => None,
        }
    }

    pub fn origin(&self) -> Origin {
        if let &Self::Added { origin, .. } = self { origin } else { Origin::Found }
    }
}

pub enum Finding {
    Nothing,
    Gone,
    Hidden(Pid),
    Undecided(Process),
    Seen(Box<Observation>),
}

pub struct Observation {
    pub process: Process,
    pub children: Vec<Pid>,
    pub listed_at: u64,
    /// `None` while no ladder has begun.
    pub tagging: Option<Tagging>,
    pub old_forks: OldForks,
    pub mark: Option<u64>,
    /// It appeared during the forced step, and was killed on sight.
    pub killed: bool,
}

impl Job {
    pub(super) fn follow(&self, proc: &Dir, candidate: &Candidate) -> Result<Finding> {
        let pinned = match candidate {
            Candidate::Added { process, .. }
            | Candidate::Claimed { process, .. }
            | Candidate::Orphan(process) => process.repin(proc)?,
            &Candidate::Member(at) => self.members[at].process.repin(proc)?,
            &Candidate::Child { pid, .. } => Process::pin(proc, pid)?,
        };
        let Some((process, dir)) = pinned else {
            return Ok(match *candidate {
                Candidate::Child { pid, .. } if is_hidden(proc, pid) => Finding::Hidden(pid),
                _ => Finding::Gone,
            });
        };
        if !self.only_descends && self.is_kept_out(&process) {
            return Ok(Finding::Nothing);
        }
        let place = self.place_of(&process);
        if let &Candidate::Child { parent, listed_at, .. } = candidate {
            // One that is older than the list held its pid when the list was made. A younger one may be
            // a stranger on that pid, unless it still has the parent.
            let parent = &self.members[parent].process;
            if process.start >= listed_at && !(process.ppid == parent.pid && parent.holds_pid(proc)?) {
                return Ok(Finding::Gone);
            }
        }
        if matches!(candidate, Candidate::Child { .. } | Candidate::Claimed { .. }) {
            if place.is_some() {
                return Ok(Finding::Nothing);
            }
            if self.needs_decision(&process) {
                return Ok(Finding::Undecided(process));
            }
        }
        let Some(mut seen) = self.observe(proc, process, &dir, candidate, place)? else {
            return Ok(Finding::Gone);
        };
        if place.is_none() && self.ladder.as_ref().is_some_and(|ladder| ladder.forcing) {
            seen.killed = self.halt(proc, candidate, &seen)?;
        }
        Ok(Finding::Seen(Box::new(seen)))
    }

    pub(super) fn needs_decision(&self, process: &Process) -> bool {
        let is_deaf = |signal| process.ignores(signal) || process.blocks(signal);
        !process.is_dead()
            && match &self.judged {
                Judged::None => false,
                Judged::Notable(names) => {
                    is_deaf(libc::SIGINT) && is_deaf(libc::SIGTERM) || names.contains(&process.comm)
                }
                Judged::All => true,
            }
    }

    /// Returns `None` if the process has been collected meanwhile.
    fn observe(
        &self,
        proc: &Dir,
        process: Process,
        dir: &Dir,
        candidate: &Candidate,
        place: Option<usize>,
    ) -> Result<Option<Observation>> {
        let (pid, member) = (process.pid, place.map(|at| &self.members[at]));
        let (mut tagging, mut change) = (member.and_then(|it| it.tagging), None);
        if let Some(known) = &mut tagging {
            known.tag = Tag::of(proc, pid)?;
        } else if let Some(ladder) = &self.ladder {
            let (first, made) = ladder.tag(&process, member.map_or(candidate.origin(), |it| it.origin));
            (tagging, change) = (Some(first), made);
        }
        let mark = if member.is_none() && !self.only_descends { mark_of(proc, pid)? } else { None };
        let is_marked = mark.or(member.and_then(|it| it.mark)).is_some_and(|mark| self.claims.has_mark(mark));
        let had_tag = |change: Change| self.is_own_ladder(Tag::decode(change.old).map(|tag| tag.ladder));
        let old_forks = match (change, member) {
            (Some(change), _) if !is_marked && !had_tag(change) => OldForks::of(dir)?,
            (None, Some(member)) => member.old_forks.remaining(dir)?,
            _ => OldForks::default(),
        };
        let listed_at = ticks_now();
        // This read is pinned, so it also proves that the calls by pid above reached the right process.
        let Some(children) = self.family.children(&process, dir)? else {
            change.inspect(|change| change.take_back());
            return Ok(None);
        };
        Ok(Some(Observation { process, children, listed_at, tagging, old_forks, mark, killed: false }))
    }

    /// Keeps a member that appeared during the forced step from starting more. Says whether that killed it.
    fn halt(&self, proc: &Dir, candidate: &Candidate, seen: &Observation) -> Result<bool> {
        let process = &seen.process;
        // Stopped, a fork bomb fills its own process limit, whereas each kill would make it room. But
        // only SIGKILL aborts a fork in progress, which is all that an orphan on the run ever does.
        let signal = match *candidate {
            _ if self.role_of(candidate, process) == Role::Cleaner => return Ok(false),
            Candidate::Child { .. } => libc::SIGSTOP,
            _ if seen.old_forks.any() => libc::SIGSTOP,
            _ => libc::SIGKILL,
        };
        Ok(send(proc, process, signal)? == Delivery::Sent && signal == libc::SIGKILL)
    }

    pub(super) fn role_of(&self, candidate: &Candidate, process: &Process) -> Role {
        let parent = match *candidate {
            Candidate::Child { parent, .. } | Candidate::Claimed { parent, .. } => {
                Some(&self.members[parent])
            }
            _ => self.living_member(process.ppid),
        };
        match *candidate {
            _ if parent.is_some_and(|parent| parent.role == Role::Cleaner) => Role::Cleaner,
            Candidate::Added { role, .. } => role,
            _ => Role::Ordinary,
        }
    }
}
