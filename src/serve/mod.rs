//! The HTTP routes. All are read-only views of the state, made on request.

mod agent_view;
mod client;
mod metrics;
mod port;
mod records;
mod stream;

use std::{
    collections::VecDeque, convert::Infallible, io, net::SocketAddr, sync::Arc, time::Duration,
};

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Full, combinators::UnsyncBoxBody};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use serde::Serialize;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{mpsc, oneshot},
    task::AbortHandle,
    time::{sleep, timeout},
};

pub use self::{
    agent_view::AgentView,
    metrics::Surroundings,
    port::bind,
    records::{BEGINS_HEADER, SEQ_HEADER},
};
use self::{client::Client, stream::Turns};
use crate::{
    history::{self, pods::ChangesQuery},
    model::{condition::without_holders, time::Now},
    state::State,
};

/// One more closes the oldest, so that idle clients cannot lock out a probe.
const MAX_CONNECTIONS: usize = 64;
const CONNECTION_LIFE: Duration = Duration::from_secs(10);
/// For one that waits for its turn at the history, and may then read it through a slow tunnel.
const STREAM_LIFE: Duration = Duration::from_mins(2);
const BIND_RETRY: Duration = Duration::from_secs(1);
const TEXT: &str = "text/plain; charset=utf-8";

const JSON: &str = "application/json";

type Body = UnsyncBoxBody<Bytes, io::Error>;
type Reply = Response<Body>;

enum Answer {
    Whole(Reply),
    History(Arc<history::Store>),
    PodRecord(Arc<history::pods::Record>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Health,
    Ready,
    Conditions,
    Problems,
    History,
    Gates,
    Pods,
    /// `/pods` with `at`.
    PastPods,
    StaticPods,
    PodChanges,
    Agent,
    Metrics,
}

pub type Routes = &'static [(&'static str, Route)];

/// A port and what it serves.
#[derive(Debug)]
pub struct Port {
    pub address: SocketAddr,
    pub routes: Routes,
    /// Absent if it could not be opened at the start.
    pub listener: Option<std::net::TcpListener>,
}

pub const STATUS_ROUTES: Routes = &[
    ("/healthz", Route::Health),
    ("/readyz", Route::Ready),
    ("/conditions", Route::Conditions),
    ("/problems", Route::Problems),
    ("/history", Route::History),
    ("/gates", Route::Gates),
    ("/pods", Route::Pods),
    ("/pods/static", Route::StaticPods),
    ("/pods/changes", Route::PodChanges),
    ("/status", Route::Agent),
];
pub const METRICS_ROUTES: Routes = &[
    ("/healthz", Route::Health),
    ("/readyz", Route::Ready),
    ("/metrics", Route::Metrics),
];

/// A request, on its way to the task that owns the state. That it answers is what `/healthz` shows.
pub struct Query {
    route: Route,
    /// Whether the client may read the names of namespaces and workloads, whatever the config says.
    is_privileged: bool,
    reply: oneshot::Sender<Answer>,
}

impl Query {
    pub fn is_for_history(&self) -> bool {
        self.route == Route::History
    }

    pub fn answer(self, state: &State, surroundings: &Surroundings, now: Now) {
        let whole = match self.route {
            Route::History => {
                return drop(
                    self.reply
                        .send(Answer::History(surroundings.history.clone())),
                );
            }
            Route::PastPods | Route::PodChanges => {
                return drop(
                    self.reply
                        .send(Answer::PodRecord(surroundings.pod_record.clone())),
                );
            }
            Route::Health => reply(StatusCode::OK, TEXT, "ok"),
            Route::Ready => match why_not_ready(state, surroundings) {
                Some(cause) => reply(StatusCode::SERVICE_UNAVAILABLE, TEXT, cause),
                None => reply(StatusCode::OK, TEXT, "ok"),
            },
            Route::Conditions => {
                let mut conditions: Vec<_> = state.conditions().cloned().collect();
                for condition in conditions.iter_mut().filter(|_| !self.is_privileged) {
                    let public = without_holders(&condition.message).len();
                    condition.message.truncate(public);
                }
                json(&conditions)
            }
            Route::Problems => json(&state.problems.tally.recent),
            Route::Gates => json(&state.gates.views(now.uptime)),
            Route::Pods => json(&state.pods.list()),
            Route::StaticPods => json(&state.pods.list_static(now)),
            Route::Agent => json(&AgentView::of(state)),
            Route::Metrics => reply(
                StatusCode::OK,
                prometheus::TEXT_FORMAT,
                metrics::render(state, surroundings, self.is_privileged, now),
            ),
        };
        let _ = self.reply.send(Answer::Whole(whole));
    }
}

/// An agent that is not ready runs on, and stops a roll-out.
fn why_not_ready(state: &State, surroundings: &Surroundings) -> Option<&'static str> {
    let causes = [
        (!state.is_ready(), "starting"),
        (state.reloads.never_loaded, "the config is refused"),
        (
            !surroundings.has_all_ports,
            "cannot listen on one of its ports",
        ),
    ];
    causes
        .into_iter()
        .find_map(|(holds, cause)| holds.then_some(cause))
}

fn json(view: &impl Serialize) -> Reply {
    match serde_json::to_vec(view) {
        Ok(body) => reply(StatusCode::OK, JSON, body),
        Err(error) => reply(StatusCode::INTERNAL_SERVER_ERROR, TEXT, error.to_string()),
    }
}

fn reply(status: StatusCode, kind: &'static str, body: impl Into<Bytes>) -> Reply {
    let body = Full::new(body.into()).map_err(|never| match never {});
    reply_with(status, kind, body.boxed_unsync())
}

