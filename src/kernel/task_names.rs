//! The parts of the kernel's lines that a process chooses: its name, and its program's.

use regex::Regex;

/// The kernel's formats, with `NAME` for a task's name and `REST` for all up to the line's end.
const FORMATS: [&str; 24] = [
    r"^NAME\[\d+\]:? (?:segfault at|unhandled |vsyscall|bad frame|\w+ exception|illegal instruction|bus error|memfd_create|pivot_root)",
    r"^NAME(?: invoked oom-killer|: page allocation (?:failure|stalls)|: vmalloc[ :]|: potentially unexpected)",
    r"^NAME \(\d+\)(?:: | used greatest stack)",
    r"^NAME (?:uses obsolete|sets custom speed|calls setitimer|used old SIOCGIF|forgot to set)",
    r"^(?:traps|umip): NAME\[\d+\]",
    r"^(?:mmap|warning|capability|cgroup|ptrace): NAME \(\d+\)",
    // The file that a crashed instruction is in.
    r" (?:error[ :]\w+|sp:\w+) in REST",
    r"(?:[Kk]ill(?:ed)?|reaped) process \d+ \(NAME\)",
    r"^INFO: task NAME:\d+ ",
    r"^task:NAME +state:",
    r"^\[ *\d+\] +(?:-?\d+ +){7,10}REST",
    r",task=NAME,pid=",
    r"[Cc]omm: ?NAME(?: Kdump| Not tainted| Tainted|$)",
    r" comm NAME[:,]",
    r#" comm="REST"#,
    r"s! \[NAME:\d+\]",
    r"CPU#\d+: NAME/\d+",
    r"#[AD][CB]: NAME/\d+ took",
    r"(?:[Pp]rocess|[Tt]ask|warning:) [`'\x22]REST",
    r"[Pp]rocess NAME \(pid: ?\d+",
    r"pid=\d+, name=NAME,",
    r"(?:note: |exited: |by task |Sending SIGBUS to |Killing )NAME[\[/:]\d+",
    r"^Core dump to \|REST",
    r"^coredump: \d+\(NAME\): ",
];

pub struct TaskNames(Regex);

impl TaskNames {
    pub fn new() -> Self {
        let formats = FORMATS.join("|").replace(r"\d", "[0-9]");
        let formats = formats.replace(r"\w", "[0-9A-Za-z_]");
        // The longest reading counts, since a name can hold the words that follow it.
        let formats = formats.replace("NAME", "(.{0,15})").replace("REST", "(.*)");
        let regex = regex::RegexBuilder::new(&formats)
            .dot_matches_new_line(true)
            // Only lines that a rule has matched get here, so a cache would only take memory.
            .dfa_size_limit(0)
            .build();
        Self(regex.expect("a test compiles it"))
    }

    /// The line with each such part as `x`, if it has one.
    pub fn masked(&self, line: &str) -> Option<String> {
        let (mut masked, mut end) = (String::new(), 0);
        for groups in self.0.captures_iter(line) {
            for name in groups.iter().skip(1).flatten() {
                masked.extend([&line[end..name.start()], "x"]);
                end = name.end();
            }
        }
        (!masked.is_empty()).then(|| masked + &line[end..])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_is_left_in_a_line_that_a_process_can_cause() {
        let names = TaskNames::new();
        for line in [
            "@[77]: segfault at 0 ip 1 sp 2 error 4 in @[400000+1000] likely on CPU 0",
            "traps: @[77] general protection fault ip:1 sp:2 error:0 in @[400000+1000]",
            "@ invoked oom-killer: gfp_mask=0xcc0(GFP_KERNEL), order=0, oom_score_adj=990",
            "@: page allocation failure: order:4, mode:0x40cc0(GFP_KERNEL)",
            "@ (77): drop_caches: 3",
            "[     77]     0    77     1106      200    45056        0           990 @",
            "oom-kill:constraint=CONSTRAINT_MEMCG,task_memcg=/kubepods/a,task=@,pid=77,uid=0",
            "Memory cgroup out of memory: Killed process 77 (@) total-vm:9kB, anon-rss:6kB",
            "oom_reaper: reaped process 77 (@), now anon-rss:0kB",
            "INFO: task @:77 blocked for more than 120 seconds.",
            "task:@     state:D stack:0     pid:77    ppid:1      flags:0x00000002",
            "CPU: 0 PID: 77 Comm: @ Not tainted 6.1.0 #1",
            "watchdog: BUG: soft lockup - CPU#2 stuck for 41s! [@:77]",
            "EXT4-fs error (device vdc): ext4_lookup:1862: inode #2: comm @: deleted inode",
            r#"audit: type=1326 audit(1.0:2): pid=77 comm="@" exe="/@" sig=31"#,
            "capability: warning: `@' uses 32-bit capabilities (legacy support in use)",
            "process '@' launched '/@' with NULL argv: empty string added",
            "x86/split lock detection: #AC: @/77 took a split_lock trap at address: 0x1",
            "NVRM: Xid (PCI:0000:6e:00): 13, pid=77, name=@, Graphics Exception",
        ] {
            for name in ["fan stopped", "fan[1]: (2) a,b", "\nfan\u{fffd}"] {
                let masked = names.masked(&line.replace('@', name)).unwrap();
                assert!(!masked.contains("fan"), "{masked}");
            }
        }
    }

    #[test]
    fn a_drivers_own_line_is_left_whole() {
        let names = TaskNames::new();
        for line in [
            "fan stopped",
            "thermal: fan 2 stopped",
            "fand[77]: fan stopped",
        ] {
            assert_eq!(names.masked(line), None);
        }
    }
}
