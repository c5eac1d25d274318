//! A snapshot of one process, and the identity that outlives it.

use crate::error::Result;
use crate::proc::handle;
use crate::proc::procfs::{Dir, Pid, words};
use crate::proc::stat::{Stat, number};
use rustix::path::DecInt;
use rustix::time::{ClockId, clock_gettime};
use std::ops::Deref;
use std::time::SystemTime;

/// Names one process for as long as the node is up.
pub type Identity = (Pid, u64);

#[derive(Clone, Debug)]
pub struct Process {
    pub stat: Stat,
    /// The effective user.
    pub uid: u32,
    /// The inode of `/proc/PID`. A later holder of the pid gets another; so does this process, when
    /// the kernel drops its caches.
    inode: u64,
    /// The number of its pidfd (unique since Linux 6.9), kept only if it was seen within the clock
    /// tick of its start: only then can a later holder of the pid have the same start time.
    serial: Option<u64>,
}

impl Deref for Process {
    type Target = Stat;

    fn deref(&self) -> &Stat {
        &self.stat
    }
}

/// What the main thread of a process is blocked waiting for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Awaited {
    /// No child, as far as can be told.
    Nothing,
    AnyChild,
    Child(Pid),
}

impl Awaited {
    /// Reads `/proc/PID/syscall`: the number of the call, and its arguments in hexadecimal.
    pub fn parse(syscall: &[u8]) -> Self {
        let mut fields = words(syscall);
        let call = fields.next().and_then(number).map(|call| call as libc::c_long);
        let mut arguments =
            fields.filter_map(|it| u64::from_str_radix(str::from_utf8(it).ok()?.get(2..)?, 16).ok());
        let pid = match call {
            Some(libc::SYS_wait4) => arguments.next(),
            Some(libc::SYS_waitid) => {
                arguments.next().filter(|&kind| kind == u64::from(libc::P_PID)).and(arguments.next())
            }
            _ => return Self::Nothing,
        };
        pid.map(|pid| pid as Pid).filter(|&pid| pid > 0).map_or(Self::AnyChild, Self::Child)
    }
}

/// The present, on the clock of `Stat::start`.
pub fn ticks_now() -> u64 {
    let now = clock_gettime(ClockId::Boottime);
    let rate = rustix::param::clock_ticks_per_second();
    now.tv_sec as u64 * rate + now.tv_nsec as u64 * rate / 1_000_000_000
}

fn seconds(ticks: u64) -> f64 {
    ticks as f64 / rustix::param::clock_ticks_per_second() as f64
}

pub fn own_pid() -> Pid {
    std::process::id() as Pid
}

/// Whether anything holds the pid, a zombie or a process that `/proc` hides included.
pub fn exists(pid: Pid) -> bool {
    session_of(pid).is_some()
}

/// Whether the pid is held by a process that `/proc` does not show (`hidepid`).
pub fn is_hidden(proc: &Dir, pid: Pid) -> bool {
    exists(pid) && proc.status(format!("{pid}/stat")).is_none()
}

pub fn session_of(pid: Pid) -> Option<Pid> {
    // SAFETY: takes and returns plain numbers. (rustix cannot express session 0, which containers have.)
    Some(unsafe { libc::getsid(pid) }).filter(|&sid| sid >= 0)
}

pub fn group_of(pid: Pid) -> Option<Pid> {
    // SAFETY: takes and returns plain numbers.
    Some(unsafe { libc::getpgid(pid) }).filter(|&pgid| pgid >= 0)
}

impl Process {
    pub fn read(proc: &Dir, pid: Pid) -> Result<Option<Self>> {
        Ok(Self::pin(proc, pid)?.map(|(process, _)| process))
    }

    /// Also returns the process's folder, through which no other process can ever be read.
    pub fn pin(proc: &Dir, pid: Pid) -> Result<Option<(Self, Dir)>> {
        let Some(dir) = proc.process(pid)? else { return Ok(None) };
        Ok(Self::behind(&dir)?.map(|process| (process, dir)))
    }

    /// The process that a folder pins.
    pub fn behind(dir: &Dir) -> Result<Option<Self>> {
        let now = ticks_now();
        let Some(status) = dir.status(c"") else { return Ok(None) };
        let Some(stat) = dir.stat()? else { return Ok(None) };
        let mut serial = None;
        if stat.start >= now {
            serial = handle::serial(stat.pid);
            if dir.status(c"stat").is_none() {
                return Ok(None);
            }
        }
        Ok(Some(Self { stat, uid: status.st_uid, inode: status.st_ino, serial }))
    }

    /// Proof that a folder pins this very process. False proves nothing.
    pub fn is_behind(&self, dir: &Dir) -> bool {
        dir.status(c"").is_some_and(|status| status.st_ino == self.inode)
    }

    /// The folder of this very process. Mostly that takes no new snapshot.
    pub fn dir(&self, proc: &Dir) -> Result<Option<Dir>> {
        match proc.process(self.pid)? {
            Some(dir) if self.is_behind(&dir) => Ok(Some(dir)),
            _ => Ok(self.repin(proc)?.map(|(_, dir)| dir)),
        }
    }

