//! Decodes a list as it streams in, so that no more than one item is ever held whole.

use std::{fmt, io, time::Duration};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use http_body_util::BodyExt;
use kube::client::Body;
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_json::value::RawValue;
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::api::{Api, Call, Failure};
use crate::host::detached::Detached;

/// Returns the items, each decoded from its JSON, and the list's own metadata.
pub async fn list<T: Send + 'static>(
    api: &Api,
    path: String,
    decode: impl Fn(&str) -> T + Send + 'static,
) -> Result<(Vec<T>, ListMeta), Failure> {
    list_by(api, Call::read("list", path), decode).await
}

pub async fn list_by<T: Send + 'static>(
    api: &Api,
    call: Call,
    decode: impl Fn(&str) -> T + Send + 'static,
) -> Result<(Vec<T>, ListMeta), Failure> {
    let chunks = timely_chunks(api.clone(), api.open(call).await?);
    let mut body = SyncIoBridge::new(StreamReader::new(Box::pin(chunks)));
    // Not on tokio's pool, which panics when the node has no PID left for a thread.
    let mut thread = Detached::default();
    let read = thread.run(Duration::MAX, move || {
        let mut items = Vec::new();
        let version = read_list(&mut body, &mut |json| items.push(decode(json)))?;
        Ok((items, version))
    });
    read.await?
}

fn timely_chunks(api: Api, body: Body) -> impl Stream<Item = io::Result<Bytes>> {
    stream::unfold((api, body.into_data_stream()), async |(api, mut chunks)| {
        let chunk = match api.within_deadline(chunks.next()).await {
            Ok(chunk) => chunk?.map_err(io::Error::other),
            Err(failure) => Err(io::Error::other(failure)),
        };
        Some((chunk, (api, chunks)))
    })
}

fn read_list(body: &mut dyn io::Read, each: &mut dyn FnMut(&str)) -> serde_json::Result<ListMeta> {
    serde_json::Deserializer::from_reader(io::BufReader::new(body)).deserialize_map(List(each))
}

/// All that a list or a watch needs of an object's metadata.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ListMeta {
    pub resource_version: String,
    /// The token of a list's next page.
    #[serde(rename = "continue")]
    pub next: String,
    pub remaining_item_count: Option<u32>,
}

struct List<'a>(&'a mut dyn FnMut(&str));

impl<'de> Visitor<'de> for List<'_> {
    type Value = ListMeta;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a list")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<ListMeta, A::Error> {
        let mut version = ListMeta::default();
        while let Some(key) = fields.next_key::<String>()? {
            match key.as_str() {
                "metadata" => version = fields.next_value()?,
                "items" => fields.next_value_seed(Items(self.0))?,
                _ => drop(fields.next_value::<IgnoredAny>()?),
            }
        }
        Ok(version)
    }
}

struct Items<'a>(&'a mut dyn FnMut(&str));

impl<'de> DeserializeSeed<'de> for Items<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Items<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a list's items")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element::<Box<RawValue>>()? {
            (self.0)(item.get());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(json: &str) -> serde_json::Result<(Vec<String>, String)> {
        let mut items = Vec::new();
        let version = read_list(&mut json.as_bytes(), &mut |item| {
            items.push(item.to_owned());
        })?;
        Ok((items, version.resource_version))
    }

    #[test]
    fn each_item_comes_as_its_own_json() {
        let (items, version) =
            read(r#"{"kind":"L","items":[{"a":"]"},7],"metadata":{"resourceVersion":"9"}}"#)
                .unwrap();
        assert_eq!(
            (items, version.as_str()),
            (vec![r#"{"a":"]"}"#.to_owned(), "7".to_owned()], "9")
        );
    }

    #[test]
    fn a_list_that_is_cut_short_is_an_error_and_not_a_shorter_list() {
        assert!(read(r#"{"metadata":{"resourceVersion":"9"},"items":[{"a":1},"#).is_err());
    }
}
