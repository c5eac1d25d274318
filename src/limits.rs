//! Two labels that a process passes on to everything it starts, kept in soft resource limits.
//!
//! The *mark* (`RLIMIT_LOCKS`, which Linux does not enforce) says which job a process belongs to.
//! The *tag* (`RLIMIT_RTTIME`, set beyond 100,000 years) says which ladder is stopping it, and
//! whether it has had its graceful signal. Both survive exec, `setsid` and a new title.
//! Running jobs carry them across upgrades: the layout is documented, and must not change.

use crate::error::Result;
use crate::process::Process;
use crate::procfs::{Dir, Pid, line_value, words};
use crate::stat::number;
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

    /// The soft limit, if the process is still there.
    pub fn get(self, proc: &Dir, pid: Pid) -> Result<Option<u64>> {
        match self.prlimit(pid, null()) {
            Ok(limit) => Ok(Some(limit.rlim_cur)),
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => Ok(None),
            // Only its own user may ask a process, but anybody may read its file.
            Err(_) => Ok(proc.read(format!("{pid}/limits"))?.and_then(|text| self.parse(&text))),
        }
    }

    pub fn parse(self, limits: &[u8]) -> Option<u64> {
        let label: &[u8] = match self {
            Self::Mark => b"Max file locks",
            Self::Tag => b"Max realtime timeout",
        };
        Some(number(words(line_value(limits, label)?).next()?).unwrap_or(UNLIMITED))
    }

    /// Replaces the label by `change` of it, and returns what it replaced. A real limit is left
    /// alone. The caller must check afterwards that `pid` was the process that it meant.
    pub fn update(self, pid: Pid, change: impl Fn(u64) -> u64) -> Option<u64> {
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
        Some(old)
    }

    /// Labels this very process, and says whether it could.
    pub fn set(self, proc: &Dir, process: &Process, value: u64) -> Result<bool> {
        if !process.holds_pid(proc)? {
            return Ok(false);
        }
        let Some(old) = self.update(process.pid, |_| value) else { return Ok(false) };
        let same = process.holds_pid(proc)?;
        if !same {
            self.take_back(process.pid, value, old);
        }
        Ok(same)
    }

    /// Undoes an `update` to `ours` that may have reached a later holder of the pid.
    pub fn take_back(self, pid: Pid, ours: u64, old: u64) {
        self.update(pid, |now| if now == ours { old } else { now });
    }
}

pub fn mark_of(proc: &Dir, pid: Pid) -> Result<Option<u64>> {
    Ok(Slot::Mark.get(proc, pid)?.filter(|value| LABELS.contains(value)))
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tag {
    /// The ladder that took the process in.
    pub ladder: u32,
    /// The `stop` command has taken charge: supervisors must neither signal nor escalate.
    pub held: bool,
    /// The graceful signal and the pid that got it: this process, or the one that it was born from.
    pub receipt: Option<(i32, Pid)>,
}

impl Tag {
    pub fn decode(value: u64) -> Option<Self> {
        let (signal, pid) = ((value >> 54 & 0x7f) as i32, (value >> 32 & 0x3f_ffff) as Pid);
        (LABELS.contains(&value) && signal <= 64).then_some(Self {
            ladder: value as u32,
            held: value >> 61 & 1 == 1,
            receipt: (signal != 0).then_some((signal, pid)),
        })
    }

    pub fn encode(self) -> u64 {
        let (signal, pid) = self.receipt.unwrap_or_default();
        LABELS.start
            | u64::from(self.held) << 61
            | (signal as u64) << 54
            | (pid as u64) << 32
            | u64::from(self.ladder)
    }

    /// This ladder's tag in place of the value `old`, whose hold and receipt are kept.
    pub fn over(self, old: u64) -> Self {
        let old = Self::decode(old).unwrap_or_default();
        Self { ladder: self.ladder, held: self.held || old.held, receipt: self.receipt.or(old.receipt) }
    }

    pub fn of(proc: &Dir, pid: Pid) -> Result<Option<Self>> {
        Ok(Slot::Tag.get(proc, pid)?.and_then(Self::decode))
    }
}
