//! Sends the members their signals: the graceful one, each in its turn, and SIGKILL.

use super::order::Turn;
use super::{Candidate, Fate, Group, Job, Ladder, Member, Order, Role};
use crate::error::Result;
use crate::proc::handle::{Delivery, Handle, send};
use crate::proc::process::{Awaited, Process, ticks_now};
use crate::proc::procfs::Dir;
use crate::workers::guarded::{Lock, guarded, listing};
use std::time::{Duration, Instant};

/// From this many pages of memory on, helping a process to free them saves more than a thread costs.
const LARGE: u64 = 16 << 10;
const FORK_TIME: Duration = Duration::from_millis(2);
const LONGEST_HELP: Duration = Duration::from_secs(1);

/// Who gets the graceful signal.
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(
    feature = "python",
    pyo3::pyclass(frozen, eq, from_py_object, rename_all = "SCREAMING_SNAKE_CASE")
)]
pub enum Whom {
    InTurn,
    /// All that have not had it, since SIGKILL is about to follow.
    Everybody,
}

impl Member {
    fn is_busy(&self) -> bool {
        matches!(self.process.state, b'R' | b'D')
    }

    fn awaits_kill(&self, group: Group) -> bool {
        self.group() == group && !matches!(self.fate, Fate::Killed | Fate::Denied)
    }

    /// A handler that has gone since the ladder began has run: the parent has passed the signal on.
    fn has_been_forwarded(&self, signal: i32) -> bool {
        self.role == Role::Ordinary && self.standing.had_handler && !self.process.handles(signal)
    }
}

impl Job {
    /// Sends the graceful signal once to each member, whichever ladders reach it. Returns the `srun`
    /// processes whose turn has come, which the caller deals with.
    pub fn signal(&mut self, whom: Whom) -> Result<Vec<Process>> {
        let Some(mut ladder) = self.ladder.take() else { return Ok(Vec::new()) };
        let sruns = self.signal_for(&mut ladder, whom);
        self.ladder = Some(ladder);
        sruns
    }

    fn signal_for(&mut self, ladder: &mut Ladder, whom: Whom) -> Result<Vec<Process>> {
        let proc = Dir::proc()?;
        let first = ladder.signalled_at.is_none();
        let already_sent = first && ladder.order == Order::AlreadySent;
        let due = if whom == Whom::Everybody {
            self.places(|it| it.group() == Group::Workers && matches!(it.fate, Fate::Untouched | Fate::Late))
        } else if already_sent || ladder.order == Order::AllAtOnce {
            self.places(Member::awaits_signal)
        } else {
            self.due(&proc, ladder)?
        };
        self.pause_wrappers(&proc)?;
        // A fork that was under way when a member was tagged gives a child without the tag, and only the
        // parent leads to that one. So such a fork gets a moment to end, and the parent is asked again.
        let forks_ended = Instant::now() + FORK_TIME;
        for &at in &due {
            while first && self.members[at].is_busy() && Instant::now() < forks_ended {
                std::thread::sleep(FORK_TIME / 20);
                self.look_again(&proc, at)?;
            }
        }
        ladder.signalled_at.get_or_insert_with(ticks_now);
        let mut sruns = Vec::new();
        for at in due {
            let member = &self.members[at];
            let may_be_forking = member.is_busy() || !member.is_tagged() || member.process.threads > 1;
            if (may_be_forking || member.standing.has_waited) && !self.look_again(&proc, at)? {
                continue;
            }
            self.members[at].note_handler(ladder.signal);
            let member = &self.members[at];
            let has_it =
                already_sent || member.standing.has_waited && member.has_been_forwarded(ladder.signal);
            self.deliver(&proc, ladder, at, has_it)?;
            let member = &self.members[at];
            if member.role == Role::Srun && member.fate == Fate::Signalled {
                sruns.push(member.process.clone());
            }
            if may_be_forking {
                self.look_again(&proc, at)?;
            }
        }
        Ok(sruns)
    }

    /// Takes a new snapshot of a member, queues its new children, and says whether it is alive.
    fn look_again(&mut self, proc: &Dir, parent: usize) -> Result<bool> {
        let Some((process, dir)) = self.members[parent].process.repin(proc)? else {
            self.members[parent].alive = false;
            return Ok(false);
        };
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
        self.members[parent].update(process);
        Ok(self.members[parent].alive)
    }

