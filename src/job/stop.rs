//! Signals the members and waits for them, with one descriptor open at a time.

use super::order::Turn;
use super::{Fate, Lead, Member, Role, Tree};
use crate::error::Result;
use crate::proc::handle::{Delivery, Handle, send};
use crate::proc::limits::{Slot, Tag, UNLIMITED};
use crate::proc::process::{Process, ticks_now};
use crate::proc::procfs::Dir;
use crate::workers::guarded::{Lock, guarded, listing};
use std::time::{Duration, Instant};

/// From this many pages of memory on, helping a process to free them saves more than a thread costs.
const LARGE: u64 = 16 << 10;
const FORK_TIME: Duration = Duration::from_millis(2);
const LONGEST_HELP: Duration = Duration::from_secs(1);

impl Member {
    fn is_busy(&self) -> bool {
        matches!(self.process.state, b'R' | b'D')
    }

    fn awaits_kill(&self, last: bool) -> bool {
        self.alive && (self.role == Role::Last) == last && !matches!(self.fate, Fate::Killed | Fate::Denied)
    }
}

impl Tree {
    /// Sends the graceful signal to each member whose turn has come, once, whichever ladders reach it.
    pub fn signal(&mut self, signal: i32, leader_first: bool, drain: Duration) -> Result<()> {
        let proc = Dir::proc()?;
        let due = self.due(&proc, signal, leader_first, drain)?;
        // A fork that was under way when a member was tagged gives a child without the tag, and only the
        // parent leads to that one. So such a fork gets a moment to end, and the parent is asked again.
        let forks_ended = Instant::now() + FORK_TIME;
        for &at in &due {
            while self.members[at].is_busy() && Instant::now() < forks_ended {
                std::thread::sleep(FORK_TIME / 20);
                self.claim_children(&proc, at)?;
            }
        }
        for at in due {
            let member = &self.members[at];
            let may_be_forking = member.is_busy() || !member.tagged || member.process.threads > 1;
            if may_be_forking {
                self.claim_children(&proc, at)?;
            }
            let delivery = self.deliver(&proc, &self.members[at], signal)?;
            self.settle(at, delivery, Fate::Signalled);
            if may_be_forking {
                self.claim_children(&proc, at)?;
            }
        }
        self.signalled_at.get_or_insert_with(ticks_now);
        Ok(())
    }

    fn claim_children(&mut self, proc: &Dir, parent: usize) -> Result<()> {
        let Some((process, dir)) = self.members[parent].process.repin(proc)? else { return Ok(()) };
        for pid in self.family.children(&process, &dir)?.unwrap_or_default() {
            if !self.living_member(pid).map_or(Ok(false), |member| member.process.holds_pid(proc))?
                && let Some(child) = Process::read(proc, pid)?
                && child.ppid == process.pid
                && !child.is_dead()
                && !self.is_kept_out(&child)
                && process.holds_pid(proc)?
            {
                self.leads.push(Lead::Claimed { process: child, parent });
            }
        }
        self.members[parent].process = process;
        Ok(())
    }

    fn deliver(&self, proc: &Dir, member: &Member, signal: i32) -> Result<Delivery> {
        let Some(handle) = Handle::open(proc, &member.process)? else { return Ok(Delivery::Gone) };
        let pid = member.process.pid;
        let ours = Tag { receipt: Some((signal, pid)), ..self.tag.unwrap_or_default() };
        // The exchange is atomic, so of two ladders only one finds no receipt.
        let change = Slot::Tag.update(pid, |old| ours.over(old).encode());
        let receipt = change.and_then(|change| Tag::decode(change.old)?.receipt);
        let had_it = receipt.is_some_and(|(sent, _)| sent == signal) && receipt != self.own_receipt;
        let delivery = handle.send(if had_it { 0 } else { signal });
        match (delivery, change) {
            (Delivery::Sent, _) => drop(handle.send(libc::SIGCONT)),
            (_, Some(change)) => change.take_back(),
            _ => {}
        }
        Ok(delivery)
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
        for member in self.members.iter().filter(|member| member.awaits_kill(false) && !member.tagged) {
            if !matches!(member.process.state, b'T' | b't' | b'Z') {
                any |= send(&proc, &member.process, libc::SIGSTOP)? == Delivery::Sent;
            }
        }
        Ok(any)
    }

    /// Sends SIGKILL to the members that clean up after the others (`last`), or to those others.
    pub fn kill(&mut self, last: bool, time_left: Duration) -> Result<()> {
        let proc = Dir::proc()?;
        self.forcing = true;
        let places = (0..self.members.len()).filter(|&at| self.members[at].awaits_kill(last));
        let (large, small): (Vec<usize>, Vec<usize>) =
            places.partition(|&at| self.members[at].process.rss_pages >= LARGE);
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

    /// Waits for the `last` members or for the others, and says whether all that can be signalled have gone.
    /// It returns sooner than `slice` when that may have made it somebody's turn.
    pub fn wait(&mut self, last: bool, slice: Duration) -> Result<bool> {
        let proc = Dir::proc()?;
        let deadline = Instant::now() + slice;
        let awaited = |member: &Member| {
            member.alive && (member.role == Role::Last) == last && member.fate != Fate::Denied
        };
        let (mut places, held): (Vec<usize>, Vec<usize>) = (0..self.members.len())
            .filter(|&at| awaited(&self.members[at]))
            .partition(|&at| self.members[at].fate != Fate::Untouched || self.members[at].turn == Turn::Now);
        let all = places.is_empty() || held.is_empty();
        if places.is_empty() {
            places = held;
        }
        // The last to be signalled is likely the last to go, and then the others cost no wait each.
        for at in places.into_iter().rev() {
            if self.outlasts(&proc, at, deadline)? {
                return Ok(false);
            }
        }
        Ok(all)
    }

    /// Takes this ladder's tag off the survivors, so that a later one signals them afresh. A hold stays.
    pub fn untag(&mut self) -> Result<()> {
        let Some(ours) = self.tag else { return Ok(()) };
        let cleared = |value| {
            if Tag::decode(value).is_some_and(|tag| tag.ladder == ours.ladder && !tag.held) {
                UNLIMITED
            } else {
                value
            }
        };
        for member in self.living()? {
            Slot::Tag.update(member.process.pid, cleared);
        }
        Ok(())
    }
}
