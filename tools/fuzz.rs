//! What `scripts/fuzz` runs: gives libFuzzer's inputs to the parser that `PARSER` names.

#![no_main]

use std::{env, path::Path};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let [parser, scratch] = ["PARSER", "SCRATCH"].map(|name| env::var(name).expect(name));
    nodevigil::internals::parse(&parser, bytes, Path::new(&scratch));
});
