//! One look at one process: who it is, whether it may be taken in, and who its children are.
//!
//! A member is tagged before its children are listed. So each child is either in that list or born
//! with the tag, by which `orphans` finds it wherever it goes. Nothing here changes the tree, so many
//! threads can look at once.

use super::{Judged, Role, Streams, Tree};
use crate::error::Result;
use crate::proc::handle::send;
use crate::proc::limits::{Slot, Tag, mark_of};
use crate::proc::process::{Process, is_hidden, ticks_now};
use crate::proc::procfs::{Dir, Pid};

const INT_AND_TERM: u64 = 1 << (libc::SIGINT - 1) | 1 << (libc::SIGTERM - 1);

/// A reason to look at a process.
pub enum Lead {
    /// The caller has added it.
    Added { process: Process, role: Role, root: bool },
    /// It has lost its parent, and has a tie to the job.
    Orphan(Process),
    /// It was in a member's list of children.
    Child { pid: Pid, parent: usize, listed_at: u64 },
    /// A child that was identified while it still had its parent.
    Claimed { process: Process, parent: usize },
    /// It is to be looked at again.
    Member(usize),
}

pub enum Finding {
    Nothing,
    Gone,
    Hidden(Pid),
    Undecided(Process),
    Seen(Box<Sighting>),
}

pub struct Sighting {
    pub process: Process,
    pub children: Vec<Pid>,
    pub listed_at: u64,
    /// The tag that it came with.
    pub tag: Option<Tag>,
    pub tagged: bool,
    pub mark: Option<u64>,
    pub streams: Streams,
}

impl Tree {
    pub(super) fn follow(&self, proc: &Dir, lead: &Lead) -> Result<Finding> {
        let pinned = match lead {
            Lead::Added { process, .. } | Lead::Claimed { process, .. } | Lead::Orphan(process) => {
                process.repin(proc)?
            }
            &Lead::Member(at) => self.members[at].process.repin(proc)?,
            &Lead::Child { pid, .. } => Process::pin(proc, pid)?,
        };
        let Some((process, dir)) = pinned else {
            return Ok(match *lead {
                Lead::Child { pid, .. } if is_hidden(proc, pid) => Finding::Hidden(pid),
                _ => Finding::Gone,
            });
        };
        if !self.only_descends && self.is_kept_out(&process) {
            return Ok(Finding::Nothing);
        }
        let new = self.place_of(&process).is_none();
        if let &Lead::Child { parent, listed_at, .. } = lead {
            // One that is older than the list held its pid when the list was made. A younger one may be
            // a stranger on that pid, unless it still has the parent.
            let parent = &self.members[parent].process;
            if process.start >= listed_at && !(process.ppid == parent.pid && parent.holds_pid(proc)?) {
                return Ok(Finding::Gone);
            }
        }
        if matches!(lead, Lead::Child { .. } | Lead::Claimed { .. }) {
            if !new {
                return Ok(Finding::Nothing);
            }
            if self.needs_decision(&process) {
                return Ok(Finding::Undecided(process));
            }
        }
        let Some(sighting) = self.take_in(proc, process, &dir, new)? else { return Ok(Finding::Gone) };
        if self.forcing && new {
            self.halt(proc, lead, &sighting.process)?;
        }
        Ok(Finding::Seen(Box::new(sighting)))
    }

    pub(super) fn needs_decision(&self, process: &Process) -> bool {
        !process.is_dead()
            && match &self.judged {
                Judged::None => false,
                Judged::Notable(names) => {
                    process.deaf_to & INT_AND_TERM == INT_AND_TERM
                        || names.iter().any(|name| process.comm.starts_with(name))
                }
                Judged::All => true,
            }
    }

    /// Returns `None` if the process has been collected meanwhile.
    fn take_in(&self, proc: &Dir, process: Process, dir: &Dir, new: bool) -> Result<Option<Sighting>> {
        let pid = process.pid;
        let to_give = self.tag.filter(|_| new);
        let change = to_give.and_then(|ours| Slot::Tag.update(pid, |old| ours.over(old).encode()));
        let tag = match change {
            Some(change) => Tag::decode(change.old),
            None if self.tag.is_some() => Tag::of(proc, pid)?,
            None => None,
        };
        let streams = match (to_give, self.living_member(process.ppid)) {
            (None, _) => Streams::default(),
            (_, None) => Streams::stdin_of(dir),
            (_, Some(parent)) => Streams::stdin_of_child(parent, pid, dir),
        };
        let mark = if new && !self.only_descends { mark_of(proc, pid)? } else { None };
        let listed_at = ticks_now();
        // This read is pinned, so it also proves that the calls by pid above reached the right process.
        let Some(children) = self.family.children(&process, dir)? else {
            change.inspect(|change| change.take_back());
            return Ok(None);
        };
        Ok(Some(Sighting { process, children, listed_at, tag, tagged: change.is_some(), mark, streams }))
    }

    /// Keeps a member that appeared during the forced step from starting more.
    fn halt(&self, proc: &Dir, lead: &Lead, process: &Process) -> Result<()> {
        // Stopped, a fork bomb fills its own process limit, whereas each kill would make it room. But
        // only SIGKILL aborts a fork in progress, which is all that an orphan on the run ever does.
        let signal = match *lead {
            _ if self.role_of(lead) == Role::Last => return Ok(()),
            Lead::Child { .. } => libc::SIGSTOP,
            _ => libc::SIGKILL,
        };
        send(proc, process, signal).map(drop)
    }

    pub(super) fn role_of(&self, lead: &Lead) -> Role {
        match *lead {
            Lead::Added { role, .. } => role,
            Lead::Child { parent, .. } | Lead::Claimed { parent, .. }
                if self.members[parent].role == Role::Last =>
            {
                Role::Last
            }
            _ => Role::Ordinary,
        }
    }
}
