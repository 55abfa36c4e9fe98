//! A real control plane on loopback, etcd and kube-apiserver, with `daemonset.yaml` applied.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::{Arc, LazyLock, Mutex},
};

use tempfile::TempDir;

use super::{
    Api, MERGE_PATCH, Node, Outcome, Port, Process, Reply, Signal, Value, json, nodevigil,
    process::read_log, program, repo, run, temp_dir, wait_until,
};

pub(super) const NODE_NAME_EXTRA: &str = "authentication.kubernetes.io/node-name";

pub struct Cluster {
    /// The API, as an administrator.
    pub api: Api,
    api_server: Mutex<Option<Process>>,
    /// The taint keys that the ConfigMap has been given.
    gate_keys: Mutex<BTreeSet<String>>,
    etcd: Mutex<Option<Process>>,
    port: Port,
    etcd_ports: [Port; 2],
    folder: TempDir,
}

impl Cluster {
    /// The one that all tests of this process use. They must not stop it or change its RBAC.
    pub fn shared() -> Arc<Self> {
        static SHARED: LazyLock<Arc<Cluster>> = LazyLock::new(Cluster::private);
        Arc::clone(&SHARED)
    }

    /// One for a test to break. It takes seconds to start.
    pub fn private() -> Arc<Self> {
        Self::installing(&repo("daemonset.yaml"))
    }

    /// A private one with another manifest.
    pub fn installing(manifest: &Path) -> Arc<Self> {
        let folder = temp_dir();
        let port = Port::reserve();
        let etcd_ports = [Port::reserve(), Port::reserve()];
        let admin_token = format!("{:x}", fastrand::u128(..));
        let certificate = write_credentials(folder.path(), &admin_token);
        let url = format!("https://127.0.0.1:{}", port.number);
        let cluster = Arc::new(Self {
            api: Api::new(url, &certificate, &admin_token),
            api_server: Mutex::new(None),
            gate_keys: Mutex::default(),
            etcd: Mutex::new(Some(spawn_etcd(folder.path(), &etcd_ports))),
            port,
            etcd_ports,
            folder,
        });
        cluster.write_kubeconfig(cluster.folder.path(), &admin_token);
        cluster.start();
        cluster.kubectl(&["apply", "-f", manifest.to_str().unwrap()]);
        cluster.wait_for_policies();
        cluster
    }

    /// Starts the API server after `stop`, at the same address and with the same data.
    pub fn start(&self) {
        let mut command = program("kube-apiserver");
        command
            .current_dir(&self.folder)
            .arg(format!("--etcd-servers={}", self.etcd_ports[0].url()))
            .arg(format!("--secure-port={}", self.port.number))
            .args([
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                "--endpoint-reconciler-type=none",
                "--service-cluster-ip-range=10.96.0.0/24",
                "--tls-cert-file=server.crt",
                "--tls-private-key-file=server.key",
                "--token-auth-file=tokens.csv",
                "--authorization-mode=Node,RBAC",
                "--allow-privileged",
                // Both count on controllers, and none runs here.
                "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
                "--service-account-key-file=server.crt",
                "--service-account-signing-key-file=server.key",
                "--service-account-issuer=https://kubernetes.default.svc",
                "--audit-policy-file=audit-policy.json",
                "--audit-log-path=audit.log",
            ]);
        let mut server = Process::spawn(&mut command, &self.file("kube-apiserver.log"));
        wait_until("the API server to be ready", || {
            assert!(
                server.exit_status().is_none(),
                "kube-apiserver ended:\n{}\netcd:\n{}",
                read_log(&self.file("kube-apiserver.log")),
                read_log(&self.file("etcd.log")),
            );
            (["/readyz", "/api/v1/namespaces/default"].iter())
                .all(|path| self.api.request("GET", path, &Value::Null).is_ok())
        });
        *self.api_server.lock().unwrap() = Some(server);
    }

    /// Kills the API server.
    pub fn stop(&self) {
        self.api_server.lock().unwrap().take();
    }

