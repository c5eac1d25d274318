//! The native core of reaper: `/proc` and the system calls. Decisions about a job are made in Python.
//!
//! `proc` reads and signals one process or scans them all, `job` follows and stops the members of a job,
//! `files` surveys and deletes paths, and `workers` holds the threads that they run on.

pub mod error;
pub mod files;
pub mod job;
pub mod proc;
#[cfg(feature = "python")]
mod python;
mod workers;
