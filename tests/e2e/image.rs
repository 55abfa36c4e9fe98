//! The image's contents as a container has them: a static binary in a root with no other program
//! or library. User namespaces let any user enter that root.

use std::{
    env,
    fs::{self, File},
    io::Read,
    net::{TcpListener, UdpSocket},
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
    thread,
};

use tempfile::TempDir;

use crate::support::{
    Cluster, HostRoot, Node, Port, Process, Value, json, program, repo, run, temp_dir, text,
};

const TAINT: &str = "nodevigil.io/not-ready";
const CONFIG: &str = "\
kernelLog: {path: /kmsg}
gates:
- {name: files, taint: {key: nodevigil.io/not-ready}, requires: [file: /nodevigil]}
logs:
- name: demo
  journal: {identifier: demo}
  rules:
  - {reason: LongFault, condition: DemoProblem, pattern: fault 2 long}
";
/// Holds the image's path, in a test that has started itself again in a network of its own.
const IMAGE_VARIABLE: &str = "NODEVIGIL_TEST_IMAGE";

/// What `scripts/image` makes of a static build of the code under test.
fn image() -> PathBuf {
    static FOLDER: LazyLock<TempDir> = LazyLock::new(|| {
        let folder = temp_dir();
        let mut script = Command::new(repo("scripts/image"));
        script.env("CARGO_TARGET_DIR", folder.path());
        run(script.arg(link_statically()), "").success();
        folder
    });
    env::var_os(IMAGE_VARIABLE)
        .map_or_else(|| FOLDER.path().join("nodevigil-image.tar"), Into::into)
}

fn link_statically() -> PathBuf {
    let mut cargo = Command::new(env!("CARGO"));
    // Build scripts watch the variables that Cargo gave this test, and would run again.
    for (name, _) in env::vars_os() {
        let is_ours = |prefix| name.to_string_lossy().starts_with(prefix);
        if is_ours("CARGO_PKG_") || is_ours("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    cargo.args([
        "rustc",
        "--locked",
        "--example=static",
        "--message-format=json",
    ]);
    let output = output_of(cargo.args(["--", "-Ctarget-feature=+crt-static"]));
    let executable = |line| {
        serde_json::from_str::<Value>(line).ok()?["executable"]
            .as_str()
            .map(PathBuf::from)
    };
    output.lines().rev().find_map(executable).unwrap()
}

/// For a command that may take longer than `run` waits.
fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success(), "{command:?}:\n{stdout}{stderr}");
    stdout
}

fn unpack(archive: &Path, folder: &Path) {
    run(
        program("tar").arg("-xf").arg(archive).arg("-C").arg(folder),
        "",
    )
    .success();
}

struct Container {
    process: Option<Process>,
    /// It is the node's root too, so the agent needs no mount.
    root: HostRoot,
}

impl Container {
    fn new() -> Self {
        let (root, layers) = (HostRoot::new(), temp_dir());
        unpack(&image(), layers.path());
        let manifest: Value =
            serde_json::from_slice(&fs::read(layers.path().join("manifest.json")).unwrap())
                .unwrap();
        unpack(
            &layers.path().join(text(&manifest[0]["Layers"][0])),
            &root.path("/"),
        );
        root.write("/config.yaml", CONFIG);
        root.write("/kmsg", "");
        Self {
            process: None,
            root,
        }
    }

    /// Starts the agent as a pod of `node`, with this in-cluster address of the API server.
    fn start(&mut self, node: &Node, host: &str, port: u16) {
        let account = "/var/run/secrets/kubernetes.io/serviceaccount";
        let authority = fs::read(node.cluster.kubeconfig().with_file_name("server.crt")).unwrap();
        self.root.write(&format!("{account}/ca.crt"), authority);
        self.root
            .write(&format!("{account}/token"), node.agent_token());
        self.root
            .write(&format!("{account}/namespace"), "nodevigil");
        let mut command = program("unshare");
        command
            .args(["--map-root-user", "--root"])
            .arg(self.root.path("/"))
            .args([
                "/nodevigil",
                "--config=/config.yaml",
                "--port=0",
                "--prometheus-port=0",
            ])
            .env_clear()
            .env("NODE_NAME", &node.name)
            .env("KUBERNETES_SERVICE_HOST", host)
            .env("KUBERNETES_SERVICE_PORT", port.to_string());
        self.process = Some(Process::spawn(&mut command, &self.root.path("/log")));
    }

