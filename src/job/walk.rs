//! Follows parents to their children, a generation at a time, and records the members.

use super::observe::{Candidate, Finding, Observation};
use super::{Fate, Job, Member};
use crate::error::Result;
use crate::proc::process::Process;
use crate::proc::procfs::Dir;
use crate::workers::threads::{Effort, spread};
use foldhash::{HashMap, HashSet};

/// How often one walk lists a member's children again because one of them vanished.
const MOST_RELISTINGS: u32 = 8;

impl Job {
    /// Starts another pass over the job; `explore` makes it.
    pub fn rescan(&mut self) {
        self.restart_search();
        self.candidates
            .extend((0..self.members.len()).filter(|&at| self.members[at].alive).map(Candidate::Member));
    }

    /// Finds members until it needs a decision. The caller adds or spares each process that is
    /// returned and calls again; when none is returned, the pass is complete.
    pub fn explore(&mut self) -> Result<Vec<Process>> {
        let proc = Dir::proc()?;
        loop {
            let mut undecided = self.walk(&proc)?;
            if undecided.is_empty() {
                undecided = self.find_orphans(&proc)?;
            }
            if !undecided.is_empty() {
                return Ok(undecided);
            }
            if self.candidates.is_empty() {
                self.look_for_stop(&proc)?;
                return Ok(undecided);
            }
        }
    }

    /// Follows the candidates as far as they go without a decision.
    pub(super) fn walk(&mut self, proc: &Dir) -> Result<Vec<Process>> {
        let mut undecided = HashMap::default();
        let mut relistings: HashMap<usize, u32> = HashMap::default();
        if !self.candidates.is_empty() {
            self.family.refresh(proc)?;
        }
        while !self.candidates.is_empty() {
            let (mut candidates, mut named) = (std::mem::take(&mut self.candidates), HashSet::default());
            // A second look would take the tag of the first for one that the process was born with.
            candidates.retain(|it| it.process().is_none_or(|process| named.insert(process.identity())));
            let findings = match spread(proc, &candidates, Effort::Walking, |proc, candidate| {
                self.follow(proc, candidate)
            }) {
                Ok(findings) => findings,
                Err(error) => {
                    self.candidates = candidates;
                    return Err(error);
                }
            };
            let (mut families, mut bereaved) = (Vec::new(), Vec::new());
            for (candidate, finding) in candidates.iter().zip(findings) {
                match (finding, candidate) {
                    (Finding::Seen(mut seen), _) => {
                        let (children, listed_at) = (std::mem::take(&mut seen.children), seen.listed_at);
                        families.push((self.record(candidate, *seen), children, listed_at));
                    }
                    (Finding::Undecided(process), _) => drop(undecided.insert(process.pid, process)),
                    (Finding::Hidden(pid), _) => drop(self.hidden.insert(pid)),
                    (Finding::Gone, &Candidate::Member(at)) => self.members[at].alive = false,
                    (Finding::Gone, &Candidate::Child { parent, .. }) => bereaved.push(parent),
                    _ => {}
                }
            }
            for (parent, children, listed_at) in families {
                let new = children
                    .into_iter()
                    .filter(|&pid| !self.is_living_member(pid) && !undecided.contains_key(&pid));
                let new: Vec<_> = new.map(|pid| Candidate::Child { pid, parent, listed_at }).collect();
                self.candidates.extend(new);
            }
            bereaved.dedup();
            for parent in bereaved {
                let count = relistings.entry(parent).or_default();
                *count += 1;
                if *count <= MOST_RELISTINGS {
                    self.candidates.push(Candidate::Member(parent));
                }
            }
        }
        let mut undecided: Vec<_> = undecided.into_values().collect();
        undecided.sort_unstable_by_key(|process| process.pid);
        Ok(undecided)
    }

    /// Returns the member's place.
    fn record(&mut self, candidate: &Candidate, seen: Observation) -> usize {
        let Observation { process, tagging, old_forks, mark, killed, .. } = seen;
        let at = self.place_of(&process).unwrap_or(self.members.len());
        if at == self.members.len() {
            self.claims.note_mark(mark);
            self.claims.note_member(&process, &self.outside);
            let (role, alive) = (self.role_of(candidate, &process), !process.is_dead());
            self.by_pid.insert(process.pid, at);
            self.members.push(Member {
                process,
                role,
                fate: if alive { Fate::Untouched } else { Fate::Ignored },
                alive,
                status: None,
                mark,
                origin: candidate.origin(),
                tagging: None,
                old_forks: Default::default(),
                streams: Default::default(),
                standing: Default::default(),
            });
        } else {
            self.members[at].update(process);
        }
        let member = &mut self.members[at];
        if let (Some(ladder), Some(first), None, true) = (&self.ladder, tagging, member.tagging, member.alive)
        {
            member.fate = if killed { Fate::Killed } else { ladder.first_fate(&member.process, first) };
        }
        (member.tagging, member.old_forks) = (tagging, old_forks);
        at
    }
}

impl Member {
    /// Takes a newer snapshot.
    pub(super) fn update(&mut self, process: Process) {
        if process.is_dead() {
            (self.alive, self.status) = (false, process.status());
        }
        // A new program starts without the handlers of the old one.
        self.standing.had_handler &=
            process.comm == self.process.comm && process.only_forked == self.process.only_forked;
        self.standing.renamed |= process.comm != self.process.comm;
        self.process = process;
    }
}
