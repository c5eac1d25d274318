//! What a process's standard streams are joined to.

use super::Member;
use crate::error::Result;
use crate::proc::process::Process;
use crate::proc::procfs::{Dir, Pid};

/// What a descriptor leads to, as `/proc` names it: `pipe:[7]`, or the path of a named pipe.
pub type Channel = Vec<u8>;

#[derive(Default)]
pub struct Streams {
    pub stdin: Option<Channel>,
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
    /// Most children share their parent's, and asking the kernel that costs a tenth of reading the link.
    pub(super) fn stdin_of_child(parent: &Member, pid: Pid, dir: &Dir) -> Self {
        const KCMP_FILE: libc::c_int = 0;
        // SAFETY: takes plain numbers, and only compares.
        let same =
            unsafe { libc::syscall(libc::SYS_kcmp, parent.process.pid, pid, KCMP_FILE, 0usize, 0usize) } == 0;
        if same { Self { stdin: parent.streams.stdin.clone(), outputs: None } } else { Self::stdin_of(dir) }
    }

    pub(super) fn stdin_of(dir: &Dir) -> Self {
        Self { stdin: channel(dir, c"fd/0"), outputs: None }
    }

    pub fn of(proc: &Dir, process: &Process) -> Result<Self> {
        let Some(dir) = process.living_dir(proc)? else {
            return Ok(Self { stdin: None, outputs: Some(Vec::new()) });
        };
        let outputs =
            [c"fd/1", c"fd/2"].into_iter().filter_map(|descriptor| channel(&dir, descriptor)).collect();
        Ok(Self { outputs: Some(outputs), ..Self::stdin_of(&dir) })
    }
}
