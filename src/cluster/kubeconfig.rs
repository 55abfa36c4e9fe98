//! A client's settings, from kubeconfig files.

use std::{env, ffi::OsStr, fs};

use anyhow::{Context, Result, anyhow};
use base64::{Engine, prelude::BASE64_STANDARD};
use kube::{
    Config,
    config::{Cluster, Kubeconfig},
};
use rustls::pki_types::{CertificateDer, pem::PemObject};

use super::proxy;

/// `files` is one path, or several as `KUBECONFIG` lists them.
pub fn read(files: &OsStr, context: Option<&str>) -> Result<Config> {
    let mut merged = Kubeconfig::default();
    let paths: Vec<_> = env::split_paths(files).collect();
    for path in paths
        .iter()
        .filter(|path| paths.len() == 1 || path.exists())
    {
        let next = Kubeconfig::read_from(path).and_then(|next| merged.merge(next));
        // The parser's message can quote the file, and with it a token, after its first line.
        merged = next
            .map_err(|error| anyhow!("{}", error.to_string().lines().next().unwrap_or_default()))?;
    }
    merged.current_context = context.map(str::to_owned).or(merged.current_context);
    current(merged)
}

/// kube's own loader fails on proxy variables that kubectl takes, and cannot be kept from reading them.
fn current(all: Kubeconfig) -> Result<Config> {
    let name = all.current_context.context("it has no current-context")?;
    let context = all.contexts.into_iter().find(|it| it.name == name);
    let context = (context.and_then(|it| it.context))
        .with_context(|| format!("it has no context {name:?}"))?;
    let cluster = all
        .clusters
        .into_iter()
        .find(|it| it.name == context.cluster);
    let cluster = (cluster.and_then(|it| it.cluster))
        .with_context(|| format!("it has no cluster {:?}", context.cluster))?;
    let user = (all.auth_infos.into_iter()).find(|it| Some(&it.name) == context.user.as_ref());

    let server = cluster
        .server
        .as_deref()
        .context("its cluster has no server")?;
    let mut config = Config::new(server.parse().context("its server is not a URL")?);
    config.auth_info = user.and_then(|it| it.auth_info).unwrap_or_default();
    if let Some(exec) = (config.auth_info.exec.as_mut()).filter(|exec| exec.provide_cluster_info) {
        exec.cluster = Some((&cluster).try_into()?);
    }
    config.root_cert = authorities(&cluster).context("cannot read its certificate-authority")?;
    config.proxy_url = match cluster.proxy_url.as_deref() {
        None | Some("") => proxy::for_server(&config.cluster_url, |name| env::var(name).ok())?,
        Some(named) => Some(proxy::parse(named)?),
    };
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or(false);
    config.disable_compression = cluster.disable_compression.unwrap_or(false);
    config.tls_server_name = cluster.tls_server_name;
    Ok(config)
}

fn authorities(cluster: &Cluster) -> Result<Option<Vec<Vec<u8>>>> {
    let data = (cluster.certificate_authority_data.as_deref()).filter(|data| !data.is_empty());
    let pem = match (data, &cluster.certificate_authority) {
        (Some(data), _) => BASE64_STANDARD.decode(data.replace(['\r', '\n'], ""))?,
        (None, Some(path)) => fs::read(path).with_context(|| path.clone())?,
        (None, None) => return Ok(None),
    };
    let certificates = CertificateDer::pem_slice_iter(&pem).map(|der| Ok(der?.to_vec()));
    certificates.collect::<Result<_>>().map(Some)
}
