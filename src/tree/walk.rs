//! Follows parents to their children, a generation at a time.
//!
//! A member is tagged before its children are listed. So each child is either in that list or born
//! with the tag, by which `orphans` finds it wherever it goes.

use super::{Fate, Judged, Member, Role, Streams, Tree};
use crate::error::Result;
use crate::handle::send;
use crate::limits::{Slot, Tag, mark_of};
use crate::process::{Process, exists, ticks_now};
use crate::procfs::{Dir, Pid};
use crate::workers::spread;
use std::collections::HashMap;

/// How often one walk lists a member's children again because one of them vanished.
const MOST_RELISTINGS: u32 = 8;
const INT_AND_TERM: u64 = 1 << (libc::SIGINT - 1) | 1 << (libc::SIGTERM - 1);

/// A reason to look at a process.
pub enum Lead {
    Added {
        process: Process,
        role: Role,
        root: bool,
    },
    Orphan(Process),
    Child {
        pid: Pid,
        parent: usize,
        listed_at: u64,
    },
    /// A child that was identified while it still had its parent.
    Claimed {
        process: Process,
        parent: usize,
    },
    Member(usize),
}

enum Finding {
    Nothing,
    Gone,
    Hidden(Pid),
    Undecided(Process),
    Seen(Box<Sighting>),
}

struct Sighting {
    process: Process,
    children: Vec<Pid>,
    listed_at: u64,
    /// The tag that it came with.
    tag: Option<Tag>,
    tagged: bool,
    mark: Option<u64>,
    streams: Streams,
}

impl Tree {
    /// Starts another pass over the tree; `explore` makes it.
    pub fn rescan(&mut self) {
        self.orphans.start_pass(&self.members);
        self.leads.extend((0..self.members.len()).filter(|&at| self.members[at].alive).map(Lead::Member));
    }

    /// Finds members until it needs a decision. The caller adds or spares each process that is
    /// returned and calls again; when none is returned, the pass is complete.
    pub fn explore(&mut self) -> Result<Vec<Process>> {
        let proc = Dir::proc()?;
        loop {
            let undecided = self.walk(&proc)?;
            if !undecided.is_empty() {
                return Ok(undecided);
            }
            let undecided = self.find_orphans(&proc)?;
            if !undecided.is_empty() {
                return Ok(undecided);
            }
            if self.leads.is_empty() {
                self.note_hold();
                return Ok(undecided);
            }
        }
    }

    /// Follows the leads as far as they go without a decision.
    pub(super) fn walk(&mut self, proc: &Dir) -> Result<Vec<Process>> {
        let mut undecided = HashMap::new();
        let mut relistings: HashMap<usize, u32> = HashMap::new();
        if !self.leads.is_empty() {
            self.family.refresh(proc)?;
        }
        while !self.leads.is_empty() {
            let leads = std::mem::take(&mut self.leads);
            let findings = match spread(&leads, |lead| self.follow(proc, lead)) {
                Ok(findings) => findings,
                Err(error) => {
                    self.leads = leads;
                    return Err(error);
                }
            };
            let (mut families, mut bereaved) = (Vec::new(), Vec::new());
            for (lead, finding) in leads.iter().zip(findings) {
                match (finding, lead) {
                    (Finding::Seen(mut sighting), _) => {
                        let (children, listed_at) =
                            (std::mem::take(&mut sighting.children), sighting.listed_at);
                        families.push((self.record(lead, *sighting), children, listed_at));
                    }
                    (Finding::Undecided(process), _) => drop(undecided.insert(process.pid, process)),
                    (Finding::Hidden(pid), _) => drop(self.hidden.insert(pid)),
                    (Finding::Gone, &Lead::Member(at)) => self.members[at].alive = false,
                    (Finding::Gone, &Lead::Child { parent, .. }) => bereaved.push(parent),
                    _ => {}
                }
            }
            for (parent, children, listed_at) in families {
                let new = children
                    .into_iter()
                    .filter(|&pid| !self.is_living_member(pid) && !undecided.contains_key(&pid));
                let new: Vec<_> = new.map(|pid| Lead::Child { pid, parent, listed_at }).collect();
                self.leads.extend(new);
            }
            bereaved.dedup();
            for parent in bereaved {
                let count = relistings.entry(parent).or_default();
                *count += 1;
                if *count <= MOST_RELISTINGS {
                    self.leads.push(Lead::Member(parent));
                }
            }
        }
        let mut undecided: Vec<_> = undecided.into_values().collect();
        undecided.sort_unstable_by_key(|process| process.pid);
        Ok(undecided)
    }

