//! Reads that may never return.
//!
//! A process that is wedged in the kernel blocks for ever whoever reads its memory, and nothing
//! can interrupt such a read. So `guarded` leaves those reads to threads that it can walk away from.

use crate::error::{Error, Result};
use crate::proc::process::own_pid;
use crate::proc::procfs::{Dir, Pid};
use crate::proc::stat::Stat;
use crate::workers::threads::{Effort, MOST_THREADS, go_private, threads_for};
use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// A read that has taken this long no longer holds up the others.
const STALL: Duration = Duration::from_millis(10);
/// A read that sleeps for this long is given up.
const PATIENCE: Duration = Duration::from_millis(400);
/// So is one that is still running after this long.
pub const LIMIT: Duration = Duration::from_secs(5);

/// What a read can block on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Lock {
    /// The memory map: `cmdline`, `environ`, `maps`.
    Memory,
    /// The file system behind a descriptor.
    Files,
    /// An exec in progress: `stat`.
    Exec,
}

pub trait Item: Clone + Send + 'static {
    fn pid(&self) -> Pid;
}

impl Item for Pid {
    fn pid(&self) -> Pid {
        *self
    }
}

impl Item for crate::proc::process::Process {
    fn pid(&self) -> Pid {
        self.stat.pid
    }
}

pub struct Outcome<T, R> {
    /// In no particular order.
    pub done: Vec<R>,
    pub stuck: Vec<T>,
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The threads that earlier calls left behind. No second thread is sent after one of them.
type Stranded = Mutex<HashMap<(Lock, Pid), JoinHandle<()>>>;

fn stranded() -> &'static Stranded {
    static CURRENT: AtomicPtr<(Pid, Stranded)> = AtomicPtr::new(std::ptr::null_mut());
    loop {
        let current = CURRENT.load(Ordering::Acquire);
        // SAFETY: the pointer is null or comes from a box that is never freed.
        match unsafe { current.as_ref() } {
            Some((pid, threads)) if *pid == own_pid() => return threads,
            // A forked child starts afresh: it has none of the threads, and the mutex may be held.
            _ => {
                let fresh = Box::into_raw(Box::new((own_pid(), Stranded::default())));
                let _ = CURRENT.compare_exchange(current, fresh, Ordering::AcqRel, Ordering::Acquire);
            }
        }
    }
}

struct Task<T> {
    item: T,
    since: Instant,
    tid: Pid,
}

struct Board<T, R> {
    queue: VecDeque<T>,
    listed: bool,
    /// One for each thread.
    tasks: Vec<Option<Task<T>>>,
    done: Vec<R>,
    error: Option<Error>,
}

type Work<T, R> = dyn Fn(&Dir, &T) -> Result<Option<R>> + Send + Sync;

struct Crew<T, R> {
    board: Mutex<Board<T, R>>,
    more_work: Condvar,
    ran_dry: Condvar,
    work: Box<Work<T, R>>,
}

impl<T: Item, R: Send + 'static> Crew<T, R> {
    fn serve(&self, slot: usize) -> Result<()> {
        let proc = go_private()?;
        let tid = rustix::thread::gettid().as_raw_nonzero().get();
        let mut board = lock(&self.board);
        loop {
            if let Some(item) = board.queue.pop_front() {
                board.tasks[slot] = Some(Task { item: item.clone(), since: Instant::now(), tid });
                drop(board);
                let result = (self.work)(&proc, &item)?;
                board = lock(&self.board);
                board.tasks[slot] = None;
                board.done.extend(result);
            } else if board.listed {
                return Ok(());
            } else {
                board = self.more_work.wait(board).unwrap_or_else(PoisonError::into_inner);
            }
        }
    }

    fn hire(self: &Arc<Self>, threads: &mut Vec<JoinHandle<()>>) -> std::io::Result<()> {
        let (crew, slot) = (Arc::clone(self), threads.len());
        lock(&self.board).tasks.resize_with(slot + 1, || None);
        threads.push(thread::Builder::new().name("reaper-read".into()).stack_size(256 << 10).spawn(
            move || {
                let result = crew.serve(slot);
                let mut board = lock(&crew.board);
                board.tasks[slot] = None;
                board.error = board.error.take().or(result.err());
                crew.ran_dry.notify_one();
            },
        )?);
        Ok(())
    }

    /// Keeps `wanted` threads free of stalled reads.
    fn staff(self: &Arc<Self>, threads: &mut Vec<JoinHandle<()>>, wanted: usize) -> Result<()> {
        let stalled =
            lock(&self.board).tasks.iter().flatten().filter(|task| task.since.elapsed() > STALL).count();
        // Wedged processes come in groups, so some threads are started ahead of need.
        while threads.len() < wanted + stalled + stalled.min(MOST_THREADS) {
            match self.hire(threads) {
                Err(error) if threads.len() == stalled => {
                    return Err(Error::Node(format!(
                        "cannot start a thread ({error}), and without one a wedged process could hang this call; \
                         raise the process limit (ulimit -u)"
                    )));
                }
                Err(_) => break,
                Ok(()) => {}
            }
        }
        Ok(())
    }

    /// Returns once everything is done or given up.
    fn supervise(
        self: &Arc<Self>,
        threads: &mut Vec<JoinHandle<()>>,
        wanted: usize,
        limit: Duration,
    ) -> Result<()> {
        let given_up = |task: &Task<T>| {
            let waited = task.since.elapsed();
            waited > limit || waited > PATIENCE && !is_running(task.tid)
        };
        loop {
            let mut board = lock(&self.board);
            if let Some(error) = board.error.take() {
                return Err(error);
            }
            if board.queue.is_empty() && board.tasks.iter().flatten().all(given_up) {
                return Ok(());
            }
            let (board, _) = self.ran_dry.wait_timeout(board, STALL).unwrap_or_else(PoisonError::into_inner);
            let unfinished = !board.queue.is_empty();
            drop(board);
            if unfinished {
                self.staff(threads, wanted)?;
            }
        }
    }
}

