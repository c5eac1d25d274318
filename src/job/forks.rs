//! Forks that were under way when a member was tagged.
//!
//! A fork copies the tag as it begins, and shows its child only as it ends, which for a large or starved
//! process is much later. Unless it has a mark, only the parent leads to that child. So the parent is
//! asked for its children once more after the fork, and before it can die.

use super::family::Family;
use super::{Candidate, Job, Member, Origin};
use crate::error::Result;
use crate::proc::handle::send;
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
/// So many inside it are more than a fork takes, with one more for each so many pages of memory.
const KERNEL_TICKS: u64 = 5;
const PAGES_PER_TICK: u64 = 10_000;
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
        if dir.stat()?.is_none_or(|whole| whole.threads == 1 && !whole.is_busy()) {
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
            Some(call) if call.starts_with(b"running") => true,
            Some(call) => words(&call).next().and_then(number).is_some_and(|it| FORKS.contains(&(it as _))),
            None => self.is_younger_than(LONG_WAIT), // That file takes a debugger's rights.
        };
        now.faults == then.faults
            && now.user_ticks < then.user_ticks + USER_TICKS
            && now.kernel_ticks < then.kernel_ticks + KERNEL_TICKS + now.rss_pages / PAGES_PER_TICK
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

    fn awaits_fork(&self, patience: Duration) -> bool {
        let longest = if self.standing.catches { LONG_WAIT.min(patience) } else { Duration::ZERO };
        self.alive && self.old_forks.any() && self.old_forks.is_younger_than(longest.max(SHORT_WAIT))
    }
}

impl Job {
    /// Gives the forks of these members time to end, before the graceful signal.
    pub(super) fn await_forks(&mut self, proc: &Dir, due: &[usize], patience: Duration) -> Result<()> {
        let forking: Vec<_> =
            due.iter().copied().filter(|&at| self.members[at].awaits_fork(patience)).collect();
        let (began, mut places) = (Instant::now(), forking.clone());
        while !places.is_empty() {
            std::thread::sleep(began.elapsed().max(SHORT_WAIT) / 20);
            places.iter().try_for_each(|&at| self.look_again(proc, at).map(drop))?;
            places.retain(|&at| self.members[at].awaits_fork(patience));
        }
        if !forking.is_empty() && matches!(self.family, Family::Table(_)) {
            self.family.refresh(proc)?;
            forking.into_iter().try_for_each(|at| self.look_again(proc, at).map(drop))?;
        }
        Ok(())
    }

    /// Whether nobody else suffers if a member is stopped. A parent such as `su` stops itself when its child
    /// does, and the kernel hangs up on a whole group that is orphaned while one of it is stopped.
    fn may_stop(&self, member: &Member, spares_group: bool) -> bool {
        let process = &member.process;
        let is_watched = member.origin == Origin::Root && !self.is_living_member(process.ppid);
        let is_anchored =
            process.pgid == process.sid || self.outside.values().any(|it| it.pgid == process.pgid);
        !is_watched && (is_anchored || !spares_group)
    }

    /// Whether a catcher is to get its signal paused, since its fork has outlasted the wait. With one thread
    /// it loses nothing by that, for it could not run its handler before the fork has ended.
    pub(super) fn pauses_for_fork(&self, member: &Member) -> bool {
        member.standing.catches
            && member.process.threads == 1
            && member.old_forks.any()
            && self.may_stop(member, true)
    }

    /// Lets those go on whose child has been listed.
    pub(super) fn resume_after_forks(&mut self, proc: &Dir) -> Result<()> {
        for at in self.places(|member| member.standing.paused && member.has_had_signal()) {
            if self.look_again(proc, at)? && !self.members[at].old_forks.any() {
                send(proc, &self.members[at].process, libc::SIGCONT)?;
                self.members[at].standing.paused = false;
            }
        }
        Ok(())
    }

    /// Whether a member is to be stopped before it is killed, so that its last child can be listed.
    pub(super) fn needs_freezing(&self, member: &Member) -> bool {
        let spares_group = || self.spared.values().any(|it| it.pgid == member.process.pgid);
        member.may_hide_child() && (!member.is_tagged() || self.may_stop(member, spares_group()))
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
