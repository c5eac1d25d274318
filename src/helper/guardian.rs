//! `guard OWNER_PID OWNER_START`: waits for the owner to die or a timer to run out, then has Python run the ladder.
//!
//! It keeps a copy of the owner's records in memory, so that it depends on no file. Standard input is a
//! packet socket to the owner. The guardian sends its pid, and then obeys:
//!
//! - `add NAME TEXT`: append to a record; `move NAME NEW`: rename one; `del NAME`: forget it, and its timer
//! - `timer NAME MILLISECONDS [PID START]`: finish what that record stands for, unless this is said again
//! - `hold FD INODE`: keep a job's output pipe from breaking if the owner dies; `drop INODE`: no longer
//! - `echo TEXT`: say this back, after all earlier news
//! - `bye`: there is nothing left to guard
//!
//! It tells the owner `expired NAME` if a timer runs out while its process lives, and `heard SIGNAL` (see
//! `witness`). The mark to carry and the command to run come in the environment, where a kill by name does
//! not see them.

use crate::stat::Stat;
use crate::sys::{POLLIN, POLLOUT};
use crate::witness::Witness;
use crate::{number, sys};
use std::collections::{HashMap, VecDeque};
use std::ffi::CStr;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};
use std::{env, thread};

const SIGCHLD: i32 = 17;
/// How often the owner is looked at where there are no pidfds.
const POLL: Duration = Duration::from_millis(200);
/// Timers that run out within this time of each other share one interpreter.
const BATCH: Duration = Duration::from_millis(100);
/// Or within this for each record, since an interpreter reads them all and looks at all of their jobs.
const BATCH_PER_RECORD: Duration = Duration::from_micros(100);
/// On an overloaded node, timers wait up to this long for the last interpreter, or those would pile up.
const LONGEST_DELAY: Duration = Duration::from_secs(5);
/// Whoever killed the owner with a signal to everybody may not have got to the guardian yet.
const LAST_SIGNALS: Duration = Duration::from_millis(5);
/// The ladder is tried again if it is killed, or cannot start on a node that is short of memory.
const TRIES: u32 = 5;

/// The pid of the interpreter that was started last, or 0 once it has gone.
static INTERPRETER: AtomicI32 = AtomicI32::new(0);

struct Timer {
    due: Instant,
    /// The pid and start of the command that it is for.
    root: Option<(i32, u64)>,
}

struct Guardian {
    owner: u32,
    /// The owner's open `stat`, which no later holder of its pid can be read through.
    stat: File,
    witness: Witness,
    records: HashMap<String, Vec<u8>>,
    timers: HashMap<String, Timer>,
    /// No timer is looked at before this.
    next_timer: Option<Instant>,
    /// The timers that have run out and wait for an interpreter, each with the time since when.
    expired: Vec<(String, Instant)>,
    pipes: HashMap<u64, File>,
    /// What the owner has yet to be told. It may be frozen, so this never waits for it.
    news: VecDeque<String>,
}

