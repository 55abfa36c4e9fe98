//! The `http` source.

use std::sync::Arc;

use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
    sync::watch,
    task::JoinSet,
};

use super::{Agent, NEVER, SOON, at, timing};
use crate::{
    host::fixture::Fixture,
    model::{finding::Verdict, pod::PodSources},
    pods::{
        fixture::{NOTHING, Tracker, manifest},
        manifest::MAX_BYTES,
    },
};

const BOTH_ADDED: [&str; 2] = ["ADD a-node-a", "ADD b-node-a"];

/// Gives every request the same answer.
struct Server {
    address: String,
    answer: watch::Sender<(u16, Arc<str>)>,
    last_request: watch::Receiver<String>,
    _task: JoinSet<()>,
}

impl Server {
    async fn serving(body: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let (answer, answers) = watch::channel((200, Arc::<str>::from(body)));
        let (requests, last_request) = watch::channel(String::new());
        let mut task = JoinSet::new();
        task.spawn(async move {
            loop {
                let mut stream = BufReader::new(listener.accept().await.unwrap().0);
                let mut request = String::new();
                while stream.read_line(&mut request).await.unwrap_or(0) > "\r\n".len() {}
                requests.send_replace(request);
                let (status, body) = answers.borrow().clone();
                // A redirect's body is where it leads.
                let location = (status / 100 == 3).then(|| format!("location: {body}\r\n"));
                let head = format!(
                    "HTTP/1.1 {status} X\r\n{}content-length: {}\r\n\r\n",
                    location.unwrap_or_default(),
                    body.len()
                );
                // The agent hangs up on a body that is too large.
                let _ = stream.write_all((head + &body).as_bytes()).await;
            }
        });
        Self {
            address,
            answer,
            last_request,
            _task: task,
        }
    }

    fn answer(&self, status: u16, body: &str) {
        self.answer.send_replace((status, body.into()));
    }

    /// Our config for this server, with `user` before the host.
    fn sources(&self, user: &str) -> PodSources {
        let url = format!("http://{user}{}/pods?token=hunter2", self.address);
        PodSources {
            url: Some(url.parse().unwrap()),
            ..at("/pods")
        }
    }
}

fn pod_list(names: &[&str]) -> String {
    let pod = |name: &&str| json!({"metadata": {"name": name}, "spec": {"containers": [{"name": "c", "image": "v1"}]}});
    let items: Vec<Value> = names.iter().map(pod).collect();
    json!({"apiVersion": "v1", "kind": "PodList", "items": items}).to_string()
}

async fn polling(user: &str) -> (Fixture, Server, Agent) {
    let (node, server) = (
        Fixture::with(&[]),
        Server::serving(&pod_list(&["a", "b"])).await,
    );
    let mut agent = Agent::start(&node, &server.sources(user), timing(SOON, NEVER)).await;
    agent.expect(&BOTH_ADDED).await;
    (node, server, agent)
}

fn error(tracker: &Tracker) -> Option<String> {
    tracker.pods.stats().remove(1).error
}

#[tokio::test]
async fn an_error_status_or_a_list_with_one_invalid_item_changes_no_pod() {
    let (_node, server, mut agent) = polling("").await;
    server.answer(500, "");
    agent.until(|tracker| error(tracker).is_some()).await;
    assert_eq!(agent.tracker.raised(), NOTHING);
    server.answer(200, &pod_list(&["a", ""]));
    agent
        .until(|tracker| tracker.raised() == ["ManifestRefused /url"])
        .await;
    server.answer(200, &pod_list(&["a", "b"]));
    agent.until(|tracker| error(tracker).is_none()).await;
    assert_eq!(agent.tracker.raised(), NOTHING);
    agent.expect(&NOTHING).await;
}

#[tokio::test]
async fn an_empty_body_removes_every_pod_and_the_old_body_brings_them_back() {
    let (_node, server, mut agent) = polling("").await;
    server.answer(200, "");
    agent.step().await;
    agent.operations.sort();
    agent.expect(&["REMOVE a-node-a", "REMOVE b-node-a"]).await;
    server.answer(200, &pod_list(&["a", "b"]));
    agent.expect(&BOTH_ADDED).await;
}

