//! Processes, as `/proc` and the system calls show them.

pub mod environ;
pub mod handle;
pub mod limits;
pub mod pattern;
pub mod process;
pub mod procfs;
pub mod scan;
pub mod stat;
