//! Where orphans can be. Only an ancestor can adopt one, so they are children of the roots' ancestors.
//!
//! An init may have thousands of children. But the kernel only ever adds to the end of a `children`
//! file, so a long one gets a bookmark, and later listings begin there.

use super::family::{listed, read_children};
use super::ties::Ties;
use crate::error::Result;
use crate::proc::process::{Process, ticks_now};
use crate::proc::procfs::{Dir, File, Pid, pids};
use crate::proc::scan::identify;
use foldhash::HashMap;

/// A file with fewer entries is not worth a bookmark.
const LONG: usize = 256;
/// So many of the latest entries stay behind the bookmark, as a newborn may be about to mark itself.
const LATEST: usize = 64;
/// How many bytes a bookmark may move up, as earlier entries go, and still be found.
const SLACK: u64 = 512;
/// The kernel hands over at least a page at a time, less an entry. A shorter text is the whole rest.
const FULL_PAGE: usize = 4096 - 16;

struct Bookmark {
    child: Process,
    offset: u64,
    /// What the entries up to it answered, but for those that were the job's.
    strangers: Vec<Ties>,
}

impl Bookmark {
    /// The entries after it, if it is found and they come in one piece. Between two pieces the kernel
    /// counts from the top, so it would skip one for each unlisted entry that went meanwhile.
    fn read_on(&self, proc: &Dir, file: &File) -> Result<Option<Vec<Pid>>> {
        let Some(text) = file.read_at(self.offset.saturating_sub(SLACK), FULL_PAGE)? else { return Ok(None) };
        let mut entries = pids(&text).skip(1); // The first may be the end of a longer number.
        let found = text.len() < FULL_PAGE && entries.any(|pid| pid == self.child.pid);
        Ok((found && self.child.keeps_inode(proc)).then(|| entries.collect()))
    }
}

#[derive(Default)]
pub struct Adopters {
    by_pid: HashMap<Pid, Process>,
    /// `/proc` hides some of them.
    pub incomplete: bool,
    /// By the thread whose file they are in.
    bookmarks: HashMap<Pid, Bookmark>,
}

pub struct Listing {
    pub pids: Vec<Pid>,
    made_at: u64,
    /// What a bookmark would pass over, in each long file that has none.
    heads: Vec<(Pid, Vec<Pid>)>,
}

impl Adopters {
    pub fn add(&mut self, process: Process) {
        self.by_pid.insert(process.pid, process);
    }

    pub fn add_ancestors_of(&mut self, proc: &Dir, process: &Process) -> Result<()> {
        let mut child = process.clone();
        while child.pid != 1 && !self.includes(proc, child.ppid)? {
            let Some(parent) = child.parent(proc)? else {
                self.incomplete = true;
                break;
            };
            self.add(parent.clone());
            child = parent;
        }
        Ok(())
    }

    fn includes(&self, proc: &Dir, pid: Pid) -> Result<bool> {
        self.by_pid.get(&pid).map_or(Ok(false), |known| known.holds_pid(proc))
    }

    /// Their children, less the strangers before each bookmark. One that `binds` by now voids its bookmark.
    pub fn list(&mut self, proc: &Dir, binds: impl Fn(&Ties) -> bool) -> Result<Listing> {
        let mut listing = Listing { pids: Vec::new(), made_at: ticks_now(), heads: Vec::new() };
        self.bookmarks.retain(|_, bookmark| !bookmark.strangers.iter().any(&binds));
        let mut read = |tid, file: &File| {
            if let Some(bookmark) = self.bookmarks.remove(&tid)
                && let Some(rest) = bookmark.read_on(proc, file)?
            {
                self.bookmarks.insert(tid, bookmark);
                return Ok(Some(rest));
            }
            let all = listed(file)?;
            if let Some(all) = all.as_ref().filter(|all| all.len() >= LONG) {
                listing.heads.push((tid, all[..all.len() - LATEST].to_vec()));
            }
            Ok(all)
        };
        for adopter in self.by_pid.values() {
            if let Some((adopter, dir)) = adopter.repin(proc)? {
                listing.pids.extend(read_children(&adopter, &dir, &mut read)?.unwrap_or_default());
            }
        }
        Ok(listing)
    }

    /// Takes a listing that skipped nothing, and all of whose entries have been dealt with.
    pub fn bookmark(&mut self, listing: Listing, as_stranger: impl Fn(Pid) -> Option<Ties>) {
        for (tid, head) in listing.heads {
            // A bookmark only saves time, so one that cannot be had is no error.
            let last = identify(vec![head[head.len() - 1]]).unwrap_or_default().pop();
            if let Some(child) = last.filter(|child| child.start < listing.made_at) {
                let offset = head.iter().map(|pid| u64::from(pid.ilog10()) + 2).sum();
                let strangers = head.into_iter().filter_map(&as_stranger).collect();
                self.bookmarks.insert(tid, Bookmark { child, offset, strangers });
            }
        }
    }
}