    /// Stops the control plane, replaces the data folder `to` by a copy of `from`, and starts it.
    /// The one in use is `etcd`.
    pub fn copy_etcd(&self, from: &str, to: &str) {
        self.stop();
        let mut etcd = self.etcd.lock().unwrap().take().unwrap();
        etcd.signal(Signal::SIGTERM);
        etcd.wait();
        fs::remove_dir_all(self.file(to)).ok();
        run(
            program("cp")
                .arg("-r")
                .args([from, to].map(|it| self.file(it))),
            "",
        )
        .success();
        *self.etcd.lock().unwrap() = Some(spawn_etcd(self.folder.path(), &self.etcd_ports));
        self.start();
    }

    /// Stalls the API server, with its connections left open.
    pub fn pause(&self) {
        self.signal(Signal::SIGSTOP);
    }

    pub fn resume(&self) {
        self.signal(Signal::SIGCONT);
    }

    fn signal(&self, signal: Signal) {
        let server = self.api_server.lock().unwrap();
        server.as_ref().expect("it is stopped").signal(signal);
    }

    /// RBAC and new admission policies take a moment to come into force.
    pub fn wait_for_policies(self: &Arc<Self>) {
        let policies =
            (self.api).list("/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies");
        let change = if policies.len() > 1 {
            json!({"spec": {"taints": [{"key": "example.com/no-gates", "effect": "NoSchedule"}]}})
        } else {
            json!({"metadata": {"labels": {"probe": "value"}}})
        };
        self.wait_for_verdict(&change, |reply| {
            reply.body.contains("ValidatingAdmissionPolicy") && reply.status == 403
        });
    }

    /// Tries a change as the agent of a Node of its own, until the answer is as awaited.
    pub fn wait_for_verdict(self: &Arc<Self>, change: &Value, is_awaited: impl Fn(&Reply) -> bool) {
        let node = Node::in_cluster(self);
        let agent = self.api.with_token(&node.agent_token());
        let path = format!("{}?dryRun=All", node.path());
        wait_until(&format!("the policies' verdict on {change}"), || {
            is_awaited(&agent.request(MERGE_PATCH, &path, change))
        });
        node.agent_pod().remove();
        node.delete();
    }

    /// Replaces the config in the manifest's ConfigMap, from which the policy takes the gates' keys.
    pub fn set_config_map(&self, config: &str) {
        let path = "/api/v1/namespaces/nodevigil/configmaps/nodevigil-config";
        self.api
            .patch(path, &json!({"data": {"config.yaml": config}}));
    }

    /// Each test's agent has a config of its own, so the ConfigMap gets the keys of them all.
    pub fn allow_taints(self: &Arc<Self>, keys: &[&str]) {
        let mut all = self.gate_keys.lock().unwrap();
        if keys.iter().all(|key| all.contains(*key)) {
            return;
        }
        all.extend(keys.iter().map(|&key| key.to_owned()));
        let gates = all.iter().map(|key| format!("- taint: {{key: {key}}}\n"));
        self.set_config_map(&format!("gates:\n{}", gates.collect::<Vec<_>>().concat()));
        let taints: Vec<_> = (all
            .iter()
            .map(|key| json!({"key": key, "effect": "NoSchedule"})))
        .collect();
        self.wait_for_verdict(&json!({"spec": {"taints": taints}}), Reply::is_ok);
    }

    /// Creates a namespace unless it is there.
    pub fn ensure_namespace(&self, name: &str) {
        let namespace = json!({"metadata": {"name": name}});
        let reply = self.api.request("POST", "/api/v1/namespaces", &namespace);
        assert!(matches!(reply.status, 201 | 409), "{reply:?}");
    }

    /// A token of the manifest's service account, bound to the object that `bound_to` refers to.
    pub fn service_account_token(&self, bound_to: &Value) -> String {
        let path = "/api/v1/namespaces/nodevigil/serviceaccounts/nodevigil/token";
        let request = json!({"spec": {"boundObjectRef": bound_to}});
        super::text(&self.api.create(path, &request)["status"]["token"]).to_owned()
    }

