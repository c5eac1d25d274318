//! Reads chosen variables from other processes' environments.

use crate::error::Result;
use crate::proc::process::{Identity, Process};
use crate::proc::procfs::Dir;
use crate::workers::guarded::{Lock, guarded_each};
use std::collections::HashMap;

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