    fn deliver(&mut self, proc: &Dir, ladder: &mut Ladder, at: usize, has_it: bool) -> Result<()> {
        let member = &self.members[at];
        let (mut delivery, mut fate) = (Delivery::Gone, Fate::Signalled);
        if let Some(handle) = Handle::open(proc, &member.process)? {
            let (noted, change) = ladder.note_signal(member.process.pid);
            if noted || has_it {
                fate = Fate::SignalledElsewhere;
            } else if member.ends_outright(ladder.signal) {
                ladder.ended_outright.insert(member.process.pid);
            }
            delivery = handle.send(match member.role {
                _ if noted || has_it => 0,
                Role::Srun => 0,
                _ if member.standing.gets_interrupt => libc::SIGINT,
                _ => ladder.signal,
            });
            match (delivery, change) {
                (Delivery::Sent, _) => drop(handle.send(libc::SIGCONT)),
                (_, Some(change)) => change.take_back(),
                _ => {}
            }
        }
        self.members[at].standing.turn = Turn::Now;
        self.members[at].standing.paused = false;
        self.settle(at, delivery, fate);
        Ok(())
    }

    /// Keeps each waiting shell or driver from starting its next command. One that is reading a pipe must go on.
    fn pause_wrappers(&mut self, proc: &Dir) -> Result<()> {
        for at in self.places(|it| it.awaits_signal() && it.standing.wants_pause && !it.standing.paused) {
            let wrapper = &mut self.members[at];
            if wrapper.process.awaited(proc)? != Awaited::Nothing {
                wrapper.standing.paused = send(proc, &wrapper.process, libc::SIGSTOP)? == Delivery::Sent;
            }
        }
        Ok(())
    }

    pub(super) fn resume_paused(&mut self, proc: &Dir) -> Result<()> {
        let paused = self.places(|member| member.standing.paused);
        paused.into_iter().try_for_each(|at| send(proc, &self.members[at].process, libc::SIGCONT).map(drop))
    }

    fn settle(&mut self, at: usize, delivery: Delivery, fate: Fate) {
        let member = &mut self.members[at];
        match delivery {
            Delivery::Gone => member.alive = false,
            Delivery::Denied => member.fate = Fate::Denied,
            Delivery::Sent => member.fate = fate,
        }
    }

    /// Stops the members that could not be tagged, since what they fork as they are killed would be lost.
    /// Says whether any had not been seen stopped yet.
    pub fn freeze(&mut self) -> Result<bool> {
        let proc = Dir::proc()?;
        let mut any = false;
        for at in self.places(|member| member.awaits_kill(Group::Workers) && !member.is_tagged()) {
            let process = &self.members[at].process;
            if !matches!(process.state, b'T' | b't' | b'Z') {
                any |= send(&proc, process, libc::SIGSTOP)? == Delivery::Sent;
            }
        }
        Ok(any)
    }

    /// Sends SIGKILL to a part of the job.
    pub fn kill(&mut self, group: Group, time_left: Duration) -> Result<()> {
        let proc = Dir::proc()?;
        self.ladder.iter_mut().for_each(|ladder| ladder.forcing = true);
        let places = self.places(|member| member.awaits_kill(group));
        let (large, small): (Vec<usize>, Vec<usize>) =
            places.into_iter().partition(|&at| self.members[at].process.rss_pages >= LARGE);
        self.kill_each(&proc, small)?;
        if !large.is_empty() && !time_left.is_zero() {
            // The help must follow the signal at once, and it blocks on a wedged process.
            let kill_and_help = |proc: &Dir, process: &Process| {
                let Some(handle) = Handle::open(proc, process)? else { return Ok(None) };
                let delivery = handle.send(libc::SIGKILL);
                handle.release_memory();
                Ok(Some((process.pid, delivery)))
            };
            let processes = large.iter().map(|&at| self.members[at].process.clone()).collect();
            if let Ok(outcome) =
                guarded(Lock::Memory, time_left.min(LONGEST_HELP), listing(processes), kill_and_help)
            {
                for (pid, delivery) in outcome.done {
                    self.settle(self.by_pid[&pid], delivery, Fate::Killed);
                }
                for process in outcome.stuck {
                    let delivery = send(&proc, &process, libc::SIGKILL)?;
                    // One that went while it was being helped has been killed all the same.
                    let delivery = if delivery == Delivery::Gone { Delivery::Sent } else { delivery };
                    self.settle(self.by_pid[&process.pid], delivery, Fate::Killed);
                }
            }
        }
        self.kill_each(&proc, large)
    }

    fn kill_each(&mut self, proc: &Dir, places: Vec<usize>) -> Result<()> {
        for at in places {
            if self.members[at].fate != Fate::Killed {
                let delivery = send(proc, &self.members[at].process, libc::SIGKILL)?;
                self.settle(at, delivery, Fate::Killed);
            }
        }
        Ok(())
    }
}