    /// The administrator's kubeconfig.
    pub fn kubeconfig(&self) -> PathBuf {
        self.file("kubeconfig")
    }

    /// Writes `kubeconfig` into `folder`, and beside it the file `token` that it refers to.
    pub fn write_kubeconfig(&self, folder: &Path, token: &str) -> PathBuf {
        let server =
            json!({"server": self.api.url, "certificate-authority": self.file("server.crt")});
        let kubeconfig = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"tokenFile": folder.join("token")}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        });
        fs::write(folder.join("token"), token).unwrap();
        fs::write(folder.join("kubeconfig"), kubeconfig.to_string()).unwrap();
        folder.join("kubeconfig")
    }

    /// kubectl as the administrator, for `run`.
    pub fn kubectl_command(&self) -> Command {
        let mut command = program("kubectl");
        command.env("KUBECONFIG", self.kubeconfig());
        command.env("KUBECACHEDIR", self.file("kubectl-cache"));
        command
    }

    /// One of our commands, run from outside as the administrator.
    pub fn nodevigil(&self, args: &[&str]) -> Outcome {
        run(
            nodevigil().env("KUBECONFIG", self.kubeconfig()).args(args),
            "",
        )
    }

    /// The output of a kubectl command that must succeed.
    #[track_caller]
    pub fn kubectl(&self, args: &[&str]) -> String {
        run(self.kubectl_command().args(args), "").success()
    }

    /// The audit log's entry for each request of the agent on `node`, or on any, oldest first.
    /// Among their fields are `verb`, `objectRef.resource`, `requestURI` and `responseStatus.code`.
    pub fn requests_from(&self, node: Option<&str>) -> Vec<Value> {
        read_log(&self.file("audit.log"))
            .split_inclusive('\n')
            .filter(|line| line.ends_with('\n') && line.contains(node.unwrap_or_default()))
            .map(|line| serde_json::from_str::<Value>(line).unwrap())
            .filter(|entry| {
                node.is_none_or(|node| entry["user"]["extra"][NODE_NAME_EXTRA][0] == node)
            })
            // A watch is logged at its start and again at its end.
            .filter(|entry| (entry["stage"] == "ResponseStarted") == (entry["verb"] == "watch"))
            .collect()
    }

    fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }
}

fn spawn_etcd(folder: &Path, [client, peer]: &[Port; 2]) -> Process {
    let mut command = program("etcd");
    command
        .current_dir(folder)
        .arg(format!("--listen-client-urls={}", client.url()))
        .arg(format!("--advertise-client-urls={}", client.url()))
        .arg(format!("--listen-peer-urls={}", peer.url()))
        .args(["--data-dir=etcd", "--unsafe-no-fsync"])
        // Without progress reports, a watch on an old etcd can end at once. As a variable, the
        // setting does no harm to the releases that have dropped it.
        .env("ETCD_EXPERIMENTAL_WATCH_PROGRESS_NOTIFY_INTERVAL", "1s");
    Process::spawn(&mut command, &folder.join("etcd.log"))
}

/// Returns the server's self-signed certificate, whose key also signs service account tokens.
fn write_credentials(folder: &Path, admin_token: &str) -> String {
    let names = ["127.0.0.1", "localhost", "api.test"].map(String::from);
    let server = rcgen::generate_simple_self_signed(names).unwrap();
    let audit_policy = json!({
        "apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"],
        "rules": [{"level": "Metadata", "userGroups": ["system:serviceaccounts"]}],
    });
    for (name, content) in [
        ("server.crt", server.cert.pem()),
        ("server.key", server.signing_key.serialize_pem()),
        (
            "tokens.csv",
            format!("{admin_token},admin,1,system:masters\n"),
        ),
        ("audit-policy.json", audit_policy.to_string()),
    ] {
        fs::write(folder.join(name), content).unwrap();
    }
    server.cert.pem()
}
