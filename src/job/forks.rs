//! Forks that were under way when a member was tagged.
//!
//! A fork copies the tag as it begins, and shows its child only as it ends, which for a large or starved
//! process is much later. Unless it has a mark, only the parent leads to that child. So the parent is
//! asked for its children once more after the fork, and before it can die.

use super::{Candidate, Job, Ladder, Member, Origin};
use crate::error::Result;
use crate::proc::process::Process;
use crate::proc::procfs::{Dir, words};
use crate::proc::stat::{Stat, number};
use std::time::{Duration, Instant};

/// How long the graceful signal waits for a fork that it would abort.
const SHORT_WAIT: Duration = Duration::from_millis(2);
/// The same for the fork of a catcher, which would finish it and might then exit at once.
const LONG_WAIT: Duration = Duration::from_secs(1);
/// So many clock ticks outside the kernel are more than its rounding.
const USER_TICKS: u64 = 2;
/// So many inside it are more than a fork takes.
const KERNEL_TICKS: u64 = 100;
#[cfg(target_arch = "x86_64")]
const FORKS: &[libc::c_long] = &[libc::SYS_clone, libc::SYS_clone3, libc::SYS_fork, libc::SYS_vfork];
#[cfg(not(target_arch = "x86_64"))]
const FORKS: &[libc::c_long] = &[libc::SYS_clone, libc::SYS_clone3];

/// The threads of a member that have not been seen outside a fork since it was tagged, as they were then.
#[derive(Default)]
pub struct OldForks {
    threads: Vec<Stat>,
    since: Option<Instant>,
}

fn stat(dir: &Dir, path: &str) -> Result<Option<Stat>> {
    Ok(dir.read(path)?.and_then(|line| Stat::parse(&line)))
}

impl OldForks {
    /// To be called after the tag is written, and before the children are listed.
    pub(super) fn of(dir: &Dir) -> Result<Self> {
        if stat(dir, "stat")?.is_none_or(|whole| whole.threads == 1 && !whole.is_busy()) {
            return Ok(Self::default());
        }
        let mut threads = Vec::new();
        for tid in dir.numbers("task")?.unwrap_or_default() {
            threads.extend(stat(dir, &format!("task/{tid}/stat"))?.filter(Stat::is_busy));
        }
        Ok(Self { threads, since: Some(Instant::now()) })
    }

    /// Those that may still be going on. To be called before the children are listed.
    pub(super) fn remaining(&self, dir: &Dir) -> Result<Self> {
        let mut threads = Vec::new();
        for then in &self.threads {
            if let Some(now) = stat(dir, &format!("task/{}/stat", then.pid))?
                && self.goes_on(dir, then, &now)
            {
                threads.push(then.clone());
            }
        }
        Ok(Self { threads, ..*self })
    }

    /// Inside a fork a thread is busy, takes no page fault, and runs none of its own code.
    fn goes_on(&self, dir: &Dir, then: &Stat, now: &Stat) -> bool {
        let is_blocked_in_fork = || match dir.read(format!("task/{}/syscall", now.pid)).ok().flatten() {
            Some(call) => {
                words(&call).next().and_then(number).is_none_or(|call| FORKS.contains(&(call as _)))
            }
            None => self.is_younger_than(LONG_WAIT), // That file takes a debugger's rights.
        };
        now.faults == then.faults
            && now.user_ticks < then.user_ticks + USER_TICKS
            && now.kernel_ticks < then.kernel_ticks + KERNEL_TICKS
            && (now.state == b'R' || now.state == b'D' && is_blocked_in_fork())
    }

    fn is_younger_than(&self, age: Duration) -> bool {
        self.since.is_some_and(|since| since.elapsed() < age)
    }

    pub(super) fn any(&self) -> bool {
        !self.threads.is_empty()
    }
}

impl Member {
    /// Whether it may yet get a child that nothing but its own list of children leads to.
    pub(super) fn may_hide_child(&self) -> bool {
        self.old_forks.any() || !self.is_tagged() && !matches!(self.process.state, b'T' | b't' | b'Z')
    }

    /// A catcher whose only thread is still forking could not run its handler yet, and loses nothing by waiting.
    pub(super) fn is_held_by_fork(&self) -> bool {
        self.standing.catches && self.process.threads == 1 && self.old_forks.any()
    }

    fn awaits_fork(&self, ladder: &Ladder) -> bool {
        let longest = if self.standing.catches { LONG_WAIT.min(ladder.patience) } else { Duration::ZERO };
        self.alive && self.old_forks.any() && self.old_forks.is_younger_than(longest.max(SHORT_WAIT))
    }
}

impl Job {
    /// Gives the forks of these members time to end, before the graceful signal.
    pub(super) fn await_forks(&mut self, proc: &Dir, ladder: &Ladder, places: &[usize]) -> Result<()> {
        let (began, mut places) = (Instant::now(), places.to_vec());
        loop {
            places.retain(|&at| self.members[at].awaits_fork(ladder));
            if places.is_empty() {
                return Ok(());
            }
            std::thread::sleep(began.elapsed().max(SHORT_WAIT) / 20);
            places.iter().try_for_each(|&at| self.look_again(proc, at).map(drop))?;
        }
    }

    /// Whether a member is to be stopped before it is killed, so that its last child can be listed.
    pub(super) fn needs_freezing(&self, member: &Member) -> bool {
        let process = &member.process;
        // Nobody outside the job may suffer for it. A parent such as `su` stops itself when its child does,
        // and the kernel hangs up on a whole group that is orphaned while one of it is stopped.
        let is_watched = member.origin == Origin::Root && !self.is_living_member(process.ppid);
        let is_harmless = || !is_watched && self.spared.values().all(|it| it.pgid != process.pgid);
        member.may_hide_child() && (!member.is_tagged() || is_harmless())
    }

    /// Takes a new snapshot of a member, queues its new children, and says whether it is alive.
    pub(super) fn look_again(&mut self, proc: &Dir, parent: usize) -> Result<bool> {
        let Some((process, dir)) = self.members[parent].process.repin(proc)? else {
            self.members[parent].alive = false;
            return Ok(false);
        };
        let old_forks = self.members[parent].old_forks.remaining(&dir)?;
        for pid in self.family.children(&process, &dir)?.unwrap_or_default() {
            if !self.living_member(pid).map_or(Ok(false), |member| member.process.holds_pid(proc))?
                && let Some(child) = Process::read(proc, pid)?
                && child.ppid == process.pid
                && !child.is_dead()
                && !self.is_kept_out(&child)
                && process.holds_pid(proc)?
            {
                self.candidates.push(Candidate::Claimed { process: child, parent });
            }
        }
        self.members[parent].old_forks = old_forks;
        self.members[parent].update(process);
        Ok(self.members[parent].alive)
    }
}
