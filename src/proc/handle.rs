//! The one way in which a process is signalled or waited for. No exit status is ever taken.

use crate::error::Result;
use crate::proc::process::{Process, exists, own_pid};
use crate::proc::procfs::{Dir, Pid};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fd::{AsRawFd, OwnedFd};
use rustix::path::DecInt;
use rustix::process::{PidfdFlags, pidfd_open};
use std::time::{Duration, Instant};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Delivery {
    Sent,
    Gone,
    Denied,
}

/// Proof that a process held its pid a moment ago. With a pidfd it stays proof; without one (before
/// Linux 5.3, under some seccomp profiles, out of descriptors) it must be used at once.
pub struct Handle<'a> {
    process: &'a Process,
    pidfd: Option<OwnedFd>,
}

fn pidfd(pid: Pid) -> Option<OwnedFd> {
    pidfd_open(rustix::process::Pid::from_raw(pid)?, PidfdFlags::empty()).ok()
}

/// The inode of a pidfd. Since Linux 6.9 no two processes share one; before, all do.
pub fn serial(pid: Pid) -> Option<u64> {
    Some(rustix::fs::fstat(pidfd(pid)?).ok()?.st_ino)
}

/// Whether a process that `/proc` hides is still running. Without a pidfd a zombie counts too.
pub fn runs_unseen(pid: Pid) -> bool {
    let has_exited =
        |pidfd| poll(&mut [PollFd::new(&pidfd, PollFlags::IN)], Some(&Timespec::default())) == Ok(1);
    exists(pid) && !pidfd(pid).is_some_and(has_exited)
}

fn delivery(returned: libc::c_long) -> Delivery {
    match (returned, std::io::Error::last_os_error().raw_os_error()) {
        (0, _) => Delivery::Sent,
        (_, Some(libc::ESRCH)) => Delivery::Gone,
        _ => Delivery::Denied,
    }
}

impl<'a> Handle<'a> {
    /// The pidfd is opened before the identity is checked, so that it cannot name a later process.
    pub fn open(proc: &Dir, process: &'a Process) -> Result<Option<Self>> {
        if !exists(process.pid) {
            return Ok(None);
        }
        let pidfd = pidfd(process.pid);
        Ok(process.holds_pid(proc)?.then_some(Self { process, pidfd }))
    }

    /// One that serves only to `send`. The process's folder does for a pidfd there, and costs less.
    pub fn for_sending(proc: &Dir, process: &'a Process) -> Result<Option<Self>> {
        match proc.folder(DecInt::new(process.pid)) {
            Ok(Some(dir)) if process.is_behind(&dir) => {
                Ok(Some(Self { process, pidfd: Some(dir.into_fd()) }))
            }
            _ => Self::open(proc, process),
        }
    }

    pub fn send(&self, signal: i32) -> Delivery {
        let pid = self.process.pid;
        if pid <= 1 || pid == own_pid() || self.process.kernel_thread {
            return Delivery::Denied;
        }
        if let Some(pidfd) = &self.pidfd {
            // SAFETY: the descriptor is open, and a null siginfo is allowed.
            let sent = delivery(unsafe {
                libc::syscall(libc::SYS_pidfd_send_signal, pidfd.as_raw_fd(), signal, 0usize, 0)
            });
            // A seccomp profile may refuse this call alone; `kill` then gives the real answer.
            if sent != Delivery::Denied {
                return sent;
            }
        }
        // SAFETY: takes plain numbers; the pid is above 1, so it names one process.
        delivery(unsafe { libc::kill(pid, signal) }.into())
    }

    /// How a dead process ended, as `waitpid` gives it. Once it is collected, only Linux 6.15 still tells.
    pub fn status(&self, proc: &Dir) -> Option<i32> {
        if let Ok(Some((zombie, _))) = self.process.repin(proc) {
            return zombie.status();
        }
        // `struct pidfd_info` as first published: a mask of what is asked for, and last the exit code.
        const PIDFD_GET_INFO: u32 = 0xc040_ff0b;
        const PIDFD_INFO_EXIT: u64 = 8;
        #[repr(C)]
        struct Info(u64, [u32; 13], i32);
        let mut info = Info(PIDFD_INFO_EXIT, [0; 13], 0);
        // SAFETY: the descriptor is open, and the request names the size of the structure.
        let answer = unsafe { libc::ioctl(self.pidfd.as_ref()?.as_raw_fd(), PIDFD_GET_INFO as _, &mut info) };
        (answer == 0 && info.0 & PIDFD_INFO_EXIT != 0).then_some(info.2)
    }

    /// Helps a dying process to free its memory (Linux 5.15). It blocks if the process is wedged.
    pub fn release_memory(&self) {
        if let Some(pidfd) = &self.pidfd {
            // SAFETY: the descriptor is open. The kernel refuses the call unless the process is exiting.
            unsafe { libc::syscall(libc::SYS_process_mrelease, pidfd.as_raw_fd(), 0) };
        }
    }
}

pub fn send(proc: &Dir, process: &Process, signal: i32) -> Result<Delivery> {
    Ok(Handle::for_sending(proc, process)?.map_or(Delivery::Gone, |handle| handle.send(signal)))
}

/// Waits until some of the processes are dead, and returns their places. A signal to this thread ends the wait.
pub fn wait_for_any(proc: &Dir, handles: &[Handle], deadline: Instant) -> Result<Vec<usize>> {
    let left = || deadline.saturating_duration_since(Instant::now());
    let pidfds = handles.iter().map(|handle| Some(PollFd::new(handle.pidfd.as_ref()?, PollFlags::IN)));
    if let Some(mut pidfds) = pidfds.collect::<Option<Vec<_>>>() {
        let _ = poll(&mut pidfds, Some(&Timespec::try_from(left()).unwrap_or_default()));
        return Ok((0..pidfds.len()).filter(|&at| !pidfds[at].revents().is_empty()).collect());
    }
    let mut pause = Duration::from_micros(100);
    loop {
        let mut dead = Vec::new();
        for (at, handle) in handles.iter().enumerate() {
            dead.extend((!handle.process.is_alive(proc)?).then_some(at));
        }
        if !dead.is_empty() || left().is_zero() {
            return Ok(dead);
        }
        std::thread::sleep(pause.min(left()));
        pause = (pause * 2).min(Duration::from_millis(10));
    }
}

/// Waits until `process` is dead, and says whether it is.
pub fn wait_for(proc: &Dir, process: &Process, deadline: Instant) -> Result<bool> {
    let Some(handle) = Handle::open(proc, process)? else { return Ok(true) };
    Ok(!wait_for_any(proc, &[handle], deadline)?.is_empty())
}
