//! NFS, SMB, Ceph and iSCSI. One server's fault hits many nodes, so none raises a condition.

use super::{Reason, reason};
use crate::{
    kernel::wording::{Role::Recovery, of, starts},
    model::finding::Attribution,
};

/// A connection has the number of its session.
const ISCSI: &str = r" *(?:connection|session)(?<session>\d+)(?::\d+)?";

#[rustfmt::skip]
pub static REASONS: &[Reason] = &[
    reason("NfsServerNotResponding", Attribution::UNVERIFIED, &[
        starts("nfs: server ", r"(?<server>\S+) not responding").keyed("$server"),
        starts("nfs: server ", r"(?<server>\S+) OK\s*$").keyed("$server").is(Recovery),
        starts("lockd: server ", r"(?<server>\S+) not responding").keyed("$server"),
    ]),
    reason("NfsLocksLost", Attribution::UNVERIFIED, &[
        starts("NFS: ", r"(?<server>\S+): lost \d+ locks\s*$").keyed("$server"),
        starts("NFS: ", r"\w+: Lock reclaim failed!"),
        starts("lockd: failed to reclaim lock for pid ", ""),
    ]),
    reason("CifsServerNotResponding", Attribution::UNVERIFIED, &[
        starts("CIFS", r":? VFS: (?:Server )?(?<server>\S+) (?:has not responded in \d+ seconds|sends on sock \w+ stuck for |Error -\d+ sending data on socket)").keyed("$server"),
    ]),
    reason("CephSessionLost", Attribution::UNVERIFIED, &[
        starts("ceph: ", concat!(
            r"(?:\[[\w -]+\]:? )?(?<server>mds\d+) ",
            r"(?:hung|caps stale|reconnect denied|rejected session|session b(?:lo|la)cklisted)\s*$",
        )).keyed("$server"),
    ]),
    reason("IscsiConnectionLost", Attribution::UNVERIFIED, &[
        of(ISCSI, "ping timeout of ", r"\d+ secs expired").keyed("$session"),
        of(ISCSI, "detected conn error (", "").keyed("$session"),
        of(ISCSI, "session recovery timed out after ", "").keyed("$session"),
    ]),
];
