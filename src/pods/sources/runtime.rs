//! Asks the container runtime which static pods run. It answers while the API server does not.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use jiff::Timestamp;

use crate::{
    host::{
        Failure, Host,
        cri::{self, Client, lists},
        detached::Detached,
        kubelet::Address,
    },
    model::{
        pod::{PodInput, Trouble},
        sandbox::{ContainerRun, Sandbox},
        text::one_line_of,
    },
    pods::slim::{MAX_WORD, SEEN, SOURCE, static_uid},
};

const TIMEOUT: Duration = Duration::from_secs(5);
/// How many containers that have ended are asked for their reason in one look.
const MAX_ASKED: usize = 16;

pub struct Runtime {
    host: Host,
    /// The config's.
    socket: Option<PathBuf>,
    /// Each is a `namespace/name`.
    pods: Vec<String>,
    thread: Detached,
}

impl Runtime {
    pub fn new(host: Host, socket: Option<PathBuf>, pods: Vec<String>) -> Self {
        Self {
            host,
            socket,
            pods,
            thread: Detached::default(),
        }
    }

    /// The `runtime` check reports a runtime that does not answer.
    pub async fn look(&mut self) -> PodInput {
        let found = tokio::time::timeout(TIMEOUT, self.ask()).await;
        PodInput::Sandboxes(found.ok().flatten())
    }

    async fn ask(&mut self) -> Option<Vec<Sandbox>> {
        let (host, given) = (self.host.clone(), self.socket.clone());
        let locate = move || {
            let of_kubelet = || match &host
                .last_facts()
                .unwrap_or_else(|| host.facts())
                .kubelet
                .runtime_socket
            {
                Address::Known(socket) | Address::Guessed(socket, _) => Some(socket.clone()),
                Address::Unresolved(_) | Address::Off => None,
            };
            host.resolve(given.or_else(of_kubelet)?).ok()
        };
        let socket = self.thread.run(TIMEOUT, locate).await.ok()??;
        let list = async |client: &Client| sandboxes(client, &self.pods).await;
        cri::with_client(&socket, TIMEOUT, &mut self.thread, list)
            .await
            .ok()
    }
}

async fn sandboxes(client: &Client, pods: &[String]) -> Result<Vec<Sandbox>, Failure> {
    let mut listed = lists::sandboxes(client).await?;
    listed.sort_by_key(|it| (it.is_ready(), it.created_at));
    let mut newest = BTreeMap::new();
    for found in listed {
        let Some(name) = &found.metadata else {
            continue;
        };
        let key = format!("{}/{}", name.namespace, name.name);
        // A tenant's pod can have a static pod's name.
        if pods.contains(&key) && found.annotations.get(SOURCE).is_none_or(|it| it != "api") {
            let sandbox = Sandbox {
                key: key.clone(),
                uid: static_uid(&name.uid),
                is_up: found.is_ready(),
                created: time_of(found.created_at),
                seen: found
                    .annotations
                    .get(SEEN)
                    .and_then(|time| time.parse().ok()),
                containers: Vec::new(),
            };
            newest.insert(key, (found.id, sandbox));
        }
    }
    let mut containers = lists::containers(client).await?;
    containers.sort_by_key(|it| (it.metadata.as_ref().map(|name| name.attempt), it.created_at));
    let mut asked = 0;
    for container in containers.into_iter().rev() {
        let owner = newest
            .values_mut()
            .find(|(id, _)| *id == container.pod_sandbox_id);
        let (Some((_, sandbox)), Some(metadata)) = (owner, &container.metadata) else {
            continue;
        };
        let name = one_line_of(&metadata.name, MAX_WORD);
        if sandbox.containers.iter().any(|it| it.name == name) {
            continue;
        }
        asked += usize::from(container.has_exited());
        let end = if container.has_exited() && asked <= MAX_ASKED {
            lists::container_end(client, &container.id).await.ok()
        } else {
            None
        };
        let given = end
            .as_ref()
            .map(|it| &*it.reason)
            .filter(|it| !it.is_empty());
        let reason = match given {
            _ if !container.has_exited() => "ContainerCreating",
            // The kubelet's word for a container that it waits to start once more.
            None | Some("Error") if metadata.attempt > 0 => "CrashLoopBackOff",
            given => given.unwrap_or("Error"),
        };
        sandbox.containers.push(ContainerRun {
            trouble: (!container.is_running()).then(|| Trouble {
                container: name.clone(),
                reason: one_line_of(reason, MAX_WORD),
                exit_code: end.as_ref().map(|it| it.exit_code),
            }),
            name,
            created: time_of(container.created_at),
            has_restarted: metadata.attempt > 0,
        });
    }
    Ok(newest.into_values().map(|(_, sandbox)| sandbox).collect())
}

fn time_of(nanoseconds: i64) -> Timestamp {
    Timestamp::from_nanosecond(nanoseconds.into()).unwrap_or_default()
}
