//! CPU with the built-in rules and checks: under a flood, in a storm, and at rest on a full node.

use std::{
    fs,
    io::{Read, Write},
    net::TcpListener,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use crate::{
    GATE,
    gauge::Gauge,
    memory,
    support::{
        Agent, KernelLog, Node, Process, items, kubeadm, repo, temp_dir, text, unshared,
        unshared_command, wait_until,
    },
};

pub const FLOOD: usize = 200_000;
pub const STORM: u32 = 20_000;
/// Two rounds of the slowest check.
const REST: Duration = Duration::from_mins(4);
const SCRAPE_EVERY: Duration = Duration::from_secs(30);

pub fn run() {
    under_load();
    on_a_full_node();
}

/// Logs a healthy boot's lines over and over, and then one OOM kill to show that all were read.
pub fn flood(kmsg: &KernelLog) {
    let boot = KernelLog::capture("healthy_boot.6.1");
    let lines = boot
        .lines()
        .filter_map(|line| Some(line.split_once(';')?.1));
    lines.cycle().take(FLOOD).for_each(|line| kmsg.log(line));
    kmsg.log_oom_kill(1, "last");
}

/// Logs two records for each OOM kill, and each in another pod.
pub fn storm(kmsg: &KernelLog) {
    for pid in 2..STORM + 2 {
        kmsg.log_oom_kill(pid, &format!("00000000-0000-4000-8000-{pid:012x}"));
    }
}

fn under_load() {
    let mut agent = Agent::new(&Node::new(), "");
    agent.kmsg = KernelLog::device_like();
    agent.start();
    let cost = |load: fn(&KernelLog), kills| {
        Gauge::of(agent.process()).cpu_during(|| {
            load(&agent.kmsg);
            agent.wait_for_metric(r#"problem_counter{reason="OOMKilling"}"#, kills);
        }) * 1e6
    };
    println!(
        "{:<46} {:5.2} us",
        "A harmless record in a flood",
        cost(flood, 1) / FLOOD as f64
    );
    println!(
        "{:<46} {:5.2} us",
        "An OOM kill of two records in a storm",
        cost(storm, STORM + 1) / f64::from(STORM)
    );
    memory::report("After both", &agent, 0);
    assert!(agent.stop().success());
}

/// This machine's `/proc` with 500 more processes, a real containerd, a journal, 110 pods of which
/// one is static, and a gate. Only the kubelet's health port and mirror pod are played by us.
fn on_a_full_node() {
    let (node, folder) = (Node::new(), temp_dir());
    let spawn = |command: &mut Command| Process::spawn(command, &folder.path().join("log"));
    let _processes =
        spawn(Command::new("sh").args(["-c", "for _ in $(seq 500); do sleep 3600 & done; wait"]));
    for number in 1..110 {
        memory::large_pod(&node, number);
    }
    let mut agent = Agent::new(&node, GATE);
    let host = &agent.host;
    host.write(
        "/proc/sys/kernel/random/boot_id",
        fs::read("/proc/sys/kernel/random/boot_id").unwrap(),
    );
    memory::write_journal(host, 1000);
    host.write("/run/systemd/system/.keep", "");
    host.write("/run/systemd/timesync/synchronized", "");
    let etcd = fs::read_to_string(repo("tests/data/manifests/more/etcd.yaml")).unwrap();
    host.write("/etc/kubernetes/manifests/etcd.yaml", &etcd);
    kubeadm::mirror(&node, &etcd).set_ready(true);
    let kubelet = format!(
        "healthzPort: {}\ncontainerRuntimeEndpoint: unix:///run/cri.sock",
        healthy_kubelet()
    );
    host.write("/var/lib/kubelet/config.yaml", kubelet);
    let config = "version = 2\nroot = '/run/root'\ndisabled_plugins = ['io.containerd.internal.v1.opt']\n\
        plugins.'io.containerd.grpc.v1.cri' = {stream_server_address = '0.0.0.0', cni.conf_dir = '/run/cni'}";
    fs::write(folder.path().join("config.toml"), config).unwrap();
    let _containerd = spawn(
        unshared_command(&["--mount", "--net"], "mount -n -t tmpfs none /run")
            .args(["containerd", "--config=config.toml", "--address"])
            .arg(host.path("/run/cri.sock"))
            .current_dir(&folder),
    );
    let bind = format!("mount --rbind /proc '{}'", host.path("/proc").display());
    agent.wrapper = unshared(&["--mount"], &bind);
    agent.start();
    wait_until("the kubelet and the runtime to be healthy", || {
        ["KubeletUnhealthy", "ContainerRuntimeUnhealthy"]
            .iter()
            .all(|kind| node.condition(kind)["status"] == "False")
    });

    measure_rest(&agent, "A full node at rest, scraped every 30 s", || {
        thread::sleep(SCRAPE_EVERY);
    });
    memory::report("The same node", &agent, 110);
    measure_rest(
        &agent,
        "The same, with 100 journal entries a second",
        || {
            let began = Instant::now();
            for batch in 1..=300 {
                memory::write_journal(&agent.host, 10);
                thread::sleep((SCRAPE_EVERY / 300 * batch).saturating_sub(began.elapsed()));
            }
        },
    );
    for condition in items(&agent.get("/conditions"))
        .iter()
        .filter(|it| it["status"] == "Unknown")
    {
        println!("  not measured, since {}", text(&condition["message"]));
    }
    assert!(agent.stop().success());
}

fn measure_rest(agent: &Agent, what: &str, between_scrapes: impl Fn()) {
    let gauge = Gauge::of(agent.process());
    let (sleeps, began) = (gauge.sleeps(), Instant::now());
    let seconds = gauge.cpu_during(|| {
        for _ in 0..REST.as_secs() / SCRAPE_EVERY.as_secs() {
            agent.request("/metrics").text();
            between_scrapes();
        }
    });
    let span = began.elapsed().as_secs_f64();
    println!("{what:<46} {:5.3}% of a core", seconds / span * 100.0);
    let wake_ups = gauge.sleeps_since(&sleeps) as f64 / span * 60.0;
    println!("{:<46} {wake_ups:5.0} a minute", "Its wake-ups");
}

fn healthy_kubelet() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            if stream.read(&mut [0; 1024]).is_ok() {
                stream
                    .write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok")
                    .ok();
            }
        }
    });
    port
}
