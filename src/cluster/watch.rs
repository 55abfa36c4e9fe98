//! Lists and then watches some objects, for ever.

use std::{io, pin::Pin, time::Duration};

use futures_util::TryStreamExt;
use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::{
    io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt},
    sync::watch::Receiver,
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_util::io::StreamReader;

use super::{
    Link,
    api::{Api, Call, DEADLINE, Failure, MAX_OBJECT, Status},
    list::{ListMeta, list_by},
    retry::{Retry, Turn, jittered},
};
use crate::{host, model::node::Desired};

/// The server ends a watch after at most this long.
const WATCH_LIFE: Duration = Duration::from_hours(1);
/// A server sends a bookmark about once a minute. A watch with none may be one that a proxy has lost, which no ping finds.
const LONGEST_SILENCE: Duration = Duration::from_mins(10);
/// A watch that lasted this long has worked.
const PROVEN: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub enum Update<T> {
    Listed(Vec<T>),
    Changed(T),
    Deleted(T),
    /// What was seen may be stale until the next list.
    Lost(Failure),
}

/// Which lists may come from a server's cache, which can be any time behind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cached {
    /// For one object, which is cheap to read from etcd.
    Never,
    /// Those that can name the last version seen as their lower bound.
    AfterTheFirst,
    /// The first too, which has no bound. No gate may rest on it.
    Always,
}

pub struct Watch<T> {
    changes: Changes,
    cached: Cached,
    decode: fn(&str) -> T,
    retry: Retry,
    turn: Turn,
    desired: Receiver<Desired>,
    /// The failure to wait out before the next list.
    failed: Option<Failure>,
    is_listed: bool,
}

impl<T: Send + 'static> Watch<T> {
    /// `collection` is a list's path with its query, which may be a bare `?`.
    pub fn new(
        link: &Link,
        job: &'static str,
        collection: String,
        cached: Cached,
        decode: fn(&str) -> T,
    ) -> Self {
        let changes = Changes {
            api: link.api.clone(),
            collection,
            version: String::new(),
            stream: None,
            line: Vec::new(),
            is_metadata_only: false,
        };
        Self {
            changes,
            cached,
            decode,
            retry: Retry::new(job, &link.inputs),
            turn: Turn::draw(),
            desired: link.desired.clone(),
            failed: None,
            is_listed: false,
        }
    }

    pub fn metadata_only(mut self) -> Self {
        self.changes.is_metadata_only = true;
        self
    }

    pub async fn next(&mut self) -> Update<T> {
        if let Some(failure) = self.failed.take() {
            sleep(self.retry.failed(&failure).await).await;
            if let Some(turn) = self
                .turn
                .wait(self.retry.failures, &failure, host::uptime())
            {
                let _ = timeout(turn, self.desired.wait_for(|it| !it.is_resting)).await;
            }
        }
        self.advance().await.unwrap_or_else(|failure| {
            if self
                .changes
                .stream
                .take()
                .is_some_and(|stream| stream.is_proven())
            {
                self.retry.succeeded();
            }
            (self.failed, self.is_listed) = (Some(failure.clone()), false);
            Update::Lost(failure)
        })
    }

    /// Leaves the last failure untold and unwaited, since the caller has dealt with it.
    pub fn excuse(&mut self) {
        self.failed = None;
    }

    /// Never older than what has been seen, unless etcd itself is, as after a restore. It is
    /// unpaged, since a paged list reads the whole cluster's objects.
    async fn list(&mut self) -> Result<(Vec<T>, ListMeta), Failure> {
        let Changes {
            api,
            collection,
            version: seen,
            ..
        } = &self.changes;
        let bound = match self.cached {
            Cached::Always if seen.is_empty() => Some("0"),
            Cached::Always | Cached::AfterTheFirst if !seen.is_empty() => Some(&**seen),
            _ => None,
        };
        if let Some(bound) = bound {
            let number = |version: &str| version.parse::<u64>().ok();
            let path = format!("{collection}&resourceVersion={bound}");
            match list_by(api, self.changes.call("list", path), self.decode).await {
                Ok((_, got)) if number(&got.resource_version) < number(bound) => {}
                // The server has not reached that version, or has left it behind.
                Err(Failure {
                    code: 410 | 504, ..
                }) => {}
                outcome => return outcome,
            }
        }
        list_by(
            api,
            self.changes.call("list", collection.clone()),
            self.decode,
        )
        .await
    }

    async fn advance(&mut self) -> Result<Update<T>, Failure> {
        if !self.is_listed {
            let (items, version) = self.list().await?;
            (self.changes.version, self.is_listed) = (version.resource_version, true);
            return Ok(Update::Listed(items));
        }
        loop {
            let change = self.changes.next().await?;
            self.retry.succeeded();
            match change {
                Some((Kind::Added | Kind::Modified, json)) => {
                    return Ok(Update::Changed((self.decode)(json)));
                }
                Some((Kind::Deleted, json)) => return Ok(Update::Deleted((self.decode)(json))),
                _ => {}
            }
        }
    }
}

