//! Threads for reading `/proc`. They are started for each call, because a pool would not survive `fork`.

use crate::error::Result;
use crate::proc::procfs::Dir;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

pub const MOST_THREADS: usize = 8;

/// What there is to do for each item. The number is how many items pay for starting a thread.
#[derive(Clone, Copy)]
pub enum Effort {
    /// A few system calls.
    Asking = 256,
    /// A file or two.
    Reading = 48,
    /// A process's identity, its labels and its children.
    Walking = 16,
}

pub fn threads_for(items: usize, effort: Effort) -> usize {
    let paying = (items / effort as usize).min(MOST_THREADS);
    if paying < 2 {
        return 1;
    }
    paying.min(rustix::thread::sched_getaffinity(None).map_or(1, |cores| cores.count() as usize))
}

/// Gives a new thread an empty descriptor table (Linux 5.9), and opens `/proc` in it. It then contends
/// with no other thread, and if it gets stuck it keeps no descriptor in the program.
pub fn go_private() -> Result<Dir> {
    // The program's signal handlers must not run here, where their wake-up pipe is missing.
    // SAFETY: the set is filled before it is read, and only this thread's mask changes.
    unsafe {
        let mut all = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, std::ptr::null_mut());
    }
    // SAFETY: the work that such a thread is given captures no descriptor, and returns none.
    unsafe { libc::syscall(libc::SYS_close_range, 0, u32::MAX, libc::CLOSE_RANGE_UNSHARE) };
    Dir::proc()
}

/// Maps `work` over `items` in order, on as many threads as pay and can be had.
/// `work` must not block, and must capture no descriptor.
pub fn spread<T: Sync, R: Send>(
    proc: &Dir,
    items: &[T],
    effort: Effort,
    work: impl Fn(&Dir, &T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let wanted = threads_for(items.len(), effort);
    if wanted == 1 {
        return items.iter().map(|item| work(proc, item)).collect();
    }
    let (next, size) = (AtomicUsize::new(0), effort as usize / 8);
    let share = |proc: &Dir| -> Vec<(usize, Vec<Result<R>>)> {
        let run = |batch: &[T]| batch.iter().map(|item| work(proc, item)).collect();
        let places = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        places.map_while(|at| Some((at, run(items.chunks(size).nth(at)?)))).collect()
    };
    let help = || go_private().map(|proc| share(&proc)).unwrap_or_default();
    let mut batches = thread::scope(|scope| {
        let helpers: Vec<_> =
            (1..wanted).flat_map(|_| thread::Builder::new().spawn_scoped(scope, help)).collect();
        let mut batches = share(proc);
        for helper in helpers {
            batches.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        batches
    });
    batches.sort_by_key(|&(at, _)| at);
    // What failed may only have been short of the descriptors that the other threads held.
    let results = batches.into_iter().flat_map(|(_, results)| results).zip(items);
    results.map(|(result, item)| result.or_else(|_| work(proc, item))).collect()
}

/// Runs `work` on a thread that is left behind after `limit`, or in place where no thread can be had.
/// No signal is handled on that thread, and `work` must capture no descriptor.
#[cfg_attr(not(feature = "python"), expect(dead_code))]
pub fn within<R: Send + 'static>(limit: Duration, work: impl Fn() -> R + Send + Sync + 'static) -> Option<R> {
    let (work, (sender, receiver)) = (Arc::new(work), mpsc::channel());
    let theirs = Arc::clone(&work);
    match thread::Builder::new().spawn(move || drop((go_private(), sender.send(theirs())))) {
        Ok(thread) => receiver.recv_timeout(limit).ok().inspect(|_| drop(thread.join())),
        Err(_) => Some(work()),
    }
}
