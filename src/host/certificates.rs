//! The certificates that the kubelet uses. Their files also hold its keys, so no error quotes one.

use std::path::{Path, PathBuf};

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use x509_cert::{Certificate, der::Decode, time::Time};

use super::{Host, is_absent, kubelet::Kubelet};
use crate::yaml::{self, Value, YamlNode};

/// `--root-dir` does not move the default of `--cert-dir`.
const DEFAULT_FOLDER: &str = "/var/lib/kubelet/pki";

#[derive(Clone, Copy, Debug)]
pub struct Validity {
    pub not_before: Timestamp,
    pub not_after: Timestamp,
}

pub struct Found {
    /// `client` or `serving`.
    pub purpose: &'static str,
    pub path: PathBuf,
    pub validity: Result<Validity, String>,
}

/// Those that it rotates, and without a rotated client certificate, the one in its kubeconfig.
pub fn of_kubelet(host: &Host, kubelet: &Kubelet) -> Vec<Found> {
    let folders = match &kubelet.cert_dir {
        Some(given) => vec![given.clone()],
        None => vec![kubelet.root_dir.join("pki"), DEFAULT_FOLDER.into()],
    };
    let rotated =
        |purpose, name| (folders.iter()).find_map(|folder| read(host, purpose, folder.join(name)));
    let client = rotated("client", "kubelet-client-current.pem")
        .or_else(|| of_kubeconfig(host, kubelet.kubeconfig.as_deref()?));
    let serving = rotated("serving", "kubelet-server-current.pem");
    client.into_iter().chain(serving).collect()
}

fn read(host: &Host, purpose: &'static str, path: PathBuf) -> Option<Found> {
    let validity = match host.read_config(&path) {
        Err(error) if is_absent(&error) => return None,
        Err(error) => Err(error.to_string()),
        Ok(text) => validity(text.as_bytes()),
    };
    Some(Found {
        purpose,
        path,
        validity,
    })
}

fn of_kubeconfig(host: &Host, path: &Path) -> Option<Found> {
    let text = host.read_config(path).ok()?;
    let root = yaml::documents(&text).next()?.ok()?;
    let context = entry(&root, "context", root.get("current-context"))?;
    let user = entry(&root, "user", context.get("user"))?;
    let given = |key| {
        user.get(key)
            .filter(|it| !it.is_null())?
            .text()
            .filter(|it| !it.is_empty())
    };
    let Some(data) = given("client-certificate-data") else {
        return read(
            host,
            "client",
            path.parent()?.join(given("client-certificate")?),
        );
    };
    Some(Found {
        purpose: "client",
        path: path.to_owned(),
        validity: validity(&BASE64_STANDARD.decode(data.trim()).unwrap_or_default()),
    })
}

/// The body of the kubeconfig's `context` or `user` with that name.
fn entry<'a>(root: &'a YamlNode, kind: &str, name: Option<&YamlNode>) -> Option<&'a YamlNode> {
    let Value::List(entries) = &root.get(&format!("{kind}s"))?.value else {
        return None;
    };
    let name = name?.text();
    let mut entries = entries.iter();
    (entries.find(|it| it.get("name").and_then(YamlNode::text) == name))?.get(kind)
}

/// Of the first certificate, which its issuers may follow.
fn validity(pem: &[u8]) -> Result<Validity, String> {
    let read = || {
        let certificate = Certificate::from_der(&CertificateDer::from_pem_slice(pem).ok()?).ok()?;
        let validity = certificate.tbs_certificate().validity();
        let time = |time: Time| {
            Timestamp::UNIX_EPOCH
                .checked_add(time.to_unix_duration())
                .unwrap_or(Timestamp::MAX)
        };
        Some(Validity {
            not_before: time(validity.not_before),
            not_after: time(validity.not_after),
        })
    };
    read().ok_or_else(|| "it holds no well-formed certificate".to_owned())
}