#[derive(Clone, Copy, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "UPPERCASE")]
enum Kind {
    Added,
    Modified,
    Deleted,
    Error,
    #[serde(other)]
    Bookmark,
}

/// The changes since `version`, over one connection after another.
struct Changes {
    api: Api,
    collection: String,
    version: String,
    stream: Option<Stream>,
    line: Vec<u8>,
    is_metadata_only: bool,
}

struct Stream {
    lines: Pin<Box<dyn AsyncBufRead + Send>>,
    opened: Instant,
    overdue: Instant,
}

impl Stream {
    fn is_proven(&self) -> bool {
        self.opened.elapsed() >= PROVEN
    }
}

impl Changes {
    fn call(&self, verb: &'static str, path: String) -> Call {
        let call = Call::read(verb, path);
        if self.is_metadata_only {
            call.metadata_only()
        } else {
            call
        }
    }

    /// The next change with its object's JSON, or nothing if a watch has run its course.
    async fn next(&mut self) -> Result<Option<(Kind, &str)>, Failure> {
        #[derive(Deserialize)]
        struct Change<'a> {
            #[serde(rename = "type")]
            kind: Kind,
            #[serde(borrow)]
            object: &'a RawValue,
        }
        #[derive(Deserialize)]
        struct Object {
            metadata: ListMeta,
        }
        if !self.read_line().await? {
            return Ok(None);
        }
        let Change { kind, object } = serde_json::from_slice(&self.line)?;
        if kind == Kind::Error {
            let status: Status = serde_json::from_str(object.get())?;
            return Err(Failure::new(status.code, status.message));
        }
        if let Ok(Object { metadata }) = serde_json::from_str(object.get()) {
            self.version = metadata.resource_version;
        }
        Ok(Some((kind, object.get())))
    }

    async fn read_line(&mut self) -> Result<bool, Failure> {
        let stream = if let Some(stream) = &mut self.stream {
            stream
        } else {
            let life = jittered(WATCH_LIFE);
            let query = format!(
                "watch=true&allowWatchBookmarks=true&timeoutSeconds={}",
                life.as_secs()
            );
            let path = format!(
                "{}&{query}&resourceVersion={}",
                self.collection, self.version
            );
            let chunks = self
                .api
                .open(self.call("watch", path))
                .await?
                .into_data_stream();
            let (lines, opened) = (
                Box::pin(StreamReader::new(chunks.map_err(io::Error::other))),
                Instant::now(),
            );
            self.stream.insert(Stream {
                lines,
                opened,
                overdue: opened + life + DEADLINE,
            })
        };
        // Not reused, so that one huge object does not keep its memory.
        self.line = Vec::new();
        let mut bounded = (&mut stream.lines).take(MAX_OBJECT as u64);
        let length = tokio::select! {
            read = bounded.read_until(b'\n', &mut self.line) => read?,
            () = sleep_until(stream.overdue) => return Err(Failure::new(0, "the watch has gone silent")),
            // The next one goes on from the last version, so nothing is missed.
            () = sleep(LONGEST_SILENCE) => 0,
        };
        if length == 0 && !self.stream.take().is_some_and(|ended| ended.is_proven()) {
            return Err(Failure::new(0, "the watch ended at once"));
        }
        Ok(length > 0)
    }
}
