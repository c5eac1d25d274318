//! The Python bindings. They convert, release the GIL, and hold no logic. `_native.pyi` documents them.

mod facts;
mod files;
mod job;
mod process;
mod scan;

use crate::error::Error;
use pyo3::exceptions::{PyOSError, PyValueError};
use pyo3::prelude::*;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::time::Duration;

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        match error {
            Error::Input(text) => PyValueError::new_err(text),
            Error::Node(text) => PyOSError::new_err(text),
            Error::Os(error) => os_error(error),
        }
    }
}

/// An `OSError` with `errno` and `strerror` set, as Python's own have.
fn os_error(error: std::io::Error) -> PyErr {
    PyOSError::new_err((error.raw_os_error(), cause(&error)))
}

fn cause(error: &std::io::Error) -> String {
    error.to_string().split(" (os error").next().unwrap_or_default().to_owned()
}

/// Python sees it as `os.fsdecode` would give it.
fn text(bytes: &[u8]) -> OsString {
    OsStr::from_bytes(bytes).to_owned()
}

fn all_bytes(texts: Vec<OsString>) -> Vec<Vec<u8>> {
    texts.into_iter().map(OsString::into_vec).collect()
}

fn duration(seconds: f64) -> Duration {
    const TEN_YEARS: f64 = 3.2e8;
    Duration::try_from_secs_f64(seconds.min(TEN_YEARS)).unwrap_or_default()
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::facts::{
        age_of, become_subreaper, children_of, clear_tag, descriptors_of, exe_of, handles, identity_of,
        ignores, is_in_foreground, is_kernel_thread, is_wedged, mark_of, parent_of, send, set_mark,
        status_of, stop_tag_of, streams_of, wait_for,
    };
    #[pymodule_export]
    use super::files::{exists_within, has_library, holders, identify, is_local, remove, survey};
    #[pymodule_export]
    use super::job::{PyJob, PyMember};
    #[pymodule_export]
    use super::process::PyProcess;
    #[pymodule_export]
    use super::scan::{
        PyPatterns, PySeen, contents, descendants, in_group, in_session, lineage, load_cmdlines, marked,
        scan, variables,
    };
    #[pymodule_export]
    use crate::files::{Extent, holders::Use};
    #[pymodule_export]
    use crate::job::{Along, Fate, Group, Order, Origin, Role, Scope, Sender, Whom};

    #[pymodule_export]
    const FIRST_MARK: u64 = crate::proc::limits::LABELS.start;
    #[pymodule_export]
    const LAST_MARK: u64 = crate::proc::limits::LABELS.end - 1;
    #[pymodule_export]
    const LARGEST_PID: i32 = crate::proc::procfs::LARGEST_PID;
    #[pymodule_export]
    const NO_ANSWER: &str = super::files::NO_ANSWER;
    #[pymodule_export]
    const SIGTERM: i32 = libc::SIGTERM;
    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
