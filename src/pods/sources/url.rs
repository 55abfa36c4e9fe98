//! The `http` source: polls the manifest URL.

use std::time::Duration;

use http::{
    HeaderMap, HeaderValue, StatusCode, Uri,
    header::{AUTHORIZATION, COOKIE, HOST, LOCATION, WWW_AUTHENTICATE},
};
use xxhash_rust::xxh3::xxh3_64;

use super::{Timing, judge::Judge};
use crate::{
    host::{self, Host, detached::Detached, http::basic_authentication},
    model::{
        input::{Input, Inputs},
        pod::{Fetch, PodInput},
        text::one_line,
        time::no_answer_within,
    },
    pods::manifest::MAX_BYTES,
};

const TIMEOUT: Duration = Duration::from_secs(10);
/// Go's client gives up at the tenth redirect.
const MAX_REQUESTS: usize = 10;
const REDIRECTS: [u16; 5] = [301, 302, 303, 307, 308];

/// It has no `Debug`, since any part of it but the host can be a secret.
#[derive(Clone, PartialEq)]
pub struct Endpoint {
    url: Uri,
    headers: HeaderMap,
}

impl Endpoint {
    /// A user and password in the URL become basic authentication, as with the kubelet.
    pub fn new(url: &str, mut headers: HeaderMap) -> Result<Self, String> {
        let invalid = |_| "the manifest URL is not valid".to_owned();
        let mut parsed: Uri = url.parse().map_err(invalid)?;
        if let Some((user, _)) = (parsed.authority()).and_then(|at| at.as_str().rsplit_once('@')) {
            if let Some(value) = basic_authentication(user) {
                headers.entry(AUTHORIZATION).or_insert(value);
            }
            let bare = url.replacen(&format!("{user}@"), "", 1);
            parsed = bare.parse().map_err(invalid)?;
        }
        Ok(Self {
            url: parsed,
            headers,
        })
    }

    async fn get(&self, host: &Host) -> Result<bytes::Bytes, String> {
        let late = |_| no_answer_within(TIMEOUT);
        let body = tokio::time::timeout(TIMEOUT, self.get_through_redirects(host)).await;
        body.map_err(late).flatten().map_err(|cause| {
            let host = self.url.authority().map_or("", |host| host.as_str());
            format!("cannot fetch manifests from {host}: {cause}")
        })
    }

    async fn get_through_redirects(&self, host: &Host) -> Result<bytes::Bytes, String> {
        // One byte more, by which a body that is too large is refused.
        let limit = usize::try_from(MAX_BYTES + 1).unwrap_or(usize::MAX);
        let mut at = self.clone();
        for _ in 0..MAX_REQUESTS {
            let reply = host::http::get(host, &at.url, &at.headers, TIMEOUT, limit).await;
            let reply = reply.map_err(|failure| failure.to_string())?;
            let status = reply.status();
            match reply.headers().get(LOCATION) {
                _ if status == StatusCode::OK => return Ok(reply.into_body()),
                Some(location) if REDIRECTS.contains(&status.as_u16()) => {
                    at = (at.redirected(location, self))
                        .ok_or("a redirect leads to no valid URL")?;
                }
                _ => return Err(format!("status {status}")),
            }
        }
        Err(format!("stopped after {MAX_REQUESTS} redirects"))
    }

    /// As with Go's client, credentials follow only to the first URL's host and its subdomains.
    fn redirected(mut self, location: &HeaderValue, first: &Self) -> Option<Self> {
        let next = url::Url::parse(&self.url.to_string()).ok()?;
        let next = next.join(location.to_str().ok()?).ok()?;
        let (host, home) = (next.host_str()?, first.url.host()?.to_lowercase());
        if host != home && !host.ends_with(&format!(".{home}")) {
            for name in [AUTHORIZATION, COOKIE, WWW_AUTHENTICATE, HOST] {
                self.headers.remove(name);
            }
        }
        Self::new(next.as_str(), self.headers).ok()
    }
}

/// One request, for a command that looks once.
pub async fn fetch_once(host: &Host, endpoint: Result<Endpoint, String>, judge: &Judge) -> Fetch {
    let fetched = async {
        let endpoint = endpoint?;
        Ok(judge.body(&endpoint.url.to_string(), endpoint.get(host).await?))
    };
    fetched.await.unwrap_or_else(Fetch::Failed)
}

/// Sends each answer that differs from the last, until it is dropped or nobody listens.
pub async fn follow(
    host: Host,
    endpoint: Result<Endpoint, String>,
    judge: Judge,
    timing: Timing,
    inputs: Inputs,
) {
    let send = |fetch| inputs.send(Input::Pods(PodInput::Fetched(fetch)));
    let endpoint = match endpoint {
        Ok(endpoint) => endpoint,
        Err(cause) => {
            tracing::warn!("{cause}");
            let _ = send(Fetch::Failed(cause)).await;
            return;
        }
    };
    let mut judging = Detached::default();
    let mut last = None;
    loop {
        let answer = endpoint.get(&host).await;
        let digest = Some(answer.as_deref().map(xxh3_64).map_err(String::clone));
        if digest == last {
            drop(answer);
        } else {
            last = digest;
            let fetch = match answer {
                Ok(body) => {
                    // A large body takes long enough to hold up everything else.
                    let (judge, url) = (judge.clone(), endpoint.url.to_string());
                    let judged = judging.run(TIMEOUT, move || judge.body(&url, body)).await;
                    judged.unwrap_or_else(|error| {
                        last = None;
                        let cause = format!("cannot judge the manifest URL's answer: {error}");
                        Fetch::Failed(cause)
                    })
                }
                Err(cause) => Fetch::Failed(cause),
            };
            let mut warnings = Vec::new();
            match &fetch {
                Fetch::Pods(pods) => {
                    warnings.extend(pods.iter().flat_map(|it| it.warnings()).cloned());
                }
                Fetch::PastLimit(_) => {}
                Fetch::Refused(_) => tokio::time::sleep(timing.doubt()).await,
                Fetch::Failed(cause) => tracing::warn!(source = "http", "{}", one_line(cause)),
            }
            if send(fetch).await.is_err() {
                return;
            }
            tokio::time::sleep(timing.doubt()).await;
            for warning in warnings {
                tracing::warn!("manifest URL: {}", one_line(&warning));
            }
        }
        tokio::time::sleep(timing.period).await;
    }
}
