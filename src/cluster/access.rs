//! Finds the API server, and the credentials for it.

use std::{env, ffi::OsString, path::Path};

use anyhow::{Context, Result};
use kube::{Config, config::Kubeconfig};

use super::{Api, kubeconfig};
use crate::host::{Host, detached::Detached};

const POD_TOKEN: &str = "/var/run/secrets/kubernetes.io/serviceaccount/token";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Access {
    /// One file or several, as `KUBECONFIG` lists them, and a context other than the current one.
    Kubeconfig(OsString, Option<String>),
    /// The pod's service account.
    InCluster,
    /// The same, at another address if one is given.
    InClusterAt(Option<http::Uri>, Trust),
    Url(http::Uri, Trust),
}

/// How to treat a server that no kubeconfig describes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Trust {
    /// Whether its certificate goes unchecked.
    pub insecure: bool,
    /// Whether it gets the pod's token, should there be one.
    pub sends_token: bool,
}

impl Access {
    /// For the agent, which never uses `~/.kube/config` unasked.
    pub fn for_agent(kubeconfig: Option<OsString>) -> Option<Self> {
        let in_pod = env::var_os("KUBERNETES_SERVICE_HOST").is_some_and(|host| !host.is_empty());
        kubeconfig
            .filter(|files| !files.is_empty())
            .map(|files| Self::Kubeconfig(files, None))
            .or(in_pod.then_some(Self::InCluster))
    }

    /// For a person's command, which looks where kubectl would.
    pub fn for_operator(kubeconfig: Option<OsString>, context: Option<String>) -> Result<Self> {
        let usual = || {
            Some(env::home_dir()?.join(".kube/config"))
                .filter(|file| file.exists())
                .map(Into::into)
        };
        match Self::for_agent(kubeconfig.filter(|files| !files.is_empty()).or_else(usual)) {
            Some(Self::Kubeconfig(files, _)) => Ok(Self::Kubeconfig(files, context)),
            access => (access.filter(|_| context.is_none()))
                .context("no cluster is named: give --kubeconfig, or set KUBECONFIG"),
        }
    }

    /// Makes no request yet.
    pub async fn connect(&self, host: &Host) -> Result<Api> {
        let mut configs = vec![self.config()?];
        // The in-cluster address rests on kube-proxy or the CNI, which may be the very thing that is broken.
        if *self == Self::InCluster
            && let Some(url) = look_for_kubelet_server(host.clone()).await
        {
            configs.push(configs[0].clone());
            configs[1].cluster_url = url;
        }
        Api::new(configs)
    }

    fn config(&self) -> Result<Config> {
        let in_cluster = || Config::incluster().context("cannot use the pod's service account");
        let (mut config, url, trust) = match self {
            Self::Kubeconfig(files, context) => {
                let unusable = || format!("cannot use the kubeconfig {}", files.display());
                return kubeconfig::read(files, context.as_deref()).with_context(unusable);
            }
            Self::InCluster => return in_cluster(),
            Self::InClusterAt(url, trust) => (in_cluster()?, url.clone(), trust),
            Self::Url(url, trust) => (Config::new(url.clone()), None, trust),
        };
        config.cluster_url = url.unwrap_or(config.cluster_url);
        config.accept_invalid_certs = trust.insecure;
        if trust.sends_token && Path::new(POD_TOKEN).exists() {
            config.auth_info.token_file = Some(POD_TOKEN.to_owned());
        }
        Ok(config)
    }
}

/// A hung mount may cost the agent its second address, but not its start.
async fn look_for_kubelet_server(host: Host) -> Option<http::Uri> {
    let look = move || kubelet_server(&host);
    Detached::default()
        .run(std::time::Duration::from_secs(5), look)
        .await
        .ok()?
}

/// The server that the kubelet's kubeconfig names. The token goes only where TLS proves the cluster.
fn kubelet_server(host: &Host) -> Option<http::Uri> {
    let text = (host.read_config(host.facts().kubelet.kubeconfig.as_ref()?)).ok()?;
    let all = Kubeconfig::from_yaml(&text).ok()?;
    let context = (all.contexts.iter()).find(|it| Some(&it.name) == all.current_context.as_ref());
    let current = context.and_then(|it| Some(&it.context.as_ref()?.cluster));
    let cluster = (all.clusters.iter()).find(|it| current.is_none_or(|name| *name == it.name))?;
    let url: http::Uri = cluster.cluster.as_ref()?.server.as_ref()?.parse().ok()?;
    (url.scheme_str() == Some("https")).then_some(url)
}
