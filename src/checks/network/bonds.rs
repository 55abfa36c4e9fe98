//! Bonds that have lost a member.

use std::fmt::Write;

use crate::{
    checks::{
        context::{NoResult, cannot_read},
        spec::Reason,
    },
    host::{Host, is_absent},
    model::finding::{Attribution, Finding},
};

pub const DEGRADED: Reason = Reason::new("BondDegraded", Attribution::NODE);
const BONDS: &str = "/sys/class/net/bonding_masters";

/// `members` has each `BOND/MEMBER` of this boot, since a NIC that vanishes leaves its bond.
pub fn judge(host: &Host, members: &mut Vec<String>) -> Vec<Finding> {
    let bonds = match read(host, BONDS) {
        Ok(bonds) => bonds.unwrap_or_default(),
        Err(why) => return vec![DEGRADED.without_result(&why)],
    };
    let (earlier, mut findings) = (std::mem::take(members), Vec::new());
    for bond in bonds.split_whitespace() {
        let prefix = format!("{bond}/");
        let mut known: Vec<_> = (earlier.iter().filter_map(|it| it.strip_prefix(&prefix)))
            .map(str::to_owned)
            .collect();
        let finding = judge_bond(host, bond, &mut known);
        findings.push(
            finding
                .unwrap_or_else(|why| DEGRADED.without_result(&why))
                .about(bond),
        );
        members.extend(known.iter().map(|member| format!("{prefix}{member}")));
    }
    if findings.is_empty() {
        findings.push(DEGRADED.absent("there is no bond"));
    }
    findings
}

fn judge_bond(host: &Host, bond: &str, known: &mut Vec<String>) -> Result<Finding, NoResult> {
    let members = read(host, &format!("/sys/class/net/{bond}/bonding/slaves"))?.unwrap_or_default();
    let (members, mut lost) = (members.split_whitespace().collect::<Vec<_>>(), Vec::new());
    for member in &members {
        let path = format!("/sys/class/net/{member}/bonding_slave/mii_status");
        match read(host, &path)?.as_deref().map(str::trim) {
            Some("up") | None => {}
            Some("down" | "going down" | "going back") => lost.push((*member, "down")),
            Some(_) => return Err(cannot_read(&path, &"it has an unknown format")),
        }
    }
    // One that is still there was taken out on purpose.
    known.retain(|it| !members.contains(&&**it) && !host.may_have(format!("/sys/class/net/{it}")));
    let all = members.len() + known.len();
    lost.extend(known.iter().map(|member| (&**member, "gone")));
    let mut message = format!("{} of the {all} members of {bond} are up", all - lost.len());
    for (member, state) in &lost {
        let _ = write!(message, ", {member} is {state}");
    }
    let finding = DEGRADED.raised_if(!lost.is_empty(), &message);
    known.extend(members.into_iter().map(str::to_owned));
    Ok(finding)
}

fn read(host: &Host, path: &str) -> Result<Option<String>, NoResult> {
    match host.read(path) {
        Err(error) if is_absent(&error) => Ok(None),
        text => text.map(Some).map_err(|error| cannot_read(path, &error)),
    }
}