pub fn run(arguments: &[&CStr]) -> Option<i32> {
    let owner: u32 = number(arguments.first()?)?;
    // The owner is still the parent here, and waits for this process, so the pid is its own.
    let (stat, pidfd) = (File::open(format!("/proc/{owner}/stat")).ok()?, sys::pidfd_open(owner));
    sys::set_mark(env::var("REAPER_MARK").ok()?.parse().unwrap_or(u64::MAX));
    sys::raise_descriptor_limit();
    sys::dispose(SIGCHLD, sys::SIG_DFL); // The owner may have ignored it, which would hide how the ladder ended.
    let witness = Witness::new(owner);
    // As nobody's child it is missed by whatever kills the owner's tree, and needs no collecting.
    if sys::fork() != 0 {
        return Some(0);
    }
    sys::setsid();
    let _ = fs::write("/proc/self/comm", own_name());
    // SAFETY: standard input is open, and nothing else here uses it.
    let mut socket = unsafe { File::from_raw_fd(0) };
    let _ = socket.write(std::process::id().to_string().as_bytes());

    let (records, timers, next_timer, expired, pipes, news) = Default::default();
    let mut guardian = Guardian { owner, stat, witness, records, timers, next_timer, expired, pipes, news };
    if guardian.watch(&mut socket, pidfd) {
        let died = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
        finish(&[String::new()], || {
            thread::sleep(LAST_SIGNALS);
            guardian.witness.listen();
            let heard = guardian.witness.recent();
            [guardian.all_records(), format!("death\0{{\"time\": {died}, \"heard\": {heard:?}}}\0").into()]
                .concat()
        });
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
        let (mut socket_fd, mut packet) = (0, vec![0; 1 << 16]);
        loop {
            while self.news.front().is_some_and(|news| sys::send_at_once(socket_fd, news.as_bytes())) {
                self.news.pop_front();
            }
            let to_timer = self.next_timer.map(|due| due.saturating_duration_since(Instant::now()));
            let timeout = to_timer.into_iter().chain((pidfd < 0).then_some(POLL)).min();
            let backlog = if self.news.is_empty() { -1 } else { socket_fd };
            let [has_order, has_signal, ..] = sys::wait(
                [(socket_fd, POLLIN), (self.witness.fd(), POLLIN), (pidfd, POLLIN), (backlog, POLLOUT)],
                timeout,
            );
            if has_signal {
                self.news.extend(self.witness.listen().iter().map(|signal| format!("heard {signal}")));
            }
            if has_order {
                match socket.read(&mut packet).unwrap_or(0) {
                    // Closing descriptors is not dying, so the watch goes on.
                    0 => socket_fd = -1,
                    size if &packet[..size] == b"bye" => return false,
                    size => drop(self.obey(&String::from_utf8_lossy(&packet[..size]))),
                }
            } else if self.owner_is_dead() {
                return true;
            }
            if self.next_timer.is_some_and(|due| due <= Instant::now()) {
                self.finish_expired();
            }
        }
    }

    fn obey(&mut self, order: &str) -> Option<()> {
        match order.splitn(3, ' ').collect::<Vec<_>>()[..] {
            ["add", name, text] => self.records.entry(name.into()).or_default().extend(text.as_bytes()),
            ["move", name, new] => {
                drop(self.records.remove(name).map(|it| self.records.insert(new.into(), it)))
            }
            ["del", name] => drop((self.records.remove(name), self.timers.remove(name))),
            ["timer", name, rest] => {
                let mut numbers = rest.split(' ').map_while(|word| word.parse::<u64>().ok());
                let due = Instant::now().checked_add(Duration::from_millis(numbers.next()?))?;
                let root = numbers.next().map(|pid| pid as i32).zip(numbers.next());
                self.timers.insert(name.into(), Timer { due, root });
                self.next_timer = Some(self.next_timer.map_or(due, |next| next.min(due)));
            }
            ["hold", fd, inode] => {
                // The owner may have closed it by now, and opened something else under that number.
                let path = format!("/proc/{}/fd/{fd}", self.owner);
                fs::read_link(&path)
                    .ok()
                    .filter(|target| target.as_os_str() == &*format!("pipe:[{inode}]"))?;
                let pipe = File::options().read(true).custom_flags(sys::O_NONBLOCK).open(path).ok()?;
                let inode =
                    inode.parse().ok().filter(|&inode| pipe.metadata().is_ok_and(|it| it.ino() == inode))?;
                if sys::leaves_descriptors_to_spare(&pipe) {
                    self.pipes.insert(inode, pipe);
                }
            }
            ["drop", inode] => drop(self.pipes.remove(&inode.parse().ok()?)),
            ["echo", _] => self.news.push_back(order.into()),
            _ => {}
        }
        Some(())
    }

    fn finish_expired(&mut self) {
        let (now, mut may_wait) = (Instant::now(), true);
        for (name, timer) in self.timers.extract_if(|_, timer| timer.due <= now) {
            let lives =
                |(pid, start)| Stat::of(pid).is_some_and(|stat| stat.start == start && !stat.is_dead());
            // An idle owner may wake and start more, so its records are copied at once.
            may_wait &= timer.root.is_some();
            if timer.root.is_none_or(lives) {
                self.news.push_back(format!("expired {name}"));
            }
            self.expired.push((name, now));
        }
        let batch = BATCH.max(BATCH_PER_RECORD * self.records.len() as u32);
        let earliest = if self.expired.is_empty() { now } else { now + batch };
        self.next_timer = self.timers.values().map(|timer| timer.due.max(earliest)).min();
        let Some(&(_, first)) = self.expired.first() else { return };
        may_wait &= now - first < LONGEST_DELAY;
        if may_wait && Stat::of(INTERPRETER.load(Relaxed)).is_some_and(|it| it.is_busy()) {
            self.next_timer = Some(earliest);
            return;
        }
        let names: Vec<_> = self.expired.drain(..).map(|(name, _)| name).collect();
        let records = self.all_records();
        let _ = thread::Builder::new().spawn(move || finish(&names, || records.clone()));
    }

    /// Each name and each text, ended by a NUL.
    fn all_records(&self) -> Vec<u8> {
        self.records
            .iter()
            .flat_map(|(name, text)| [name.as_bytes(), b"\0", text, b"\0"])
            .collect::<Vec<_>>()
            .concat()
    }

    fn owner_is_dead(&self) -> bool {
        let mut line = [0; 2048];
        match self.stat.read_at(&mut line, 0) {
            Ok(size) => Stat::parse(&line[..size]).is_none_or(|stat| stat.is_dead()),
            Err(error) => error.raw_os_error() == Some(3), // ESRCH; running out of memory proves nothing.
        }
    }
}

/// Runs `reaper._finish` for the named records, or given an empty word for all of the dead owner's.
fn finish(names: &[String], mut records: impl FnMut() -> Vec<u8>) {
    let words: Vec<_> = (0..).map_while(|at| env::var_os(format!("REAPER_FINISH_{at}"))).collect();
    let Some((program, arguments)) = words.split_first() else { return };
    for attempt in 0..TRIES {
        thread::sleep(Duration::from_millis(250) * attempt);
        let mut command = Command::new(program);
        command.args(arguments).arg(std::process::id().to_string()).args(names).stdin(Stdio::piped());
        let Ok(mut child) = command.spawn() else { continue };
        INTERPRETER.store(child.id() as i32, Relaxed);
        let _ = child.stdin.take().map(|mut input| input.write_all(&records()));
        let status = child.wait();
        let _ = INTERPRETER.compare_exchange(child.id() as i32, 0, Relaxed, Relaxed);
        if status.is_ok_and(|status| status.success()) {
            return;
        }
    }
}
