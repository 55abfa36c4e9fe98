//! One address of the API server, and the client for it.

use std::{sync::Mutex, time::Duration};

use anyhow::{Context, anyhow, bail};
use http::{Uri, Version};
use hyper::rt::{Read, Write};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{
        self,
        connect::{
            Connection, HttpConnector,
            proxy::{SocksV5, Tunnel},
        },
    },
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Client, Config,
    client::{ConfigExt, RustlsTlsError},
};
use tower::{BoxError, Service, ServiceBuilder, ServiceExt};

use crate::host::{self, http::basic_authentication};

/// For one address. The next is tried after it.
const TCP_TIMEOUT: Duration = Duration::from_secs(5);
/// With the name's lookup, a proxy and TLS.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// As in client-go: a connection that has been silent this long is pinged, and has 15 s to answer.
const PING_AFTER: Duration = Duration::from_secs(30);
const PING_TIMEOUT: Duration = Duration::from_secs(15);
/// How much of a list or a watch the server may send ahead of our reading.
const STREAM_WINDOW: u32 = 128 << 10;

pub struct Server {
    pub config: Config,
    client: Mutex<Client>,
}

impl Server {
    pub fn new(mut config: Config) -> anyhow::Result<Self> {
        // kube's own retries would hide failures from the one place that handles them.
        config.default_retry = false;
        let client = client_for(&config, Version::HTTP_2)
            .with_context(|| format!("cannot set up a client for {}", config.cluster_url))?;
        let client = Mutex::new(client);
        Ok(Self { config, client })
    }

    pub fn client(&self) -> Client {
        host::lock(&self.client).clone()
    }

    /// Only HTTP/1.1 can turn into a WebSocket.
    pub fn upgrading_client(&self) -> anyhow::Result<Client> {
        client_for(&self.config, Version::HTTP_11)
    }

    /// Left alone, a client reads a rotated token only after up to a minute.
    pub fn read_credentials_again(&self) {
        if let Ok(client) = client_for(&self.config, Version::HTTP_2) {
            *host::lock(&self.client) = client;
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

/// kube's stock client neither pings nor keeps alive, so it waits for ever on a dropped connection.
fn client_for(config: &Config, highest: Version) -> anyhow::Result<Client> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(TCP_TIMEOUT));
    // These stand in for the pings where the other end speaks only HTTP/1.1.
    tcp.set_keepalive(Some(PING_AFTER + PING_TIMEOUT / 3));
    tcp.set_keepalive_interval(Some(PING_TIMEOUT / 3));
    tcp.set_keepalive_retries(Some(2));
    tcp.set_tcp_user_timeout(Some(PING_TIMEOUT));
    let Some(proxy) = config.proxy_url.clone() else {
        return client_over(config, highest, tcp);
    };
    match proxy.scheme_str() {
        Some("socks5" | "socks5h") => client_over(config, highest, SocksV5::new(proxy, tcp)),
        Some("http" | "https") => {
            let user = (proxy.authority()).and_then(|it| it.as_str().rsplit_once('@'));
            let credentials = user.and_then(|(user, _)| basic_authentication(user));
            let to_proxy = config.rustls_https_connector_with_connector(tcp);
            let mut tunnel = Tunnel::new(proxy, to_proxy.map_err(explained)?);
            if let Some(credentials) = credentials {
                tunnel = tunnel.with_auth(credentials);
            }
            client_over(config, highest, tunnel)
        }
        _ => bail!("a proxy's address must start with http://, https:// or socks5://"),
    }
}

fn client_over<C>(config: &Config, highest: Version, connector: C) -> anyhow::Result<Client>
where
    C: Service<Uri, Future: Send, Error: Into<BoxError>> + Clone + Send + Sync + 'static,
    C::Response: Connection + Read + Write + Send + Unpin,
{
    let mut tls = HttpsConnectorBuilder::new()
        .with_tls_config(config.rustls_client_config().map_err(explained)?)
        .https_or_http();
    if let Some(name) = config.tls_server_name.clone() {
        tls = tls.with_server_name_resolver(FixedServerNameResolver::new(name.try_into()?));
    }
    let connector = if highest == Version::HTTP_2 {
        tls.enable_http1().enable_http2().wrap_connector(connector)
    } else {
        tls.enable_http1().wrap_connector(connector)
    };
    let connector = connector.map_future(|connecting| {
        Box::pin(async { tokio::time::timeout(CONNECT_TIMEOUT, connecting).await? })
    });
    let http = legacy::Client::builder(TokioExecutor::new())
        .timer(TokioTimer::new())
        .pool_timer(TokioTimer::new())
        // Writes are minutes apart, and go on the connection that the watches keep open.
        .pool_idle_timeout(None)
        .pool_max_idle_per_host(1)
        .http2_keep_alive_interval(PING_AFTER)
        .http2_keep_alive_timeout(PING_TIMEOUT)
        .http2_keep_alive_while_idle(true)
        .http2_initial_stream_window_size(STREAM_WINDOW)
        .build(connector);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(Client::new(service, &config.default_namespace))
}
