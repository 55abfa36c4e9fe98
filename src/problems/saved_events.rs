//! Reads the state file's events one at a time, so that the queue's bound holds while they load.

use std::{collections::BTreeMap, fmt};

use serde::{
    Deserializer,
    de::{Error, SeqAccess, Visitor},
};
use serde_json::value::RawValue;

use super::outbox::MAX_QUEUED;
use crate::model::event::Event;

/// A full queue, and the folded events that a stop adds to it. The rest become one for each reason.
const MAX_WHOLE: usize = 2 * MAX_QUEUED;
const MAX_KEPT_BYTES: usize = 8 << 20;

pub fn read<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Event>, D::Error> {
    deserializer.deserialize_seq(Events)
}

struct Events;

impl<'de> Visitor<'de> for Events {
    type Value = Vec<Event>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a list of events")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Vec<Event>, A::Error> {
        let (mut whole, mut folded) = (Vec::new(), BTreeMap::<_, Event>::new());
        let mut kept_bytes = 0;
        while let Some(json) = items.next_element::<&RawValue>()?.map(RawValue::get) {
            let event: Event = serde_json::from_str(json).map_err(A::Error::custom)?;
            if let Some(sum) = folded.get_mut(&event.reason) {
                sum.count = sum.count.saturating_add(event.count);
                sum.message = format!(
                    "{} incidents while the API server took no events",
                    sum.count
                );
                (sum.id, sum.last, sum.pod) = (event.id, event.last, None);
                continue;
            }
            kept_bytes += json.len() + size_of::<Event>();
            if kept_bytes > MAX_KEPT_BYTES {
                return Err(A::Error::custom(
                    "its events pass nodevigil's limit of 8 MiB",
                ));
            } else if whole.len() < MAX_WHOLE {
                whole.push(event);
            } else {
                folded.insert(event.reason.clone(), event);
            }
        }
        whole.extend(folded.into_values());
        Ok(whole)
    }
}
