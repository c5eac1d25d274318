//! Files: what lies under a path, who uses it, and its deletion.

pub mod holders;
mod remove;
mod survey;
mod walk;

pub use remove::remove;
pub use survey::survey;
