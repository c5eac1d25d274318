//! Threads: to share work among cores, and to walk away from a read that blocks.

pub mod guarded;
pub mod threads;
