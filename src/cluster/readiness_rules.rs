//! Follows the NodeReadinessRules for as long as their CRD exists. Nothing here writes one.
//!
//! A rule's status can list every Node, so only metadata is watched, and a rule is read once for each generation.

use std::{collections::BTreeMap, convert::Infallible, future::pending, time::Duration};

use serde::Deserialize;
use serde_json::Value;
use tokio::{sync::watch as channel, time::sleep};

use super::{
    Link,
    api::{Call, Failure},
    retry::{Retry, jittered},
    watch::{Cached, Update, Watch},
};
use crate::model::{
    input::Input,
    readiness_rule::{RuleObject, Spec},
};

const CRD: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions\
                   ?fieldSelector=metadata.name%3Dnodereadinessrules.readiness.node.x-k8s.io";
const RULES: &str = "/apis/readiness.node.x-k8s.io/v1alpha1/nodereadinessrules";
const MAX_RULES: usize = 256;
/// A new CRD is served a moment after it appears. After these tries, a 404 is waited out like any failure.
const QUICK_TRIES: u32 = 10;
const QUICK_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Header {
    name: String,
    uid: String,
    generation: u64,
    deletion_timestamp: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Object {
    metadata: Header,
    spec: Value,
}

fn header_of(json: &str) -> Header {
    (serde_json::from_str::<Object>(json).unwrap_or_default()).metadata
}

pub async fn follow(link: Link) {
    let (tell, mut crd) = channel::channel(None);
    let follow_rules = async {
        loop {
            let exists = *crd.borrow_and_update();
            if exists == Some(false) {
                link.tell(Input::ReadinessRules(Some(Vec::new()))).await;
            }
            tokio::select! {
                _ = crd.changed() => {}
                never = follow_rules(&link), if exists == Some(true) => match never {},
            }
        }
    };
    tokio::select! {
        never = follow_crd(&link, tell) => match never {},
        () = follow_rules => pending().await,
    }
}

async fn follow_crd(link: &Link, exists: channel::Sender<Option<bool>>) -> Infallible {
    let job = "watch for the CRD of NodeReadinessRules";
    let mut watch = Watch::new(link, job, CRD.to_owned(), Cached::Never, |_| ()).metadata_only();
    loop {
        let now = match watch.next().await {
            Update::Listed(crds) => !crds.is_empty(),
            Update::Changed(()) => true,
            Update::Deleted(()) => false,
            Update::Lost(_) => continue,
        };
        exists.send_if_modified(|before| before.replace(now) != Some(now));
    }
}

async fn follow_rules(link: &Link) -> Infallible {
    let job = "watch the NodeReadinessRules";
    let mut watch =
        Watch::new(link, job, format!("{RULES}?"), Cached::Never, header_of).metadata_only();
    let (mut headers, mut known, mut quick_tries) = (BTreeMap::new(), Known::new(link), 0);
    loop {
        match watch.next().await {
            Update::Listed(all) => {
                headers = all.into_iter().map(|it| (it.name.clone(), it)).collect();
            }
            Update::Changed(header) if headers.get(&header.name) == Some(&header) => continue,
            Update::Changed(header) => drop(headers.insert(header.name.clone(), header)),
            Update::Deleted(header) => drop(headers.remove(&header.name)),
            Update::Lost(failure) => {
                link.tell(Input::ReadinessRules(None)).await;
                if failure.code == 404 && quick_tries < QUICK_TRIES {
                    quick_tries += 1;
                    watch.excuse();
                    sleep(jittered(QUICK_WAIT)).await;
                }
                continue;
            }
        }
        quick_tries = 0;
        link.tell(Input::ReadinessRules(Some(known.catch_up(&headers).await)))
            .await;
    }
}

/// By name: each rule, with the header for which it was read.
struct Known<'a> {
    link: &'a Link,
    retry: Retry,
    rules: BTreeMap<String, (Header, RuleObject)>,
}

impl<'a> Known<'a> {
    fn new(link: &'a Link) -> Self {
        Self {
            link,
            retry: Retry::new("read a NodeReadinessRule", &link.inputs),
            rules: BTreeMap::new(),
        }
    }

    async fn catch_up(&mut self, headers: &BTreeMap<String, Header>) -> Vec<RuleObject> {
        self.rules
            .retain(|name, (read_for, _)| headers.get(name) == Some(read_for));
        let mut surplus = None;
        for header in headers.values() {
            if self.rules.contains_key(&header.name) {
                continue;
            }
            if self.rules.len() == MAX_RULES {
                let cause =
                    format!("it and any later ones pass nodevigil's limit of {MAX_RULES} rules");
                surplus = Some(object(header.clone(), Err(cause)));
                break;
            }
            if let Some(rule) = self.read(&header.name).await {
                self.rules
                    .insert(header.name.clone(), (header.clone(), rule));
            }
        }
        (self.rules.values().map(|(_, rule)| rule.clone()))
            .chain(surplus)
            .collect()
    }

    /// Nothing if it has gone meanwhile.
    async fn read(&mut self, name: &str) -> Option<RuleObject> {
        loop {
            match self
                .link
                .api
                .fetch(Call::read("get", format!("{RULES}/{name}")))
                .await
            {
                Ok(Object { metadata, spec }) => {
                    self.retry.succeeded();
                    return Some(object(metadata, Spec::read(&spec)));
                }
                Err(Failure { code: 404, .. }) => return None,
                Err(failure) => {
                    self.link.tell(Input::ReadinessRules(None)).await;
                    sleep(self.retry.failed(&failure).await).await;
                }
            }
        }
    }
}

fn object(header: Header, spec: Result<Spec, String>) -> RuleObject {
    RuleObject {
        name: header.name,
        uid: header.uid,
        is_deleted: header.deletion_timestamp.is_some(),
        spec,
    }
}
