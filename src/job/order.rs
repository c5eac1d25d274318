//! Whose turn it is for the graceful signal.
//!
//! A job has wrappers on top, the processes that save in the middle, and their helpers below. A *catcher*
//! is a member that has a handler for the signal, and the signal goes to the middle:
//!
//! 1. A *wrapper* waits until the catchers below it have gone. It is a member with a catcher below it that
//!    is no catcher itself, is a shell, is blocked waiting for that catcher, or is a launcher or above one.
//! 2. The topmost of the rest are signalled. Whatever is below a catcher waits until that has gone.
//!
//! Besides, the reader of a pipe waits for its writers, and the shell that holds a terminal for everybody.

use super::{Fate, Job, Ladder, Member, Origin, Role, Sender};
use crate::error::Result;
use crate::proc::process::{Awaited, Process, group_of, own_pid};
use crate::proc::procfs::Dir;
use foldhash::HashMap;
use std::time::{Duration, Instant};

/// How long the reader of a pipe gets to finish by itself, once its writers have gone.
const READER_TIME: Duration = Duration::from_secs(1);
/// The same for a launcher and its ranks. torchrun takes seconds, and a signal would cost it its exit status.
const LAUNCHER_TIME: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(
    feature = "python",
    pyo3::pyclass(frozen, eq, from_py_object, rename_all = "SCREAMING_SNAKE_CASE")
)]
pub enum Order {
    SaversFirst,
    /// The same after a Ctrl-C that the job did not hear: one that catches INT alone gets that instead.
    AfterInterrupt,
    /// The roots count as catchers, or what they wrap if they are shells or launchers.
    LeaderFirst,
    AllAtOnce,
    /// Somebody else has just signalled every member.
    AlreadySent,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Turn {
    #[default]
    Now,
    /// When the member at this place has gone.
    After(usize),
    At(Instant),
}

/// A member's place in the order.
#[derive(Default)]
pub struct Standing {
    pub turn: Turn,
    /// Its parent when it was first seen, if that is a member. It stays when the parent dies.
    parent: Option<usize>,
    placed: bool,
    /// A trainer that has begun to save may drop its handler, and is a catcher still.
    pub catches: bool,
    pub(super) had_handler: bool,
    pub(super) has_waited: bool,
    /// In place of the signal. An ordinary member counts as a catcher for that.
    pub gets_interrupt: bool,
    /// For a wrapper, how many members there were when it became one. It waits for no later catcher,
    /// or it would start trial after trial.
    wraps: Option<usize>,
    /// It will probably finish by itself once it has nothing to wait for, and is given this long for that.
    lingers: Option<Duration>,
    /// A shell that reads a catcher's output, as in `$(...)`. Its end would break that pipe.
    reads_output: bool,
    has_writers: bool,
    asked_if_wrapper: bool,
    /// It has become another program since it was given its role.
    pub(super) renamed: bool,
    /// A shell or a driver that must wait, and could start its next command the moment that its turn comes.
    pub(super) wants_pause: bool,
    pub(super) paused: bool,
}

/// The living members below one. Each is the first of its kind to have been found.
#[derive(Clone, Copy, Default)]
struct Below {
    catcher: Option<usize>,
    /// One that catches the signal itself, and not just INT in its place.
    true_catcher: Option<usize>,
    /// Any that does not wait for writers, of which the member itself may be one.
    any: Option<usize>,
    launcher: bool,
}

/// What a member's ancestors mean for it.
#[derive(Clone, Copy, Default)]
struct Above {
    /// A catcher that has had the signal, and may need its subtree in order to save.
    saver: Option<usize>,
    /// A catcher below a wrapper that has a handler. A plain `kill` of that wrapper would leave the
    /// catcher's siblings running, so those with nothing to save wait for it.
    sibling: Option<usize>,
    /// A wrapper is waiting, which would react if a shell below it ended.
    wrapper: bool,
    launcher: bool,
    /// Only shells and launchers lie between it and a root.
    leads: bool,
}

impl Member {
    pub(super) fn awaits_signal(&self) -> bool {
        self.alive && self.fate == Fate::Untouched && self.role != Role::Cleaner
    }

    pub(super) fn has_had_signal(&self) -> bool {
        matches!(self.fate, Fate::Signalled | Fate::SignalledElsewhere)
    }

    fn is_in_order(&self) -> bool {
        self.awaits_signal() || self.alive && self.has_had_signal()
    }

    fn is_launcher(&self) -> bool {
        matches!(self.role, Role::Launcher | Role::Supervisor)
    }