    fn follow(&self, proc: &Dir, lead: &Lead) -> Result<Finding> {
        let pinned = match lead {
            Lead::Added { process, .. } | Lead::Claimed { process, .. } | Lead::Orphan(process) => {
                process.repin(proc)?
            }
            &Lead::Member(at) => self.members[at].process.repin(proc)?,
            &Lead::Child { pid, .. } => Process::pin(proc, pid)?,
        };
        let Some((process, dir)) = pinned else {
            return Ok(match *lead {
                Lead::Child { pid, .. } if exists(pid) && proc.status(format!("{pid}/stat")).is_none() => {
                    Finding::Hidden(pid)
                }
                _ => Finding::Gone,
            });
        };
        // Only `descendants`, which shields nobody, may look through PID 1.
        if !self.shielded.is_empty() && self.is_kept_out(&process) {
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
        let finding = self.take_in(proc, process, &dir, new)?;
        if self.forcing
            && new
            && let Finding::Seen(sighting) = &finding
        {
            self.halt(proc, lead, &sighting.process)?;
        }
        Ok(finding)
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

    fn take_in(&self, proc: &Dir, process: Process, dir: &Dir, new: bool) -> Result<Finding> {
        let pid = process.pid;
        let (mut tag, mut replaced, mut mark, mut streams) = (None, None, None, Streams::default());
        if let Some(ours) = self.tag {
            if new {
                replaced = Slot::Tag
                    .update(pid, |old| ours.over(old).encode())
                    .map(|old| (ours.over(old).encode(), old));
                streams = self.living_member(process.ppid).map_or_else(
                    || Streams::stdin_of(dir),
                    |parent| Streams::stdin_of_child(parent, pid, dir),
                );
            }
            tag = replaced.map_or_else(|| Tag::of(proc, pid), |(_, old)| Ok(Tag::decode(old)))?;
        }
        if new && !self.shielded.is_empty() {
            mark = mark_of(proc, pid)?;
        }
        let listed_at = ticks_now();
        // This read is pinned, so it also proves that the calls by pid above reached the right process.
        let Some(children) = self.family.children(&process, dir)? else {
            if let Some((ours, old)) = replaced {
                Slot::Tag.take_back(pid, ours, old);
            }
            return Ok(Finding::Gone);
        };
        let tagged = replaced.is_some();
        Ok(Finding::Seen(Box::new(Sighting { process, children, listed_at, tag, tagged, mark, streams })))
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

    fn role_of(&self, lead: &Lead) -> Role {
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

    /// Returns the member's place.
    fn record(&mut self, lead: &Lead, sighting: Sighting) -> usize {
        let Sighting { process, tag, tagged, mark, streams, .. } = sighting;
        let held = tag.is_some_and(|tag| tag.held);
        self.new_hold |= held && self.place_of(&process).is_none_or(|at| !self.members[at].held);
        let alive = !process.is_dead();
        if let Some(at) = self.place_of(&process) {
            self.members[at].alive &= alive;
            self.members[at].held = held;
            self.members[at].process = process;
            return at;
        }
        let parent = self.living_member(process.ppid);
        let role = if parent.is_some_and(|parent| parent.role == Role::Last) {
            Role::Last
        } else {
            self.role_of(lead)
        };
        let leads = matches!(lead, Lead::Added { root: true, .. })
            || parent.is_some_and(|p| p.leads && matches!(p.role, Role::Shell | Role::Relay));
        let fate = match alive {
            false => Fate::Ignored,
            true if self.born_late(&process, tag, tagged) => Fate::Late,
            true => Fate::Untouched,
        };
        self.orphans.note_member(&process, mark, &self.shielded);
        self.by_pid.insert(process.pid, self.members.len());
        self.members.push(Member {
            process,
            role,
            fate,
            alive,
            leads,
            tagged,
            held,
            streams,
            turn: Default::default(),
        });
        self.members.len() - 1
    }

    /// Within the clock tick of the signal, only an inherited receipt tells which came first.
    fn born_late(&self, process: &Process, tag: Option<Tag>, tagged: bool) -> bool {
        let inherited =
            tag.and_then(|tag| tag.receipt).is_some_and(|receipt| Some(receipt) != self.own_receipt);
        self.signalled_at
            .is_some_and(|at| process.start > at || process.start == at && (inherited || !tagged))
    }
}
