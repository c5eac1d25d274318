//! The native core of reaper: `/proc` and the system calls.
//!
//! It reads (`procfs`, `process`, `scan`), selects (`pattern`, `tree`), signals and waits (`handle`),
//! and deals with files (`holders`, `folder`). Decisions about a job are made in Python.

pub mod environ;
pub mod error;
pub mod folder;
pub mod guarded;
pub mod handle;
pub mod holders;
pub mod limits;
pub mod pattern;
pub mod process;
pub mod procfs;
#[cfg(feature = "python")]
mod python;
pub mod scan;
pub mod stat;
mod threads;
pub mod tree;
