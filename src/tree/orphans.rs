//! Finds members whose parents have died, by their mark, tag, session or process group.
//!
//! Only an ancestor can adopt an orphan, so it is enough to ask the children of the roots' ancestors.

use super::family::Family;
use super::{Lead, Member, Tree};
use crate::error::Result;
use crate::limits::{Tag, mark_of};
use crate::process::{Process, exists, group_of, own_pid, session_of};
use crate::procfs::{Dir, Pid};
use crate::workers::spread;
use std::collections::{HashMap, HashSet};

/// A job that is still producing orphans after this many searches is left to the next pass.
const MOST_SEARCHES: u32 = 64;
/// After this many unsteady listings of the adopters' children, the node is listed instead.
const MOST_LISTINGS: u32 = 16;
const PROMPT_LISTINGS: u32 = 4;
const PAUSE: std::time::Duration = std::time::Duration::from_micros(100);
const MOST_NODE_LISTINGS: u32 = 3;

#[derive(Clone, Copy)]
struct Ties {
    session: Pid,
    group: Option<Pid>,
    mark: Option<u64>,
    ladder: Option<u32>,
}

#[derive(Default)]
pub struct Search {
    adopters: HashMap<Pid, Process>,
    /// The adopters are not all known.
    whole_node: bool,
    /// The same, until this pass has shown where the orphans are.
    everywhere: bool,
    /// With the only user whose processes it counts on, if it comes from that user's records.
    marks: HashMap<u64, Option<u32>>,
    sessions: HashSet<Pid>,
    groups: HashSet<Pid>,
    /// Marks that have been seen, and those among them that the caller has not yet been told of.
    marks_seen: HashSet<u64>,
    marks_untold: Vec<u64>,
    /// Whether anything can have been born with the tag yet.
    by_tag: bool,
    /// What each candidate answered in this pass.
    asked: HashMap<Pid, Ties>,
    searches: u32,
}

impl Search {
    pub fn watch_ancestors_of(&mut self, proc: &Dir, process: &Process) -> Result<()> {
        let mut child = process.clone();
        while child.pid != 1
            && self.adopters.get(&child.ppid).is_none_or(|known| !known.holds_pid(proc).unwrap_or(false))
        {
            let Some(parent) = child.parent(proc)? else {
                self.whole_node = true;
                break;
            };
            self.adopters.insert(parent.pid, parent.clone());
            child = parent;
        }
        Ok(())
    }

    fn note_mark(&mut self, mark: Option<u64>) {
        self.marks_untold.extend(mark.filter(|&mark| self.marks_seen.insert(mark)));
    }

    /// A group or session that the caller's own side is in is not the job's to take.
    pub fn note_member(&mut self, member: &Process, mark: Option<u64>, shielded: &HashMap<Pid, Process>) {
        self.note_mark(mark);
        let id = member.pid;
        if member.sid == id && shielded.values().all(|other| other.sid != id) {
            self.sessions.insert(id);
        } else if member.pgid == id && shielded.values().all(|other| other.pgid != id) {
            self.groups.insert(id);
        }
    }

    /// The number of a group that has emptied can come to name a stranger's. So it is kept only while a
    /// member is known to be in it, and only where the tag cannot do the work.
    pub fn start_pass(&mut self, members: &[Member]) {
        if self.searches < MOST_SEARCHES {
            self.everywhere = false;
            let untagged =
                || members.iter().filter(|member| member.alive && !member.tagged).map(|m| &m.process);
            self.sessions =
                untagged().map(|process| process.sid).filter(|id| self.sessions.contains(id)).collect();
            self.groups =
                untagged().map(|process| process.pgid).filter(|id| self.groups.contains(id)).collect();
        }
        self.by_tag = members.iter().any(|member| member.tagged);
        self.asked.clear();
        self.searches = 0;
    }

    /// Returns `None` if the process has gone.
    fn ask(&self, proc: &Dir, pid: Pid) -> Result<Option<Ties>> {
        let mark = mark_of(proc, pid)?;
        let ladder = if self.by_tag { Tag::of(proc, pid)?.map(|tag| tag.ladder) } else { None };
        let group = if self.groups.is_empty() { None } else { group_of(pid) };
        Ok(session_of(pid).map(|session| Ties { session, group, mark, ladder }))
    }

    /// The adopters' children, or `None` if they cannot be listed.
    fn adopted(&self, proc: &Dir, family: &Family) -> Result<Option<Vec<Pid>>> {
        if self.whole_node || self.everywhere || matches!(family, Family::Table(_)) {
            return Ok(None);
        }
        let mut children = Vec::new();
        for adopter in self.adopters.values() {
            if let Some((adopter, dir)) = adopter.repin(proc)? {
                children.extend(family.children(&adopter, &dir)?.unwrap_or_default());
            }
        }
        Ok(Some(children))
    }
}

impl Tree {
    /// Whatever carries `mark` is a member; given a `uid`, only if it is that user's.
    pub fn add_mark(&mut self, mark: u64, uid: Option<u32>) {
        self.orphans.marks.insert(mark, uid);
        self.orphans.marks_seen.insert(mark);
    }

