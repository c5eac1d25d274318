//! What a process's standard streams are joined to, and so which members feed which.

use super::{Job, Member, Order, Role};
use crate::error::Result;
use crate::proc::process::Process;
use crate::proc::procfs::Dir;
use crate::workers::threads::{Effort, spread};
use foldhash::HashMap;

/// What a descriptor leads to, as `/proc` names it: `pipe:[7]`, or the path of a named pipe.
pub type Channel = Vec<u8>;

#[derive(Default)]
pub struct Streams {
    pub stdin: Option<Channel>,
    stdin_is_known: bool,
    /// Standard output and error. They are read only when some member has a `stdin`.
    pub outputs: Option<Vec<Channel>>,
}

/// Reads the link rather than the file's type, which would mean asking a file system that may hang.
fn channel(dir: &Dir, descriptor: &std::ffi::CStr) -> Option<Channel> {
    let device = |target: &[u8]| target.starts_with(b"/dev/") && !target.starts_with(b"/dev/shm/");
    dir.link(descriptor)
        .filter(|target| target.starts_with(b"pipe:") || target.starts_with(b"/") && !device(target))
}

impl Streams {
    pub fn of(proc: &Dir, process: &Process) -> Result<Self> {
        let Some(dir) = process.living_dir(proc)? else {
            return Ok(Self { outputs: Some(Vec::new()), ..Self::default() });
        };
        let outputs =
            [c"fd/1", c"fd/2"].into_iter().filter_map(|descriptor| channel(&dir, descriptor)).collect();
        Ok(Self { stdin: channel(&dir, c"fd/0"), stdin_is_known: true, outputs: Some(outputs) })
    }
}

impl Job {
    /// Where nobody saves, a forked worker is not asked: only a new program or a subshell stands in a pipeline.
    fn read_stdins(&mut self, proc: &Dir, order: Order) -> Result<()> {
        let any_saves = order != Order::SaversFirst
            || self.members.iter().any(|member| member.alive && member.standing.catches);
        let may_read = |it: &Member| any_saves || !it.process.only_forked || it.role == Role::Shell;
        let places = self.places(|it| it.awaits_signal() && !it.streams.stdin_is_known && may_read(it));
        let stdins = spread(proc, &places, Effort::Reading, |proc, &at| {
            Ok(self.members[at].process.dir(proc)?.and_then(|dir| channel(&dir, c"fd/0")))
        })?;
        for (at, stdin) in places.into_iter().zip(stdins) {
            let streams = &mut self.members[at].streams;
            (streams.stdin, streams.stdin_is_known) = (stdin, true);
        }
        Ok(())
    }

    /// For each member that awaits the signal, a living member that writes to its standard input.
    pub(super) fn writers(&mut self, proc: &Dir, order: Order) -> Result<HashMap<usize, usize>> {
        self.read_stdins(proc, order)?;
        let mut readers: HashMap<Channel, Vec<usize>> = HashMap::default();
        for at in self.places(Member::awaits_signal) {
            if let Some(stdin) = &self.members[at].streams.stdin {
                readers.entry(stdin.clone()).or_default().push(at);
            }
        }
        let mut writers = HashMap::default();
        for at in self.places(|member| !readers.is_empty() && member.role != Role::Cleaner) {
            let member = &mut self.members[at];
            if member.streams.outputs.is_none() {
                member.streams = Streams::of(proc, &member.process)?;
            }
            for output in member.streams.outputs.clone().unwrap_or_default() {
                let reads_it_too = self.members[at].streams.stdin.as_ref() == Some(&output);
                if !reads_it_too && readers.contains_key(&output) && self.check(proc, at)? {
                    writers.extend(readers.remove(&output).into_iter().flatten().map(|reader| (reader, at)));
                }
            }
        }
        Ok(writers)
    }
}
