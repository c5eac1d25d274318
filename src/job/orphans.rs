//! Finds members whose parents have died, by asking the `adopters`' children for their `ties`.

use super::adopters::{Adopters, Listing};
use super::family::Family;
use super::ties::Ties;
use super::{Lead, Tree};
use crate::error::Result;
use crate::proc::process::{Process, exists, own_pid, session_of};
use crate::proc::procfs::{Dir, Pid};
use crate::workers::threads::{Effort, spread};
use foldhash::HashMap;
use std::time::Duration;

/// A job that is still producing orphans after this many searches is left to the next pass.
const MOST_SEARCHES: u32 = 64;
/// After this many unsteady listings of the adopters' children, the node is listed instead.
const MOST_LISTINGS: u32 = 16;
/// A listing counts once more for each so many entries.
const ENTRIES_PER_LISTING: usize = 1024;
const PROMPT_LISTINGS: u32 = 4;
const PAUSE: Duration = Duration::from_micros(100);
const MOST_NODE_LISTINGS: u32 = 3;

/// One pass's search.
#[derive(Default)]
pub struct Search {
    /// Where the orphans are is not known until this pass has shown it.
    pub everywhere: bool,
    /// What each candidate answered.
    asked: HashMap<Pid, Ties>,
    searches: u32,
}

impl Tree {
    /// Also looks for orphans among the children of the caller and of its ancestors.
    pub fn look_around_caller(&mut self) {
        self.adopters.incomplete |= !self.shielded.contains_key(&1);
        self.shielded.values().for_each(|process| self.adopters.add(process.clone()));
    }

    /// Has the first pass look all over the node, also by a tag that an earlier ladder of the same id left.
    pub fn look_everywhere(&mut self) {
        self.search.everywhere = true;
    }

    /// Whether the latest pass got to the end of the job's orphans, and `signal` has met no new process.
    pub fn settled(&self) -> bool {
        !self.gave_up() && self.leads.is_empty()
    }

    fn gave_up(&self) -> bool {
        self.search.searches >= MOST_SEARCHES
    }

    pub(super) fn restart_search(&mut self) {
        let everywhere = self.search.everywhere && self.gave_up();
        if !self.gave_up() {
            self.claims.drop_idle_groups(&self.members);
        }
        self.search = Search { everywhere, ..Search::default() };
    }

    /// Queues the orphans that are plainly members, and returns those that need a decision.
    pub(super) fn find_orphans(&mut self, proc: &Dir) -> Result<Vec<Process>> {
        let mut undecided = Vec::new();
        let (mut listings, mut node_listings) = (0, 0);
        while !self.gave_up() && node_listings < MOST_NODE_LISTINGS {
            let steady = if listings < MOST_LISTINGS && self.can_list_adopters() {
                let listing = self.with_adopters(|tree, it| it.list(proc, |ties| tree.binds(ties)))?;
                listings += 1 + (listing.pids.len() / ENTRIES_PER_LISTING) as u32;
                self.search_listing(proc, listing, &mut undecided)?
            } else {
                node_listings += 1;
                self.search_among(proc, &proc.numbers(".")?.unwrap_or_default(), &mut undecided)?
            };
            let found = !undecided.is_empty() || !self.leads.is_empty();
            self.search.searches += u32::from(found);
            if found || steady {
                break;
            }
            // An adopter that is busy collecting the dead gets time to finish, or the listings would run out.
            std::thread::sleep(PAUSE * listings.min(MOST_LISTINGS).saturating_sub(PROMPT_LISTINGS));
        }
        Ok(undecided)
    }

    fn can_list_adopters(&self) -> bool {
        !self.adopters.incomplete && !self.search.everywhere && matches!(self.family, Family::Files)
    }

