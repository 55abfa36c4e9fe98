//! The host checks in the running agent: what wakes them, whom they name, and what outlasts a restart.
//! An interval of an hour shows that a check listens.

use std::{fs, os::unix::net::UnixListener, path::Path, process::Command, thread};

use crate::support::{
    Agent, Journal, Node, Process, Value, items, nodevigil, run, serve_bytes, temp_dir, text,
    unshared_command, wait_for, wait_until,
};

/// Namespaces that outlast the agent which is put in them.
struct Namespace(Process, &'static str);

impl Namespace {
    /// `kind` is `--net` or `--mount`.
    fn around(agent: &mut Agent, kind: &'static str, setup: &str) -> Self {
        let mut holder = unshared_command(&[kind], &format!("{setup} && echo ready"));
        let log = agent.file("namespace.log");
        let namespace = Self(Process::spawn(holder.args(["sleep", "1h"]), &log), kind);
        wait_until("the namespace", || {
            fs::read_to_string(&log).unwrap().contains("ready")
        });
        agent.wrapper = namespace.nsenter();
        namespace
    }

    fn nsenter(&self) -> Vec<String> {
        let words = format!(
            "nsenter --target={} --user {} --preserve-credentials",
            self.0.pid(),
            self.1
        );
        words.split(' ').map(String::from).collect()
    }

    fn try_run(&self, script: &str) -> Option<String> {
        let mut command = Command::new("nsenter");
        let outcome = run(
            command
                .args(&self.nsenter()[1..])
                .args(["bash", "-ec", script]),
            "",
        );
        (outcome.code == Some(0)).then_some(outcome.stdout)
    }

    fn run(&self, script: &str) {
        assert!(self.try_run(script).is_some(), "{script}");
    }

    fn wait_for_network(&self, agent: &Agent, status: &str) -> Value {
        let port = agent.port.number;
        let get = format!(
            r"exec 3<>/dev/tcp/127.0.0.1/{port}; printf 'GET /conditions HTTP/1.0\r\n\r\n' >&3; tail -n1 <&3"
        );
        wait_for(&format!("NetworkProblem={status}"), || {
            let all = items(&serde_json::from_str(&self.try_run(&get)?).ok()?);
            (all.into_iter()).find(|it| it["type"] == "NetworkProblem" && it["status"] == status)
        })
    }
}

const UPLINK: &str = "ip link set lo up && ip link add ens3 type veth peer name far && ip link set far up \
    && ip link set ens3 up && ip address add 10.0.0.2/24 dev ens3 && ip route add default via 10.0.0.1 \
    && echo 1 >/proc/sys/net/ipv4/ip_forward";

#[test]
fn two_network_faults_share_the_condition_and_outlast_a_restart_of_the_agent() {
    let mut agent = Agent::standalone("checks: {network: {interval: 1h}}");
    let network = Namespace::around(&mut agent, "--net", UPLINK);
    agent.spawn();
    network.wait_for_network(&agent, "False");
    // The kernel announces no route that goes with its address.
    network.run("ip address flush dev ens3; echo 0 >/proc/sys/net/ipv4/ip_forward");
    agent.wait_for_log("the IPv4 default route over ens3 is gone");
    agent.wait_for_log("net.ipv4.ip_forward was on, and is now 0");
    let raised = network.wait_for_network(&agent, "True");
    let message = text(&raised["message"]);
    assert!(
        message.contains("ens3") && message.contains("ip_forward"),
        "{message}"
    );

    assert!(agent.stop().success());
    network.run("echo 1 >/proc/sys/net/ipv4/ip_forward");
    agent.spawn();
    wait_until("the route alone", || {
        network.wait_for_network(&agent, "True")["message"]
            == "the IPv4 default route over ens3 is gone"
    });
    assert!(!agent.log().contains("NetworkProblem is False"));
    network.run("ip address add 10.0.0.2/24 dev ens3; ip route add default via 10.0.0.1");
    network.wait_for_network(&agent, "False");
    assert_eq!(agent.log().matches("over ens3 is gone").count(), 1);
}

#[test]
fn pods_links_and_a_lease_renewal_are_quiet_and_short_losses_are_flapping() {
    let mut agent = Agent::standalone("checks: {network: {interval: 1h}}");
    let network = Namespace::around(&mut agent, "--net", UPLINK);
    agent.spawn();
    network.wait_for_network(&agent, "False");
    network.run(
        "for pod in $(seq 30); do
           ip link add veth$pod type veth peer name pod$pod; ip link set veth$pod up
           ip route add 10.9.0.$pod dev veth$pod; ip link del veth$pod
         done
         ip address replace 10.0.0.2/24 dev ens3 valid_lft 600 preferred_lft 600
         ip route replace default via 10.0.0.1
         for flap in 1 2 3; do ip link set far down; ip link set far up; done",
    );
    agent.wait_for_log("short losses of the uplink ens3 in the last 10m: 3 ");
    assert_eq!(agent.log().matches("WARN").count(), 1);
    network.wait_for_network(&agent, "False");
}

fn log_unit(agent: &Agent, id: &str, fields: &str) {
    let folder = agent.host.path(&format!("/var/log/journal/{:032}", 1));
    fs::create_dir_all(&folder).unwrap();
    let entry = format!("MESSAGE_ID={id}\n{fields}");
    Journal::write(&folder, &agent.host.path("/"), [entry].into_iter());
}

#[test]
fn a_unit_is_heard_to_fail_and_to_start_but_only_from_systemd() {
    const FAILED: &str = "d9b373ed55a64feb8242e02dbe79a49c";
    const STARTED: &str = "39f53479d3a045ac8e11786248231fbf";
    let node = Node::new();
    let mut agent = Agent::new(&node, "checks: {units: {interval: 1h, critical: [iscsid]}}");
    log_unit(&agent, FAILED, "_PID=1\nUNIT=earlier.mount");
    agent.start();
    node.wait_for_condition("UnitProblem", "False");
    assert!(text(&node.wait_for_event("UnitFailed")["message"]).contains("earlier.mount"));
    log_unit(&agent, FAILED, "_PID=777\nUNIT=forged.service");
    log_unit(
        &agent,
        FAILED,
        "_PID=1\nUNIT=iscsid.service\nUNIT_RESULT=signal",
    );
    let down = node.wait_for_condition("UnitProblem", "True");
    assert_eq!(
        down["message"],
        "iscsid.service failed with result 'signal'"
    );
    agent.restart();
    log_unit(&agent, STARTED, "_PID=1\nUNIT=iscsid.service");
    node.wait_for_condition("UnitProblem", "False");
    assert_eq!(node.events("UnitFailed").len(), 2);
    let active =
        |reason| agent.metric(&format!(r#"nodevigil_problem_active{{reason="{reason}"}}"#));
    assert_eq!(
        ["UnitFailed", "CriticalUnitDown"].map(active),
        [Some(1.0), Some(0.0)]
    );
}

#[test]
fn a_real_remount_is_heard_with_no_line_in_the_kernels_log() {
    let node = Node::new();
    let mut agent = Agent::new(&node, "checks: {mounts: {interval: 1h}}");
    let setup = format!(
        "mount -n -t tmpfs none /var/lib && mkdir /var/lib/kubelet && mount -n -t tmpfs none /var/lib/kubelet \
         && mount -n --bind /proc/$$/mountinfo {}",
        agent.host.path("/proc/1/mountinfo").display()
    );
    let mounts = Namespace::around(&mut agent, "--mount", &setup);
    agent.start();
    node.wait_for_condition("ReadonlyFilesystem", "False");
    mounts.run("mount -n -o remount,bind,ro /var/lib/kubelet");
    let raised = node.wait_for_condition("ReadonlyFilesystem", "True");
    assert!(
        text(&raised["message"]).starts_with("/var/lib/kubelet (tmpfs)"),
        "{raised}"
    );
    // With the state lost, it is still the check that owns the Node's condition.
    agent.kill();
    fs::remove_dir_all(agent.file("state")).unwrap();
    agent.start();
    mounts.run("mount -n -o remount,bind,rw /var/lib/kubelet");
    node.wait_for_condition("ReadonlyFilesystem", "False");
}

#[test]
fn a_remount_that_the_log_and_the_table_both_show_is_one_incident() {
    let node = Node::new();
    let agent = Agent::new(&node, "checks: {mounts: {interval: 50ms}}").started();
    agent
        .kmsg
        .log("EXT4-fs (vda1): Remounting filesystem read-only");
    node.wait_for_condition("ReadonlyFilesystem", "True");
    (agent.host).write(
        "/proc/1/mountinfo",
        "21 1 254:21 / / rw - ext4 /dev/vda1 ro\n",
    );
    wait_until("the check's message", || {
        let conditions = items(&agent.get("/conditions"));
        conditions
            .iter()
            .any(|it| it["message"] == "/ (ext4) on vda1 is read-only")
    });
    assert_eq!(
        agent.metric(r#"problem_counter{reason="FilesystemIsReadOnly"}"#),
        Some(1.0)
    );
}

#[test]
fn a_hung_volume_names_its_mount_and_pod_and_its_neighbours_are_quiet() {
    let node = Node::new();
    let [db, web] = ["db", "web"].map(|name| node.pod(name).deployment(name).create());
    let [dead, alive] = [&db, &web].map(|pod| {
        format!(
            "/var/lib/kubelet/pods/{}/volumes/kubernetes.io~nfs/data",
            pod.uid()
        )
    });
    let agent = Agent::new(&node, "checks: {mounts: {interval: 100ms}}");
    let root = ("/dev/vda1", "/", "ext4");
    agent.host.mounts(&[
        root,
        ("s:/a", &dead, "nfs4"),
        ("s:/b", &alive, "nfs4"),
        ("auto", "/net", "autofs"),
    ]);
    let hanging = [&*dead, "/net"].map(|path| agent.host.path(path));
    let agent = agent.hanging(&hanging).started();
    let message = db.wait_for_event("MountHung")["message"].take();
    let start = format!(
        "{dead} (nfs4) hangs in pod default/{} (Deployment/db)",
        db.name()
    );
    assert!(text(&message).starts_with(&start), "{message}");
    assert_eq!(
        agent.metric(r#"problem_counter{reason="MountHung"}"#),
        Some(1.0)
    );
    assert_eq!(node.condition("ReadonlyFilesystem")["status"], "False");
}

#[test]
fn leaked_descriptors_name_their_workload_on_the_node_and_on_no_pod() {
    let node = Node::new();
    let pod = node.pod("leak").deployment("leak").create();
    let agent = Agent::new(&node, "checks: {fileHandles: {interval: 50ms}}").started();
    agent.wait_for_pod(&pod);
    agent.host.process(
        50,
        "java",
        'S',
        &format!("/kubepods/pod{}/{}", pod.uid(), "c".repeat(64)),
    );
    for path in ["50/fd/0", "50/fd/1", "1/fd/0"] {
        agent.host.write(&format!("/proc/{path}"), "");
    }
    agent.host.write("/proc/sys/fs/file-nr", "95 0 100");
    let message = node.wait_for_condition("ResourceExhausted", "True")["message"].take();
    let end = format!(
        "; held most by pod default/{} (Deployment/leak) with 2, systemd (PID 1) with 1",
        pod.name()
    );
    assert!(text(&message).ends_with(&end), "{message}");
    assert_eq!(node.wait_for_event("FileHandlesLow")["message"], message);
    assert_eq!(pod.events("FileHandlesLow"), [Value::Null; 0]);
}

#[test]
fn a_clock_that_is_set_three_hours_off_has_jumped_and_is_skewed_until_it_is_set_back() {
    let node = Node::new();
    let agent = Agent::new(&node, "checks: {clock: {interval: 100ms}}")
        .with_own_clock()
        .started();
    node.wait_for_condition("ClockUnsynchronized", "False");
    agent.set_clock("+3h");
    let jump = node.wait_for_event("ClockJumped");
    assert!(
        text(&jump["message"]).contains("forward by ") && jump["type"] == "Warning",
        "{jump}"
    );
    let skew = node.wait_for_condition("ClockUnsynchronized", "True");
    assert!(
        skew["reason"] == "ClockSkewed" && text(&skew["message"]).contains("ahead of"),
        "{skew}"
    );
    agent.set_clock("+0");
    node.wait_for_condition("ClockUnsynchronized", "False");
}

#[test]
fn a_clouds_notice_is_a_condition_until_the_check_is_turned_off() {
    let node = Node::new();
    let body = format!(
        r#"{{"Events": [{{"EventId": "1", "EventType": "Redeploy", "Resources": ["{}"]}}]}}"#,
        node.name
    );
    let reply = format!(
        "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    );
    let config = format!(
        "checks: {{cloud: {{provider: azure, endpoint: '{}'}}}}",
        serve_bytes(reply.into())
    );
    let agent = Agent::new(&node, &config).started();
    assert_eq!(
        node.wait_for_condition("MaintenancePlanned", "True")["reason"],
        "MaintenanceScheduled"
    );
    agent.write_config("");
    wait_until("the condition to go", || {
        node.condition("MaintenancePlanned").is_null()
    });
}

/// Answers `Version`, and leaves every other call open.
fn serve_version_alone(socket: &Path) {
    let listener = UnixListener::bind(socket).unwrap();
    listener.set_nonblocking(true).unwrap();
    let serve = async move {
        let listener = tokio::net::UnixListener::from_std(listener).unwrap();
        while let Ok((stream, _)) = listener.accept().await {
            let (mut connection, mut open) =
                (h2::server::handshake(stream).await.unwrap(), Vec::new());
            while let Some(Ok((request, mut respond))) = connection.accept().await {
                if request.uri().path().ends_with("/Version") {
                    let mut body = respond
                        .send_response(http::Response::new(()), false)
                        .unwrap();
                    body.send_data(b"\0\0\0\0\x06\x12\x04mock"[..].into(), true)
                        .unwrap();
                }
                open.push((request, respond));
            }
        }
    };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    thread::spawn(move || runtime.unwrap().block_on(serve));
}

#[test]
fn a_runtime_that_cannot_list_pods_fails_the_check_and_the_health_checker() {
    let agent = Agent::standalone("checks: {runtime: {socket: /run/cri.sock}}");
    agent.host.write("/run/other", "");
    let socket = agent.host.path("/run/cri.sock");
    serve_version_alone(&socket);
    let flags = [
        ("host-root", agent.host.path("/")),
        ("config", agent.file("config.yaml")),
    ];
    let check = run(
        nodevigil()
            .arg("check")
            .args(flags.map(|(flag, path)| format!("--{flag}={}", path.display()))),
        "",
    );
    let folder = temp_dir();
    let helper = folder.path().join("health-checker");
    std::os::unix::fs::symlink(nodevigil().get_program(), &helper).unwrap();
    let socket = format!("--cri-socket-path=unix://{}", socket.display());
    let health = run(
        Command::new(helper).args(["--component=cri", "--enable-repair=false", &socket]),
        "",
    );
    for outcome in [check, health] {
        let printed = format!("{}{}", outcome.stdout, outcome.stderr);
        assert!(
            outcome.code == Some(1) && printed.contains("ListPodSandbox: no answer"),
            "{outcome:?}"
        );
    }
}
