//! The binary once more, for the tests to link statically without replacing Cargo's own.

fn main() -> std::process::ExitCode {
    nodevigil::main()
}