    /// `search_among` the adopters' children, which the kernel may list with gaps.
    fn search_listing(&mut self, proc: &Dir, listing: Listing, undecided: &mut Vec<Process>) -> Result<bool> {
        // Those that are not asked now must be looked for, since one that has gone may have hidden another.
        let known = |pid: Pid| self.is_living_member(pid) || self.search.asked.contains_key(&pid);
        let none_went = listing.pids.iter().all(|&pid| !known(pid) || exists(pid));
        let steady = self.search_among(proc, &listing.pids, undecided)? && none_went;
        // A decision may never come, if the caller is interrupted. Then the process must be listed again.
        if steady && undecided.is_empty() {
            self.with_adopters(|tree, adopters| {
                let as_stranger = |pid| tree.search.asked.get(&pid).copied().filter(|ties| !tree.binds(ties));
                adopters.bookmark(listing, as_stranger);
            });
        }
        Ok(steady)
    }

    fn with_adopters<T>(&mut self, work: impl FnOnce(&Self, &mut Adopters) -> T) -> T {
        let mut adopters = std::mem::take(&mut self.adopters);
        let result = work(self, &mut adopters);
        self.adopters = adopters;
        result
    }

    /// Returns false if a candidate has gone: it may have made the list skip another, or have left a child.
    fn search_among(&mut self, proc: &Dir, pids: &[Pid], undecided: &mut Vec<Process>) -> Result<bool> {
        let mut steady = true;
        let candidates: Vec<Pid> = pids.iter().copied().filter(|&pid| !self.is_living_member(pid)).collect();
        let new: Vec<Pid> =
            candidates.iter().copied().filter(|pid| !self.search.asked.contains_key(pid)).collect();
        self.search.asked.reserve(new.len());
        let answers = spread(proc, &new, Effort::Asking, |proc, &pid| self.ties_of(proc, pid))?;
        for (pid, ties) in new.into_iter().zip(answers) {
            steady &= ties.is_some();
            self.claims.note_mark(ties.and_then(|ties| ties.mark));
            self.search.asked.extend(ties.map(|ties| (pid, ties)));
        }
        for pid in candidates {
            if self.answered_as_member(pid) {
                steady &= self.consider(proc, pid, undecided)?;
            }
        }
        Ok(steady)
    }

    fn answered_as_member(&self, pid: Pid) -> bool {
        self.search.asked.get(&pid).is_some_and(|ties| self.binds(ties))
    }

    /// Deals with a candidate that answered like a member. Returns false if it has died since the listing.
    fn consider(&mut self, proc: &Dir, pid: Pid, undecided: &mut Vec<Process>) -> Result<bool> {
        if let Some(&at) = self.by_pid.get(&pid)
            && self.members[at].process.holds_pid(proc)?
        {
            return Ok(true);
        }
        let Some(process) = Process::read(proc, pid)? else { return Ok(false) };
        if self.is_kept_out(&process) {
            return Ok(true);
        }
        // Ask again, now that there is an identity which the answer can be tied to.
        let Some(mut ties) = self.ties_of(proc, pid)? else { return Ok(false) };
        ties.mark.take_if(|mark| self.claims.is_foreign(*mark, process.uid));
        if !self.binds(&ties) || !process.holds_pid(proc)? {
            self.search.asked.insert(pid, ties);
            return Ok(false);
        }
        // If its parent is bound too, it is reached from there, or spared with it.
        let parent = process.ppid;
        if parent > 1 && !self.shielded.contains_key(&parent) && !self.is_living_member(parent) {
            let spared = self.spared.get(&parent).map_or(Ok(false), |spared| spared.holds_pid(proc))?;
            if spared || self.answered_as_member(parent) {
                return Ok(true);
            }
        }
        self.adopters.add_ancestors_of(proc, &process)?;
        // A session that somebody else leads may be a multiplexer's window, or a protected job.
        let sid = process.sid;
        let foreign = sid != pid
            && session_of(own_pid()) != Some(sid)
            && !self.by_pid.contains_key(&sid)
            && exists(sid);
        if self.needs_decision(&process) || foreign && !process.is_dead() {
            undecided.push(process);
        } else {
            self.leads.push(Lead::Orphan(process));
        }
        Ok(true)
    }
}