    fn holds_terminal(&self) -> bool {
        self.role == Role::Shell && self.process.has_terminal && self.process.sid == self.process.pid
    }

    /// Stopping it is safe only in its session's own group. Another can be orphaned meanwhile, and the
    /// kernel then hangs up on all of it.
    fn can_pause(&self) -> bool {
        let process = &self.process;
        // Such as a Python loop around its trials. Another thread might be serving the save.
        let is_plain_driver =
            self.role == Role::Ordinary && !self.standing.had_handler && process.threads == 1;
        (self.role == Role::Shell || is_plain_driver) && process.pgid == process.sid && !process.has_terminal
    }

    /// A wrapper that seems to catch the signal, and has no handler, is only blocking it around a fork.
    pub(super) fn ends_outright(&self, signal: i32) -> bool {
        let Standing { had_handler, catches, wraps, .. } = self.standing;
        self.role == Role::Make
            || !had_handler && (!catches || wraps.is_some()) && !self.process.ignores(signal)
    }

    pub(super) fn note_handler(&mut self, signal: i32, order: Order) {
        let (standing, process) = (&mut self.standing, &self.process);
        standing.had_handler |= process.handles(signal);
        if self.fate == Fate::Untouched {
            standing.gets_interrupt = process.handles(libc::SIGINT)
                && match self.role {
                    Role::Make => {
                        signal == libc::SIGTERM && !matches!(order, Order::AllAtOnce | Order::AlreadySent)
                    }
                    // One in the caller's group has heard the Ctrl-C itself.
                    Role::Ordinary if order == Order::AfterInterrupt => {
                        !standing.had_handler && group_of(own_pid()) != Some(process.pgid)
                    }
                    _ => false,
                };
        }
        standing.catches = match self.role {
            Role::Helper | Role::Cleaner => false,
            Role::Srun => true,
            Role::Make => signal == libc::SIGTERM && standing.had_handler && !standing.gets_interrupt,
            // A shell blocks signals only around a fork, whereas another program may have a thread for them.
            Role::Shell if self.fate == Fate::Untouched => standing.had_handler,
            _ if self.fate == Fate::Untouched => {
                standing.had_handler || standing.gets_interrupt || process.blocks(signal)
            }
            _ => standing.catches || self.fate == Fate::SignalledElsewhere && !process.ignores(signal),
        };
    }
}

/// A shell starts a command that ends in `&` with INT ignored.
fn is_in_background(command: &Process, shell: &Process) -> bool {
    command.ignores(libc::SIGINT) && !shell.ignores(libc::SIGINT)
}

/// Whether a shell is not waiting for a child, and holds a pipe besides its standard streams.
fn is_reading_output(proc: &Dir, shell: &Process) -> Result<bool> {
    if shell.awaited(proc)? != Awaited::Nothing {
        return Ok(false);
    }
    let (standard, others): (Vec<_>, Vec<_>) = shell.descriptors(proc)?.into_iter().partition(|it| it.0 <= 2);
    Ok(others.iter().any(|(_, end)| end.starts_with(b"pipe:") && standard.iter().all(|it| it.1 != *end)))
}

impl Job {
    /// The members whose turn depends on whether they are launchers or shell scripts, each once. The
    /// caller can tell that by their command lines, which a tree with no handlers is spared the reading of.
    pub fn possible_wrappers(&mut self) -> Vec<Process> {
        let Some(ladder) = &self.ladder else { return Vec::new() };
        let (signal, order) = (ladder.signal, ladder.order);
        let below = self.survey(signal, order).1;
        let unasked = self.members.iter_mut().zip(below).filter(|(member, below)| {
            let may_catch = order == Order::LeaderFirst || member.standing.catches;
            let wraps = below.catcher.is_some() || may_catch && below.any.is_some();
            let unasked = wraps && member.role == Role::Ordinary && !member.standing.asked_if_wrapper;
            member.awaits_signal() && (unasked || member.standing.renamed)
        });
        unasked
            .map(|(member, _)| {
                (member.standing.asked_if_wrapper, member.standing.renamed) = (true, false);
                member.process.clone()
            })
            .collect()
    }

