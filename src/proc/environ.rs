//! Reads chosen variables from other processes' environments.

use crate::error::Result;
use crate::proc::process::{Identity, Process};
use crate::proc::procfs::{Dir, words};
use crate::workers::guarded::{Lock, guarded_each};
use memchr::memmem;
use std::collections::{HashMap, HashSet};

/// How far into a heap the copy of a wiped environment is looked for.
const HEAP_SEARCHED: u64 = 256 << 20;
const HEAP_CHUNK: usize = 1 << 20;
const LONGEST_ENTRY: usize = 256;

pub type Values = Vec<Option<Vec<u8>>>;

pub fn parse(environ: &[u8], names: &[Vec<u8>]) -> Option<Values> {
    let entries = || environ.split(|&byte| byte == 0);
    let value =
        |name: &Vec<u8>| entries().find_map(|entry| entry.strip_prefix(&name[..])?.strip_prefix(b"="));
    // A new title wipes the environment, and may leave its own tail before the padding.
    let intact = environ.contains(&b'=') && !environ.ends_with(b"\0\0");
    let values: Values = names.iter().map(|name| value(name).map(<[u8]>::to_vec)).collect();
    (intact || values.iter().any(Option::is_some)).then_some(values)
}

/// The values of `names`, for each process whose environment can be read and is neither empty nor wiped.
pub fn variables(processes: Vec<Process>, names: Vec<Vec<u8>>) -> Result<HashMap<Identity, Values>> {
    let read = move |proc: &Dir, process: &Process| {
        let Some(dir) = process.living_dir(proc)? else { return Ok(None) };
        Ok(dir
            .read(c"environ")?
            .and_then(|text| parse(&text, &names))
            .map(|values| (process.identity(), values)))
    };
    Ok(guarded_each(Lock::Memory, processes, read)?.done.into_iter().collect())
}

/// A heap that has grown since a fork takes several lines.
fn heap_range(maps: &[u8]) -> Option<(u64, u64)> {
    let lines = maps.split(|&byte| byte == b'\n').filter(|line| line.ends_with(b" [heap]"));
    let parts = lines.filter_map(|line| {
        let (start, end) = str::from_utf8(words(line).next()?).ok()?.split_once('-')?;
        Some((u64::from_str_radix(start, 16).ok()?, u64::from_str_radix(end, 16).ok()?))
    });
    parts.reduce(|(start, _), (_, end)| (start, end))
}

/// Gives nothing if the environment was empty to begin with, or if the heap holds two different numbers.
fn search_heap(dir: &Dir, prefix: &[u8]) -> Result<Option<Vec<u8>>> {
    let was_wiped = dir.read(c"environ")?.is_some_and(|text| !text.is_empty() && parse(&text, &[]).is_none());
    let heap = dir.read_records(c"maps")?.and_then(|maps| heap_range(&maps)).filter(|_| was_wiped);
    let (Some((start, end)), Some(memory)) = (heap, dir.file(c"mem")?) else { return Ok(None) };
    let mut values = HashSet::new();
    for offset in (start..end.min(start.saturating_add(HEAP_SEARCHED))).step_by(HEAP_CHUNK) {
        let Ok(Some(chunk)) = memory.read_at(offset, HEAP_CHUNK + LONGEST_ENTRY) else { break };
        values.extend(memmem::find_iter(&chunk, prefix).filter_map(|at| {
            let rest = &chunk[at + prefix.len()..];
            crate::proc::stat::number(&rest[..memchr::memchr(0, rest)?])
        }));
    }
    Ok(values.iter().next().filter(|_| values.len() == 1).map(|value| value.to_string().into_bytes()))
}

/// The number in variable `name`, from the copy that `setproctitle` makes on the heap before it wipes
/// the environment. It takes a debugger's rights, and is evidence rather than proof.
pub fn recover_number(processes: Vec<Process>, name: &[u8]) -> Result<HashMap<Identity, Vec<u8>>> {
    let prefix = [name, b"="].concat();
    let read = move |proc: &Dir, process: &Process| {
        let Some(dir) = process.living_dir(proc)? else { return Ok(None) };
        Ok(search_heap(&dir, &prefix)?.map(|value| (process.identity(), value)))
    };
    Ok(guarded_each(Lock::Memory, processes, read)?.done.into_iter().collect())
}