fn reply_with(status: StatusCode, kind: &'static str, body: Body) -> Reply {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, header::HeaderValue::from_static(kind));
    response
}

/// Holds on to `unopened` for as long as the port cannot be had.
pub async fn listen<T>(port: Port, unopened: T, queries: mpsc::Sender<Query>) {
    let Port {
        address,
        routes,
        listener,
    } = port;
    let listener = open(address, listener).await;
    drop(unopened);
    let (mut connections, turns) = (VecDeque::<AbortHandle>::new(), Turns::new());
    loop {
        let accepted = listener.accept().await;
        connections.retain(|connection| !connection.is_finished());
        // With no file descriptor left, closing a connection makes room too.
        if let Some(oldest) = (accepted.is_err() || connections.len() == MAX_CONNECTIONS)
            .then(|| connections.pop_front())
            .flatten()
        {
            oldest.abort();
        }
        let with_ends = |(stream, peer): (TcpStream, _)| Ok((stream.local_addr()?, peer, stream));
        let Ok((local, peer, stream)) = accepted.and_then(with_ends) else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let (lives, mut longer) = mpsc::channel(1);
        let exchange = Exchange {
            client: Client { local, peer },
            routes,
            queries: queries.clone(),
            turns: turns.clone(),
            lives,
        };
        let service = service_fn(move |request| respond(request, exchange.clone()));
        let connection = http1::Builder::new()
            .keep_alive(false)
            .max_buf_size(32 << 10)
            .serve_connection(TokioIo::new(stream), service);
        let life = async move {
            if let Ok(Some(life)) = timeout(CONNECTION_LIFE, longer.recv()).await {
                sleep(life).await;
            }
        };
        let task = tokio::spawn(async {
            tokio::select! { _ = connection => {}, () = life => {} }
        });
        connections.push_back(task.abort_handle());
    }
}

async fn open(address: SocketAddr, mut bound: Option<std::net::TcpListener>) -> TcpListener {
    let mut has_warned = false;
    loop {
        let opened = bound
            .take()
            .map_or_else(|| bind(address), Ok)
            .and_then(|listener| {
                listener.set_nonblocking(true)?;
                TcpListener::from_std(listener)
            });
        match opened {
            Ok(listener) => {
                if has_warned {
                    tracing::info!("can listen on {address} now");
                }
                return listener;
            }
            Err(error) if !std::mem::replace(&mut has_warned, true) => {
                tracing::warn!("cannot listen on {address}, and will keep trying: {error}");
            }
            Err(_) => {}
        }
        sleep(BIND_RETRY).await;
    }
}

/// What one connection's request is answered with.
#[derive(Clone)]
struct Exchange {
    client: Client,
    routes: Routes,
    queries: mpsc::Sender<Query>,
    turns: Turns,
    /// Gives the connection a longer life.
    lives: mpsc::Sender<Duration>,
}

async fn respond(request: Request<Incoming>, exchange: Exchange) -> Result<Reply, Infallible> {
    let Exchange {
        client,
        routes,
        queries,
        ..
    } = &exchange;
    let Some((_, route)) = routes
        .iter()
        .find(|(path, _)| *path == request.uri().path())
    else {
        let paths: Vec<_> = routes.iter().map(|(path, _)| *path).collect();
        return Ok(reply(
            StatusCode::NOT_FOUND,
            TEXT,
            format!("this port serves {}\n", paths.join(", ")),
        ));
    };
    if ![Method::GET, Method::HEAD].contains(request.method()) {
        return Ok(reply(
            StatusCode::METHOD_NOT_ALLOWED,
            TEXT,
            "all routes are read-only\n",
        ));
    }
    let is_privileged = match route {
        // The kubelet's probes and node-problem-detector's clients come as any user.
        Route::Health | Route::Ready => false,
        Route::Conditions | Route::Metrics => {
            client.is_on_loopback() && client.require_privilege().is_ok()
        }
        _ => match client.require_privilege() {
            Ok(()) => true,
            Err(cause) => return Ok(reply(StatusCode::FORBIDDEN, TEXT, cause)),
        },
    };
    let query = request.uri().query().unwrap_or_default();
    let at = form_urlencoded::parse(query.as_bytes())
        .find(|(name, _)| name == "at" && *route == Route::Pods);
    let (sender, answer) = oneshot::channel();
    let _ = queries
        .send(Query {
            route: at.as_ref().map_or(*route, |_| Route::PastPods),
            is_privileged,
            reply: sender,
        })
        .await;
    let turns = |life| {
        let _ = exchange.lives.try_send(life);
        &exchange.turns
    };
    Ok(match (answer.await, at) {
        (Ok(Answer::Whole(reply)), _) => reply,
        (Ok(Answer::History(store)), _) => records::history(store, query, turns(STREAM_LIFE)).await,
        (Ok(Answer::PodRecord(record)), Some((_, at))) => {
            records::pods_at(record, &at, turns(STREAM_LIFE)).await
        }
        (Ok(Answer::PodRecord(record)), None) => match ChangesQuery::parse(query) {
            Ok(query) => {
                let life = if query.watches {
                    Duration::MAX
                } else {
                    STREAM_LIFE
                };
                records::pod_changes(record, query, turns(life)).await
            }
            Err(cause) => reply(StatusCode::BAD_REQUEST, TEXT, cause),
        },
        (Err(_), _) => reply(StatusCode::SERVICE_UNAVAILABLE, TEXT, "stopping"),
    })
}
