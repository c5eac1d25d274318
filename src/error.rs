//! The one error type. A process that has gone is never an error.

use std::{fmt, io};

#[derive(Debug)]
pub enum Error {
    /// The caller's input is unusable.
    Input(String),
    /// This node cannot do what was asked.
    Node(String),
    Os(io::Error),
}

pub type Result<T> = std::result::Result<T, Error>;

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Input(text) | Self::Node(text) => f.write_str(text),
            Self::Os(error) => error.fmt(f),
        }
    }
}

impl From<rustix::io::Errno> for Error {
    fn from(errno: rustix::io::Errno) -> Self {
        Self::Os(errno.into())
    }
}