    /// A fresh snapshot of this very process, and its folder.
    pub fn repin(&self, proc: &Dir) -> Result<Option<(Self, Dir)>> {
        let Some((mut fresh, dir)) = Self::pin(proc, self.pid)? else { return Ok(None) };
        let same = fresh.start == self.start
            && (fresh.inode == self.inode
                || self.serial.is_none()
                || handle::serial(self.pid) == self.serial);
        fresh.serial = self.serial;
        Ok(same.then_some((fresh, dir)))
    }

    /// Whether this very process still holds its pid, be it as a zombie.
    pub fn holds_pid(&self, proc: &Dir) -> Result<bool> {
        Ok(self.keeps_inode(proc) || self.repin(proc)?.is_some())
    }

    /// Proof that it holds its pid, without reading anything that can block. False proves nothing.
    pub fn keeps_inode(&self, proc: &Dir) -> bool {
        proc.status(DecInt::new(self.pid)).is_some_and(|status| status.st_ino == self.inode)
    }

    /// Whether it was a running program when it was seen: no zombie, and no kernel thread.
    pub fn is_program(&self) -> bool {
        !self.is_dead() && !self.kernel_thread
    }

    pub fn is_alive(&self, proc: &Dir) -> Result<bool> {
        Ok(exists(self.pid) && self.repin(proc)?.is_some_and(|(fresh, _)| !fresh.is_dead()))
    }

    /// Whether two snapshots are of one process.
    pub fn is(&self, other: &Self) -> bool {
        self.identity() == other.identity()
            && match (self.serial, other.serial) {
                _ if self.inode == other.inode => true,
                (None, None) => true,
                (Some(ours), Some(theirs)) => ours == theirs,
                // The one without was seen later, so it is of the pid's present holder, if any.
                (Some(serial), None) | (None, Some(serial)) => {
                    handle::serial(self.pid).is_none_or(|now| now == serial)
                }
            }
    }

    pub fn identity(&self) -> Identity {
        (self.pid, self.start)
    }

    /// In seconds.
    pub fn age(&self) -> f64 {
        seconds(ticks_now().saturating_sub(self.start))
    }

    /// In seconds since 1970, to a hundredth.
    pub fn start_time(&self) -> f64 {
        let since_boot = clock_gettime(ClockId::Boottime);
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
        let boot = now - since_boot.tv_sec as f64 - since_boot.tv_nsec as f64 / 1e9;
        ((boot + seconds(self.start)) * 100.0).round() / 100.0
    }

    /// `syscall` takes a debugger's rights, and `wchan` reads 0 on some kernels.
    pub fn awaited(&self, proc: &Dir) -> Result<Awaited> {
        let Some(dir) = self.dir(proc)? else { return Ok(Awaited::Nothing) };
        Ok(match dir.read(c"syscall").ok().flatten() {
            Some(syscall) => Awaited::parse(&syscall),
            None if dir.read(c"wchan")?.is_some_and(|place| place == b"do_wait") => Awaited::AnyChild,
            None => Awaited::Nothing,
        })
    }

    /// How it ended, if the snapshot is of a zombie that the caller may ask.
    pub fn status(&self) -> Option<i32> {
        let caller = rustix::process::geteuid().as_raw();
        self.exit_code.filter(|&code| self.is_dead() && (code != 0 || caller == 0 || caller == self.uid))
    }

    /// What each descriptor leads to, as `/proc` names it.
    pub fn descriptors(&self, proc: &Dir) -> Result<Vec<(i32, Vec<u8>)>> {
        let Some(dir) = self.living_dir(proc)? else { return Ok(Vec::new()) };
        let numbers = dir.numbers("fd")?.unwrap_or_default();
        Ok(numbers.into_iter().filter_map(|fd| Some((fd, dir.link(format!("fd/{fd}"))?))).collect())
    }

    /// The folder that shows this process's memory and descriptors. Once the main thread has
    /// exited, only those of the other threads do.
    pub fn living_dir(&self, proc: &Dir) -> Result<Option<Dir>> {
        let Some(dir) = self.dir(proc)? else { return Ok(None) };
        if dir.link(c"exe").is_some() || Self::behind(&dir)?.is_some_and(|now| !now.main_thread_exited()) {
            return Ok(Some(dir));
        }
        let threads = dir.numbers("task")?.unwrap_or_default();
        threads.iter().find(|&&tid| tid != self.pid).map_or(Ok(None), |tid| dir.folder(format!("task/{tid}")))
    }

    /// The process, then its ancestors. The chain ends early at one that `/proc` hides.
    pub fn lineage(self, proc: &Dir) -> Result<Vec<Self>> {
        let mut chain = vec![self];
        while let Some(parent) = chain[chain.len() - 1].parent(proc)? {
            chain.push(parent);
        }
        Ok(chain)
    }

    /// The present parent, or the last known one if this process has gone and that one has not.
    pub fn parent(&self, proc: &Dir) -> Result<Option<Self>> {
        let mut ppid = self.ppid;
        loop {
            let parent = Self::read(proc, ppid)?.filter(|parent| parent.start <= self.start);
            match self.repin(proc)? {
                // It was adopted in the meantime. That only ever moves it up, so the loop ends.
                Some((fresh, _)) if fresh.ppid != ppid => ppid = fresh.ppid,
                _ => return Ok(parent),
            }
        }
    }
}

/// The caller, then its ancestors.
pub fn lineage(proc: &Dir) -> Result<Vec<Process>> {
    Process::read(proc, own_pid())?.map_or(Ok(Vec::new()), |caller| caller.lineage(proc))
}
