//! An admission webhook that the real API server calls for one agent's writes.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::{Cluster, Node, Value, cluster::NODE_NAME_EXTRA, json, wait_until};

const WEBHOOKS: &str = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";

pub struct Webhook {
    shared: Arc<Mutex<Shared>>,
    cluster: Arc<Cluster>,
    path: String,
}

#[derive(Clone, Default)]
struct Shared {
    delay: Duration,
    refusal: Option<Value>,
    calls: usize,
}

/// A server's TLS for loopback, and its certificate.
pub(super) fn tls_identity() -> (Arc<ServerConfig>, String) {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = identity.signing_key.serialize_der().try_into().unwrap();
    #[expect(deprecated, reason = "the agent links this provider and no other")]
    let provider = rustls::crypto::ring::default_provider();
    let tls = ServerConfig::builder_with_provider(provider.into());
    let tls = (tls.with_safe_default_protocol_versions().unwrap()).with_no_client_auth();
    let tls = tls.with_single_cert(vec![identity.cert.der().clone()], key);
    (tls.unwrap().into(), identity.cert.pem())
}

impl Webhook {
    /// It allows all at once, until it is told otherwise. `resources` are of the core group.
    pub fn on(node: &Node, resources: &[&str]) -> Self {
        let (listener, (tls, pem)) = (TcpListener::bind("127.0.0.1:0").unwrap(), tls_identity());
        let is_the_agent = format!(
            "request.userInfo.?extra[?'{NODE_NAME_EXTRA}'].orValue([]) == ['{}']",
            node.name
        );
        let rule = |operation, resources: &[&str]| json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": [operation], "resources": resources});
        let webhook = json!({
            "name": "webhook.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None", "timeoutSeconds": 30,
            "clientConfig": {
                "url": format!("https://{}", listener.local_addr().unwrap()),
                "caBundle": BASE64_STANDARD.encode(pem),
            },
            "rules": [rule("*", resources), rule("UPDATE", &["nodes"])],
            "matchConditions": [{"name": "agent", "expression": is_the_agent}],
        });
        let object = json!({"metadata": {"name": node.name}, "webhooks": [webhook]});
        node.cluster.api.create(WEBHOOKS, &object);
        let hook = Self {
            shared: Arc::default(),
            cluster: node.cluster.clone(),
            path: format!("{WEBHOOKS}/{}", node.name),
        };
        let (shared, slowed) = (hook.shared.clone(), resources[0].to_owned());
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let stream = StreamOwned::new(ServerConnection::new(tls.clone()).unwrap(), stream);
                let (shared, slowed) = (shared.clone(), slowed.clone());
                thread::spawn(move || answer(stream, &shared, &slowed));
            }
        });
        let as_agent = node.cluster.api.with_token(&node.agent_token());
        wait_until("the API server to call the webhook", || {
            as_agent.request(
                super::MERGE_PATCH,
                &format!("{}?dryRun=All", node.path()),
                &json!({}),
            );
            hook.calls() > 0
        });
        hook
    }

    pub fn delay(&self, delay: Duration) {
        self.shared.lock().unwrap().delay = delay;
    }

    /// Refuses with this `status`, or allows again.
    pub fn refuse(&self, status: Option<Value>) {
        self.shared.lock().unwrap().refusal = status;
    }

    pub fn calls(&self) -> usize {
        self.shared.lock().unwrap().calls
    }
}

impl Drop for Webhook {
    fn drop(&mut self) {
        self.cluster.api.request("DELETE", &self.path, &Value::Null);
    }
}

/// Any other resource is allowed at once. Nodes are always sent, to show when the webhook is in force.
fn answer(
    stream: StreamOwned<ServerConnection, TcpStream>,
    shared: &Mutex<Shared>,
    resource: &str,
) -> io::Result<()> {
    let mut reader = BufReader::new(stream);
    let head = (&mut reader).lines().map_while(Result::ok);
    let length = (head.take_while(|line| !line.is_empty()))
        .filter_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok());
    let mut body = vec![0; length.last().unwrap_or(0)];
    reader.read_exact(&mut body)?;
    let mut review: Value = serde_json::from_slice(&body)?;
    let request = review["request"].take();
    shared.lock().unwrap().calls += 1;
    let is_concerned = request["resource"]["resource"] == resource;
    let orders = is_concerned.then(|| shared.lock().unwrap().clone());
    let Shared { delay, refusal, .. } = orders.unwrap_or_default();
    thread::sleep(delay);
    review["response"] =
        json!({"uid": request["uid"], "allowed": refusal.is_none(), "status": refusal});
    let (body, mut stream) = (review.to_string(), reader.into_inner());
    write!(
        stream,
        "HTTP/1.1 200 OK\r\ncontent-type: application/json\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    )?;
    stream.flush()
}
