//! The routes that read the history and the pod record.

use std::{
    io::{self, Write},
    sync::Arc,
};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{HeaderValue, StatusCode};
use http_body_util::{BodyExt, BodyStream, StreamBody};
use hyper::body::Frame;
use jiff::Timestamp;

use super::{JSON, Reply, TEXT, reply, reply_with, stream::Turns};
use crate::{
    history::{
        self,
        pods::{ChangesQuery, Record},
    },
    host,
};

/// The record's last `seq` at the time of the answer, from which a watch can go on.
pub const SEQ_HEADER: &str = "nodevigil-seq";
/// Of `/pods?at=`: each source whose record begins later, as `SOURCE=TIME`.
pub const BEGINS_HEADER: &str = "nodevigil-begins";

pub async fn history(store: Arc<history::Store>, query: &str, turns: &Turns) -> Reply {
    let filter = match history::Filter::parse(query) {
        Ok(filter) => filter,
        Err(cause) => return reply(StatusCode::BAD_REQUEST, TEXT, cause),
    };
    match turns
        .stream(move || Ok(((), store.entries(filter, host::now())?)))
        .await
    {
        Ok(((), body)) => reply_with(StatusCode::OK, JSON, body),
        Err(error) => unreadable("the history", &error),
    }
}

pub async fn pods_at(record: Arc<Record>, time: &str, turns: &Turns) -> Reply {
    let Ok(time) = time.parse::<Timestamp>() else {
        return reply(
            StatusCode::BAD_REQUEST,
            TEXT,
            "at is not a time such as 2027-01-31T03:00:00Z\n",
        );
    };
    let read = turns.stream(move || {
        let (lacking, rows) = record.pods_at(time)?;
        Ok((lacking, move |out: &mut dyn Write| {
            Ok(serde_json::to_writer(out, &rows)?)
        }))
    });
    match read.await {
        Ok((lacking, body)) => {
            let items: Vec<_> = lacking
                .iter()
                .map(|(source, began)| format!("{}={began:.0}", source.name()))
                .collect();
            with_header(
                reply_with(StatusCode::OK, JSON, body),
                BEGINS_HEADER,
                &items.join(","),
            )
        }
        Err(error) => unreadable("the pod record", &error),
    }
}

pub async fn pod_changes(record: Arc<Record>, query: ChangesQuery, turns: &Turns) -> Reply {
    let asked = query.clone();
    let read = turns.stream(move || {
        let (head, changes) = record.changes(&asked, host::now())?;
        Ok((head, move |out: &mut dyn Write| changes.write(out)))
    });
    let (head, body) = match read.await {
        Ok(found) => found,
        Err(error) => return unreadable("the pod record", &error),
    };
    let answer = match head.later {
        _ if head.has_missed => reply(
            StatusCode::GONE,
            TEXT,
            "entries after that seq are gone, or it is not of this record; ask again with no `after`\n",
        ),
        None => reply_with(StatusCode::OK, JSON, body),
        Some(later) => {
            // The stream of a follower that falls behind ends, and `after` then gives it the rest.
            let batches = stream::unfold(later, async |mut later| {
                Some((later.recv().await.ok()?, later))
            });
            let frames = batches.map(move |batch| {
                let mut lines = Vec::new();
                for entry in batch.iter().filter(|it| query.admits(it)) {
                    serde_json::to_writer(&mut lines, entry)?;
                    lines.push(b'\n');
                }
                Ok(Frame::data(Bytes::from(lines)))
            });
            let body = StreamBody::new(BodyStream::new(body).chain(frames));
            reply_with(StatusCode::OK, "application/x-ndjson", body.boxed_unsync())
        }
    };
    with_header(answer, SEQ_HEADER, &head.last_seq.to_string())
}

fn with_header(mut answer: Reply, name: &'static str, value: &str) -> Reply {
    answer.headers_mut().extend(
        HeaderValue::from_str(value)
            .ok()
            .map(|it| (http::HeaderName::from_static(name), it)),
    );
    answer
}

fn unreadable(what: &str, error: &io::Error) -> Reply {
    reply(
        StatusCode::SERVICE_UNAVAILABLE,
        TEXT,
        format!("cannot read {what}: {error}\n"),
    )
}
