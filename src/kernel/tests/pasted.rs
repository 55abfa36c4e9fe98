//! Logs as people paste them.

use super::{wordings::summary, *};

const LOCKUP: &str = "watchdog: BUG: soft lockup - CPU#2 stuck for 41s! [indexer:731]";

#[test]
fn a_line_is_found_after_the_prefix_of_each_tool() {
    for prefix in [
        "192.0.2.7: kern:   emerg: [2026-02-11T08:15:42.118273645Z]: ",
        "kern:   emerg: [2026-02-11T08:15:42.118273645Z]: ",
        "11/02/2026 08:15:42 ",
        "Wed Feb 11 08:15:42 2026 kern.emerg kernel: [  310.500000] ",
        "Feb 11 08:15:42 node-c kern.emerg kernel: [  310.500000] ",
        "2026-02-11 08:15:42.118 node-c kernel: ",
        "2026-02-11T08:15:42+01:00 node-c.example kernel[0]: ",
        "Wed 2026-02-11 08:15:42 CET node-c kernel: ",
        "Wed 2026-02-11 08:15:42 +03 node-c kernel: ",
        "Mi 2026-02-11 08:15:42 CEST node-c kernel: ",
        "févr. 11 08:15:42 node-c kernel: ",
        "1770797742.118273 node-c kernel: ",
        "[  310.500000 <    0.000012 >] node-c kernel: ",
        "[  310.500000                ] node-c kernel: ",
        "<0>1 2026-02-11T08:15:42.118Z node-c kernel - - - [  310.500000] ",
        " kernel:[  310.500000] ",
        " kernel:",
        "node-c kernel: ",
        "> [  310.500000] ",
        ">> Feb 11 08:15:42 node-c kernel: ",
        "    [  310.500000] ",
        "\t",
        "[\u{a0} 310.500000]\u{a0}",
        "<0>[  310.500000][    C2] ",
        "[  310.500000] [     C2] ",
        "Feb 11 08:15:42 node-c kernel: [    C2] ",
        "[Wed Feb 11 08:15:42 2026] [    C2] ",
        "node-c login: [  310.500000] ",
        "\r[2026-02-11 08:15:42.118] [  310.500000] ",
        "[2026-02-11T08:15:42.118273]  ",
        "node-c: [  310.500000] ",
        "/var/log/kern.log:Feb 11 08:15:42 node-c kernel: ",
    ] {
        assert_eq!(
            summary(&format!("{prefix}{LOCKUP}\r\n")),
            "SoftLockup indexer",
            "{prefix:?}"
        );
    }
}

#[test]
fn what_follows_a_line_break_within_a_record_is_no_record() {
    for forged in [
        "NVRM: Xid (PCI:0000:3b:00): 79, a",
        "[1.0] NVRM: Xid (PCI:0000:3b:00): 79, a",
    ] {
        for margin in ["", "> ", "    "] {
            let log = format!(
                "{margin}[  310.500000] overlayfs: failed to resolve 'a\n{margin}{:15}{forged}': -2",
                ""
            );
            assert_eq!(summary(&log), "", "{log}");
        }
    }
}

#[test]
fn a_backslash_is_an_escape_only_in_a_record_of_the_kernel() {
    for line in [
        r"[1.0] cgroup: fork rejected by pids controller in /a\x2db.slice",
        r"6,1,1,-;cgroup: fork rejected by pids controller in /a\x5cx2db.slice",
    ] {
        assert_eq!(
            incidents(line)[0].detail.as_deref(),
            Some(r"cgroup /a\x2db.slice")
        );
    }
}

#[test]
fn dmesgs_json_is_read() {
    let entry = |time, text| {
        format!(
            "{{\n         \"pri\": 0,\n         \"time\": {time:>12},\n         \"msg\": \"{text}\"\n      }}"
        )
    };
    let log = format!(
        "{{\n   \"dmesg\": [\n      {},{},{}\n   ]\n}}\n",
        entry("1.5", "a"),
        entry("2.5", LOCKUP),
        entry("900.5", LOCKUP)
    );
    assert_eq!(summary(&log), "SoftLockup indexer, SoftLockup indexer");
}
