//! Reaches the loopback port of a node's agent through `pods/portforward`, on the caller's rights.

use bytes::Bytes;
use http::{Request, Response, header};
use http_body_util::Empty;
use hyper::{body::Incoming, client::conn::http1};
use hyper_util::rt::TokioIo;
use serde::Deserialize;

use super::{Api, Failure, pages::list_in_pages};
use crate::{host::http::root_cause, model::names};

const NAME: &str = "nodevigil";

/// An agent's pod, and its status port if its flags name one.
#[derive(Clone, Debug)]
pub struct AgentPod {
    pub namespace: String,
    pub name: String,
    pub phase: String,
    pub port: Option<u16>,
    is_shadow: bool,
    is_ending: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Pod {
    metadata: Metadata,
    spec: Spec,
    status: PodStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    namespace: String,
    name: String,
    labels: std::collections::BTreeMap<String, String>,
    deletion_timestamp: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    containers: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Container {
    name: String,
    image: String,
    command: Vec<String>,
    args: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodStatus {
    phase: String,
}

fn decode_agent(json: &str) -> Option<AgentPod> {
    let Pod {
        metadata,
        spec,
        status,
    } = serde_json::from_str(json).ok()?;
    let is_named = metadata.name.starts_with(NAME)
        || (metadata.labels.get("app.kubernetes.io/name")).is_some_and(|it| it == NAME);
    let mut containers = spec.containers.iter();
    let container = (containers
        .clone()
        .find(|it| it.name == NAME || it.image.contains(NAME)))
    .or(containers.next().filter(|_| is_named))?;
    let words = [&*container.command, &container.args].concat().join("=");
    let after_flag = words
        .rsplit_once("--port=")
        .and_then(|(_, rest)| rest.split('=').next());
    let stands_in = words.contains("-monitor") || words.contains("node-problem-detector");
    Some(AgentPod {
        namespace: metadata.namespace,
        name: metadata.name,
        phase: status.phase,
        port: (after_flag.and_then(|it| it.parse().ok())).or(stands_in.then_some(20256)),
        is_shadow: words.contains("--shadow"),
        is_ending: metadata.deletion_timestamp.is_some(),
    })
}

pub async fn find_agent(
    api: &Api,
    namespace: &str,
    node: &str,
) -> Result<Option<AgentPod>, Failure> {
    if !names::is_dns_label(namespace) || !names::is_dns_subdomain(node) {
        return Ok(None);
    }
    let path = format!("/api/v1/namespaces/{namespace}/pods?fieldSelector=spec.nodeName%3D{node}&");
    let pods = list_in_pages(api, &path, decode_agent)
        .await?
        .into_iter()
        .flatten();
    Ok(pods.min_by_key(|pod| (pod.phase != "Running", pod.is_shadow, pod.is_ending)))
}

/// The body is read as it comes.
pub async fn get(
    api: &Api,
    pod: &AgentPod,
    port: u16,
    route: &str,
) -> Result<Response<Incoming>, Failure> {
    let failure = |error: &dyn std::error::Error| Failure::new(0, root_cause(error));
    let client = (api.server().upgrading_client()).map_err(|error| failure(&*error))?;
    let pods = kube::Api::<k8s_openapi::api::core::v1::Pod>::namespaced(client, &pod.namespace);
    let mut forward =
        (pods.portforward(&pod.name, &[port]).await).map_err(|error| match error {
            kube::Error::Api(status) => Failure::new(status.code, &status.message),
            other => failure(&other),
        })?;
    let (Some(stream), Some(refusal)) = (forward.take_stream(port), forward.take_error(port))
    else {
        return Err(Failure::new(0, "the tunnel has no stream"));
    };
    let request = Request::get(route).header(header::HOST, "localhost");
    let request = request
        .body(Empty::<Bytes>::new())
        .map_err(|error| failure(&error))?;
    let ask = async {
        let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        sender.send_request(request).await
    };
    // The runtime tells on a channel of its own that nothing listens.
    tokio::select! {
        biased;
        Some(cause) = refusal => Err(Failure::new(0, cause)),
        answer = ask => answer.map_err(|error| failure(&error)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_agents_pod_is_told_from_others_and_its_flags_give_the_port() {
        let port = |container| {
            let pod = json!({"metadata": {"name": "p"}, "spec": {"containers": [{"name": "mesh"}, container]}});
            decode_agent(&pod.to_string()).map(|pod| pod.port)
        };
        let with = |args: &[&str]| port(json!({"name": "nodevigil", "args": args}));
        assert_eq!(with(&["--prometheus-port=9", "--port=7"]), Some(Some(7)));
        assert_eq!(with(&["--port", "7", "--shadow"]), Some(Some(7)));
        assert_eq!(with(&["--prometheus-port=9"]), Some(None));
        assert_eq!(with(&["--config.system-log-monitor=/a"]), Some(Some(20256)));
        assert_eq!(port(json!({"name": "web", "image": "nginx"})), None);
    }
}