    fn log(&self) -> String {
        fs::read_to_string(self.root.path("/log")).unwrap_or_default()
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("---- the agent's log ----\n{}", self.log());
        }
    }
}

fn api_port(cluster: &Cluster) -> u16 {
    cluster.api.url.rsplit(':').next().unwrap().parse().unwrap()
}

/// Gives 127.0.0.1 as the only address of `api.test`, and knows no other name.
fn serve_dns(socket: &UdpSocket) {
    const HEADER: usize = 12;
    const NAME: &[u8] = b"\x03api\x04test\x00";
    const TYPE_A: &[u8] = &[0, 1];
    const RECORD: &[u8] = &[0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4, 127, 0, 0, 1];
    let mut buffer = [0; 512];
    while let Ok((length, client)) = socket.recv_from(&mut buffer) {
        let mut reply = buffer[..length].to_vec();
        let kind = buffer[HEADER..length].strip_prefix(NAME);
        // A recursive answer, with "no such name" for any other.
        reply[2..4].copy_from_slice(&[0x81, if kind.is_some() { 0x80 } else { 0x83 }]);
        if kind.is_some_and(|kind| kind.starts_with(TYPE_A)) {
            reply[7] = 1;
            reply.extend(RECORD);
        }
        socket.send_to(&reply, client).unwrap();
    }
}

#[test]
fn the_image_holds_the_binary_alone_under_the_manifests_name() {
    let folder = temp_dir();
    unpack(&image(), folder.path());
    let read = |name: &str| -> Value {
        serde_json::from_slice(&fs::read(folder.path().join(name)).unwrap()).unwrap()
    };
    let manifest = &read("manifest.json")[0];
    assert_eq!(
        manifest["RepoTags"],
        json!([concat!("nodevigil:", env!("CARGO_PKG_VERSION"))])
    );
    assert_eq!(
        read(text(&manifest["Config"]))["config"]["Entrypoint"],
        json!(["/nodevigil"])
    );
    let layer = folder.path().join(text(&manifest["Layers"][0]));
    assert_eq!(
        run(program("tar").arg("-tf").arg(layer), "").success(),
        "./\n./nodevigil\n"
    );
}

#[test]
fn two_binaries_make_one_image_for_two_platforms() {
    let folder = temp_dir();
    let (native, other) = (link_statically(), folder.path().join("other"));
    let mut bytes = fs::read(&native).unwrap();
    // The ELF header's machine: x86-64 or AArch64.
    bytes[18] ^= 0x3e ^ 0xb7;
    fs::write(&other, bytes).unwrap();
    let mut script = Command::new(repo("scripts/image"));
    run(
        script
            .env("CARGO_TARGET_DIR", folder.path())
            .args([native, other]),
        "",
    )
    .success();
    unpack(&folder.path().join("nodevigil-image.tar"), folder.path());
    let read = |name: &str| {
        serde_json::from_slice::<Value>(&fs::read(folder.path().join(name)).unwrap()).unwrap()
    };
    let blob = |descriptor: &Value| {
        read(&format!(
            "blobs/{}",
            text(&descriptor["digest"]).replace(':', "/")
        ))
    };
    let index = blob(&read("index.json")["manifests"][0]);
    let mut platforms = [0, 1].map(|at| {
        let descriptor = &index["manifests"][at];
        let architecture = blob(&blob(descriptor)["config"])["architecture"].take();
        assert_eq!(descriptor["platform"]["architecture"], architecture);
        text(&architecture).to_owned()
    });
    platforms.sort();
    assert_eq!(platforms, ["amd64", "arm64"]);
}