    /// The places of all members, parents first and the roots' trees before orphans, and what is below each.
    fn survey(&mut self, signal: i32, order: Order) -> (Vec<usize>, Vec<Below>) {
        let count = self.members.len();
        let mut children = vec![Vec::new(); count];
        let mut tops = Vec::new();
        for at in 0..count {
            if !std::mem::replace(&mut self.members[at].standing.placed, true) {
                let child = &self.members[at].process;
                let parent = self.by_pid.get(&child.ppid).copied();
                self.members[at].standing.parent =
                    parent.filter(|&it| self.members[it].process.start <= child.start);
            }
            self.members[at].note_handler(signal, order);
            self.members[at].standing.parent.map_or(&mut tops, |parent| &mut children[parent]).push(at);
        }
        tops.sort_by_key(|&at| self.members[at].origin == Origin::Root);
        let mut places = Vec::with_capacity(count);
        while let Some(at) = tops.pop() {
            places.push(at);
            tops.append(&mut children[at]);
        }
        let mut below = vec![Below::default(); count];
        for &at in places.iter().rev() {
            let (member, own) = (&self.members[at], below[at]);
            let Some(parent) = member.standing.parent else { continue };
            let first = |known: [Option<usize>; 2], counts: bool| {
                known.into_iter().flatten().chain((counts && member.is_in_order()).then_some(at)).min()
            };
            let Standing { catches, gets_interrupt, .. } = member.standing;
            below[parent] = Below {
                catcher: first([below[parent].catcher, own.catcher], catches),
                true_catcher: first(
                    [below[parent].true_catcher, own.true_catcher],
                    catches && !gets_interrupt,
                ),
                any: first([below[parent].any, own.any], !member.standing.has_writers),
                launcher: below[parent].launcher || own.launcher || member.is_launcher(),
            };
        }
        (places, below)
    }

    /// Gives each waiting member its turn, and returns the places of those whose turn is now.
    pub(super) fn due(&mut self, proc: &Dir, ladder: &Ladder) -> Result<Vec<usize>> {
        if self.members.iter().any(|member| member.awaits_signal() && member.standing.has_waited) {
            for at in self.places(Member::has_had_signal) {
                self.check(proc, at)?;
            }
        }
        let writers = self.writers(proc, ladder.order)?;
        for (at, member) in self.members.iter_mut().enumerate() {
            member.standing.has_writers = writers.contains_key(&at);
            if member.standing.has_writers {
                member.standing.lingers.get_or_insert(READER_TIME);
            }
        }
        let (places, below) = self.survey(ladder.signal, ladder.order);
        let mut above = vec![Above::default(); self.members.len()];
        // A daemon may serve a save too, so an orphan waits for the savers under its job's root.
        let mut savers_by_mark = HashMap::default();
        let mut under_root = false;
        for at in places {
            let member = &self.members[at];
            let mut own = member.standing.parent.map(|parent| above[parent]).unwrap_or_default();
            if let Some(parent) = member.standing.parent {
                // A shell runs its trap only when its foreground command has ended.
                let shell = &self.members[parent];
                own.saver.take_if(|&mut saver| {
                    saver == parent
                        && shell.role == Role::Shell
                        && !is_in_background(&member.process, &shell.process)
                });
            } else {
                under_root = member.origin == Origin::Root;
                own.leads = under_root;
                own.saver = savers_by_mark.get(&member.mark).copied().filter(|_| !under_root);
            }
            if member.awaits_signal() {
                let turn = self.turn_by_parentage(proc, ladder, at, &mut own, &below)?;
                self.members[at].standing.take(turn, writers.get(&at).copied(), ladder);
            }
            above[at] = self.members[at].pass_down(ladder, at, own, below[at]);
            if under_root && above[at].saver == Some(at) && self.members[at].role == Role::Ordinary {
                savers_by_mark.insert(self.members[at].mark, at);
            }
        }
        Ok(self.due_or_stalled())
    }

