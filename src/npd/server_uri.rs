//! `--apiserver-override`: a URI whose options say where the credentials come from.

use anyhow::{Context, Result, anyhow};
use http::Uri;

use super::pflag;
use crate::cluster::{Access, Trust};

pub fn access(text: &str) -> Result<Access> {
    let (address, query) = text.split_once('?').unwrap_or((text, ""));
    let option = |name: &str| {
        let found = form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == name);
        found.map(|(_, value)| value.into_owned())
    };
    let switch = |name, default| {
        let value = option(name).map_or(Ok(default), |value| pflag::boolean(&value));
        value.map_err(|cause| anyhow!("{name}: {cause}"))
    };
    let url = server_url(address)?;
    let (insecure, sends_token) = (
        switch("insecure", false)?,
        switch("useServiceAccount", false)?,
    );
    let in_cluster = switch("inClusterConfig", true)?;
    match (url, option("auth").filter(|file| !file.is_empty())) {
        (None, _) if in_cluster && !insecure => Ok(Access::InCluster),
        (_, Some(file)) if !in_cluster => Ok(Access::Kubeconfig(file.into(), None)),
        (url, _) => {
            let server = Trust {
                insecure,
                sends_token,
            };
            Ok(if in_cluster {
                Access::InClusterAt(url, server)
            } else {
                Access::Url(
                    url.context("with inClusterConfig=false it needs scheme://host, or auth=FILE")?,
                    server,
                )
            })
        }
    }
}

/// Nothing unless it has both a scheme and a host. Its path is dropped.
fn server_url(address: &str) -> Result<Option<Uri>> {
    let Some((scheme, rest)) = address.split_once("://") else {
        return Ok(None);
    };
    let host = rest.split('/').next().filter(|host| !host.is_empty());
    let url = host.map(|host| format!("{scheme}://{host}").parse());
    url.transpose().context("not a URI")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_options_choose_the_credentials_and_the_first_of_each_counts() {
        let url = || Uri::from_static("https://api:6443");
        let server = |insecure, sends_token| Trust {
            insecure,
            sends_token,
        };
        for (text, expected) in [
            ("api?other=1", Access::InCluster),
            (
                "https://api:6443/path?auth=/ignored",
                Access::InClusterAt(Some(url()), server(false, false)),
            ),
            (
                "?insecure=1&insecure=0",
                Access::InClusterAt(None, server(true, false)),
            ),
            (
                "https://api:6443?inClusterConfig=false&auth=/a%20b",
                Access::Kubeconfig("/a b".into(), None),
            ),
            (
                "https://api:6443?inClusterConfig=F&useServiceAccount=t",
                Access::Url(url(), server(false, true)),
            ),
        ] {
            assert_eq!(access(text).unwrap(), expected, "{text}");
        }
    }

    #[test]
    fn a_bad_boolean_or_a_missing_server_is_refused() {
        let cause = |text| access(text).unwrap_err().to_string();
        assert_eq!(
            cause("?insecure=yes"),
            "insecure: \"yes\" is neither true nor false"
        );
        assert!(cause("?inClusterConfig=false").contains("scheme://host"));
    }
}
