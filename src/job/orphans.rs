//! Finds members whose parents have died, by asking the `adopters`' children for their `ties`.

use super::family::{Family, read_children};
use super::ties::ProcessIds;
use super::{Candidate, Job, Origin};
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
/// Beyond this many processes, walking strangers' trees costs more than asking the whole node.
const MOST_WALKED: usize = 256;
/// In seconds. A younger orphan may be on the run, and would be gone before the caller had judged it.
const OLD_ENOUGH_TO_JUDGE: f64 = 0.1;

/// Where orphans are looked for, besides among the children of the roots' ancestors.
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(
    feature = "python",
    pyo3::pyclass(frozen, eq, from_py_object, rename_all = "SCREAMING_SNAKE_CASE")
)]
pub enum Scope {
    /// Among the children of the caller and of its ancestors.
    NearCaller,
    /// At the first pass, also below those children that are younger than the roots. One of them may have
    /// left the job's session, and have a child that has not.
    YoungerTrees,
    /// At the first pass, all over the node.
    Everywhere,
}

/// One pass's search.
#[derive(Default)]
pub struct Search {
    /// Set for a first pass, which also goes by a tag that an earlier ladder of the same id left.
    pub wider: Option<Scope>,
    /// What each process answered.
    asked: HashMap<Pid, ProcessIds>,
    searches: u32,
}

impl Job {
    pub fn search(&mut self, scope: Scope) {
        if scope == Scope::NearCaller {
            self.adopters.incomplete |= !self.outside.contains_key(&1);
            self.outside.values().for_each(|process| self.adopters.add(process.clone()));
        } else if self.search.wider != Some(Scope::Everywhere) {
            self.search.wider = Some(scope);
        }
    }

    /// Whether the latest pass got to the end of the job's orphans, and `signal` has met no new process.
    pub fn settled(&self) -> bool {
        !self.gave_up() && self.candidates.is_empty()
    }

    fn gave_up(&self) -> bool {
        self.search.searches >= MOST_SEARCHES
    }

    /// Orphans were looked for widely so as to learn who adopts them, and need not be again.
    pub(super) fn restart_search(&mut self) {
        let first_for_ladder = self.members.iter().all(|member| member.tagging.is_none());
        let wider = self.search.wider.filter(|_| self.gave_up() || first_for_ladder);
        if !self.gave_up() {
            self.claims.drop_idle_groups(&self.members);
        }
        self.search = Search { wider, ..Search::default() };
    }

    /// Queues the orphans that are plainly members, and returns those that need a decision.
    pub(super) fn find_orphans(&mut self, proc: &Dir) -> Result<Vec<Process>> {
        let mut undecided = Vec::new();
        let (mut listings, mut node_listings) = (0, 0);
        while !self.gave_up() && node_listings < MOST_NODE_LISTINGS {
            let near = if listings < MOST_LISTINGS { self.list_near(proc)? } else { None };
            let steady = if let Some(pids) = near {
                listings += 1 + (pids.len() / ENTRIES_PER_LISTING) as u32;
                // The kernel may skip an entry when an earlier one goes, so even the known are looked for.
                let known = |pid: Pid| self.is_living_member(pid) || self.search.asked.contains_key(&pid);
                let none_went = pids.iter().all(|&pid| !known(pid) || exists(pid));
                self.search_among(proc, &pids, &mut undecided)? && none_went
            } else {
                node_listings += 1;
                self.search_among(proc, &proc.numbers(".")?.unwrap_or_default(), &mut undecided)?
            };
            let found = !undecided.is_empty() || !self.candidates.is_empty();
            self.search.searches += u32::from(found);
            if found || steady {
                break;
            }
            // An adopter that is busy collecting the dead gets time to finish, or the listings would run out.
            std::thread::sleep(PAUSE * listings.min(MOST_LISTINGS).saturating_sub(PROMPT_LISTINGS));
        }
        if !undecided.is_empty() {
            // One of those may be a multiplexer, under which the others were started.
            let young = self.candidates.extract_if(.., |it| matches!(it, Candidate::Orphan(_)));
            undecided
                .extend(young.filter_map(|it| if let Candidate::Orphan(it) = it { Some(it) } else { None }));
        }
        Ok(undecided)
    }

