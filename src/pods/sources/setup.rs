//! Where the manifests are: as our config says, else as the kubelet's does.

use std::{path::PathBuf, sync::Arc};

use super::url::Endpoint;
use crate::{
    host::{Host, facts::NodeFacts},
    model::pod::{Listing, PodSources, Scan},
};

const DEFAULT_PATH: &str = "/etc/kubernetes/manifests";

/// One look at the manifest path, and the URL to follow beside it.
#[derive(Clone, PartialEq)]
pub struct Report {
    pub scan: Scan,
    pub endpoint: Option<Result<Endpoint, String>>,
}

#[derive(Debug)]
pub struct Setup {
    ours: PodSources,
    facts: Option<Arc<NodeFacts>>,
}

impl Setup {
    pub fn undiscovered(ours: &PodSources) -> Self {
        Self {
            ours: ours.clone(),
            facts: None,
        }
    }

    pub fn discover(ours: &PodSources, host: &Host) -> Self {
        let mut setup = Self::undiscovered(ours);
        setup.refresh(host);
        setup
    }

    pub fn refresh(&mut self, host: &Host) {
        if self.ours.manifests.is_none() || self.ours.url.is_none() {
            self.facts = Some(host.facts_unless_settled());
        }
    }

    fn named_path(&self) -> Option<&PathBuf> {
        (self.ours.manifests.as_ref())
            .or_else(|| self.facts.as_ref()?.kubelet.static_pod_path.as_ref())
    }

    /// The node's path, spelled one way, since it goes into UIDs.
    pub fn path(&self) -> PathBuf {
        (self.named_path()).map_or(DEFAULT_PATH.into(), |path| path.components().collect())
    }

    /// The kubelet's headers go to the kubelet's URL only.
    pub fn endpoint(&self) -> Option<Result<Endpoint, String>> {
        if let Some(url) = &self.ours.url {
            return Some(Endpoint::new(
                &url.to_string(),
                self.ours.url_headers.clone(),
            ));
        }
        let kubelet = &self.facts.as_ref()?.kubelet;
        let url = kubelet.static_pod_url.as_ref()?;
        let headers = (kubelet.static_pod_url_headers.iter())
            .map(|(name, value)| {
                Some((name.parse::<http::HeaderName>().ok()?, value.parse().ok()?))
            })
            .collect::<Option<http::HeaderMap>>()
            .ok_or_else(|| "a header for the manifest URL is not valid".to_owned());
        Some(headers.and_then(|headers| Endpoint::new(url, headers)))
    }

    pub fn report(&self, listing: Listing) -> Report {
        Report {
            scan: self.scan(listing),
            endpoint: self.endpoint(),
        }
    }

    pub fn scan(&self, listing: Listing) -> Scan {
        Scan {
            path: self.path(),
            path_named: self.named_path().is_some(),
            url_named: self.endpoint().is_some(),
            is_watched: true,
            listing,
        }
    }
}
