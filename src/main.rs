fn main() -> std::process::ExitCode {
    use_one_malloc_arena();
    nodevigil::main()
}

/// glibc gives each thread an arena. Short-lived threads take turns in them, and each arena keeps its own peak.
#[cfg(target_env = "gnu")]
#[expect(unsafe_code, reason = "only libc has mallopt")]
fn use_one_malloc_arena() {
    // SAFETY: It takes no pointer, and no other thread runs yet.
    unsafe { nix::libc::mallopt(nix::libc::M_ARENA_MAX, 1) };
}

#[cfg(not(target_env = "gnu"))]
fn use_one_malloc_arena() {}
