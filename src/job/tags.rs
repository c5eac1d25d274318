//! What a ladder writes on its members, and what it learns from the tags that they came with.
//!
//! A tag lets a ladder follow what its members start, and lets ladders in different processes send one
//! graceful signal between them. It is inherited, so each field is believed only where it can be checked.

use super::{Fate, Group, Job, Order, Origin};
use crate::error::Result;
use crate::proc::limits::{Change, Slot, Tag, UNLIMITED};
use crate::proc::process::{Process, own_pid};
use crate::proc::procfs::{Dir, Pid};
use crate::proc::scan::{Filter, select};
use foldhash::HashSet;
use std::time::Duration;

/// Stands in a tag for the pid that got the signal, on a process that was born as part of a save.
const LATE: Pid = 0;

/// Who runs a ladder.
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(
    feature = "python",
    pyo3::pyclass(frozen, eq, from_py_object, rename_all = "SCREAMING_SNAKE_CASE")
)]
pub enum Sender {
    Ordinary,
    /// The `stop` command. It is in charge of its members for as long as it runs.
    StopCommand,
    /// `run` or a guardian, which stands back while `stop` is in charge.
    Supervisor,
}

/// The ladder that is stopping a job.
pub struct Ladder {
    id: u32,
    pub(super) sender: Sender,
    pub(super) signal: i32,
    pub(super) order: Order,
    /// The longest that a member which is about to finish by itself is given to do so.
    pub(super) patience: Duration,
    /// When the first graceful signal was sent, in clock ticks.
    pub(super) signalled_at: Option<u64>,
    /// Those that the signal ends outright. What they forked as it came is no part of a save.
    pub(super) ended_outright: HashSet<Pid>,
    /// Set by the forced step: a new member is stopped the moment it is seen.
    pub(super) forcing: bool,
    /// The caller has been signalled itself, so another ladder takes all that it starts for late.
    caller_is_signalled: bool,
    /// The `stop` command that is in charge of the whole job.
    stop: Option<Process>,
}

impl Ladder {
    pub fn new(id: u32, sender: Sender, signal: i32, order: Order, patience: Duration) -> Self {
        let (signalled_at, forcing, caller_is_signalled, stop) = (None, false, false, None);
        let ended_outright = HashSet::default();
        Self {
            id,
            sender,
            signal,
            order,
            patience,
            signalled_at,
            ended_outright,
            forcing,
            caller_is_signalled,
            stop,
        }
    }

    pub(super) fn id(&self) -> u32 {
        self.id
    }

    /// This ladder's tag in place of `old`. A supervisor, which has the mark to go by, leaves that of `stop`.
    fn over(&self, old: Tag, signal_sent: Option<(i32, Pid)>) -> Tag {
        let ladder = if old.by_stop && self.sender == Sender::Supervisor { old.ladder } else { self.id };
        Tag { ladder, by_stop: old.by_stop || self.sender == Sender::StopCommand, signal_sent }
    }

    /// What remains true of the signal in a tag, which may only have been inherited.
    fn signal_sent(&self, old: Tag, process: &Process, origin: Origin) -> Option<(i32, Pid)> {
        let (signal, pid) = old.signal_sent?;
        let by_running_ladder = !old.by_stop && !self.caller_is_signalled && origin != Origin::Root;
        match pid {
            _ if pid == process.pid => old.signal_sent,
            _ if self.ended_outright.contains(&pid) => None,
            _ if self.signalled_at.is_some_and(|at| process.start >= at) => Some((signal, LATE)),
            LATE if old.ladder == self.id || by_running_ladder => old.signal_sent,
            _ => None,
        }
    }

    /// Tags a new member by its pid. The caller checks afterwards that the pid was the member's.
    pub(super) fn tag(&self, process: &Process, origin: Origin) -> (Tagging, Option<Change>) {
        let retagged = |old: u64| {
            let old = Tag::decode(old).unwrap_or_default();
            self.over(old, self.signal_sent(old, process, origin))
        };
        let change = Slot::Tag.update(process.pid, |old| retagged(old).encode());
        (Tagging { tagged: change.is_some(), tag: change.map(|change| retagged(change.old)) }, change)
    }

