//! HTTP clients: for the API server as one user, and for plain routes.

use std::io::{BufRead, BufReader};

use serde_json::Value;
use ureq::{
    config::ConfigBuilder,
    http::{Request, Response},
    tls::{Certificate, RootCerts, TlsConfig},
    typestate::AgentScope,
};

use super::TIMEOUT;

pub const MERGE_PATCH: &str = "application/merge-patch+json";
pub const STRATEGIC_PATCH: &str = "application/strategic-merge-patch+json";
pub const JSON_PATCH: &str = "application/json-patch+json";

#[derive(Debug)]
pub struct Reply {
    /// 0 if no answer came; `body` then says why.
    pub status: u16,
    pub body: String,
}

impl Reply {
    fn read(response: Result<Response<ureq::Body>, ureq::Error>) -> Self {
        let reply = response.and_then(|response| {
            let status = response.status().as_u16();
            let body = response.into_body().into_with_config().read_to_string()?;
            Ok(Self { status, body })
        });
        reply.unwrap_or_else(|error| Self {
            status: 0,
            body: error.to_string(),
        })
    }

    pub fn is_ok(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// The body of a request that must have succeeded.
    #[track_caller]
    pub fn text(self) -> String {
        assert!(self.is_ok(), "HTTP {}: {}", self.status, self.body);
        self.body
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.text()).unwrap()
    }
}

fn client() -> ConfigBuilder<AgentScope> {
    ureq::Agent::config_builder()
        .proxy(None)
        .http_status_as_error(false)
        .timeout_global(Some(TIMEOUT))
}

/// A plain GET.
pub fn http(url: &str) -> Reply {
    Reply::read(client().build().new_agent().get(url).call())
}

/// The API server, as the holder of one token. All but `request` panic unless they succeed.
#[derive(Clone)]
pub struct Api {
    pub url: String,
    token: String,
    client: ureq::Agent,
}

impl Api {
    pub(super) fn new(url: String, certificate_pem: &str, token: &str) -> Self {
        let root = Certificate::from_pem(certificate_pem.as_bytes()).unwrap();
        #[expect(deprecated, reason = "the agent links this provider and no other")]
        let provider = rustls::crypto::ring::default_provider();
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(provider.into())
            .root_certs(RootCerts::new_with_certs(&[root]));
        Self {
            url,
            token: token.to_owned(),
            client: client().tls_config(tls.build()).build().new_agent(),
        }
    }

    pub fn with_token(&self, token: &str) -> Self {
        Self {
            token: token.to_owned(),
            ..self.clone()
        }
    }

    /// `method` may also be one of the patch types. A null `body` is none.
    pub fn request(&self, method: &str, path: &str, body: &Value) -> Reply {
        Reply::read(self.send(method, path, body))
    }

    pub(super) fn send(
        &self,
        method: &str,
        path: &str,
        body: &Value,
    ) -> Result<Response<ureq::Body>, ureq::Error> {
        let (method, content_type) = match method {
            MERGE_PATCH | STRATEGIC_PATCH | JSON_PATCH => ("PATCH", method),
            _ => (method, "application/json"),
        };
        let request = Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.url))
            .header("Authorization", format!("Bearer {}", self.token))
            .header("Content-Type", content_type);
        match body {
            Value::Null => self.client.run(request.body(())?),
            body => self.client.run(request.body(body.to_string())?),
        }
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.request("GET", path, &Value::Null).json()
    }

    #[track_caller]
    pub fn list(&self, path: &str) -> Vec<Value> {
        super::items(&self.get(path)["items"])
    }

    #[track_caller]
    pub fn create(&self, path: &str, object: &Value) -> Value {
        self.request("POST", path, object).json()
    }

    /// A strategic merge patch.
    #[track_caller]
    pub fn patch(&self, path: &str, body: &Value) -> Value {
        self.request(STRATEGIC_PATCH, path, body).json()
    }

    #[track_caller]
    pub fn delete(&self, path: &str) {
        self.request("DELETE", path, &Value::Null).text();
    }

    /// The objects of a watch. It panics once it has been open for a minute.
    pub fn watch(&self, path: &str) -> impl Iterator<Item = Value> + use<> {
        let response = self.send("GET", path, &Value::Null).unwrap();
        assert_eq!(response.status(), 200);
        let lines = BufReader::new(response.into_body().into_reader()).lines();
        lines.map(|line| {
            let line = line.expect("the watch should have shown what was awaited");
            serde_json::from_str::<Value>(&line).unwrap()["object"].take()
        })
    }
}
