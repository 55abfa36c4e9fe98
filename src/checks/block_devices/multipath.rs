//! The paths of device-mapper's multipath devices, and of NVMe's own.

use super::{Host, Judged, Reason};
use crate::{
    checks::context::{NoResult, attribute, entries},
    model::finding::Attribution,
};

/// The storage network is shared, so many nodes can lose a path at once.
pub const DEGRADED: Reason = Reason::new("MultipathDegraded", Attribution::NODE_EVENT);
const SUBSYSTEMS: &str = "/sys/class/nvme-subsystem";

struct Device {
    /// Unlike its name, this is not given to another volume.
    id: String,
    label: String,
    /// Each with its state.
    paths: Vec<(String, String)>,
}

/// `counts` has the most working paths that each device has had in this boot, since a path that
/// stays down is removed.
pub fn judge_all(host: &Host, devices: &[String], counts: &[String]) -> Judged {
    let maps = (devices.iter().filter(|name| name.starts_with("dm-")))
        .map(|name| (name, read_map(host, name)));
    let subsystems = host.list(SUBSYSTEMS).unwrap_or_default();
    let subsystems = subsystems
        .iter()
        .map(|name| (name, read_subsystem(host, name)));
    let mut judged = Judged::default();
    for (name, device) in maps.chain(subsystems) {
        let Device { id, label, paths } = match device {
            Ok(Some(device)) => device,
            Ok(None) => continue,
            Err(why) => {
                // Without its ID, any of the counts may be this device's.
                judged.memory.extend_from_slice(counts);
                judged
                    .findings
                    .push(DEGRADED.without_result(&why).about(name));
                continue;
            }
        };
        // A SCSI path of a device with no state of its own, such as virtio's, counts as working.
        let down = || {
            paths
                .iter()
                .filter(|(_, state)| !matches!(&**state, "running" | "live" | ""))
        };
        let working = paths.len() - down().count();
        let earlier = counts
            .iter()
            .filter_map(|it| {
                it.strip_prefix(&id)?
                    .strip_prefix('/')?
                    .parse::<usize>()
                    .ok()
            })
            .max();
        let most = working.max(earlier.unwrap_or(0));
        let expected = most.max(paths.len());
        // An NVMe drive with one controller is no multipath device.
        if expected < 2 && !name.starts_with("dm-") {
            continue;
        }
        judged.memory.push(format!("{id}/{most}"));
        let down: String = down()
            .flat_map(|(path, state)| [", ", path, " is ", state])
            .collect();
        let message = format!("{working} of the {expected} paths of {label} work{down}");
        let mut finding = DEGRADED.raised_if(working < expected, &message).about(name);
        finding.subject.device = Some(name.clone());
        judged.findings.push(finding);
    }
    judged
}

fn read_map(host: &Host, name: &str) -> Result<Option<Device>, NoResult> {
    let folder = format!("/sys/block/{name}");
    let uuid = attribute(host, &format!("{folder}/dm/uuid"))?;
    let Some(id) = uuid.filter(|uuid| uuid.starts_with("mpath-")) else {
        return Ok(None);
    };
    let alias = attribute(host, &format!("{folder}/dm/name"))?;
    Ok(Some(Device {
        id,
        label: alias.map_or_else(|| name.to_owned(), |alias| format!("{alias} ({name})")),
        paths: states(host, &format!("{folder}/slaves"), "device/state", |_| true)?,
    }))
}

fn read_subsystem(host: &Host, name: &str) -> Result<Option<Device>, NoResult> {
    let folder = format!("{SUBSYSTEMS}/{name}");
    let is_controller =
        |name: &str| (name.strip_prefix("nvme")).is_some_and(|it| it.parse::<u32>().is_ok());
    let id = attribute(host, &format!("{folder}/subsysnqn"))?;
    Ok(Some(Device {
        id: format!("{name} {}", id.unwrap_or_default()),
        label: name.to_owned(),
        paths: states(host, &folder, "state", is_controller)?,
    }))
}

fn states(
    host: &Host,
    folder: &str,
    file: &str,
    is_path: fn(&str) -> bool,
) -> Result<Vec<(String, String)>, NoResult> {
    let names = entries(host, folder)?;
    let state = |name: String| {
        let state = attribute(host, &format!("{folder}/{name}/{file}"))?;
        Ok((name, state.unwrap_or_default()))
    };
    names
        .into_iter()
        .filter(|name| is_path(name))
        .map(state)
        .collect()
}
