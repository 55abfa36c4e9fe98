//! One address of the API server, and the client for it.

use std::sync::{Mutex, PoisonError};

use anyhow::{Context, anyhow};
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Client, Config,
    client::{ConfigExt, RustlsTlsError},
};
use tower::{BoxError, ServiceBuilder};

pub struct Server {
    pub config: Config,
    client: Mutex<Client>,
}

impl Server {
    pub fn new(mut config: Config) -> anyhow::Result<Self> {
        // kube's own retries would hide failures from the one place that handles them.
        config.default_retry = false;
        let client = (client_for(&config).map_err(explained))
            .with_context(|| format!("cannot set up a client for {}", config.cluster_url))?;
        let client = Mutex::new(client);
        Ok(Self { config, client })
    }

    pub fn client(&self) -> Client {
        (self.client.lock().unwrap_or_else(PoisonError::into_inner)).clone()
    }

    /// Left alone, a client reads a rotated token only after up to a minute.
    pub fn read_credentials_again(&self) {
        if let Ok(client) = client_for(&self.config) {
            *self.client.lock().unwrap_or_else(PoisonError::into_inner) = client;
        }
    }
}

/// kube calls each client certificate that rustls cannot use an invalid private key.
fn explained(error: kube::Error) -> anyhow::Error {
    let kube::Error::RustlsTls(RustlsTlsError::InvalidPrivateKey(cause)) = &error else {
        return error.into();
    };
    match cause {
        rustls::Error::InvalidCertificate(_) if cause.to_string().contains("CertVersion") => {
            anyhow!(
                "the client certificate is X.509 version 1, and only version 3 works: issue it with an extension, such as extendedKeyUsage=clientAuth"
            )
        }
        rustls::Error::InvalidCertificate(_) => {
            anyhow!("the client certificate cannot be used: {cause}")
        }
        rustls::Error::InconsistentKeys(_) => {
            anyhow!("the client key is not that of the client certificate")
        }
        _ => anyhow!(
            "the client key is not RSA of 2048 bits or more, ECDSA on P-256 or P-384, or Ed25519: P-521 does not work"
        ),
    }
}

/// kube's stock client knows proxies, but leaves Nagle's algorithm on. That holds the first request
/// of each connection back for 40 ms, and on a quiet node most writes are the first.
fn client_for(config: &Config) -> kube::Result<Client> {
    if config.proxy_url.is_some() {
        return Client::try_from(config.clone());
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let http = legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .build(config.rustls_https_connector_with_connector(tcp)?);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(Client::new(service, &config.default_namespace))
}
