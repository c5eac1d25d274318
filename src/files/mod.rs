//! Files: what lies under a path, who uses it, and its deletion.

pub mod holders;
mod identity;
mod remove;
mod survey;
mod usage;
mod walk;

pub use identity::identify;
pub use remove::{Extent, remove};
pub use survey::{Survey, survey};
pub use usage::{Usage, is_local};
pub use walk::Folder;
