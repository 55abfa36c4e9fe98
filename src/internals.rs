//! Ways in for the fuzzer and the microbenchmarks. No part of the interface, and off by default.

use std::{fs, hint::black_box, io, path::Path};

use jiff::{Timestamp, tz::TimeZone};

use crate::{
    checks, history,
    host::{self, Host, cgroup},
    kernel::kmsg,
    kernel::saved_log::SavedLog,
    logs::journal,
    matcher::Matcher,
    model::{
        line_format::LineFormat,
        plan::{JournalFilter, Place},
        pod::{Pod, PodInput, PodSources},
        quantity,
        readiness_rule::Spec,
        record::Arrival,
        selector::Selector,
        silence,
        time::{Boot, parse_duration},
        trigger::Trigger,
    },
    npd::go_regex,
    pods::{self, Pods, manifest},
    problems::Saved,
};

/// Gives any bytes to one of our parsers. `scratch` is an empty folder.
///
/// # Panics
/// On a parser's bug, or an unknown `parser`.
pub fn parse(parser: &str, bytes: &[u8], scratch: &Path) {
    let text = String::from_utf8_lossy(bytes);
    let (first_line, rest) = text.split_once('\n').unwrap_or((&text, ""));
    match parser {
        "kernel" => {
            let mut matcher = kernel_matcher("{}");
            let (mut log, mut found) = (SavedLog::new(bytes), Vec::new());
            while let Ok(Some(line)) = log.next_line() {
                matcher.feed(&line.record, &mut found);
                matcher.explain(&line.record);
            }
            matcher.flush(&mut found);
        }
        "cgroup" => assert!(!(cgroup::container(&text).is_some() && cgroup::is_nodes_own(&text))),
        "go-pattern" => {
            let trigger = go_regex::translate(first_line)
                .and_then(|pattern| Trigger::ending(&"rule".into(), &pattern, 3, ""));
            let mut matcher = Matcher::new(trigger.ok().as_slice());
            for line in rest.lines() {
                feed(&mut matcher, &format!("3,1,1,-;{line}"));
            }
        }
        "go-layout" => {
            if let Ok(format) = LineFormat::new(".*", first_line, ".*") {
                let _ = format.read(rest, Timestamp::UNIX_EPOCH, &TimeZone::UTC);
            }
        }
        "journal" => {
            fs::write(scratch.join("a.journal"), bytes).expect("the folder is writable");
            let (host, folder) = (Host::new(scratch), Place::Agent(scratch.to_owned()));
            for filter in [
                JournalFilter::Unit("kubelet.service".to_owned()),
                JournalFilter::Identifier("demo".to_owned()),
            ] {
                if let Ok(mut reader) = journal::Reader::open(&host, Some(&folder), &filter, None) {
                    while let Ok(Some(_)) = reader.next_entry() {}
                }
            }
        }
        "manifest" => {
            let (node_name, minor) = ("node", manifest::DEFAULT_KUBELET_MINOR);
            drop(manifest::judge_file(
                bytes,
                manifest::Kubelet { node_name, minor },
            ));
        }
        "config" => drop(crate::plan::of_text(&*text)),
        "values" => {
            black_box((quantity::nanos(&text), parse_duration(&text)));
            drop((
                text.parse::<Selector>(),
                Saved::parse(bytes),
                pods::decode(&text),
            ));
        }
        "history" => read_history(bytes, scratch),
        "host-files" => read_host_files(bytes, scratch),
        "netlink" => host::netlink::parse_any(bytes),
        "nvidia-smi" => checks::parse_nvidia_smi(bytes),
        "policy" => {
            silence::of_annotation(&text).for_each(drop);
            drop((
                history::Filter::parse(&text),
                history::pods::ChangesQuery::parse(&text),
            ));
            drop(serde_json::from_str(&text).map(|spec| Spec::read(&spec)));
        }
        _ => panic!("there is no parser {parser}"),
    }
}

/// The bytes follow a sound first line, as the history and as the record of pods.
fn read_history(bytes: &[u8], folder: &Path) {
    for (file, header) in [
        ("history", r#"{"history":{"version":1,"node":"vm"}}"#),
        (
            "pods-file",
            r#"{"opening":{"header":{"version":1,"node":"vm"}}}"#,
        ),
    ] {
        let path = folder.join(format!("{file}.jsonl"));
        fs::write(path, [header.as_bytes(), b"\n", bytes].concat())
            .expect("the folder is writable");
    }
    let (store, now) = (
        history::Store::new(folder, "vm", &Boot::default()),
        host::now(),
    );
    drop(store.recall(now));
    drop(
        store
            .entries(history::Filter::default(), now)
            .map(|write| write(&mut io::sink())),
    );
    let record = store.pod_record(now);
    drop((record.recall(), record.pods_at(now.wall)));
    let changes = record.changes(&history::pods::ChangesQuery::default(), now);
    drop(changes.map(|(_, changes)| changes.write(&mut io::sink())));
}

/// The bytes stand for each of the node's files that has a format of its own.
fn read_host_files(bytes: &[u8], root: &Path) {
    for path in [
        "etc/chrony.conf",
        "etc/default/kubelet",
        "etc/systemd/system/kubelet.service",
        "proc/1/mountinfo",
        "proc/meminfo",
        "proc/pressure/memory",
        "sys/fs/pstore/dmesg-efi-1",
        "var/lib/kubelet/config.yaml",
        "var/lib/kubelet/pki/kubelet-client-current.pem",
        "var/log/wtmp",
    ] {
        let path = root.join(path);
        let made = fs::create_dir_all(path.parent().unwrap_or(root));
        made.and_then(|()| fs::write(path, bytes))
            .expect("the folder is writable");
    }
    let host = Host::new(root);
    let mounts = host::mounts::each_mount(&host, |mount| {
        black_box(mount.pod_uid());
    });
    black_box((
        host::certificates::of_kubelet(&host, &host.facts().kubelet),
        history::reboot::look(&host, None, &Boot::default()),
        host::chrony::command_address(&host),
        host::vitals::read(&host, Timestamp::UNIX_EPOCH),
        mounts.is_ok(),
    ));
}

fn feed(matcher: &mut Matcher, record: &str) -> usize {
    let mut found = Vec::new();
    if let Some(record) = kmsg::parse(record, |_| Arrival::Live) {
        matcher.feed(&record, &mut found);
    }
    found.len()
}

fn kernel_matcher(config: &str) -> Matcher {
    let plan = crate::plan::of_text(config).expect("the config is sound");
    Matcher::new(&plan.logs[0].triggers)
}

/// Runs a config's rules on each kernel record that it is given, and counts the findings.
pub fn matcher(config: &str) -> impl FnMut(&str) -> usize + use<> {
    let mut matcher = kernel_matcher(config);
    move |record| feed(&mut matcher, record)
}

/// A pod of the API, decoded.
#[derive(Clone)]
pub struct ApiPod(Pod);

#[must_use]
pub fn decode_pod(json: &str) -> Option<ApiPod> {
    pods::decode(json).ok().map(ApiPod)
}

/// Merges each list of pods that it is given with the last.
pub fn pod_merge() -> impl FnMut(Vec<ApiPod>) {
    let (mut known, now) = (Pods::default(), host::now());
    let sources = PodSources {
        api: true,
        ..PodSources::default()
    };
    known.configure(&sources, now);
    move |listed| {
        let (pods, undecodable) = (listed.into_iter().map(|pod| pod.0).collect(), Vec::new());
        known.step(PodInput::ApiListed { pods, undecodable }, now);
        drop(known.take_lines());
    }
}
