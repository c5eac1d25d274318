//! `guard OWNER_PID OWNER_START`: waits for the owner to die or fall idle, then has Python run the ladder.
//!
//! Standard input is a packet socket to the owner. The guardian sends its pid, and then obeys:
//!
//! - `idle ID MILLISECONDS`: finish Reaper ID if this is not said again in that time; `wake ID`: never mind
//! - `hold FD INODE`: keep a job's output pipe from breaking if the owner dies; `drop INODE`: no longer
//! - `bye`: there is nothing left to guard
//!
//! The mark to carry and the command to run come in the environment, where a kill by name does not see them.

use crate::stat::Stat;
use crate::{number, sys};
use std::collections::HashMap;
use std::ffi::CStr;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

/// HUP, INT, QUIT, USR1, USR2, PIPE and TERM: what is sent to a whole job must leave its guardian.
const IGNORED: [i32; 7] = [1, 2, 3, 10, 12, 13, 15];
const SIGCHLD: i32 = 17;
/// How often the owner is looked at where there are no pidfds.
const POLL: Duration = Duration::from_millis(200);
/// The ladder is tried again if it is killed, or cannot start on a node that is short of memory.
const TRIES: u32 = 5;

struct Guardian {
    owner: u32,
    /// The owner's open `stat`, which no later holder of its pid can be read through.
    stat: File,
    deadlines: HashMap<String, Instant>,
    pipes: HashMap<u64, File>,
}

pub fn run(arguments: &[&CStr]) -> Option<i32> {
    let owner: u32 = number(arguments.first()?)?;
    // The owner is still the parent here, and waits for this process, so the pid is its own.
    let (stat, pidfd) = (File::open(format!("/proc/{owner}/stat")).ok()?, sys::pidfd_open(owner));
    sys::set_mark(env::var("REAPER_MARK").ok()?.parse().unwrap_or(u64::MAX));
    IGNORED.into_iter().for_each(|signal| sys::dispose(signal, sys::SIG_IGN));
    sys::dispose(SIGCHLD, sys::SIG_DFL); // The owner may have ignored it, which would hide how the ladder ended.
    // As nobody's child it is missed by whatever kills the owner's tree, and needs no collecting.
    if sys::fork() != 0 {
        return Some(0);
    }
    sys::setsid();
    let _ = fs::write("/proc/self/comm", own_name());
    // SAFETY: standard input is open, and nothing else here uses it.
    let mut socket = unsafe { File::from_raw_fd(0) };
    let _ = socket.write(std::process::id().to_string().as_bytes());

    let mut guardian = Guardian { owner, stat, deadlines: HashMap::new(), pipes: HashMap::new() };
    if guardian.watch(&mut socket, pidfd) {
        finish("");
    }
    Some(0)
}

/// The name that it was started under.
fn own_name() -> Vec<u8> {
    let cmdline = fs::read("/proc/self/cmdline").unwrap_or_default();
    cmdline.into_iter().take_while(|&byte| byte != 0).collect()
}

impl Guardian {
    /// Returns true when the owner has died, and false when it has said `bye`.
    fn watch(&mut self, socket: &mut File, pidfd: RawFd) -> bool {
        let (mut socket_fd, mut packet) = (0, [0; 256]);
        loop {
            let next =
                self.deadlines.values().map(|deadline| deadline.saturating_duration_since(Instant::now()));
            if sys::wait_readable([socket_fd, pidfd], next.chain((pidfd < 0).then_some(POLL)).min()) {
                match socket.read(&mut packet).unwrap_or(0) {
                    // Closing descriptors is not dying, so the watch goes on.
                    0 => socket_fd = -1,
                    size if &packet[..size] == b"bye" => return false,
                    size => drop(self.obey(&String::from_utf8_lossy(&packet[..size]))),
                }
            } else if self.owner_is_dead() {
                return true;
            } else {
                for (id, _) in self.deadlines.extract_if(|_, deadline| *deadline <= Instant::now()) {
                    let _ = thread::Builder::new().spawn(move || finish(&id));
                }
            }
        }
    }

    fn obey(&mut self, order: &str) -> Option<()> {
        match order.split(' ').collect::<Vec<_>>()[..] {
            ["idle", id, time] => {
                self.deadlines.insert(
                    id.into(),
                    Instant::now().checked_add(Duration::from_millis(time.parse().ok()?))?,
                );
            }
            ["wake", id] => drop(self.deadlines.remove(id)),
            ["hold", fd, inode] => {
                // The owner may have closed it by now, and opened something else under that number.
                let path = format!("/proc/{}/fd/{fd}", self.owner);
                fs::read_link(&path)
                    .ok()
                    .filter(|target| target.as_os_str() == &*format!("pipe:[{inode}]"))?;
                let pipe = File::options().read(true).custom_flags(sys::O_NONBLOCK).open(path).ok()?;
                let inode =
                    inode.parse().ok().filter(|&inode| pipe.metadata().is_ok_and(|it| it.ino() == inode))?;
                self.pipes.insert(inode, pipe);
            }
            ["drop", inode] => drop(self.pipes.remove(&inode.parse().ok()?)),
            _ => {}
        }
        Some(())
    }

    fn owner_is_dead(&self) -> bool {
        let mut line = [0; 2048];
        match self.stat.read_at(&mut line, 0) {
            Ok(size) => Stat::parse(&line[..size]).is_none_or(|stat| stat.is_dead()),
            Err(error) => error.raw_os_error() == Some(3), // ESRCH; running out of memory proves nothing.
        }
    }
}

/// Runs the ladder for the idle Reaper `id`, or with none for all of the dead owner's.
fn finish(id: &str) {
    let words: Vec<_> = (0..).map_while(|at| env::var_os(format!("REAPER_FINISH_{at}"))).collect();
    let Some((program, arguments)) = words.split_first() else { return };
    for attempt in 0..TRIES {
        thread::sleep(Duration::from_millis(250) * attempt);
        let mut command = Command::new(program);
        command.args(arguments).arg(std::process::id().to_string()).arg(id).stdin(Stdio::null());
        if command.status().is_ok_and(|status| status.success()) {
            return;
        }
    }
}