#[tokio::test]
async fn a_body_of_ten_mebibytes_changes_no_pod() {
    let (_node, server, mut agent) = polling("").await;
    server.answer(200, &" ".repeat(usize::try_from(MAX_BYTES).unwrap() + 1));
    agent.until(|tracker| error(tracker).is_some()).await;
    assert!(
        error(&agent.tracker)
            .unwrap()
            .contains("smaller than 10 MiB")
    );
    assert_eq!(agent.tracker.raised(), ["ManifestRefused /url"]);
    agent.expect(&NOTHING).await;
}

#[tokio::test]
async fn credentials_reach_the_server_and_no_message() {
    let (_node, server, mut agent) = polling("kubelet:hunter2%21@").await;
    let request = server.last_request.borrow().clone();
    assert!(
        request.contains("authorization: Basic a3ViZWxldDpodW50ZXIyIQ==\r\n"),
        "{request}"
    );
    server.answer(403, "");
    agent.until(|tracker| error(tracker).is_some()).await;
    let expected = format!(
        "cannot fetch manifests from {}: status 403 Forbidden",
        server.address
    );
    assert_eq!(error(&agent.tracker), Some(expected));
}

#[tokio::test]
async fn a_url_that_never_answered_well_is_not_ready() {
    let (node, server) = (Fixture::with(&[]), Server::serving("").await);
    server.answer(503, "");
    let mut agent = Agent::start(&node, &server.sources(""), timing(SOON, NEVER)).await;
    agent.until(|tracker| error(tracker).is_some()).await;
    let stats = &agent.tracker.pods.stats()[1];
    assert_eq!((stats.source, stats.ready), ("http", false));
    assert_eq!(
        agent.tracker.verdict("ManifestRefused"),
        Some(Verdict::Unknown)
    );
    server.answer(200, "");
    agent
        .until(|tracker| tracker.verdict("ManifestRefused") == Some(Verdict::Ok))
        .await;
}

#[tokio::test]
async fn a_redirect_is_followed_and_a_loop_is_an_error() {
    let (_node, server, mut agent) = polling("").await;
    let moved = Server::serving(&pod_list(&["a", "B_"])).await;
    server.answer(302, &format!("http://{}/moved", moved.address));
    agent
        .until(|tracker| tracker.verdict("ManifestRefused") == Some(Verdict::Raised))
        .await;
    moved.answer(307, "again");
    agent
        .until(|tracker| error(tracker).is_some_and(|error| error.contains("redirects")))
        .await;
}

#[tokio::test]
async fn a_restart_gives_no_operations() {
    let (node, server, mut agent) = polling("").await;
    agent
        .restart(&node, &server.sources(""), timing(SOON, NEVER), Some(35))
        .await;
    agent.step().await;
    agent.expect(&NOTHING).await;
}

#[tokio::test]
async fn the_kubelet_s_url_and_headers_are_followed_while_its_config_names_them() {
    let (node, server) = (
        Fixture::with(&[]),
        Server::serving(&manifest("a", "v1")).await,
    );
    let mut agent = Agent::start(&node, &at("/pods"), timing(SOON, NEVER)).await;
    let config = format!(
        "staticPodURL: http://{}/pods\nstaticPodURLHeader:\n  X-Token: [one, two]\n",
        server.address
    );
    node.write("/next", config);
    std::fs::rename(
        node.path("/next"),
        node.path("/var/lib/kubelet/config.yaml"),
    )
    .unwrap();
    agent.expect(&["ADD a-node-a"]).await;
    assert_eq!(agent.tracker.rows()[0]["source"], "http");
    assert!(
        server
            .last_request
            .borrow()
            .contains("x-token: one\r\nx-token: two\r\n")
    );
    node.write("/var/lib/kubelet/config.yaml", "{}");
    agent.expect(&["REMOVE a-node-a"]).await;
}
