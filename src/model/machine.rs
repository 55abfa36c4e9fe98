//! What tells one machine from another that has a copy of its disk, or its name.

use serde::{Deserialize, Serialize};

/// Hashes, since the machine ID is to be kept secret. It is part of the state file's format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Machine {
    pub machine_id: Option<u64>,
    pub product_uuid: Option<u64>,
}

impl Machine {
    pub fn is_unknown(&self) -> bool {
        *self == Self::default()
    }

    /// What either side could not read proves nothing.
    pub fn differs_from(self, other: Self) -> bool {
        let differ =
            |one: Option<u64>, other| one.zip(other).is_some_and(|(a, b): (_, u64)| a != b);
        differ(self.machine_id, other.machine_id) || differ(self.product_uuid, other.product_uuid)
    }

    /// For the Node. The hardware's word comes first, since some systems make a machine ID at each boot.
    pub fn annotation(self) -> Option<String> {
        let by_hardware = self.product_uuid.map(|hash| format!("uuid-{hash:x}"));
        by_hardware.or(self.machine_id.map(|hash| format!("id-{hash:x}")))
    }

    pub fn differs_from_annotation(self, recorded: &str) -> bool {
        let hash = |kind| u64::from_str_radix(recorded.strip_prefix(kind)?, 16).ok();
        self.differs_from(Self {
            machine_id: hash("id-"),
            product_uuid: hash("uuid-"),
        })
    }
}
