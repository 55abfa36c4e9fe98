//! nodevigil and node-problem-detector on the same work, with the latter's flags and configs.

use std::{
    env, fs,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use crate::{
    cpu,
    gauge::Gauge,
    latency,
    support::{
        KernelLog, Node, Port, Process, Signal, Value, http, json, npd, repo, temp_dir, wait_until,
    },
};

const IDLE: Duration = Duration::from_mins(1);
const SAMPLES: usize = 15;

pub fn run(peer: Option<&Path>) {
    let ours = measure(Path::new(&env::var_os("NODEVIGIL_BINARY").unwrap()));
    let theirs = peer
        .map(|path| measure(&path.canonicalize().unwrap()))
        .unwrap_or_default();
    println!(
        "{:<46} {:>9} {:>9}",
        "",
        "nodevigil",
        if peer.is_some() { "peer" } else { "" }
    );
    for (row, (what, our)) in ours.iter().enumerate() {
        let beside = theirs
            .get(row)
            .map(|(_, their)| format!("{their:9.2} {:6.1}x", their / our));
        println!("{what:<46} {our:9.2} {}", beside.unwrap_or_default());
    }
}

/// The image's kernel rules, and a condition that two marker lines move back and forth.
fn kernel_config() -> Value {
    let mut config: Value =
        serde_json::from_slice(&fs::read(repo("image/config/kernel-monitor.json")).unwrap())
            .unwrap();
    let marker = json!({"type": "Marker", "reason": "None", "message": "no marker"});
    config["conditions"].as_array_mut().unwrap().push(marker);
    let rule = |side| json!({"type": "permanent", "condition": "Marker", "reason": side, "pattern": format!("marker {side}")});
    config["rules"]
        .as_array_mut()
        .unwrap()
        .extend(["A", "B"].map(rule));
    config
}

fn stats_config() -> Value {
    let mut config: Value =
        serde_json::from_slice(&fs::read(repo("image/config/system-stats-monitor.json")).unwrap())
            .unwrap();
    // The peer exits on a kernel that has no /proc/modules.
    config.as_object_mut().unwrap().remove("osFeature");
    config
}

fn measure(binary: &Path) -> Vec<(&'static str, f64)> {
    let (node, folder, kmsg, port) = (
        Node::new(),
        temp_dir(),
        KernelLog::device_like(),
        Port::reserve(),
    );
    fs::write(
        folder.path().join("kernel.json"),
        kernel_config().to_string(),
    )
    .unwrap();
    fs::write(folder.path().join("stats.json"), stats_config().to_string()).unwrap();
    node.taint("example.com/dedicated");
    let kubeconfig = (node.cluster).write_kubeconfig(folder.path(), &node.agent_token());
    let mut command = npd::command(binary.as_os_str(), &kmsg.path, &node, folder.path());
    command
        .arg(format!(
            "--apiserver-override={}?inClusterConfig=false&auth={}",
            node.cluster.api.url,
            kubeconfig.display()
        ))
        .arg(format!("--prometheus-port={}", port.number))
        .args([
            "--port=0",
            "--config.system-log-monitor=kernel.json",
            "--config.system-stats-monitor=stats.json",
        ])
        .current_dir(&folder);
    let marks = |reason: &'static str| {
        move |node: &Value| Node::condition_in(node, "Marker")["reason"] == reason
    };
    let scrape = || http(&format!("{}/metrics", port.url())).text();

    let mut watch = node.watch();
    let started = Instant::now();
    let mut process = Process::spawn(&mut command, &folder.path().join("log"));
    watch.find(marks("None")).unwrap();
    let start = started.elapsed();

    let gauge = Gauge::of(&process);
    thread::sleep(Duration::from_secs(1));
    scrape();
    let idle = gauge.cpu_during(|| thread::sleep(IDLE));
    let [resident, anonymous, _] = gauge.memory();

    let sample = |side| {
        // The peer writes on a timer, so the samples must not keep time with it.
        thread::sleep(Duration::from_millis(fastrand::u64(200..1200)));
        latency::time(&node, || kmsg.log(format!("marker {side}")), marks(side))
    };
    let mut delays: Vec<_> = ["A", "B"]
        .into_iter()
        .cycle()
        .take(SAMPLES)
        .map(sample)
        .collect();
    delays.sort();

    let cost = |load: fn(&KernelLog), kills: u32| {
        let counter = format!("problem_counter{{reason=\"OOMKilling\"}} {kills}\n");
        gauge.cpu_during(|| {
            load(&kmsg);
            wait_until(&counter, || {
                thread::sleep(Duration::from_millis(200));
                scrape().contains(&counter)
            });
        }) * 1e6
    };
    let figures = vec![
        (
            "Start to conditions on the Node, ms",
            start.as_secs_f64() * 1e3,
        ),
        ("Idle CPU, ms a minute", idle * 1e3),
        ("Idle RSS, MiB", resident),
        ("Idle anonymous memory, MiB", anonymous),
        (
            "Log line to condition, median ms",
            delays[SAMPLES / 2].as_secs_f64() * 1e3,
        ),
        (
            "CPU a record in a harmless flood, us",
            cost(cpu::flood, 1) / cpu::FLOOD as f64,
        ),
        (
            "CPU an OOM kill in a storm, us",
            cost(cpu::storm, cpu::STORM + 1) / f64::from(cpu::STORM),
        ),
        ("Peak RSS, MiB", gauge.memory()[2]),
    ];
    process.signal(Signal::SIGTERM);
    process.wait();
    figures
}
