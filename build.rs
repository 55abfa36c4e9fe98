//! Has the linker put the code that a running agent uses side by side.
//!
//! The kernel maps 64 KiB around each page that is touched, so scattered functions would keep nearly
//! the whole binary resident. `scripts/order-functions` writes the list. A stale one costs only memory.

use std::{env, process::Command};

/// That of the C library which the linker will use, if it is glibc.
fn glibc_minor() -> Option<u32> {
    let compiler = env::var("RUSTC_LINKER").unwrap_or_else(|_| "cc".to_owned());
    let macros = Command::new(compiler)
        .args(["-E", "-dM", "-include", "features.h", "-xc", "/dev/null"])
        .output()
        .ok()?;
    let macros = String::from_utf8(macros.stdout).ok()?;
    macros
        .lines()
        .find_map(|line| line.strip_prefix("#define __GLIBC_MINOR__ ")?.parse().ok())
}

fn main() {
    let setting = |name| env::var(name).unwrap_or_default();
    println!("cargo::rerun-if-changed=tools/function-order.ld");
    if setting("PROFILE") != "release" {
        return;
    }
    // Every start reads all relocations, which unpacked take half a MiB.
    if glibc_minor() >= Some(36) {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
    // lld and GNU ld understand the script, in a cross build too. mold and gold do not.
    let choice = setting("RUSTC_LINKER") + &setting("CARGO_ENCODED_RUSTFLAGS");
    if let Some(linker) = ["mold", "gold"]
        .into_iter()
        .find(|name| choice.contains(name))
    {
        println!(
            "cargo::warning={linker} cannot order the functions, so the agent will take about 1 MiB more memory"
        );
    } else {
        let root = setting("CARGO_MANIFEST_DIR");
        println!("cargo::rustc-link-arg-bins=-T{root}/tools/function-order.ld");
    }
}
