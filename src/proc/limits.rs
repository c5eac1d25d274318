//! Two labels that a process passes on to everything it starts, kept in soft resource limits.
//!
//! The *mark* (`RLIMIT_LOCKS`, which Linux does not enforce) says which job a process belongs to.
//! The *tag* (`RLIMIT_RTTIME`, set beyond 100,000 years) says which ladder is stopping it, and
//! whether it has had its graceful signal. Both survive exec, `setsid` and a new title.
//! Running jobs carry them across upgrades: the layout is documented, and must not change.

use crate::error::Result;
use crate::proc::process::Process;
use crate::proc::procfs::{Dir, Pid, line_value, words};
use crate::proc::stat::number;
use std::ops::Range;
use std::ptr::null;

/// The values that can be labels. Anything else is a real limit.
pub const LABELS: Range<u64> = 1 << 62..1 << 63;
pub const UNLIMITED: u64 = u64::MAX;

#[derive(Clone, Copy)]
pub enum Slot {
    Mark,
    Tag,
}

impl Slot {
    fn prlimit(self, pid: Pid, new: *const libc::rlimit64) -> std::io::Result<libc::rlimit64> {
        let resource = match self {
            Self::Mark => libc::RLIMIT_LOCKS,
            Self::Tag => libc::RLIMIT_RTTIME,
        };
        let mut old = libc::rlimit64 { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: `new` is null or points at a live rlimit64, as `old` does.
        match unsafe { libc::prlimit64(pid, resource, new, &mut old) } {
            0 => Ok(old),
            _ => Err(std::io::Error::last_os_error()),
        }
    }

    pub fn parse(self, limits: &[u8]) -> Option<u64> {
        let label: &[u8] = match self {
            Self::Mark => b"Max file locks",
            Self::Tag => b"Max realtime timeout",
        };
        Some(number(words(line_value(limits, label)?).next()?).unwrap_or(UNLIMITED))
    }

    /// Replaces the label by `change` of it. A real limit is left alone. The caller must check
    /// afterwards that `pid` was the process that it meant.
    pub fn update(self, pid: Pid, change: impl Fn(u64) -> u64) -> Option<Change> {
        let swap = |value| self.prlimit(pid, &libc::rlimit64 { rlim_cur: value, rlim_max: UNLIMITED }).ok();
        let seen = self.prlimit(pid, null()).ok()?;
        let real_limit = matches!(self, Self::Tag) && seen.rlim_cur < LABELS.start;
        if seen.rlim_max != UNLIMITED || real_limit {
            return None;
        }
        let old = swap(change(seen.rlim_cur))?.rlim_cur;
        if old != seen.rlim_cur {
            swap(change(old))?; // Another ladder came in between.
        }
        Some(Change { slot: self, pid, old, new: change(old) })
    }

    /// Labels this very process, and says whether it could.
    pub fn set(self, proc: &Dir, process: &Process, value: u64) -> Result<bool> {
        if !process.holds_pid(proc)? {
            return Ok(false);
        }
        let Some(change) = self.update(process.pid, |_| value) else { return Ok(false) };
        let same = process.holds_pid(proc)?;
        if !same {
            change.take_back();
        }
        Ok(same)
    }
}

#[derive(Clone, Copy)]
pub struct Change {
    slot: Slot,
    pid: Pid,
    pub old: u64,
    new: u64,
}

impl Change {
    /// Undoes it, as it may have reached a later holder of the pid.
    pub fn take_back(self) {
        self.slot.update(self.pid, |now| if now == self.new { self.old } else { now });
    }
}

/// The soft limits of a process. One that has gone has none.
fn soft_limits<const N: usize>(proc: &Dir, pid: Pid, slots: [Slot; N]) -> Result<[u64; N]> {
    let mut values = [UNLIMITED; N];
    for (value, slot) in values.iter_mut().zip(slots) {
        match slot.prlimit(pid, null()) {
            Ok(limit) => *value = limit.rlim_cur,
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => break,
            // Only its own user may ask a process, but anybody may read its file.
            Err(_) => {
                let text = proc.read(format!("{pid}/limits"))?.unwrap_or_default();
                return Ok(slots.map(|slot| slot.parse(&text).unwrap_or(UNLIMITED)));
            }
        }
    }
    Ok(values)
}

fn as_mark(value: u64) -> Option<u64> {
    LABELS.contains(&value).then_some(value)
}

pub fn mark_of(proc: &Dir, pid: Pid) -> Result<Option<u64>> {
    soft_limits(proc, pid, [Slot::Mark]).map(|[mark]| as_mark(mark))
}

/// The mark of this very process.
pub fn mark_on(proc: &Dir, process: &Process) -> Result<Option<u64>> {
    let mark = mark_of(proc, process.pid)?;
    Ok(if mark.is_some() && process.holds_pid(proc)? { mark } else { None })
}

pub fn labels_of(proc: &Dir, pid: Pid) -> Result<(Option<u64>, Option<Tag>)> {
    soft_limits(proc, pid, [Slot::Mark, Slot::Tag]).map(|[mark, tag]| (as_mark(mark), Tag::decode(tag)))
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tag {
    /// The ladder that took the process in.
    pub ladder: u32,
    /// That ladder is, or took over from, a `stop` command.
    pub by_stop: bool,
    /// The graceful signal and the pid that got it: this process, or one that it was born from.
    pub signal_sent: Option<(i32, Pid)>,
}

impl Tag {
    pub fn decode(value: u64) -> Option<Self> {
        let (signal, pid) = ((value >> 54 & 0x7f) as i32, (value >> 32 & 0x3f_ffff) as Pid);
        (LABELS.contains(&value) && signal <= 64).then_some(Self {
            ladder: value as u32,
            by_stop: value >> 61 & 1 == 1,
            signal_sent: (signal != 0).then_some((signal, pid)),
        })
    }

    pub fn encode(self) -> u64 {
        let (signal, pid) = self.signal_sent.unwrap_or_default();
        LABELS.start
            | u64::from(self.by_stop) << 61
            | (signal as u64) << 54
            | (pid as u64) << 32
            | u64::from(self.ladder)
    }

    /// What a running `stop` command carries itself, by which the tags of its ladder lead to it.
    pub fn of_stop_command(ladder: u32) -> Self {
        Self { ladder: !ladder, by_stop: true, signal_sent: None }
    }

    pub fn of(proc: &Dir, pid: Pid) -> Result<Option<Self>> {
        soft_limits(proc, pid, [Slot::Tag]).map(|[tag]| Self::decode(tag))
    }
}
