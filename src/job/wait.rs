//! Waits for members to go, with few descriptors open, and notes how they ended.

use super::order::Turn;
use super::{Fate, Group, Job, Member};
use crate::error::Result;
use crate::proc::handle::{Handle, wait_for_any};
use crate::proc::procfs::Dir;
use std::time::{Duration, Instant};

/// How many members are waited for at once. The exit of another is noticed when the slice ends.
const MOST_WATCHED: usize = 12;

impl Member {
    /// Whether anything but this ladder's signal may end it. Reading every status would cost a file each.
    fn may_end_otherwise(&self) -> bool {
        self.fate != Fate::Killed && (self.fate != Fate::Signalled || self.standing.catches)
    }
}

impl Job {
    /// Whether a member is alive right now.
    pub(super) fn check(&mut self, proc: &Dir, at: usize) -> Result<bool> {
        Ok(self.members[at].alive && !self.watch(proc, &[at], Instant::now())?)
    }

    pub fn check_all(&mut self, proc: &Dir) -> Result<()> {
        (0..self.members.len()).try_for_each(|at| self.check(proc, at).map(drop))
    }

    /// Waits until one of these members has gone, and says whether one has.
    fn watch(&mut self, proc: &Dir, places: &[usize], deadline: Instant) -> Result<bool> {
        let (mut handles, mut watched, mut ended) = (Vec::new(), Vec::new(), Vec::new());
        for &at in places {
            match Handle::open(proc, &self.members[at].process) {
                Ok(Some(handle)) => (handles.push(handle), watched.push(at)).0,
                Ok(None) => ended.push((at, None)),
                Err(error) if handles.is_empty() => return Err(error),
                Err(_) => break, // There may be no descriptor for more.
            }
        }
        let deadline = if ended.is_empty() { deadline } else { Instant::now() };
        for which in wait_for_any(proc, &handles, deadline)? {
            let wanted = self.members[watched[which]].may_end_otherwise();
            ended.push((watched[which], wanted.then(|| handles[which].status(proc)).flatten()));
        }
        for &(at, status) in &ended {
            self.members[at].alive = false;
            self.members[at].status = status;
        }
        Ok(!ended.is_empty())
    }

    /// Waits for a part of the job, and says whether all of it that can be signalled has gone.
    /// It returns sooner than `slice` when it may have become somebody's turn.
    pub fn wait(&mut self, group: Group, slice: Duration) -> Result<bool> {
        let (proc, mut deadline) = (Dir::proc()?, Instant::now() + slice);
        let awaited = self.places(|member| member.group() == group && member.fate != Fate::Denied);
        let waits = |member: &Member| member.awaits_signal() && member.standing.turn != Turn::Now;
        let mut blockers = Vec::new();
        for &at in awaited.iter().filter(|&&at| waits(&self.members[at])) {
            match self.members[at].standing.turn {
                Turn::At(time) => (blockers.push(at), deadline = deadline.min(time)).0,
                Turn::After(other) if !self.members[other].alive => deadline = Instant::now(),
                Turn::After(other) if !waits(&self.members[other]) => blockers.push(other),
                _ => {}
            }
        }
        if awaited.iter().any(|&at| waits(&self.members[at])) {
            blockers.sort_unstable();
            blockers.dedup();
            blockers.truncate(MOST_WATCHED);
            self.watch(&proc, &blockers, deadline)?;
            return Ok(false);
        }
        let (mut slow, quick): (Vec<usize>, Vec<usize>) =
            awaited.into_iter().partition(|&at| self.members[at].may_end_otherwise());
        while !slow.is_empty() {
            let mut watched = slow.split_off(slow.len().saturating_sub(MOST_WATCHED));
            if !self.watch(&proc, &watched, deadline)? {
                return Ok(false);
            }
            watched.retain(|&at| self.members[at].alive);
            slow.append(&mut watched);
        }
        // The last to be signalled is likely the last to go, and then the others cost no wait each.
        for at in quick.into_iter().rev() {
            if !self.watch(&proc, &[at], deadline)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
