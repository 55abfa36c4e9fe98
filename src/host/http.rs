//! One HTTP GET, for health endpoints and the manifest URL.

use std::{error::Error, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, Request, Response, Uri, uri::Scheme};
use http_body_util::{BodyExt, Empty, Limited};
use hyper_rustls::{ConfigBuilderExt, HttpsConnectorBuilder};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};

use crate::model::time::show_duration;

/// Fetches `url` on a new connection. The error is the cause, without the URL.
pub async fn get(
    url: &Uri,
    headers: &HeaderMap,
    timeout: Duration,
    max_body: usize,
) -> Result<Response<Bytes>, String> {
    tokio::time::timeout(timeout, fetch(url, headers, max_body))
        .await
        .map_err(|_| format!("no answer within {}", show_duration(timeout)))?
        .map_err(|error| root_cause(&*error))
}

async fn fetch(
    url: &Uri,
    headers: &HeaderMap,
    max_body: usize,
) -> Result<Response<Bytes>, Box<dyn Error + Send + Sync>> {
    #[expect(
        deprecated,
        reason = "the API client links ring, and a second provider would cost memory"
    )]
    let provider = rustls::crypto::ring::default_provider();
    let tls = rustls::ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?;
    // An image without certificates must still speak plain HTTP.
    let tls = if url.scheme() == Some(&Scheme::HTTPS) {
        tls.with_native_roots()?
    } else {
        tls.with_root_certificates(rustls::RootCertStore::empty())
    };
    let connector = HttpsConnectorBuilder::new()
        .with_tls_config(tls.with_no_client_auth())
        .https_or_http()
        .enable_http1()
        .build();
    let mut request = Request::get(url).body(Empty::<Bytes>::new())?;
    request.headers_mut().clone_from(headers);
    let response = Client::builder(TokioExecutor::new())
        .build(connector)
        .request(request)
        .await?;
    let (head, body) = response.into_parts();
    let body = Limited::new(body, max_body).collect().await?;
    Ok(Response::from_parts(head, body.to_bytes()))
}

/// The innermost error of a chain, which is the one that says what went wrong.
pub fn root_cause(mut error: &dyn Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}
