//! One HTTP request with no body, for health endpoints, metadata services and the manifest URL.

use std::{error::Error, io, iter, sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http::{
    HeaderMap, HeaderValue, Method, Request, Response, Uri, header::CONTENT_LENGTH, uri::Scheme,
};
use http_body_util::{BodyExt, Empty};
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use nix::libc::{EACCES, EADDRNOTAVAIL, EMFILE, ENFILE, ENOBUFS, ENOMEM, EPERM};
use percent_encoding::percent_decode_str;
use rustls::{
    RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};

use super::{Failure, Host, detached::Detached};
use crate::model::time::no_answer_within;

/// Where distributions keep their bundle of certificate authorities.
const BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
/// These say that the agent could not ask, and nothing of the other end.
const OWN_ERRORS: [i32; 7] = [
    EMFILE,
    ENFILE,
    ENOMEM,
    ENOBUFS,
    EADDRNOTAVAIL,
    EACCES,
    EPERM,
];

/// The certificate authorities of the node and of the agent's image. They are loaded once.
#[derive(Debug, Default)]
pub struct Authorities {
    loaded: Option<Arc<RootCertStore>>,
    loading: Detached,
}

/// Fetches `url` on a new connection. The body is cut after `max_body` bytes, and the rest is not awaited.
pub async fn get(
    host: &Host,
    url: &Uri,
    headers: &HeaderMap,
    timeout: Duration,
    max_body: usize,
) -> Result<Response<Bytes>, Failure> {
    send(host, Method::GET, url, headers, timeout, max_body).await
}

/// As [`get`], with any method.
pub async fn send(
    host: &Host,
    method: Method,
    url: &Uri,
    headers: &HeaderMap,
    timeout: Duration,
    max_body: usize,
) -> Result<Response<Bytes>, Failure> {
    let roots = if url.scheme() == Some(&Scheme::HTTPS) {
        authorities(host, timeout)
            .await
            .map_err(Failure::CannotAsk)?
    } else {
        Arc::new(RootCertStore::empty())
    };
    tokio::time::timeout(timeout, fetch(method, url, headers, roots, max_body))
        .await
        .map_err(|_| Failure::Unhealthy(no_answer_within(timeout)))?
        .map_err(|error| classify(&*error))
}

async fn authorities(host: &Host, timeout: Duration) -> Result<Arc<RootCertStore>, String> {
    let mut cached = host.cache.authorities.lock().await;
    if let Some(roots) = &cached.loaded {
        return Ok(roots.clone());
    }
    let host = host.clone();
    let load = move || {
        let mut roots = RootCertStore::empty();
        let bundle = (BUNDLES.iter())
            .find_map(|path| super::read_bytes(&host.resolve(path).ok()?, 8 << 20).ok());
        roots.add_parsable_certificates(
            CertificateDer::pem_slice_iter(&bundle.unwrap_or_default()).flatten(),
        );
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        roots
    };
    let roots = (cached.loading.run(timeout, load).await)
        .map_err(|error| format!("cannot read the certificate authorities: {error}"))?;
    if roots.is_empty() {
        return Err(format!(
            "the node has no certificate authorities, such as {}",
            BUNDLES[0]
        ));
    }
    Ok(cached.loaded.insert(roots.into()).clone())
}

async fn fetch(
    method: Method,
    url: &Uri,
    headers: &HeaderMap,
    roots: Arc<RootCertStore>,
    max_body: usize,
) -> Result<Response<Bytes>, Box<dyn Error + Send + Sync>> {
    #[expect(
        deprecated,
        reason = "the API client links ring, and a second provider would cost memory"
    )]
    let provider = rustls::crypto::ring::default_provider();
    let tls = rustls::ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots);
    let connector = HttpsConnectorBuilder::new()
        .with_tls_config(tls.with_no_client_auth())
        .https_or_http()
        .enable_http1()
        .build();
    let mut request = Request::get(url).body(Empty::<Bytes>::new())?;
    request.headers_mut().clone_from(headers);
    if method != Method::GET {
        request.headers_mut().insert(CONTENT_LENGTH, 0.into());
        *request.method_mut() = method;
    }
    let response = Client::builder(TokioExecutor::new())
        .build(connector)
        .request(request)
        .await?;
    let (head, mut frames) = response.into_parts();
    // One buffer, since a chunk of one byte would keep far more than that alive.
    let mut body = Vec::new();
    while body.len() < max_body
        && let Some(frame) = frames.frame().await
    {
        let chunk = frame?.into_data().unwrap_or_default();
        body.extend_from_slice(&chunk[..chunk.len().min(max_body - body.len())]);
    }
    Ok(Response::from_parts(head, body.into()))
}

/// A name that does not resolve is no fault of the endpoint, and can be that of every node at once.
fn classify(error: &(dyn Error + 'static)) -> Failure {
    let is_ours = |error: &(dyn Error + 'static)| {
        let code = error
            .downcast_ref::<io::Error>()
            .and_then(io::Error::raw_os_error);
        code.is_some_and(|code| OWN_ERRORS.contains(&code)) || error.to_string() == "dns error"
    };
    if iter::successors(Some(error), |error| (*error).source()).any(is_ours) {
        Failure::CannotAsk(root_cause(error))
    } else {
        Failure::Unhealthy(root_cause(error))
    }
}

/// `user` is the part of a URL before its `@`.
pub fn basic_authentication(user: &str) -> Option<HeaderValue> {
    let mut plain: Vec<_> = percent_decode_str(user).collect();
    if !user.contains(':') {
        plain.push(b':');
    }
    let value = format!("Basic {}", BASE64_STANDARD.encode(plain));
    value.parse().ok()
}

/// The innermost error of a chain, which is the one that says what went wrong.
pub fn root_cause(mut error: &dyn Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}
