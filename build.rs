//! Has the linker put the code that a running agent uses side by side.
//!
//! The kernel maps 64 KiB around each page that is touched, so scattered functions would keep nearly
//! the whole binary resident. `scripts/order-functions` writes the list. A stale one costs only memory.

use std::env;

fn main() {
    let setting = |name| env::var(name).unwrap_or_default();
    println!("cargo::rerun-if-changed=tools/function-order.ld");
    // The default linkers, lld and GNU ld, understand the script. mold and gold do not.
    let has_own_linker = !setting("RUSTC_LINKER").is_empty()
        || setting("CARGO_ENCODED_RUSTFLAGS").contains("fuse-ld");
    if setting("PROFILE") == "release" && !has_own_linker {
        let root = setting("CARGO_MANIFEST_DIR");
        println!("cargo::rustc-link-arg-bins=-T{root}/tools/function-order.ld");
    }
}