    /// Notes the signal on a member, and says whether it was noted there already. The exchange is atomic.
    pub(super) fn note_signal(&self, pid: Pid) -> (bool, Option<Change>) {
        let sent = Some((self.signal, pid));
        let change =
            Slot::Tag.update(pid, |old| self.over(Tag::decode(old).unwrap_or_default(), sent).encode());
        (change.and_then(|change| Tag::decode(change.old)).is_some_and(|old| old.signal_sent == sent), change)
    }

    /// The fate of a member that has just been tagged.
    pub(super) fn first_fate(&self, process: &Process, tagging: Tagging) -> Fate {
        match tagging.tag.and_then(|tag| tag.signal_sent).filter(|&(signal, _)| signal == self.signal) {
            Some((_, LATE)) => Fate::Late,
            Some(_) => Fate::SignalledElsewhere,
            None if !tagging.tagged && self.signalled_at.is_some_and(|at| process.start >= at) => Fate::Late,
            None => Fate::Untouched,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Tagging {
    /// Whether the kernel allowed the tag.
    pub tagged: bool,
    /// What the member carried when it was last seen.
    pub tag: Option<Tag>,
}

impl Job {
    /// Starts to stop the job: from the next pass on, members are tagged.
    pub fn begin(&mut self, mut ladder: Ladder) -> Result<()> {
        let own_tag = Tag::of(&Dir::proc()?, own_pid())?;
        ladder.caller_is_signalled = own_tag.is_some_and(|tag| tag.signal_sent.is_some());
        if ladder.sender == Sender::StopCommand {
            Slot::Tag.update(own_pid(), |_| Tag::of_stop_command(ladder.id).encode());
        }
        self.ladder = Some(ladder);
        Ok(())
    }

    /// Whether, at the latest pass, a `stop` command was running that had taken in every member.
    pub fn stop_in_charge(&self) -> bool {
        self.ladder.as_ref().is_some_and(|ladder| ladder.stop.is_some())
    }

    pub(super) fn look_for_stop(&mut self, proc: &Dir) -> Result<()> {
        let Some(ladder) = self.ladder.as_mut().filter(|it| it.sender == Sender::Supervisor) else {
            return Ok(());
        };
        let workers = self.members.iter().filter(|member| member.alive && member.group() == Group::Workers);
        let ids: Option<HashSet<u32>> =
            workers.map(|it| it.tagging?.tag.filter(|tag| tag.by_stop).map(|tag| tag.ladder)).collect();
        let known = ladder.stop.take();
        // One that is suspended keeps no time, and would hold off a supervisor's for good.
        let is_running = |stop: &Process| stop.state != b'T' && !stop.is_dead();
        for id in ids.unwrap_or_default() {
            ladder.stop = match &known {
                Some(stop) if stop.repin(proc)?.is_some_and(|(now, _)| is_running(&now)) => known.clone(),
                // Anybody can read an id, and so pose as its command.
                _ => select(Filter::Tagged(Tag::of_stop_command(id)))?
                    .into_iter()
                    .filter(is_running)
                    .find(|stop| stop.uid == 0 || stop.uid == rustix::process::geteuid().as_raw()),
            };
            if ladder.stop.is_some() {
                break;
            }
        }
        Ok(())
    }

    /// Leaves the survivors as a later ladder should find them. It signals them afresh, unless `stop` did.
    pub fn end(&mut self) -> Result<()> {
        let proc = Dir::proc()?;
        self.check_all(&proc)?;
        self.resume_paused(&proc)?;
        let Some(ladder) = self.ladder.take() else { return Ok(()) };
        let is_ours = |value| Tag::decode(value).is_some_and(|tag| tag.ladder == ladder.id && !tag.by_stop);
        for at in self.places(|_| true) {
            Slot::Tag.update(self.members[at].process.pid, |old| if is_ours(old) { UNLIMITED } else { old });
        }
        Ok(())
    }
}
