//! md arrays, by `/sys/block/md*/md`.

use super::{Host, Judged, Reason};
use crate::{
    checks::context::{NoResult, attribute, entries, malformed},
    host::mounts::{self, mounts_of},
    model::{
        builtin_conditions::DISK_PROBLEM,
        finding::{Attribution, Finding, Verdict},
    },
};

pub const FAILED: Reason = Reason::new("RaidFailed", Attribution::HARDWARE_IF_OWN_DISK)
    .raises(&DISK_PROBLEM)
    .without_boot_grace();
pub const DEGRADED: Reason = Reason::new("RaidDegraded", Attribution::NODE);

struct Array {
    level: String,
    state: String,
    disks: u32,
    missing: u32,
    /// How many copies a RAID 10 keeps.
    copies: u32,
    sync_action: String,
    faulty: Vec<String>,
    has_spare: bool,
}

/// `whole` has each array, with its number of disks, that has been whole in this boot.
pub fn judge_all(host: &Host, devices: &[String], whole: &[String]) -> Judged {
    let mut judged = Judged::default();
    for name in devices.iter().filter(|name| name.starts_with("md")) {
        let earlier = whole
            .iter()
            .filter(|mark| mark.split('/').next() == Some(name));
        let pair = match Array::read(host, name) {
            Ok(None) => continue,
            Ok(Some(array)) => {
                let mark = format!("{name}/{}", array.disks);
                let was_whole = array.missing == 0 || whole.contains(&mark);
                judged.memory.extend(was_whole.then_some(mark));
                array.judge(host, name, was_whole)
            }
            Err(why) => {
                judged.memory.extend(earlier.cloned());
                [FAILED.without_result(&why), DEGRADED.without_result(&why)]
            }
        };
        judged
            .findings
            .extend(pair.map(|finding| finding.about_device(name)));
    }
    judged
}

impl Array {
    /// Nothing for one that is not running, such as the container of a firmware's arrays.
    fn read(host: &Host, name: &str) -> Result<Option<Self>, NoResult> {
        let folder = format!("/sys/block/{name}/md");
        let text = |file: &str| attribute(host, &format!("{folder}/{file}"));
        // While an array is reshaped, its old figure follows in brackets.
        let number = |file: &str| {
            let parse = |text: String| text.split(' ').next()?.parse::<u32>().ok();
            text(file)?
                .map(|text| parse(text).ok_or_else(|| malformed(&format!("{folder}/{file}"))))
                .transpose()
        };
        let state = text("array_state")?.unwrap_or_default();
        let files = entries(host, &folder)?;
        if files.is_empty() || matches!(&*state, "clear" | "inactive") {
            return Ok(None);
        }
        let level = text("level")?.unwrap_or_default();
        let layout = if level == "raid10" {
            number("layout")?
        } else {
            None
        };
        let mut array = Self {
            level,
            state,
            disks: number("raid_disks")?.unwrap_or(0),
            // RAID 0 has no such file.
            missing: number("degraded")?.unwrap_or(0),
            copies: layout.map_or(2, |it| ((it & 0xff) * (it >> 8 & 0xff)).max(1)),
            sync_action: text("sync_action")?.unwrap_or_default(),
            faulty: Vec::new(),
            has_spare: false,
        };
        for member in files.iter().filter_map(|file| file.strip_prefix("dev-")) {
            let state = text(&format!("dev-{member}/state"))?.unwrap_or_default();
            array.has_spare |= state.contains("spare");
            array
                .faulty
                .extend(state.contains("faulty").then(|| member.to_owned()));
        }
        Ok(Some(array))
    }

    fn has_failed(&self) -> bool {
        let (disks, missing) = (self.disks, self.missing);
        match &*self.level {
            // A mirror whose last disk fails is kept going on it, and is then `broken` too.
            _ if self.state == "broken" => true,
            "raid0" | "linear" => !self.faulty.is_empty(),
            "raid4" | "raid5" => missing > 1,
            "raid6" => missing > 2,
            "raid10" if disks > 0 => missing > disks - disks.div_ceil(self.copies),
            _ => disks > 0 && missing >= disks,
        }
    }

    fn judge(&self, host: &Host, name: &str, was_whole: bool) -> [Finding; 2] {
        let Self {
            level,
            disks,
            missing,
            sync_action,
            ..
        } = self;
        let faulty: String = (self.faulty.iter())
            .flat_map(|disk| [", ", disk, " is faulty"])
            .collect();
        let working = disks.saturating_sub(*missing);
        let members = match missing {
            0 => format!("it has {disks} disks{faulty}"),
            _ => format!("{working} of its {disks} disks are in sync{faulty}"),
        };
        let say = |state| format!("{name} ({level}) {state}: {members}");
        if self.has_failed() {
            let message = say("has failed");
            return [failure(host, name, &message), DEGRADED.absent(&message)];
        }
        let is_filling =
            self.has_spare || matches!(&**sync_action, "recover" | "resync" | "reshape");
        let is_first_build = is_filling && !was_whole && self.faulty.is_empty();
        let is_degraded = (*missing > 0 && !is_first_build) || !self.faulty.is_empty();
        let message = say(if is_degraded { "is degraded" } else { "works" });
        [
            FAILED.finding(Verdict::Ok, &message),
            DEGRADED.raised_if(is_degraded, &message),
        ]
    }
}

fn failure(host: &Host, name: &str, message: &str) -> Finding {
    let facts = host.last_facts().unwrap_or_else(|| host.facts());
    let own = match mounts_of(host, &facts.own_dirs) {
        Ok(own) => own,
        Err(error) => {
            return FAILED.unknown(&format!(
                "{message}, and {} cannot be read: {error}",
                mounts::TABLE
            ));
        }
    };
    let above = own
        .iter()
        .find(|mount| mount.stack(host).iter().any(|it| it == name));
    let Some(mount) = above else {
        return FAILED.finding(Verdict::Raised, message);
    };
    Finding {
        attribution: Attribution::NODE,
        ..FAILED.finding(Verdict::Raised, &format!("{message}; it holds {mount}"))
    }
}
