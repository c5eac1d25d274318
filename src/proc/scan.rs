//! Looks through all of the node's processes, reading only what the question needs.

use crate::error::Result;
use crate::proc::limits::{Tag, mark_of};
use crate::proc::pattern::Patterns;
use crate::proc::process::{Identity, Process, group_of, session_of};
use crate::proc::procfs::{Dir, Pid};
use crate::workers::guarded::{LIMIT, Lock, Outcome, guarded, guarded_each, listing, lock};
use crate::workers::threads::{Effort, spread};
use foldhash::{HashMap, HashSet};
use rustix::path::DecInt;
use std::sync::{Arc, Mutex};

/// The content of `cmdline`. Forked workers have the same, often long, and share one copy.
pub type Cmdline = Arc<[u8]>;

#[derive(Default)]
struct Cmdlines(Mutex<HashSet<Cmdline>>);

impl Cmdlines {
    fn share(&self, line: &[u8]) -> Cmdline {
        let mut known = lock(&self.0);
        known.get(line).cloned().unwrap_or_else(|| {
            let line = Cmdline::from(line);
            known.insert(line.clone());
            line
        })
    }
}

pub struct Found {
    pub process: Process,
    /// `None` when the read blocked.
    pub cmdline: Option<Cmdline>,
}

/// It is empty once the process has gone. It can block.
fn cmdline(proc: &Dir, process: &Process) -> Result<Vec<u8>> {
    let Some(dir) = process.living_dir(proc)? else { return Ok(Vec::new()) };
    Ok(dir.read(c"cmdline")?.unwrap_or_default())
}

/// The command lines of those that are not wedged.
pub fn cmdlines(processes: Vec<Process>) -> Result<HashMap<Identity, Cmdline>> {
    let lines = Cmdlines::default();
    let read = move |proc: &Dir, it: &Process| Ok(Some((it.identity(), lines.share(&cmdline(proc, it)?))));
    Ok(guarded_each(Lock::Memory, processes, read)?.done.into_iter().collect())
}

fn examine(proc: &Dir, pid: Pid, patterns: &Patterns, lines: &Cmdlines) -> Result<Option<Found>> {
    // Most processes do not match, and two reads show it. The rest are read again, pinned, so that
    // the text and the identity are sure to be those of one process.
    if !patterns.is_empty() {
        let Some(comm) = proc.read(format!("{pid}/comm"))? else { return Ok(None) };
        let Some(line) = proc.read(format!("{pid}/cmdline"))? else { return Ok(None) };
        let comm = comm.strip_suffix(b"\n").unwrap_or(&comm);
        if !line.is_empty() && patterns.matching(comm, &line).is_empty() {
            return Ok(None);
        }
    }
    let Some((process, dir)) = Process::pin(proc, pid)?.filter(|(it, _)| it.is_program()) else {
        return Ok(None);
    };
    let line =
        if process.main_thread_exited() { Some(cmdline(proc, &process)?) } else { dir.read(c"cmdline")? };
    let wanted = |line: &Vec<u8>| patterns.is_empty() || !patterns.matching(&process.comm, line).is_empty();
    Ok(line.filter(wanted).map(|line| Found { process, cmdline: Some(lines.share(&line)) }))
}

/// Which processes to look at.
#[derive(Clone)]
pub enum Among {
    All,
    User(u32),
    These(Vec<Pid>),
}

/// The processes that earlier scans have looked at. A later holder of a pid has another inode.
#[derive(Default)]
pub struct Seen(HashSet<(Pid, u64)>);

impl Among {
    /// Runs `work` on each, as `guarded` does, and identifies those on which it got stuck.
    /// It passes over what has been `seen`, and adds the others to that.
    pub fn each<R: Send + 'static>(
        &self,
        blocks_on: Lock,
        mut seen: Option<&mut Seen>,
        work: impl Fn(&Dir, Pid) -> Result<Option<R>> + Send + Sync + 'static,
    ) -> Result<Outcome<Process, R>> {
        let proc = Dir::checked_proc()?;
        let uid = if let &Self::User(uid) = self { Some(uid) } else { None };
        let owned = move |proc: &Dir, pid| {
            uid.is_none_or(|uid| proc.status(DecInt::new(pid)).is_some_and(|status| status.st_uid == uid))
        };
        let list = |push: &mut dyn FnMut(Pid)| match self {
            Self::These(pids) => listing(pids.clone())(push),
            _ => proc.folder(".")?.map_or(Ok(()), |all| {
                all.each_number(|pid, inode| {
                    // The kernel gives 1 where it could not make an inode.
                    if seen.as_mut().is_none_or(|seen| seen.0.insert((pid, inode)) || inode == 1) {
                        push(pid);
                    }
                })
            }),
        };
        let work = move |proc: &Dir, &pid: &Pid| if owned(proc, pid) { work(proc, pid) } else { Ok(None) };
        let Outcome { done, mut stuck } = guarded(blocks_on, LIMIT, list, work)?;
        stuck.retain(|&pid| owned(&proc, pid));
        Ok(Outcome { done, stuck: identify(stuck)? })
    }
}

/// The holders of `pids`, but for any that is stuck inside `execve`, where `stat` blocks.
fn identify(pids: Vec<Pid>) -> Result<Vec<Process>> {
    Ok(guarded_each(Lock::Exec, pids, |proc, &pid| Process::read(proc, pid))?.done)
}

/// The living processes that match, in pid order; with no pattern, all of them. A process whose
/// command line cannot be read is returned whether it matches or not.
pub fn scan(patterns: &Patterns, among: &Among, seen: Option<&mut Seen>) -> Result<Vec<Found>> {
    let (patterns, lines) = (patterns.clone(), Cmdlines::default());
    let outcome = among.each(Lock::Memory, seen, move |proc, pid| examine(proc, pid, &patterns, &lines))?;
    let mut found = outcome.done;
    found.extend(outcome.stuck.into_iter().map(|process| Found { process, cmdline: None }));
    found.sort_unstable_by_key(|found| found.process.pid);
    Ok(found)
}

/// One of each process's files that cannot block. It is empty for one that has gone.
pub fn contents(processes: &[Process], file: &str) -> Result<Vec<Vec<u8>>> {
    spread(&Dir::proc()?, processes, Effort::Reading, |proc, process| {
        let Some(dir) = process.dir(proc)? else { return Ok(Vec::new()) };
        // The copy is of the right size, where the buffer is not.
        Ok(dir.read_records(file)?.as_deref().unwrap_or_default().to_vec())
    })
}

/// What a process can be asked without opening a file.
#[derive(Clone, Copy)]
pub enum Filter {
    Group(Pid),
    Session(Pid),
    Marked,
    Tagged(Tag),
}

/// The living processes that pass `filter`, in pid order. It needs no thread.
pub fn select(filter: Filter) -> Result<Vec<Process>> {
    let proc = Dir::checked_proc()?;
    let passes = |pid| -> Result<bool> {
        Ok(match filter {
            Filter::Group(id) => group_of(pid) == Some(id),
            Filter::Session(id) => session_of(pid) == Some(id),
            Filter::Tagged(tag) => Tag::of(&proc, pid)? == Some(tag),
            Filter::Marked => mark_of(&proc, pid)?.is_some(),
        })
    };
    let mut selected = Vec::new();
    for pid in proc.numbers(".")?.unwrap_or_default() {
        if passes(pid)?
            && let Some(process) = Process::read(&proc, pid)?
            && process.is_program()
            && passes(pid)?
        {
            selected.push(process);
        }
    }
    Ok(selected)
}