#[test]
fn a_binary_that_needs_libraries_makes_no_image() {
    let folder = temp_dir();
    let mut script = Command::new(repo("scripts/image"));
    script.env("CARGO_TARGET_DIR", folder.path());
    let outcome = run(script.arg(env!("CARGO_BIN_EXE_nodevigil")), "");
    assert!(
        outcome.code == Some(2) && outcome.stderr.contains("needs shared libraries"),
        "{outcome:?}"
    );
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[test]
fn the_api_servers_name_resolves_through_dns() {
    // A resolver asks only port 53, which is free in a new network namespace.
    if env::var_os(IMAGE_VARIABLE).is_none() {
        let mut again = program("unshare");
        again
            .args(["--map-root-user", "--net"])
            .arg(env::current_exe().unwrap())
            .args(["--exact", thread::current().name().unwrap()])
            .env(IMAGE_VARIABLE, image());
        assert!(output_of(&mut again).contains(" 1 passed"));
        return;
    }
    run(program("ip").args(["link", "set", "lo", "up"]), "").success();
    let socket = UdpSocket::bind("127.0.0.1:53").unwrap();
    thread::spawn(move || serve_dns(&socket));

    let node = Node::new();
    node.taint(TAINT);
    let mut container = Container::new();
    container
        .root
        .write("/etc/resolv.conf", "nameserver 127.0.0.1\n");
    container.start(&node, "api.test", api_port(&node.cluster));
    node.wait_for_no_taint(TAINT);
}

#[test]
fn a_compressed_journal_is_read_with_no_libsystemd_or_journalctl() {
    let packed = File::open(repo("tests/data/journal/compact-zstd.journal.xz")).unwrap();
    let mut journal = Vec::new();
    lzma_rust2::XzReader::new(packed, false)
        .read_to_end(&mut journal)
        .unwrap();
    let (node, mut container) = (Node::new(), Container::new());
    container.root.write(
        "/var/log/journal/0123456789abcdef0123456789abcdef/system.journal",
        journal,
    );
    container.root.write(
        "/proc/sys/kernel/random/boot_id",
        "bbbbbbbb-bbbb-bbbb-bbbb-bbbbbbbbbbbb\n",
    );
    container.start(&node, "127.0.0.1", api_port(&node.cluster));
    let condition = node.wait_for_condition("DemoProblem", "True");
    assert!(
        text(&condition["message"]).starts_with("fault 2 long long"),
        "{condition}"
    );
}

fn assert_falls_back_from(dead_port: u16) {
    let (node, mut container) = (Node::new(), Container::new());
    node.taint(TAINT);
    let kubeconfig = format!(
        "current-context: own\ncontexts: [{{name: own, context: {{cluster: b, user: kubelet}}}}]\n\
         clusters:\n- {{name: a, cluster: {{server: 'https://127.0.0.1:{dead_port}'}}}}\n\
         - {{name: b, cluster: {{server: '{}'}}}}\n\
         users: [{{name: kubelet, user: {{token: of-the-kubelet}}}}]\n",
        node.cluster.api.url
    );
    container
        .root
        .write("/etc/kubernetes/kubelet.conf", kubeconfig);
    container.start(&node, "127.0.0.1", dead_port);
    node.wait_for_no_taint(TAINT);
    assert!(container.log().contains(&format!("127.0.0.1:{dead_port}")));
    // These are the requests made with the pod's own token.
    assert!(
        node.agent_requests()
            .iter()
            .any(|request| request["verb"] == "patch")
    );
}

#[test]
fn the_kubelets_server_is_used_when_the_in_cluster_address_refuses() {
    let closed = Port::reserve();
    assert_falls_back_from(closed.number);
}

#[test]
fn the_kubelets_server_is_used_when_the_in_cluster_address_is_silent() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    assert_falls_back_from(silent.local_addr().unwrap().port());
}
