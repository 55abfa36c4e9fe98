//! The cloud's notices of maintenance and preemption, from the machine's metadata service.
//! It only reads: on Azure, a POST would approve the event.

mod aws;
mod azure;
mod gce;
#[cfg(test)]
mod tests;

use std::time::Duration;

use futures_util::future::BoxFuture;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Uri};
use serde::de::DeserializeOwned;

use super::{
    context::{CheckContext, NoResult},
    spec::{Check, CheckResult, CheckSpec, Reason},
};
use crate::{
    host,
    model::{
        builtin_conditions::MAINTENANCE_PLANNED,
        finding::{Attribution, Finding, Verdict},
        options::CheckOption,
    },
};

const MAINTENANCE: Reason = Reason::new("MaintenanceScheduled", Attribution::NODE)
    .raises(&MAINTENANCE_PLANNED)
    .without_boot_grace();
const PREEMPTION: Reason = Reason::new("PreemptionNotice", Attribution::NODE)
    .raises(&MAINTENANCE_PLANNED)
    .without_boot_grace();
const PROVIDER: CheckOption<String> = CheckOption::choice("provider", &["aws", "gce", "azure"]);
const ENDPOINT: CheckOption<Uri> = CheckOption::url("endpoint");

pub static SPEC: CheckSpec = CheckSpec {
    name: "cloud",
    // A preemption can come with 30 s of notice.
    interval: Duration::from_secs(5),
    min_interval: Duration::ZERO,
    failures: 1,
    reasons: &[MAINTENANCE, PREEMPTION],
    keys: &[PROVIDER.key.turning_on(), ENDPOINT.key],
    build: |options| {
        let endpoint = options.get(&ENDPOINT);
        let endpoint = endpoint.map_or(DEFAULT_ENDPOINT.to_owned(), |url| url.to_string());
        Box::new(Cloud {
            provider: options.get(&PROVIDER).unwrap_or_default(),
            endpoint: endpoint.trim_end_matches('/').to_owned(),
            session: None,
        })
    },
};

/// All three clouds serve it there.
const DEFAULT_ENDPOINT: &str = "http://169.254.169.254";
const MAX_BODY: usize = 256 << 10;

struct Cloud {
    provider: String,
    endpoint: String,
    session: Option<aws::Session>,
}

/// The notices of one reason, or why they cannot be read.
type Notices = Result<Vec<Finding>, NoResult>;

impl Check for Cloud {
    fn run<'a>(&'a mut self, cx: &'a mut CheckContext) -> BoxFuture<'a, CheckResult> {
        Box::pin(async move {
            let service = Service {
                cx,
                endpoint: &self.endpoint,
                headers: HeaderMap::new(),
            };
            let [maintenance, preemption] = match &*self.provider {
                "aws" => aws::notices(service, &mut self.session).await?,
                "gce" => gce::notices(service).await?,
                "azure" => azure::notices(service).await?,
                _ => return Err(NoResult::NotApplicable("no provider is set".into())),
            };
            let findings = |reason: &Reason, notices: Notices, none| match notices {
                Ok(notices) => reason.or_ok(notices, none),
                Err(why) => vec![reason.without_result(&why)],
            };
            Ok([
                findings(&MAINTENANCE, maintenance, "no maintenance is scheduled"),
                findings(&PREEMPTION, preemption, "there is no notice of preemption"),
            ]
            .concat())
        })
    }
}

fn notice(reason: &Reason, id: &str, message: &str) -> Finding {
    reason.finding(Verdict::Raised, message).about(id)
}

struct Service<'a> {
    cx: &'a CheckContext,
    endpoint: &'a str,
    headers: HeaderMap,
}

struct Reply {
    path: &'static str,
    status: StatusCode,
    body: String,
}

impl Service<'_> {
    fn with(mut self, name: &'static str, value: HeaderValue) -> Self {
        self.headers = HeaderMap::from_iter([(HeaderName::from_static(name), value)]);
        self
    }

    async fn get(&self, path: &'static str) -> Result<Reply, NoResult> {
        self.send(Method::GET, path).await
    }

    async fn send(&self, method: Method, path: &'static str) -> Result<Reply, NoResult> {
        let url = Uri::try_from(format!("{}{path}", self.endpoint))
            .map_err(|it| unreadable(path, &it))?;
        let (host, timeout) = (self.cx.host(), self.cx.answer_timeout);
        let reply = host::http::send(host, method, &url, &self.headers, timeout, MAX_BODY).await;
        let reply = reply.map_err(|error| unreadable(path, &error))?;
        Ok(Reply {
            path,
            status: reply.status(),
            body: String::from_utf8_lossy(reply.body()).trim().to_owned(),
        })
    }
}

impl Reply {
    fn text(&self) -> Result<&str, NoResult> {
        match self.status {
            StatusCode::OK => Ok(&self.body),
            status => Err(unreadable(
                self.path,
                &format_args!("the answer is {status}"),
            )),
        }
    }

    fn json<T: DeserializeOwned>(&self) -> Result<T, NoResult> {
        serde_json::from_str(self.text()?).map_err(|_| self.malformed())
    }

    /// For a key that is there only while it has something to say.
    fn json_if_any<T: DeserializeOwned>(&self) -> Result<Option<T>, NoResult> {
        let is_there = self.status != StatusCode::NOT_FOUND;
        is_there.then(|| self.json()).transpose()
    }

    fn malformed(&self) -> NoResult {
        unreadable(self.path, &"the answer has an unknown format")
    }
}

fn unreadable(path: &str, cause: &dyn std::fmt::Display) -> NoResult {
    super::context::cannot_read(&format!("{path} from the metadata service"), cause)
}