    /// Where the orphans can be, or `None` if that may be anywhere.
    fn list_near(&self, proc: &Dir) -> Result<Option<Vec<Pid>>> {
        let known = !self.adopters.incomplete && self.search.wider != Some(Scope::Everywhere);
        if !known || !matches!(self.family, Family::Files) {
            return Ok(None);
        }
        let mut pids = self.adopters.children(proc)?;
        let roots = self.members.iter().filter(|member| member.origin == Origin::Root);
        let Some(since) = self.search.wider.and_then(|_| roots.map(|root| root.process.start).min()) else {
            return Ok(Some(pids));
        };
        let mut at = 0;
        while let Some(&pid) = pids.get(at) {
            if pids.len() > MOST_WALKED {
                return Ok(None);
            }
            if !self.is_living_member(pid)
                && !self.adopters.includes(proc, pid)?
                && let Some((process, dir)) = Process::pin(proc, pid)?
                && process.start >= since
            {
                pids.extend(read_children(&process, &dir)?.unwrap_or_default());
            }
            at += 1;
        }
        Ok(Some(pids))
    }

    /// Returns false if one has gone: it may have made the list skip another, or have left a child.
    fn search_among(&mut self, proc: &Dir, pids: &[Pid], undecided: &mut Vec<Process>) -> Result<bool> {
        let mut steady = true;
        let others: Vec<Pid> = pids.iter().copied().filter(|&pid| !self.is_living_member(pid)).collect();
        let new: Vec<Pid> =
            others.iter().copied().filter(|pid| !self.search.asked.contains_key(pid)).collect();
        self.search.asked.reserve(new.len());
        let answers = spread(proc, &new, Effort::Asking, |proc, &pid| self.ids_of(proc, pid))?;
        for (pid, ids) in new.into_iter().zip(answers) {
            steady &= ids.is_some();
            self.claims.note_mark(ids.and_then(|ids| ids.mark));
            self.search.asked.extend(ids.map(|ids| (pid, ids)));
        }
        for pid in others {
            if self.answered_as_member(pid) {
                steady &= self.consider(proc, pid, undecided)?;
            }
        }
        Ok(steady)
    }

    fn answered_as_member(&self, pid: Pid) -> bool {
        self.search.asked.get(&pid).is_some_and(|ids| self.is_tied(ids))
    }

    /// Deals with a process that answered like a member. Returns false if it has died since the listing.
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
        let Some(mut ids) = self.ids_of(proc, pid)? else { return Ok(false) };
        ids.mark.take_if(|mark| self.claims.is_foreign(*mark, process.uid));
        if !self.is_tied(&ids) || !process.holds_pid(proc)? {
            self.search.asked.insert(pid, ids);
            return Ok(false);
        }
        // If its parent is tied too, it is reached from there, or spared with it.
        let parent = process.ppid;
        if parent > 1 && !self.outside.contains_key(&parent) && !self.is_living_member(parent) {
            let spared = self.spared.get(&parent).map_or(Ok(false), |spared| spared.holds_pid(proc))?;
            if spared || self.answered_as_member(parent) {
                return Ok(true);
            }
        }
        self.adopters.add_ancestors_of(proc, &process)?;
        // A mark or a session is also handed on by a multiplexer, to work that is not the job's.
        let sid = process.sid;
        let elsewhere = session_of(own_pid()) != Some(sid) && !self.by_pid.contains_key(&sid);
        let suspicious =
            sid != pid && exists(sid) || !self.spared.is_empty() || process.age() > OLD_ENOUGH_TO_JUDGE;
        let doubtful = elsewhere && suspicious && !self.is_own_ladder(ids.ladder) && !process.is_dead();
        if doubtful || self.needs_decision(&process) {
            undecided.push(process);
        } else {
            self.candidates.push(Candidate::Orphan(process));
        }
        Ok(true)
    }
}
