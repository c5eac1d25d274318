//! Follows parents to their children, a generation at a time, and records the members.

use super::sighting::{Finding, Lead, Sighting};
use super::{Fate, Member, Role, Tree};
use crate::error::Result;
use crate::proc::limits::Tag;
use crate::proc::process::Process;
use crate::proc::procfs::Dir;
use crate::workers::threads::{Effort, spread};
use foldhash::HashMap;

/// How often one walk lists a member's children again because one of them vanished.
const MOST_RELISTINGS: u32 = 8;

impl Tree {
    /// Starts another pass over the tree; `explore` makes it.
    pub fn rescan(&mut self) {
        self.restart_search();
        self.leads.extend((0..self.members.len()).filter(|&at| self.members[at].alive).map(Lead::Member));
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
            if self.leads.is_empty() {
                self.note_hold();
                return Ok(undecided);
            }
        }
    }

    /// Follows the leads as far as they go without a decision.
    pub(super) fn walk(&mut self, proc: &Dir) -> Result<Vec<Process>> {
        let mut undecided = HashMap::default();
        let mut relistings: HashMap<usize, u32> = HashMap::default();
        if !self.leads.is_empty() {
            self.family.refresh(proc)?;
        }
        while !self.leads.is_empty() {
            let leads = std::mem::take(&mut self.leads);
            let findings = match spread(proc, &leads, Effort::Walking, |proc, lead| self.follow(proc, lead)) {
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

    /// Returns the member's place.
    fn record(&mut self, lead: &Lead, sighting: Sighting) -> usize {
        let Sighting { process, tag, tagged, mark, streams, .. } = sighting;
        let (place, alive) = (self.place_of(&process), !process.is_dead());
        let held = tag.is_some_and(|tag| tag.held);
        self.new_hold |= held && place.is_none_or(|at| !self.members[at].held);
        if let Some(at) = place {
            self.members[at].alive &= alive;
            self.members[at].held = held;
            self.members[at].process = process;
            return at;
        }
        let parent = self.living_member(process.ppid);
        let role = parent.map(|it| it.role).filter(|&role| role == Role::Last).unwrap_or(self.role_of(lead));
        let leads = matches!(lead, Lead::Added { root: true, .. })
            || parent.is_some_and(|p| p.leads && matches!(p.role, Role::Shell | Role::Relay));
        let fate = match alive {
            false => Fate::Ignored,
            true if self.born_late(&process, tag, tagged) => Fate::Late,
            true => Fate::Untouched,
        };
        self.claims.note_mark(mark);
        self.claims.note_member(&process, &self.shielded);
        self.by_pid.insert(process.pid, self.members.len());
        let turn = Default::default();
        self.members.push(Member { process, role, fate, alive, leads, tagged, held, streams, turn });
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
