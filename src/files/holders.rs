//! Which processes have a file open, mapped, or as their working directory.

use crate::error::Result;
use crate::proc::process::Process;
use crate::proc::procfs::{Dir, Pid, words};
use crate::proc::scan::Among;
use crate::proc::stat::number;
use crate::workers::guarded::Lock;
use foldhash::HashMap;
use rustix::fs::{self, AtFlags, FileType, StatxFlags};
use std::sync::Arc;

/// What makes two names the same file. A device is itself through whichever node it was opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FileId {
    Inode { device: u64, inode: u64 },
    Device(u64),
}

impl FileId {
    fn new(mode: u32, device: u64, inode: u64, special: u64) -> Self {
        match FileType::from_raw_mode(mode) {
            FileType::CharacterDevice => Self::Device(special),
            _ => Self::Inode { device, inode },
        }
    }

    pub fn of(status: &fs::Stat) -> Self {
        Self::new(status.st_mode, status.st_dev, status.st_ino, status.st_rdev)
    }

    /// Follows a link under `/proc/PID`, asking a network file system only for what it has cached.
    fn behind(dir: &Dir, link: &str) -> Option<Self> {
        let flags = AtFlags::STATX_DONT_SYNC | AtFlags::NO_AUTOMOUNT;
        match fs::statx(dir.fd(), link, flags, StatxFlags::TYPE | StatxFlags::INO) {
            Ok(x) => {
                let (device, special) = (
                    fs::makedev(x.stx_dev_major, x.stx_dev_minor),
                    fs::makedev(x.stx_rdev_major, x.stx_rdev_minor),
                );
                Some(Self::new(x.stx_mode.into(), device, x.stx_ino, special))
            }
            Err(rustix::io::Errno::NOSYS) => dir.status(link).as_ref().map(Self::of),
            Err(_) => None,
        }
    }
}

/// The files that are asked about. Each belongs to one or more paths, which are numbered from 0.
#[derive(Default)]
pub struct Wanted {
    files: HashMap<FileId, Vec<usize>>,
    /// The folder that each path lies in, and the device that `stat` gives for it.
    homes: HashMap<Vec<u8>, u64>,
}

impl Wanted {
    pub fn insert(&mut self, place: usize, path: &[u8], files: &[FileId]) {
        if let Some(&FileId::Inode { device, .. }) = files.first() {
            self.homes
                .insert(path[..memchr::memrchr(b'/', path).map_or(0, |slash| slash + 1)].to_vec(), device);
        }
        for &file in files {
            self.files.entry(file).or_default().push(place);
        }
    }

    fn places(&self, file: FileId) -> &[usize] {
        self.files.get(&file).map_or(&[], Vec::as_slice)
    }

    /// The paths that are in these lines of a `maps` file.
    pub fn mapped<'a>(&self, lines: impl IntoIterator<Item = &'a [u8]>) -> Vec<usize> {
        let mut places = Vec::new();
        for (device, inode, name) in lines.into_iter().filter_map(mapping) {
            // btrfs and overlayfs give one device here and another to `stat`, so the name has a say too.
            let homes =
                self.homes.iter().filter(|(home, _)| name.starts_with(home)).map(|(_, &device)| device);
            places.extend(
                homes.chain([device]).flat_map(|device| self.places(FileId::Inode { device, inode })),
            );
        }
        places
    }
}

/// The device, inode and name in a line of `maps`.
fn mapping(line: &[u8]) -> Option<(u64, u64, &[u8])> {
    let mut fields = words(line).skip(3);
    let (device, inode) = (fields.next()?, number(fields.next()?).filter(|&inode| inode != 0)?);
    let (major, minor) = str::from_utf8(device).ok()?.split_once(':')?;
    let device = fs::makedev(u32::from_str_radix(major, 16).ok()?, u32::from_str_radix(minor, 16).ok()?);
    Some((device, inode, &line[memchr::memchr(b'/', line).unwrap_or(line.len())..]))
}

