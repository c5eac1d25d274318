//! Whose turn it is for the graceful signal. A member waits
//!
//! - while other members write to its standard input, and then for a moment, to read the rest;
//! - under `leader_first`, while a leader lives;
//! - while it has children to whom it would pass the signal on;
//! - if it is the shell that holds a terminal, whose exit would hang up on the others.

use super::streams::{Channel, Streams};
use super::{Fate, Member, Role, Tree};
use crate::error::Result;
use crate::proc::procfs::Dir;
use std::collections::HashSet;
use std::time::{Duration, Instant};

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Turn {
    #[default]
    Now,
    AfterWriters,
    AfterReading(Instant),
    AfterLeaders,
}

impl Member {
    fn awaits_signal(&self) -> bool {
        self.alive && self.fate == Fate::Untouched && self.role != Role::Last
    }

    fn outputs(&self) -> &[Channel] {
        self.streams.outputs.as_deref().unwrap_or_default()
    }

    fn goes_first(&self, signal: i32, leader_first: bool) -> bool {
        if self.role != Role::Shell {
            return self.role != Role::Relay && (self.leads || !leader_first);
        }
        // A wrapper with no handler just ends, which keeps it from starting its next command.
        let handles = self.process.handles(signal);
        let holds_terminal = self.process.has_terminal && self.process.sid == self.process.pid;
        !holds_terminal && (!leader_first || self.leads && !handles)
    }
}

impl Tree {
    /// The places of the members that are due the signal now. A reader gets `drain` to finish.
    pub(super) fn due(
        &mut self,
        proc: &Dir,
        signal: i32,
        leader_first: bool,
        drain: Duration,
    ) -> Result<Vec<usize>> {
        let waiting: Vec<usize> =
            (0..self.members.len()).filter(|&at| self.members[at].awaits_signal()).collect();
        let fed = self.fed_channels(proc, &waiting)?;
        let now = Instant::now();
        for &at in &waiting {
            let member = &mut self.members[at];
            member.turn = match member.turn {
                _ if member.streams.stdin.as_ref().is_some_and(|stdin| fed.contains(stdin)) => {
                    Turn::AfterWriters
                }
                Turn::AfterWriters => Turn::AfterReading(now + drain),
                Turn::AfterReading(until) if now < until => Turn::AfterReading(until),
                _ => Turn::Now,
            };
        }
        let follows = |member: &Member| member.turn == Turn::Now && !member.goes_first(signal, leader_first);
        let followers: Vec<usize> =
            waiting.iter().copied().filter(|&at| follows(&self.members[at])).collect();
        let a_leader_lives = !followers.is_empty()
            && self.one_lives(proc, |member| member.goes_first(signal, leader_first))?;
        for at in followers {
            let (role, pid) = (self.members[at].role, self.members[at].process.pid);
            let waits = if role == Role::Relay {
                self.one_lives(proc, |member| member.process.ppid == pid)?
            } else {
                a_leader_lives
            };
            if waits {
                self.members[at].turn = Turn::AfterLeaders;
            }
        }
        Ok(waiting.into_iter().filter(|&at| self.members[at].turn == Turn::Now).collect())
    }

    /// A `tee` does not count, since it waits for the followers in its turn.
    fn one_lives(&mut self, proc: &Dir, among: impl Fn(&Member) -> bool) -> Result<bool> {
        for at in 0..self.members.len() {
            let member = &self.members[at];
            let stoppable =
                matches!(member.fate, Fate::Untouched | Fate::Signalled) && member.role != Role::Last;
            let leads = stoppable && member.turn != Turn::AfterWriters && among(member);
            if leads && self.outlasts(proc, at, Instant::now())? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The channels that living members write to, but for those in a circle, where all would wait for ever.
    fn fed_channels(&mut self, proc: &Dir, waiting: &[usize]) -> Result<HashSet<Channel>> {
        let read: HashSet<Channel> =
            waiting.iter().filter_map(|&at| self.members[at].streams.stdin.clone()).collect();
        if read.is_empty() {
            return Ok(read);
        }
        let mut writers = Vec::new();
        for at in 0..self.members.len() {
            let member = &mut self.members[at];
            if !member.alive || member.role == Role::Last {
                continue;
            }
            if member.streams.outputs.is_none() {
                member.streams.outputs = Streams::of(proc, &member.process)?.outputs;
            }
            if member.outputs().iter().any(|output| read.contains(output))
                && self.outlasts(proc, at, Instant::now())?
            {
                writers.push(at);
            }
        }
        let mut writers: Vec<&Member> = writers.into_iter().map(|at| &self.members[at]).collect();
        let written: HashSet<&Channel> = writers.iter().flat_map(|writer| writer.outputs()).collect();
        let mut fed = HashSet::new();
        loop {
            let before = writers.len();
            writers.retain(|writer| {
                let input = writer
                    .streams
                    .stdin
                    .as_ref()
                    .filter(|stdin| writer.awaits_signal() && written.contains(stdin));
                let flows = input.is_none_or(|stdin| fed.contains(stdin));
                if flows {
                    fed.extend(writer.outputs().iter().cloned());
                }
                !flows
            });
            if writers.len() == before {
                return Ok(fed);
            }
        }
    }
}
