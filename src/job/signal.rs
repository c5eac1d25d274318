//! Sends the members their signals: the graceful one, each in its turn, and SIGKILL.

use super::order::Turn;
use super::{Fate, Group, Job, Ladder, Member, Order, Role};
use crate::error::Result;
use crate::proc::handle::{Delivery, Handle, send};
use crate::proc::process::{Awaited, Process, ticks_now};
use crate::proc::procfs::Dir;
use crate::workers::guarded::{Lock, guarded, listing};
use std::time::Duration;

/// From this many pages of memory on, helping a process to free them saves more than a thread costs.
const LARGE: u64 = 16 << 10;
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
        self.resume_after_forks(&proc)?;
        let already_sent = ladder.signalled_at.is_none() && ladder.order == Order::AlreadySent;
        let due = if whom == Whom::Everybody {
            self.places(|it| it.group() == Group::Workers && matches!(it.fate, Fate::Untouched | Fate::Late))
        } else if already_sent || ladder.order == Order::AllAtOnce {
            self.places(Member::awaits_signal)
        } else {
            self.due(&proc, ladder)?
        };
        self.pause_wrappers(&proc)?;
        self.await_forks(&proc, &due, if whom == Whom::InTurn { ladder.patience } else { Duration::ZERO })?;
        ladder.signalled_at.get_or_insert_with(ticks_now);
        let mut sruns = Vec::new();
        for at in due {
            let member = &self.members[at];
            let may_be_forking = !member.is_tagged()
                || member.process.is_busy()
                || member.process.threads > 1
                || member.old_forks.any();
            if (may_be_forking || member.standing.has_waited) && !self.look_again(&proc, at)? {
                continue;
            }
            self.members[at].note_handler(ladder.signal, ladder.order);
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

    fn deliver(&mut self, proc: &Dir, ladder: &mut Ladder, at: usize, has_it: bool) -> Result<()> {
        let member = &self.members[at];
        let (mut delivery, mut fate) = (Delivery::Gone, Fate::Signalled);
        let pauses = self.pauses_for_fork(member);
        if let Some(handle) = Handle::for_sending(proc, &member.process)? {
            if pauses {
                handle.send(libc::SIGSTOP);
            }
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
                (Delivery::Sent, _) if pauses => {}
                (Delivery::Sent, _) => drop(handle.send(libc::SIGCONT)),
                (_, Some(change)) => change.take_back(),
                _ => {}
            }
        }
        self.members[at].standing.turn = Turn::Now;
        self.members[at].standing.paused = pauses;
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

    /// Stops the members whose child would be lost if they forked it as they were killed. Says whether
    /// any had not been seen stopped yet.
    pub fn freeze(&mut self) -> Result<bool> {
        let proc = Dir::proc()?;
        let mut any = false;
        for at in self.places(|member| member.awaits_kill(Group::Workers) && self.needs_freezing(member)) {
            any |= send(&proc, &self.members[at].process, libc::SIGSTOP)? == Delivery::Sent;
        }
        Ok(any)
    }

    /// Sends SIGKILL to a part of the job.
    pub fn kill(&mut self, group: Group, time_left: Duration) -> Result<()> {
        let proc = Dir::proc()?;
        self.ladder.iter_mut().for_each(|ladder| ladder.forcing = true);
        let places = self.places(|member| member.awaits_kill(group));
        let is_large = |member: &Member| member.process.rss_pages >= LARGE && !member.may_hide_child();
        let (large, small): (Vec<usize>, Vec<usize>) =
            places.into_iter().partition(|&at| is_large(&self.members[at]));
        let of_small = self.kill_each(&proc, small);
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
        self.kill_each(&proc, large).and(of_small)
    }

    fn kill_each(&mut self, proc: &Dir, places: Vec<usize>) -> Result<()> {
        let mut listed = Ok(()); // A list that cannot be read holds up no SIGKILL.
        for at in places {
            let may_hide_child = self.members[at].may_hide_child();
            if self.members[at].fate == Fate::Killed {
                continue;
            }
            match may_hide_child.then(|| self.look_again(proc, at)) {
                Some(Ok(false)) => continue,
                Some(Err(error)) => listed = Err(error),
                _ => {}
            }
            let delivery = send(proc, &self.members[at].process, libc::SIGKILL)?;
            self.settle(at, delivery, Fate::Killed);
            // SIGKILL aborts a fork, so no child comes after this list.
            if may_hide_child {
                listed = listed.and(self.look_again(proc, at).map(drop));
            }
        }
        listed
    }
}
