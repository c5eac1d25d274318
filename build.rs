//! Compiles `src/helper` into a small program, which maturin packs beside the extension.

use std::env::var;
use std::process::Command;

fn main() {
    let target_os = var("CARGO_CFG_TARGET_OS").unwrap();
    assert!(target_os == "linux", "reaper needs Linux: it reads /proc, which {target_os} lacks");

    println!("cargo::rerun-if-changed=src/helper");
    println!("cargo::rerun-if-changed=src/proc/stat.rs");
    let mut rustc = Command::new(var("RUSTC").unwrap());
    rustc.args(["src/helper/main.rs", "--edition=2024", "--target", &var("TARGET").unwrap()]);
    rustc.args(["-Copt-level=s", "-Cpanic=abort", "-Clto", "-Cstrip=symbols"]);
    if let Ok(linker) = var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    rustc.arg("-o").arg(format!("{}/reaper-helper", var("OUT_DIR").unwrap()));
    assert!(rustc.status().expect("cannot run rustc").success(), "src/helper did not compile");
}