fn open_files(dir: &Dir, wanted: &Wanted) -> Result<Option<Vec<usize>>> {
    let Some(descriptors) = dir.numbers("fd")? else { return Ok(None) };
    let links = descriptors.iter().map(|number| format!("fd/{number}")).chain(["cwd".into(), "root".into()]);
    let files = links.filter_map(|link| FileId::behind(dir, &link));
    let places = files.flat_map(|file| wanted.places(file)).copied().collect::<Vec<_>>();
    // A thread that has exited, or may not be looked into, shows no file, and no working directory.
    Ok((!places.is_empty() || dir.link(c"cwd").is_some()).then_some(places))
}

fn mapped_files(dir: &Dir, wanted: &Wanted) -> Result<Option<Vec<usize>>> {
    Ok(maps(dir)?.map(|maps| wanted.mapped(maps.split(|&byte| byte == b'\n'))))
}

fn shared_memory(dir: &Dir, wanted: &Wanted) -> Result<Option<Vec<usize>>> {
    let is_shared = |line: &&[u8]| words(line).nth(1) == Some(b"rw-s");
    Ok(maps(dir)?.map(|maps| wanted.mapped(maps.split(|&byte| byte == b'\n').filter(is_shared))))
}

fn maps(dir: &Dir) -> Result<Option<Vec<u8>>> {
    Ok(dir.read_records(c"maps")?.filter(|maps| !maps.is_empty()))
}

/// Gives the paths that are used, or `None` if the folder does not tell.
type Reader = fn(&Dir, &Wanted) -> Result<Option<Vec<usize>>>;
type Answer = (Process, Option<Vec<usize>>);

/// Most processes use none of the paths, and so need not be identified.
fn ask(proc: &Dir, pid: Pid, reader: Reader, wanted: &Wanted) -> Result<Option<Answer>> {
    let Some(dir) = proc.process(pid)? else { return Ok(None) };
    let mut places = reader(&dir, wanted)?;
    if places.as_ref().is_some_and(Vec::is_empty) {
        return Ok(None);
    }
    let Some(process) = Process::behind(&dir)?.filter(Process::is_program) else { return Ok(None) };
    if places.is_none() && process.main_thread_exited() {
        places = process.living_dir(proc)?.map_or(Ok(None), |dir| reader(&dir, wanted))?;
    }
    Ok(Some((process, places)))
}

#[derive(Default)]
pub struct Holders {
    /// A path's number, and a process that uses it.
    pub held: Vec<(usize, Process)>,
    /// Living processes whose files may not be read. One may be listed twice.
    pub unreadable: Vec<Process>,
    /// Those on which the read blocked.
    pub stuck: Vec<Process>,
}

/// What counts as using a file.
#[derive(Clone, Copy, PartialEq)]
#[cfg_attr(
    feature = "python",
    pyo3::pyclass(frozen, eq, from_py_object, rename_all = "SCREAMING_SNAKE_CASE")
)]
pub enum Use {
    /// By a descriptor, or as the working directory.
    Open,
    OpenOrMapped,
    /// Mapped for writing, together with others. A model or a data set is mapped only for reading.
    SharedMemory,
}

pub fn holders(among: &Among, wanted: Wanted, how: Use) -> Result<Holders> {
    let readers: &[(Lock, Reader)] = match how {
        Use::Open => &[(Lock::Files, open_files)],
        Use::OpenOrMapped => &[(Lock::Files, open_files), (Lock::Memory, mapped_files)],
        Use::SharedMemory => &[(Lock::Memory, shared_memory)],
    };
    let (wanted, mut holders) = (Arc::new(wanted), Holders::default());
    for &(blocks_on, reader) in readers {
        let wanted = Arc::clone(&wanted);
        let outcome = among.each(blocks_on, None, move |proc, pid| ask(proc, pid, reader, &wanted))?;
        holders.stuck.extend(outcome.stuck);
        for (process, places) in outcome.done {
            let Some(mut places) = places else {
                holders.unreadable.push(process);
                continue;
            };
            places.sort_unstable();
            places.dedup();
            holders.held.extend(places.into_iter().map(|place| (place, process.clone())));
        }
    }
    Ok(holders)
}