/// On an overloaded node a thread can be slow without being stuck.
fn is_running(tid: Pid) -> bool {
    let line = std::fs::read(format!("/proc/self/task/{tid}/stat")).unwrap_or_default();
    Stat::parse(&line).is_some_and(|stat| stat.state == b'R')
}

/// Runs `work` on each item that `list` produces, while it is still listing, and never blocks with it.
/// `work` must capture no descriptor.
pub fn guarded<T: Item, R: Send + 'static>(
    blocks_on: Lock,
    limit: Duration,
    list: impl FnOnce(&mut dyn FnMut(T)) -> Result<()>,
    work: impl Fn(&Dir, &T) -> Result<Option<R>> + Send + Sync + 'static,
) -> Result<Outcome<T, R>> {
    let known_stuck: Vec<Pid> = {
        let mut stranded = lock(stranded());
        stranded.retain(|_, thread| !thread.is_finished());
        stranded.keys().filter(|(kind, _)| *kind == blocks_on).map(|&(_, pid)| pid).collect()
    };
    let board =
        Board { queue: VecDeque::new(), listed: false, tasks: Vec::new(), done: Vec::new(), error: None };
    let (more_work, ran_dry) = Default::default();
    let crew = Arc::new(Crew { board: Mutex::new(board), more_work, ran_dry, work: Box::new(work) });
    let (mut threads, mut stuck, mut batch, mut count) = (Vec::new(), Vec::new(), Vec::new(), 0);

    let listing = list(&mut |item| {
        if known_stuck.contains(&item.pid()) {
            return stuck.push(item);
        }
        batch.push(item);
        count += 1;
        if batch.len() == 256 {
            lock(&crew.board).queue.extend(batch.drain(..));
            crew.more_work.notify_all();
            // The listing keeps one core busy. A refusal is dealt with below.
            let _ = crew.staff(&mut threads, threads_for(count, Effort::Reading) - 1);
        }
    });
    {
        let mut board = lock(&crew.board);
        board.queue.extend(batch);
        board.listed = true;
        crew.more_work.notify_all();
    }
    let wanted = threads_for(count, Effort::Reading).min(count);
    let result = listing
        .and_then(|()| crew.staff(&mut threads, wanted))
        .and_then(|()| crew.supervise(&mut threads, wanted, limit));

    let mut board = lock(&crew.board);
    board.queue.clear();
    let done = std::mem::take(&mut board.done);
    let unfinished: Vec<_> = board.tasks.iter_mut().map(Option::take).collect();
    drop(board);
    for (thread, task) in threads.into_iter().zip(unfinished) {
        if let Some(Task { item, .. }) = task {
            lock(stranded()).insert((blocks_on, item.pid()), thread);
            stuck.push(item);
        } else if let Err(panic) = thread.join() {
            std::panic::resume_unwind(panic);
        }
    }
    result.map(|()| Outcome { done, stuck })
}

/// `guarded`, for items that are already at hand.
pub fn guarded_each<T: Item, R: Send + 'static>(
    blocks_on: Lock,
    items: Vec<T>,
    work: impl Fn(&Dir, &T) -> Result<Option<R>> + Send + Sync + 'static,
) -> Result<Outcome<T, R>> {
    guarded(blocks_on, LIMIT, listing(items), work)
}

pub fn listing<T>(items: Vec<T>) -> impl FnOnce(&mut dyn FnMut(T)) -> Result<()> {
    |push| {
        items.into_iter().for_each(push);
        Ok(())
    }
}
