//! The two things that must happen in a process of their own: marking a command between fork and
//! exec, and guarding a job after its owner's death.
//!
//! `build.rs` compiles this with `rustc` alone, so it has no dependencies. It has a C `main`, because
//! Rust's own would change the signal dispositions and descriptors that the command is to inherit.

#![no_main]

mod exec;
mod guardian;
#[allow(dead_code)]
#[path = "../proc/stat.rs"]
mod stat;
mod sys;
mod witness;

use std::ffi::{CStr, c_char, c_int};

#[unsafe(no_mangle)]
extern "C" fn main(count: c_int, values: *const *const c_char) -> c_int {
    // SAFETY: the C runtime passes `count` strings that live as long as the program.
    let arguments: Vec<&CStr> =
        (0..count as usize).map(|at| unsafe { CStr::from_ptr(*values.add(at)) }).collect();
    let done = match arguments.get(1).map(|mode| mode.to_bytes()) {
        Some(b"exec") => exec::run(&arguments[2..]),
        Some(b"guard") => guardian::run(&arguments[2..]),
        _ => None,
    };
    done.unwrap_or_else(|| {
        eprintln!("reaper-helper is started by the reaper package, and not by hand");
        2
    })
}

fn number<T: TryFrom<u64>>(argument: &CStr) -> Option<T> {
    stat::number(argument.to_bytes())?.try_into().ok()
}