    fn turn_by_parentage(
        &mut self,
        proc: &Dir,
        ladder: &Ladder,
        at: usize,
        above: &mut Above,
        all_below: &[Below],
    ) -> Result<Turn> {
        if let Some(saver) = above.saver {
            return Ok(Turn::After(saver));
        }
        let (count, below) = (self.members.len(), all_below[at]);
        let member = &self.members[at];
        let known_wrapper =
            matches!(member.role, Role::Shell | Role::Make) || member.is_launcher() || below.launcher;
        let leads = ladder.order == Order::LeaderFirst && above.leads;
        above.leads &= known_wrapper;
        let catches = member.standing.catches || leads && !known_wrapper;
        // Every Python program catches INT, so that alone does not tell a trainer from the driver of a trial.
        let has_trial = below.true_catcher.is_some_and(|it| !self.members[it].process.only_forked);
        let may_save = catches && !(member.standing.gets_interrupt && has_trial);
        let wraps = member.standing.wraps.is_some()
            || below.catcher.is_some()
                && member.role != Role::Make
                && (known_wrapper || !may_save || !leads && self.waits_for_catcher(proc, at, all_below)?);

        let member = &mut self.members[at];
        member.standing.catches = catches;
        let wraps = wraps.then(|| *member.standing.wraps.get_or_insert(count));
        let catcher = below.catcher.filter(|&catcher| wraps.is_some_and(|wraps| catcher < wraps));
        // A shell with no handler just ends, and so starts no next command.
        let is_plain_shell = member.role == Role::Shell && !catches;
        if is_plain_shell && catcher.is_some() && !member.standing.has_waited {
            member.standing.reads_output = is_reading_output(proc, &member.process)?;
        }
        let would_be_missed =
            above.launcher || above.wrapper && member.can_pause() || member.standing.reads_output;
        let ends_at_once = is_plain_shell && !would_be_missed;
        let awaited = match member.role {
            _ if member.holds_terminal() => below.any,
            _ if member.is_launcher() && leads => catcher.or(below.any),
            _ if below.catcher.is_none() && !catches => above.sibling,
            _ => catcher.filter(|_| !ends_at_once),
        };
        // One with no handler is a batch script, which would use the time for its next command.
        if member.is_launcher() && catches && catcher.is_some() {
            member.standing.lingers = Some(LAUNCHER_TIME);
        }
        member.standing.wants_pause = member.can_pause() && catcher.is_some() && awaited.is_some();
        Ok(awaited.map_or(Turn::Now, Turn::After))
    }

    /// A trainer may be waiting for some other child, such as an upload, while it has data workers.
    fn waits_for_catcher(&self, proc: &Dir, at: usize, below: &[Below]) -> Result<bool> {
        let waiter = &self.members[at];
        // A child that catches only INT may be that upload, unless the waiter is a plain driver.
        let any_counts = waiter.can_pause();
        let counts = |it: &Standing| it.catches && (any_counts || !it.gets_interrupt);
        let has_one = |it: Below| if any_counts { it.catcher } else { it.true_catcher }.is_some();
        Ok(match waiter.process.awaited(proc)? {
            Awaited::Nothing => false,
            Awaited::AnyChild => has_one(below[at]),
            Awaited::Child(pid) => self
                .by_pid
                .get(&pid)
                .is_some_and(|&child| counts(&self.members[child].standing) || has_one(below[child])),
        })
    }

    /// Pipes can make members wait for each other in a circle. Then the readers go first.
    fn due_or_stalled(&self) -> Vec<usize> {
        let moving = |it: &Member| {
            it.is_in_order() && (it.has_had_signal() || !matches!(it.standing.turn, Turn::After(_)))
        };
        let stalled = !self.members.iter().any(moving);
        self.places(|it| {
            it.awaits_signal() && (it.standing.turn == Turn::Now || stalled && it.standing.has_writers)
        })
    }
}

impl Standing {
    fn take(&mut self, by_parentage: Turn, writer: Option<usize>, ladder: &Ladder) {
        self.turn = match (by_parentage, writer, self.turn) {
            (Turn::Now, Some(writer), _) => Turn::After(writer),
            (Turn::Now, None, Turn::At(time)) if Instant::now() < time => self.turn,
            (Turn::Now, None, Turn::After(_)) => {
                self.lingers.map_or(Turn::Now, |time| Turn::At(Instant::now() + time.min(ladder.patience)))
            }
            _ => by_parentage,
        };
        self.has_waited |= self.turn != Turn::Now;
    }
}

impl Member {
    /// What its children find above them.
    fn pass_down(&self, ladder: &Ladder, at: usize, mut above: Above, below: Below) -> Above {
        above.leads &= self.role != Role::Ordinary || below.launcher;
        if !self.is_in_order() {
            return above;
        }
        if self.standing.wraps.is_none() || self.standing.gets_interrupt && self.standing.turn == Turn::Now {
            let saves = self.standing.catches && !self.is_launcher() && !self.holds_terminal();
            above.saver = above.saver.or(saves.then_some(at));
        } else if self.awaits_signal() && self.standing.turn != Turn::Now {
            above.wrapper = true;
            above.launcher |=
                self.role == Role::Launcher || self.is_launcher() && ladder.sender != Sender::StopCommand;
            above.sibling = above.sibling.or(below.catcher.filter(|_| self.standing.catches));
        }
        above
    }
}
