//! Reads `/proc` as bytes, relative to open folders. What has gone or is hidden reads as `None`.

use crate::error::{Error, Result};
use crate::proc::stat::{Stat, number};
use rustix::buffer::spare_capacity;
use rustix::fd::OwnedFd;
use rustix::fs::{self, AtFlags, Mode, OFlags, RawDir};
use rustix::io::Errno;
use rustix::path::{Arg, DecInt};
use std::mem::MaybeUninit;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

pub type Pid = i32;
/// The kernel's `PID_MAX_LIMIT`.
pub const LARGEST_PID: Pid = 1 << 22;

/// An open folder under `/proc`. One of a process pins it: once that process has been collected,
/// nothing more can be read through it, whoever holds the pid by then.
pub struct Dir {
    fd: OwnedFd,
    stat: OnceLock<File>,
}

/// An open file under `/proc`.
pub struct File(OwnedFd);

fn unless_gone<T>(result: rustix::io::Result<T>) -> Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(Errno::NOENT | Errno::SRCH | Errno::ACCESS | Errno::PERM) => Ok(None),
        Err(errno) => Err(errno.into()),
    }
}

impl Dir {
    fn new(fd: OwnedFd) -> Self {
        Self { fd, stat: OnceLock::new() }
    }

    pub fn proc() -> Result<Self> {
        Ok(Self::new(fs::open("/proc", OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?))
    }

    /// Opens `/proc`, and makes sure that its pids are the ones that this process's signals reach.
    pub fn checked_proc() -> Result<Self> {
        let proc = Self::proc()?;
        let own = DecInt::new(std::process::id());
        // The full check takes 25 µs. What has passed it once only needs to be recognised.
        static PASSED: AtomicU64 = AtomicU64::new(0);
        let seen = proc.status(c"").map(|status| status.st_dev << 22 | u64::from(std::process::id()));
        if seen == Some(PASSED.load(Ordering::Relaxed))
            && proc.link(c"self").is_some_and(|pid| pid == own.as_bytes())
        {
            return Ok(proc);
        }
        let status = proc.read("self/status")?.unwrap_or_default();
        // NSpid has one number for each namespace from that of this /proc down to the caller's.
        match line_value(&status, b"NSpid:").or_else(|| line_value(&status, b"Pid:")) {
            Some(pids) if pids == own.as_bytes() => {
                PASSED.store(seen.unwrap_or_default(), Ordering::Relaxed);
                Ok(proc)
            }
            _ => Err(Error::Node(
                "/proc is not that of this PID namespace, so its pids would name other processes; \
                 mount a fresh one (unshare --mount-proc)"
                    .into(),
            )),
        }
    }

    pub fn process(&self, pid: Pid) -> Result<Option<Self>> {
        Ok(self.open_at(DecInt::new(pid), OFlags::PATH)?.map(Self::new))
    }

    /// Opens a folder so that it can also be listed.
    pub fn folder(&self, path: impl Arg) -> Result<Option<Self>> {
        Ok(self.open_at(path, OFlags::DIRECTORY)?.map(Self::new))
    }

    pub fn file(&self, path: impl Arg) -> Result<Option<File>> {
        Ok(self.open_at(path, OFlags::RDONLY)?.map(File))
    }

    fn open_at(&self, path: impl Arg, flags: OFlags) -> Result<Option<OwnedFd>> {
        unless_gone(fs::openat(&self.fd, path, flags | OFlags::CLOEXEC, Mode::empty()))
    }

    /// The `stat` of the process that this folder pins. The file stays open, which halves the cost of a second look.
    pub fn stat(&self) -> Result<Option<Stat>> {
        if self.stat.get().is_none()
            && let Some(file) = self.file(c"stat")?
        {
            let _ = self.stat.set(file);
        }
        Ok(self.stat.get().map_or(Ok(None), |file| file.read(false))?.and_then(|line| Stat::parse(&line)))
    }

    /// Reads a file that the kernel hands over in one piece: `stat`, `cmdline`, `environ`, `limits`.
    pub fn read(&self, path: impl Arg) -> Result<Option<Vec<u8>>> {
        self.file(path)?.map_or(Ok(None), |file| file.read(false))
    }

    /// Reads a file that comes a page of records at a time: `children`, `maps`.
    pub fn read_records(&self, path: impl Arg) -> Result<Option<Vec<u8>>> {
        self.file(path)?.map_or(Ok(None), |file| file.read(true))
    }

    pub fn link(&self, path: impl Arg) -> Option<Vec<u8>> {
        fs::readlinkat(&self.fd, path, Vec::new()).ok().map(|target| target.into_bytes())
    }

    /// The status of an entry, or with `""` of the folder itself.
    pub fn status(&self, path: impl Arg) -> Option<fs::Stat> {
        fs::statat(&self.fd, path, AtFlags::EMPTY_PATH).ok()
    }

    pub fn into_fd(self) -> OwnedFd {
        self.fd
    }

    pub fn fd(&self) -> &OwnedFd {
        &self.fd
    }

    /// Calls `found` with the number and inode of each numbered entry of a folder that `folder` opened.
    pub fn each_number(&self, mut found: impl FnMut(i32, u64)) -> Result<()> {
        let mut buffer = [MaybeUninit::uninit(); 8192];
        let mut entries = RawDir::new(&self.fd, &mut buffer);
        while let Some(entry) = entries.next() {
            let Some(entry) = unless_gone(entry)? else { break };
            if let Some(number) = pid(entry.file_name().to_bytes()) {
                found(number, entry.ino());
            }
        }
        Ok(())
    }

    /// The numbered entries of a folder: pids, thread ids or descriptors.
    pub fn numbers(&self, path: &str) -> Result<Option<Vec<i32>>> {
        let Some(folder) = self.folder(path)? else { return Ok(None) };
        let mut numbers = Vec::new();
        folder.each_number(|number, _| numbers.push(number))?;
        Ok(Some(numbers))
    }
}

impl File {
    /// Reads from the start, however often it is called.
    pub fn read(&self, until_empty_read: bool) -> Result<Option<Vec<u8>>> {
        let mut text = Vec::with_capacity(1000);
        loop {
            let offset = text.len() as u64;
            let Some(count) = unless_gone(rustix::io::pread(&self.0, spare_capacity(&mut text), offset))?
            else {
                return Ok(None);
            };
            if text.len() == text.capacity() {
                text.reserve(text.len() * 3);
            } else if count == 0 || !until_empty_read {
                return Ok(Some(text));
            }
        }
    }
}

fn pid(text: &[u8]) -> Option<Pid> {
    number(text)?.try_into().ok()
}

pub fn pids(text: &[u8]) -> impl Iterator<Item = Pid> {
    words(text).filter_map(pid)
}

/// What follows `label` on the first line that starts with it, without the blanks around it.
pub fn line_value<'a>(text: &'a [u8], label: &[u8]) -> Option<&'a [u8]> {
    text.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(label)).map(<[u8]>::trim_ascii)
}

pub fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
}
