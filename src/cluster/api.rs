//! One request to the API server: its deadline, its count and how it failed.

use std::{
    collections::BTreeMap,
    fmt, io,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use http::{Method, Request, header};
use http_body_util::{BodyExt, Limited};
use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use kube::{Config, client::Body};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::time::timeout;

use super::server::Server;
use crate::{
    host::{self, http::root_cause},
    model::{text::one_line, time::no_answer_within},
};

/// An admission webhook may take 30 s, and the server itself gives a write up after 34 s.
pub const DEADLINE: Duration = Duration::from_secs(40);
/// etcd stores 1.5 MiB of one object, and JSON can spell a byte as six.
pub const MAX_OBJECT: usize = 10 << 20;

const JSON: &str = "application/json";

#[derive(Clone)]
pub struct Api {
    shared: Arc<Shared>,
    timeout: Duration,
}

struct Shared {
    /// When the one in use does not answer, the next is tried.
    servers: Vec<Server>,
    in_use: AtomicUsize,
    requests: Mutex<BTreeMap<(&'static str, u16), u64>>,
    /// The `Date` of the last answer that had one.
    date: Mutex<Option<(Timestamp, Duration)>>,
}

#[derive(Debug)]
pub struct Call {
    verb: &'static str,
    method: Method,
    path: String,
    body: Option<(&'static str, String)>,
    accept: &'static str,
}

impl Call {
    /// `verb` is `get`, `list` or `watch`.
    pub fn read(verb: &'static str, path: String) -> Self {
        Self {
            verb,
            method: Method::GET,
            path,
            body: None,
            accept: JSON,
        }
    }

    /// Asks for the objects' metadata alone, in a list or a watch.
    pub fn metadata_only(mut self) -> Self {
        self.accept = match self.verb {
            "list" => "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1",
            _ => "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1",
        };
        self
    }

    pub fn create(path: String, object: &Value) -> Self {
        Self {
            method: Method::POST,
            body: Some((JSON, object.to_string())),
            ..Self::read("create", path)
        }
    }

    pub fn update(path: String, object: &Value) -> Self {
        Self {
            verb: "update",
            method: Method::PUT,
            ..Self::create(path, object)
        }
    }

    pub fn delete(path: String) -> Self {
        Self {
            method: Method::DELETE,
            ..Self::read("delete", path)
        }
    }

    /// A list is a JSON patch, and an object a strategic merge patch.
    pub fn patch(path: String, patch: &Value) -> Self {
        let kind = if patch.is_array() {
            "application/json-patch+json"
        } else {
            "application/strategic-merge-patch+json"
        };
        Self {
            method: Method::PATCH,
            body: Some((kind, patch.to_string())),
            ..Self::read("patch", path)
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// The HTTP status, or 0 if none came.
    pub code: u16,
    pub message: String,
    pub retry_after: Option<Duration>,
}

impl Failure {
    pub fn new(code: u16, message: impl fmt::Display) -> Self {
        Self {
            code,
            message: one_line(&message.to_string()),
            retry_after: None,
        }
    }

    /// Whether the same request is likely to fail until a person acts.
    pub fn is_refusal(&self) -> bool {
        self.is_by_webhook()
            || (matches!(self.code, 400..500) && !matches!(self.code, 408 | 409 | 410 | 429))
    }

    /// A webhook picks its denial's code, so only the server's wording tells. One that cannot be
    /// called refuses too, by its `failurePolicy`.
    pub fn is_by_webhook(&self) -> bool {
        ["admission webhook \"", "failed calling webhook \""]
            .iter()
            .any(|words| self.message.contains(words))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.message)?;
        if self.code == 0 {
            Ok(())
        } else {
            write!(formatter, " (HTTP {})", self.code)
        }
    }
}

impl std::error::Error for Failure {}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::new(0, root_cause(&error))
    }
}

/// The message gives the place and not the text, which can be a pod's secret.
impl From<serde_json::Error> for Failure {
    fn from(error: serde_json::Error) -> Self {
        let column = error.column();
        match error.io_error_kind() {
            Some(_) => io::Error::from(error).into(),
            None => Self::new(
                0,
                format_args!("the answer is not the expected JSON, at column {column}"),
            ),
        }
    }
}

/// The body of an error.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Status {
    pub code: u16,
    pub message: String,
}

impl Api {
    pub(super) fn new(configs: Vec<Config>) -> anyhow::Result<Self> {
        let servers = configs
            .into_iter()
            .map(Server::new)
            .collect::<Result<_, _>>()?;
        let (in_use, requests, date) = Default::default();
        let shared = Arc::new(Shared {
            servers,
            in_use,
            requests,
            date,
        });
        Ok(Self {
            shared,
            timeout: DEADLINE,
        })
    }

    pub fn with_timeout(&self, timeout: Duration) -> Self {
        let shared = self.shared.clone();
        Self { shared, timeout }
    }

    pub(super) fn server(&self) -> &Server {
        &self.shared.servers[self.shared.in_use.load(Relaxed)]
    }

    /// The API server's clock at its last answer, cut to whole seconds, and the uptime of that answer.
    pub fn date(&self) -> Option<(Timestamp, Duration)> {
        *crate::host::lock(&self.shared.date)
    }

    pub async fn call(&self, call: Call) -> Result<Bytes, Failure> {
        let body = self.open(call).await?;
        let whole = self
            .within_deadline(Limited::new(body, MAX_OBJECT).collect())
            .await?;
        Ok(whole
            .map_err(|error| Failure::new(0, root_cause(&*error)))?
            .to_bytes())
    }

    pub async fn fetch<T: DeserializeOwned>(&self, call: Call) -> Result<T, Failure> {
        Ok(serde_json::from_slice(&self.call(call).await?)?)
    }

    /// Returns the body of a successful answer, unread.
    pub async fn open(&self, call: Call) -> Result<Body, Failure> {
        let Call {
            verb,
            method,
            path,
            body,
            accept,
        } = call;
        let (kind, body) = body.unwrap_or((JSON, String::new()));
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(header::CONTENT_TYPE, kind)
            .header(header::ACCEPT, accept)
            .header(
                header::USER_AGENT,
                concat!("nodevigil/", env!("CARGO_PKG_VERSION")),
            )
            .body(Body::from(body.into_bytes()))
            .map_err(|error| Failure::new(400, error))?;
        let at = self.shared.in_use.load(Relaxed);
        let server = &self.shared.servers[at];
        let sent = self.within_deadline(server.client().send(request)).await;
        let response =
            sent.and_then(|sent| sent.map_err(|error| Failure::new(0, root_cause(&error))));
        let code = response
            .as_ref()
            .map_or(0, |response| response.status().as_u16());
        *host::lock(&self.shared.requests)
            .entry((verb, code))
            .or_default() += 1;
        let response = response.map_err(|failure| {
            let _ = self.shared.in_use.compare_exchange(
                at,
                (at + 1) % self.shared.servers.len(),
                Relaxed,
                Relaxed,
            );
            Failure::new(0, format_args!("{}: {failure}", server.config.cluster_url))
        })?;
        if let Some(date) = response.headers().get(header::DATE) {
            let date = DateTimeParser::new().parse_timestamp(date.as_bytes()).ok();
            *crate::host::lock(&self.shared.date) = date.map(|date| (date, crate::host::uptime()));
        }
        if response.status().is_success() {
            return Ok(response.into_body());
        }
        if code == 401 {
            server.read_credentials_again();
        }
        let (head, body) = response.into_parts();
        let body = self
            .within_deadline(Limited::new(body, 64 << 10).collect())
            .await?;
        let status = body
            .ok()
            .and_then(|body| serde_json::from_slice::<Status>(&body.to_bytes()).ok());
        let message = status.map_or_else(
            || {
                head.status
                    .canonical_reason()
                    .unwrap_or_default()
                    .to_owned()
            },
            |it| it.message,
        );
        let seconds = head
            .headers
            .get(header::RETRY_AFTER)
            .and_then(|value| value.to_str().ok()?.parse().ok());
        Err(Failure {
            retry_after: seconds.map(Duration::from_secs),
            ..Failure::new(code, message)
        })
    }

    pub async fn within_deadline<T>(&self, work: impl Future<Output = T>) -> Result<T, Failure> {
        timeout(self.timeout, work)
            .await
            .map_err(|_| Failure::new(0, no_answer_within(self.timeout)))
    }

    /// By verb and HTTP status, with 0 for no answer.
    pub fn requests(&self) -> BTreeMap<(&'static str, u16), u64> {
        host::lock(&self.shared.requests).clone()
    }
}
