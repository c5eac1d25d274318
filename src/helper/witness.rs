//! Notices a signal that was sent to a whole job, as systemd and some of Slurm's trackers send theirs.
//!
//! Nobody has a reason to signal the guardian alone. So when one of the owner's ancestors signals it, the
//! job's processes have had that signal too, and must not be sent a second one.

use crate::stat::Stat;
use crate::sys;
use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::os::fd::{AsRawFd, RawFd};
use std::time::{Duration, Instant};

/// HUP, INT, QUIT, USR1, USR2, PIPE, ALRM and TERM: what is sent to a whole job must leave its guardian.
const SIGNALS: [i32; 8] = [1, 2, 3, 10, 12, 13, 14, 15];
const RECENT: Duration = Duration::from_secs(2);

pub struct Witness {
    signals: Option<File>,
    ancestors: Vec<Stat>,
    heard: HashMap<i32, Instant>,
}

impl Witness {
    pub fn new(owner: u32) -> Self {
        SIGNALS.into_iter().for_each(|signal| sys::dispose(signal, sys::SIG_IGN));
        let lineage = std::iter::successors(Stat::of(owner as i32), |child| Stat::of(child.ppid));
        Self { signals: sys::signalfd(&SIGNALS), ancestors: lineage.skip(1).collect(), heard: HashMap::new() }
    }

    pub fn fd(&self) -> RawFd {
        self.signals.as_ref().map_or(-1, File::as_raw_fd)
    }

    /// The signals that the whole job has been sent since the last call.
    pub fn listen(&mut self) -> Vec<i32> {
        let (mut info, mut signals) = ([0; 128], Vec::new());
        while self.signals.as_ref().is_some_and(|mut file| file.read(&mut info).is_ok()) {
            let field = |at: usize| i32::from_ne_bytes([info[at], info[at + 1], info[at + 2], info[at + 3]]);
            // Any other subreaper that has adopted the guardian may be signalling only its own children.
            let parent = std::os::unix::process::parent_id() as i32;
            let is_sender = |it: &Stat| it.pid == field(12) && (it.pid != parent || it.comm == b"systemd");
            signals.extend(self.ancestors.iter().any(is_sender).then_some(field(0)));
        }
        self.heard.extend(signals.iter().map(|&signal| (signal, Instant::now())));
        signals
    }

    pub fn recent(&self) -> Vec<i32> {
        self.heard.iter().filter(|(_, time)| time.elapsed() < RECENT).map(|(&signal, _)| signal).collect()
    }
}
