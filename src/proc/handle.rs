//! The one way in which a process is signalled or waited for. No exit status is ever taken.

use crate::error::Result;
use crate::proc::process::{Process, exists, own_pid};
use crate::proc::procfs::{Dir, Pid};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fd::{AsRawFd, OwnedFd};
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
    exists(pid) && pidfd(pid).is_none_or(|pidfd| !has_exited(&pidfd, Duration::ZERO))
}

fn has_exited(pidfd: &OwnedFd, timeout: Duration) -> bool {
    let timeout = Timespec::try_from(timeout).unwrap_or_default();
    poll(&mut [PollFd::new(pidfd, PollFlags::IN)], Some(&timeout)) == Ok(1)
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

    /// Waits until the process is dead, and says whether it is. A signal to this thread ends the wait.
    pub fn wait(&self, proc: &Dir, deadline: Instant) -> Result<bool> {
        let left = || deadline.saturating_duration_since(Instant::now());
        if let Some(pidfd) = &self.pidfd {
            return Ok(has_exited(pidfd, left()));
        }
        let mut pause = Duration::from_micros(100);
        while self.process.is_alive(proc)? {
            if left().is_zero() {
                return Ok(false);
            }
            std::thread::sleep(pause.min(left()));
            pause = (pause * 2).min(Duration::from_millis(10));
        }
        Ok(true)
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
    Ok(Handle::open(proc, process)?.map_or(Delivery::Gone, |handle| handle.send(signal)))
}

/// Waits until `process` is dead, and says whether it is.
pub fn wait_for(proc: &Dir, process: &Process, deadline: Instant) -> Result<bool> {
    Handle::open(proc, process)?.map_or(Ok(true), |handle| handle.wait(proc, deadline))
}
