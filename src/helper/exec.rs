//! `exec MARK REPORT_FD HELPER_FD COUNT PATH... ARGUMENT...`
//!
//! Sets the mark, then becomes the first of COUNT paths that can be executed, as `subprocess` would.
//! If no path would do, it writes the `errno` to REPORT_FD.

use crate::{number, sys};
use std::ffi::CStr;
use std::fs::File;
use std::io::Write;
use std::os::fd::FromRawFd;

const ENOENT: i32 = 2;
const ENOTDIR: i32 = 20;

pub fn run(arguments: &[&CStr]) -> Option<i32> {
    let [mark, report, helper, count, rest @ ..] = arguments else { return None };
    let (paths, arguments) = rest.split_at_checked(number(count)?)?;
    sys::close_on_exec(number(report)?);
    sys::close_on_exec(number(helper)?);
    // SAFETY: the parent opened this descriptor for this program, and nothing else here uses it.
    let mut report = unsafe { File::from_raw_fd(number(report)?) };
    sys::set_mark(number(mark)?); // The owner sees for itself if it was refused.
    let errors: Vec<i32> = paths.iter().map(|path| sys::exec(path, arguments)).collect();
    let telling = errors.iter().find(|&&errno| errno != ENOENT && errno != ENOTDIR);
    let _ = write!(report, "{}", telling.or(errors.last()).unwrap_or(&ENOENT));
    Some(127)
}
