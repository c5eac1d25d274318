//! What ties an orphan to a job: a mark, a tag, a session or a process group.

use super::{Job, Member};
use crate::error::Result;
use crate::proc::limits::{labels_of, mark_of};
use crate::proc::process::{Process, exists, group_of, session_of};
use crate::proc::procfs::{Dir, Pid};
use foldhash::{HashMap, HashSet};

/// What a process answers to a few cheap questions.
#[derive(Clone, Copy)]
pub struct ProcessIds {
    session: Pid,
    group: Pid,
    pub mark: Option<u64>,
    pub ladder: Option<u32>,
}

/// The marks, sessions and groups that are the job's.
#[derive(Default)]
pub struct Claims {
    /// With the only user whose processes it counts on, if it comes from that user's records.
    marks: HashMap<u64, Option<u32>>,
    sessions: HashSet<Pid>,
    groups: HashSet<Pid>,
    /// Marks that have been seen, and those among them that the caller has not yet been told of.
    marks_seen: HashSet<u64>,
    marks_untold: Vec<u64>,
}

impl Claims {
    pub fn note_mark(&mut self, mark: Option<u64>) {
        self.marks_untold.extend(mark.filter(|&mark| self.marks_seen.insert(mark)));
    }

    /// A group or session that the caller's own side is in is not the job's to take.
    pub fn note_member(&mut self, member: &Process, outside: &HashMap<Pid, Process>) {
        let id = member.pid;
        if member.sid == id && outside.values().all(|other| other.sid != id) {
            self.sessions.insert(id);
        } else if member.pgid == id && outside.values().all(|other| other.pgid != id) {
            self.groups.insert(id);
        }
    }

    /// The number of a group that has emptied can come to name a stranger's. So it is kept only while a
    /// member is known to be in it, and only where the tag cannot do the work.
    pub fn drop_idle_groups(&mut self, members: &[Member]) {
        let untagged = || members.iter().filter(|member| member.alive && !member.is_tagged());
        self.sessions = untagged().map(|m| m.process.sid).filter(|id| self.sessions.contains(id)).collect();
        self.groups = untagged().map(|m| m.process.pgid).filter(|id| self.groups.contains(id)).collect();
    }

    pub fn has_mark(&self, mark: u64) -> bool {
        self.marks.contains_key(&mark)
    }

    /// Whether the mark comes from the records of a user other than `uid`.
    pub fn is_foreign(&self, mark: u64, uid: u32) -> bool {
        matches!(self.marks.get(&mark), Some(&Some(only)) if only != uid)
    }
}

impl Job {
    /// Whatever carries `mark` is a member; given a `uid`, only if it is that user's.
    pub fn claim_mark(&mut self, mark: u64, uid: Option<u32>) {
        self.claims.marks.insert(mark, uid);
        self.claims.marks_seen.insert(mark);
    }

    /// Whatever is in this process group is a member.
    pub fn claim_group(&mut self, pgid: Pid) {
        self.claims.groups.insert(pgid);
    }

    /// The marks met since the last call, on members and on others.
    pub fn take_new_marks(&mut self) -> Vec<u64> {
        std::mem::take(&mut self.claims.marks_untold)
    }

    /// Returns `None` if the process has gone. The tag is asked for only once anything can carry it.
    pub(super) fn ids_of(&self, proc: &Dir, pid: Pid) -> Result<Option<ProcessIds>> {
        let by_tag = self.ladder.is_some() && (self.search.wider.is_some() || !self.members.is_empty());
        let (mark, tag) = if by_tag { labels_of(proc, pid)? } else { (mark_of(proc, pid)?, None) };
        let Some(session) = session_of(pid) else { return Ok(None) };
        let group = if session == pid { Some(pid) } else { group_of(pid) };
        Ok(group.map(|group| ProcessIds { session, group, mark, ladder: tag.map(|tag| tag.ladder) }))
    }

    pub(super) fn is_tied(&self, ids: &ProcessIds) -> bool {
        // If a stranger holds the number, the group that was ours has gone.
        let ours = |claimed: &HashSet<Pid>, id| claimed.contains(&id) && !self.taken_by_stranger(id);
        ids.mark.is_some_and(|mark| self.claims.has_mark(mark))
            || self.is_own_ladder(ids.ladder)
            || ours(&self.claims.sessions, ids.session)
            || ours(&self.claims.groups, ids.group)
    }

    pub(super) fn is_own_ladder(&self, id: Option<u32>) -> bool {
        self.ladder.as_ref().is_some_and(|ladder| id == Some(ladder.id()))
    }

    fn taken_by_stranger(&self, id: Pid) -> bool {
        let Some(&at) = self.by_pid.get(&id) else { return false };
        exists(id) && !Dir::proc().and_then(|proc| self.members[at].process.holds_pid(&proc)).unwrap_or(false)
    }
}
