//! Looks through all of the node's processes, reading only what the question needs.

use crate::error::Result;
use crate::guarded::{LIMIT, Lock, guarded, guarded_each};
use crate::limits::mark_of;
use crate::pattern::Patterns;
use crate::process::{Process, group_of, session_of};
use crate::procfs::{Dir, Pid};
use rustix::path::DecInt;
use std::collections::HashMap;

pub struct Found {
    pub process: Process,
    /// `None` when the read blocked.
    pub cmdline: Option<Vec<u8>>,
}

/// The content of `cmdline`, which is empty once the process has gone. It can block.
fn cmdline(proc: &Dir, process: &Process) -> Result<Vec<u8>> {
    let Some(dir) = process.living_dir(proc)? else { return Ok(Vec::new()) };
    Ok(dir.read(c"cmdline")?.unwrap_or_default())
}

/// The command lines of those that are not wedged.
pub fn cmdlines(processes: Vec<Process>) -> Result<HashMap<(Pid, u64), Vec<u8>>> {
    let read = |proc: &Dir, process: &Process| Ok(Some((process.identity(), cmdline(proc, process)?)));
    Ok(guarded_each(Lock::Memory, processes, read)?.done.into_iter().collect())
}

fn examine(proc: &Dir, pid: Pid, patterns: &Patterns) -> Result<Option<Found>> {
    // Most processes do not match, and two reads show it. The rest are read again, pinned, so that
    // the text and the identity are sure to be those of one process.
    if !patterns.is_empty() {
        let Some(comm) = proc.read(format!("{pid}/comm"))? else { return Ok(None) };
        let Some(line) = proc.read(format!("{pid}/cmdline"))? else { return Ok(None) };
        if !line.is_empty() && patterns.matching(comm.strip_suffix(b"\n").unwrap_or(&comm), &line).is_empty()
        {
            return Ok(None);
        }
    }
    let Some((process, dir)) = Process::pin(proc, pid)? else { return Ok(None) };
    if process.is_dead() || process.kernel_thread {
        return Ok(None);
    }
    let line =
        if process.main_thread_exited() { Some(cmdline(proc, &process)?) } else { dir.read(c"cmdline")? };
    let Some(line) = line else { return Ok(None) };
    let wanted = patterns.is_empty() || !patterns.matching(&process.comm, &line).is_empty();
    // The copy is of the right size, where the buffer is not.
    Ok(wanted.then(|| Found { process, cmdline: Some(line.as_slice().to_vec()) }))
}

/// The living processes of `uid` that match, in pid order; with no pattern, all of them. A process
/// whose command line cannot be read is returned whether it matches or not.
pub fn scan(patterns: &Patterns, uid: Option<u32>) -> Result<Vec<Found>> {
    let proc = Dir::checked_proc()?;
    let owned = move |proc: &Dir, pid| {
        uid.is_none_or(|uid| proc.status(DecInt::new(pid)).is_some_and(|s| s.st_uid == uid))
    };
    let list = |push: &mut dyn FnMut(Pid)| proc.folder(".")?.map_or(Ok(()), |all| all.each_number(push));
    let shared = patterns.clone();
    let work =
        move |proc: &Dir, &pid: &Pid| if owned(proc, pid) { examine(proc, pid, &shared) } else { Ok(None) };
    let outcome = guarded(Lock::Memory, LIMIT, list, work)?;

    let mut found = outcome.done;
    let wedged = outcome.stuck.into_iter().filter(|&pid| owned(&proc, pid)).collect();
    for process in guarded_each(Lock::Exec, wedged, |proc, &pid| Process::read(proc, pid))?.done {
        found.push(Found { process, cmdline: None });
    }
    found.sort_unstable_by_key(|found| found.process.pid);
    Ok(found)
}

/// What a process can be asked without opening a file.
#[derive(Clone, Copy)]
pub enum Filter {
    Group(Pid),
    Session(Pid),
    Marked,
}

/// The living processes that pass `filter`, in pid order. It needs no thread.
pub fn select(filter: Filter) -> Result<Vec<Process>> {
    let proc = Dir::checked_proc()?;
    let passes = |pid| -> Result<bool> {
        Ok(match filter {
            Filter::Group(id) => group_of(pid) == Some(id),
            Filter::Session(id) => session_of(pid) == Some(id),
            Filter::Marked => mark_of(&proc, pid)?.is_some(),
        })
    };
    let mut selected = Vec::new();
    for pid in proc.numbers(".")?.unwrap_or_default() {
        if passes(pid)?
            && let Some(process) = Process::read(&proc, pid)?
            && !process.is_dead()
            && !process.kernel_thread
            && passes(pid)?
        {
            selected.push(process);
        }
    }
    Ok(selected)
}
