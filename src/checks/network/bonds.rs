//! Bonds that have lost a member.

use std::fmt::Write;

use crate::{
    checks::{
        context::{NoResult, attribute, malformed},
        spec::Reason,
    },
    host::Host,
    model::finding::{Attribution, Finding},
};

pub const DEGRADED: Reason = Reason::new("BondDegraded", Attribution::NODE);
const BONDS: &str = "/sys/class/net/bonding_masters";

/// `members` has each `BOND/MEMBER` of this boot, since a NIC that vanishes leaves its bond.
pub fn judge(host: &Host, members: &mut Vec<String>) -> Vec<Finding> {
    let bonds = match attribute(host, BONDS) {
        Ok(bonds) => bonds.unwrap_or_default(),
        Err(why) => return vec![DEGRADED.without_result(&why)],
    };
    let (earlier, mut findings) = (std::mem::take(members), Vec::new());
    for bond in bonds.split_whitespace() {
        let prefix = format!("{bond}/");
        let mut known: Vec<_> = (earlier.iter().filter_map(|it| it.strip_prefix(&prefix)))
            .map(str::to_owned)
            .collect();
        let finding = if is_set_down(host, bond) {
            Ok(DEGRADED.undecided(&format!("{bond} is set down")))
        } else {
            judge_bond(host, bond, &mut known)
        };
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

/// As it is while it is being put together.
fn is_set_down(host: &Host, bond: &str) -> bool {
    let flags = host
        .read(format!("/sys/class/net/{bond}/flags"))
        .unwrap_or_default();
    u32::from_str_radix(flags.trim().trim_start_matches("0x"), 16).is_ok_and(|flags| flags & 1 == 0)
}

fn judge_bond(host: &Host, bond: &str, known: &mut Vec<String>) -> Result<Finding, NoResult> {
    let members =
        attribute(host, &format!("/sys/class/net/{bond}/bonding/slaves"))?.unwrap_or_default();
    let (members, mut lost) = (members.split_whitespace().collect::<Vec<_>>(), Vec::new());
    for member in &members {
        let path = format!("/sys/class/net/{member}/bonding_slave/mii_status");
        match attribute(host, &path)?.as_deref() {
            Some("up") | None => {}
            Some("down" | "going down" | "going back") => lost.push((*member, "down")),
            Some(_) => return Err(malformed(&path)),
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
