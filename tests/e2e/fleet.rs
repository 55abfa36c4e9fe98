//! How `status` and `cleanup` reach a cluster and read its Nodes.

use std::{
    fs,
    io::{self, Read, Write},
    net::{TcpListener, TcpStream},
    path::Path,
    process::Command,
    thread,
};

use crate::support::{
    Agent, Cluster, Node, Outcome, Port, Value, json, nodevigil, program, repo, run, temp_dir,
    text, wait_for,
};

fn status(kubeconfig: &Path, args: &[&str]) -> Command {
    let mut command = nodevigil();
    command
        .env("KUBECONFIG", kubeconfig)
        .args(["status", "-o", "json"])
        .args(args);
    command
}

/// `status` for a new Node, with the administrator's kubeconfig as `edit` leaves it.
fn status_with(variables: &[(&str, &str)], edit: impl FnOnce(&mut Value)) -> Outcome {
    let (node, folder) = (Node::new(), temp_dir());
    let mut kubeconfig =
        serde_json::from_slice(&fs::read(node.cluster.kubeconfig()).unwrap()).unwrap();
    edit(&mut kubeconfig);
    let path = folder.path().join("kubeconfig");
    fs::write(&path, kubeconfig.to_string()).unwrap();
    run(
        status(&path, &["--node", &node.name]).envs(variables.iter().copied()),
        "",
    )
}

#[test]
fn a_cluster_of_more_than_one_page_is_listed_whole_and_in_pages() {
    let cluster = Cluster::private();
    for _ in 0..501 {
        Node::in_cluster(&cluster);
    }
    let node = Node::in_cluster(&cluster);
    node.patch_status(&json!({"conditions": [{"type": "Leased", "status": "True", "lastHeartbeatTime": "9999-12-31T23:59:59Z"}]}));
    // Only a service account's requests are in the audit log.
    let folder = temp_dir();
    let kubeconfig = cluster.write_kubeconfig(folder.path(), &node.agent_token());
    let listed = run(&mut status(&kubeconfig, &["--all-nodes"]), "").success();
    assert_eq!(listed.lines().count(), 502);
    let pages = wait_for("both requests", || {
        Some(node.agent_requests()).filter(|all| all.len() == 2)
    });
    assert!(
        pages
            .iter()
            .all(|page| text(&page["requestURI"]).contains("limit=500"))
    );
}

#[test]
fn an_agent_is_silent_only_by_its_own_heartbeat_period() {
    let node = Node::new();
    let mut agent = Agent::new(&node, "")
        .arg("--k8s-exporter-heartbeat-period=30m")
        .started();
    node.wait_for_condition("KernelDeadlock", "False");
    assert!(agent.stop().success());
    for (minutes, verdict) in [(29, "alive"), (180, "silent")] {
        let mut conditions = node.read()["status"]["conditions"].take();
        for condition in conditions.as_array_mut().unwrap() {
            condition["lastHeartbeatTime"] =
                json!(jiff::Timestamp::now() - jiff::SignedDuration::from_mins(minutes));
        }
        node.patch_status(&json!({"conditions": conditions}));
        let row = run(
            &mut status(&node.cluster.kubeconfig(), &["--node", &node.name]),
            "",
        )
        .success();
        assert_eq!(
            serde_json::from_str::<Value>(&row).unwrap()["agent"],
            verdict
        );
    }
}

#[test]
fn a_server_on_loopback_is_reached_without_the_proxy() {
    let dead = Port::reserve();
    let proxy = format!("127.0.0.1:{}", dead.number);
    status_with(
        &[("HTTPS_PROXY", &proxy), ("NO_PROXY", "example.com,")],
        |_| {},
    )
    .success();
}

#[test]
fn a_socks5_proxy_in_the_kubeconfig_is_used() {
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("socks5://{}", proxy.local_addr().unwrap());
    let server = Cluster::shared().api.url.replace("https://", "");
    let named = format!("https://{}", server.replace("127.0.0.1", "api.test"));
    thread::spawn(move || {
        for mut client in proxy.incoming().flatten() {
            for answer in [&[5, 0][..], &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]] {
                assert!(client.read(&mut [0; 300]).unwrap() > 0);
                client.write_all(answer).unwrap();
            }
            let upstream = TcpStream::connect(&server).unwrap();
            for ends in [[&client, &upstream], [&upstream, &client]] {
                let [mut from, mut to] = ends.map(|end| end.try_clone().unwrap());
                thread::spawn(move || io::copy(&mut from, &mut to));
            }
        }
    });
    let outcome = status_with(&[], |kubeconfig| {
        let cluster = &mut kubeconfig["clusters"][0]["cluster"];
        (cluster["server"], cluster["proxy-url"]) = (named.into(), url.into());
    });
    outcome.success();
}

#[test]
fn a_client_certificate_that_cannot_work_is_explained_in_one_line() {
    let folder = temp_dir();
    let (certificate, key) = (
        repo("tests/data/x509-version-1.crt"),
        folder.path().join("key"),
    );
    for (curve, cause) in [("prime256v1", "X.509 version 1"), ("secp521r1", "P-521")] {
        let mut openssl = program("openssl");
        openssl.args(["ecparam", "-genkey", "-noout", "-name", curve]);
        fs::write(&key, run(&mut openssl, "").success()).unwrap();
        let outcome = status_with(&[], |kubeconfig| {
            kubeconfig["users"][0]["user"] =
                json!({"client-certificate": certificate, "client-key": key});
        });
        assert!(
            outcome.stderr.contains(cause) && outcome.stderr.lines().count() == 1,
            "{outcome:?}"
        );
    }
}

#[test]
fn a_rules_condition_that_is_named_like_a_gates_is_a_sickness() {
    for kind in ["GatewayClosed", "GateValveClosed"] {
        let node = Node::new();
        node.annotate("nodevigil.io/conditions", kind);
        node.patch_status(&json!({"conditions": [
            {"type": kind, "status": "True", "reason": "Stuck", "lastHeartbeatTime": jiff::Timestamp::now()},
        ]}));
        let mut status = nodevigil();
        status.env("KUBECONFIG", node.cluster.kubeconfig());
        let table = run(status.args(["status", "--node", &node.name]), "").success();
        assert!(table.contains("1 sick, 0 with a closed gate"), "{table}");
    }
}