    /// Also looks for orphans among the children of the caller and of its ancestors.
    pub fn look_around_caller(&mut self) {
        self.orphans.whole_node |= !self.shielded.contains_key(&1);
        self.orphans.adopters.extend(self.shielded.clone());
    }

    /// Has the first pass look all over the node, also by a tag that an earlier ladder of the same id left.
    pub fn look_everywhere(&mut self) {
        self.orphans.everywhere = true;
        self.orphans.by_tag = self.tag.is_some();
    }

    /// Whatever is in this process group is a member.
    pub fn add_group(&mut self, pgid: Pid) {
        self.orphans.groups.insert(pgid);
    }

    /// The marks met since the last call, on members and on candidates.
    pub fn take_new_marks(&mut self) -> Vec<u64> {
        std::mem::take(&mut self.orphans.marks_untold)
    }

    /// Whether the latest pass got to the end of the job's orphans.
    pub fn settled(&self) -> bool {
        self.orphans.searches < MOST_SEARCHES
    }

    fn binds(&self, ties: &Ties) -> bool {
        let search = &self.orphans;
        // If a stranger holds the number, the group that was ours has gone.
        let ours = |ids: &HashSet<Pid>, id: Option<Pid>| {
            id.is_some_and(|id| ids.contains(&id) && !self.taken_by_stranger(id))
        };
        ties.mark.is_some_and(|mark| search.marks.contains_key(&mark))
            || ties.ladder.is_some_and(|id| self.tag.is_some_and(|tag| tag.ladder == id))
            || ours(&search.sessions, Some(ties.session))
            || ours(&search.groups, ties.group)
    }

    fn taken_by_stranger(&self, id: Pid) -> bool {
        let Some(&at) = self.by_pid.get(&id) else { return false };
        exists(id) && !Dir::proc().and_then(|proc| self.members[at].process.holds_pid(&proc)).unwrap_or(false)
    }

    /// Queues the orphans that are plainly members, and returns those that need a decision.
    pub(super) fn find_orphans(&mut self, proc: &Dir) -> Result<Vec<Process>> {
        let mut undecided = Vec::new();
        let (mut listings, mut node_listings) = (0, 0);
        if !self.orphans.groups.is_empty() {
            self.orphans.asked.retain(|_, ties| ties.group.is_some());
        }
        while self.settled() && node_listings < MOST_NODE_LISTINGS {
            let adopted =
                if listings < MOST_LISTINGS { self.orphans.adopted(proc, &self.family)? } else { None };
            let may_skip = adopted.is_some();
            let mut pids = match adopted {
                Some(pids) => pids,
                None => proc.numbers(".")?.unwrap_or_default(),
            };
            *(if may_skip { &mut listings } else { &mut node_listings }) += 1;

            // A candidate that has gone may have made the list skip another, or have left a child.
            let known = |pid: &Pid| self.is_living_member(*pid) || self.orphans.asked.contains_key(pid);
            let mut steady = !may_skip || pids.iter().all(|pid| !known(pid) || exists(*pid));
            pids.retain(|&pid| !self.is_living_member(pid));
            let new: Vec<Pid> =
                pids.iter().copied().filter(|pid| !self.orphans.asked.contains_key(pid)).collect();
            for (pid, ties) in new.iter().zip(spread(&new, |&pid| self.orphans.ask(proc, pid))?) {
                steady &= ties.is_some();
                self.orphans.note_mark(ties.and_then(|ties| ties.mark));
                self.orphans.asked.extend(ties.map(|ties| (*pid, ties)));
            }
            for pid in pids {
                if self.orphans.asked.get(&pid).is_some_and(|ties| self.binds(ties)) {
                    steady &= self.consider(proc, pid, &mut undecided)?;
                }
            }
            if !undecided.is_empty() || !self.leads.is_empty() {
                self.orphans.searches += 1;
                break;
            }
            if steady {
                break;
            }
            // An adopter that is busy collecting the dead gets time to finish, or the listings would run out.
            std::thread::sleep(PAUSE * listings.saturating_sub(PROMPT_LISTINGS));
        }
        Ok(undecided)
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
        let Some(mut ties) = self.orphans.ask(proc, pid)? else { return Ok(false) };
        ties.mark
            .take_if(|mark| matches!(self.orphans.marks.get(mark), Some(&Some(uid)) if uid != process.uid));
        if !self.binds(&ties) || !process.holds_pid(proc)? {
            self.orphans.asked.insert(pid, ties);
            return Ok(false);
        }
        // If its parent is bound too, it is reached from there, or spared with it.
        let parent = process.ppid;
        if parent > 1 && !self.shielded.contains_key(&parent) && !self.is_living_member(parent) {
            let bound = self.orphans.asked.get(&parent).is_some_and(|ties| self.binds(ties));
            if bound || self.spared.get(&parent).map_or(Ok(false), |spared| spared.holds_pid(proc))? {
                return Ok(true);
            }
        }
        self.orphans.watch_ancestors_of(proc, &process)?;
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
