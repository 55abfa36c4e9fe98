//! A network driver's own counters, as `ethtool -S` shows them.

use std::{ffi::CStr, io, os::fd::AsRawFd};

use nix::libc;
use socket2::{Domain, Socket, Type};

const ETHTOOL_GSTRINGS: u32 = 0x1b;
const ETHTOOL_GSTATS: u32 = 0x1d;
const ETHTOOL_GSSET_INFO: u32 = 0x37;
const ETH_SS_STATS: u32 = 1;
const NAME_WORDS: usize = 8;
/// The kernel writes all counters whatever room it is told of, and new queues can add some between
/// two calls. No ENA device has this many in all.
const SPARE_COUNTERS: usize = 4096;

pub fn counters(link: &str) -> io::Result<Vec<(String, u64)>> {
    let socket = Socket::new(Domain::UNIX, Type::DGRAM, None)?;
    let ask = |head: &[u32], words: usize| {
        let mut buffer = vec![0; head.len() + words];
        buffer[..head.len()].copy_from_slice(head);
        request(&socket, link, &mut buffer).map(|()| buffer)
    };
    let sets = (1_u64 << ETH_SS_STATS).to_ne_bytes();
    let sets = sets
        .as_chunks()
        .0
        .iter()
        .map(|half| u32::from_ne_bytes(*half));
    let head: Vec<_> = [ETHTOOL_GSSET_INFO, 0].into_iter().chain(sets).collect();
    let count = ask(&head, 1)?[4];
    if count == 0 {
        return Ok(Vec::new());
    }
    let room = count as usize + SPARE_COUNTERS;
    let names = ask(&[ETHTOOL_GSTRINGS, ETH_SS_STATS, count], room * NAME_WORDS)?;
    let values = ask(&[ETHTOOL_GSTATS, count], room * 2)?;
    if [names[2], values[1]] != [count; 2] {
        return Err(io::Error::other("its queues changed meanwhile"));
    }
    let bytes =
        |words: &[u32]| -> Vec<u8> { words.iter().flat_map(|word| word.to_ne_bytes()).collect() };
    let pairs = names[3..].chunks(NAME_WORDS).zip(values[2..].chunks(2));
    let counters = pairs.take(count as usize).filter_map(|(name, value)| {
        let name = bytes(name);
        let name = CStr::from_bytes_until_nul(&name).ok()?.to_str().ok()?;
        Some((
            name.to_owned(),
            u64::from_ne_bytes(bytes(value).try_into().ok()?),
        ))
    });
    Ok(counters.collect())
}

#[expect(
    unsafe_code,
    reason = "only this ioctl gives a driver's counters; netlink does not"
)]
fn request(socket: &Socket, link: &str, buffer: &mut [u32]) -> io::Result<()> {
    let mut name = [0; libc::IFNAMSIZ];
    for (place, byte) in name[..libc::IFNAMSIZ - 1].iter_mut().zip(link.bytes()) {
        *place = libc::c_char::from_ne_bytes([byte]);
    }
    let mut request = libc::ifreq {
        ifr_name: name,
        ifr_ifru: libc::__c_anonymous_ifr_ifru {
            ifru_data: buffer.as_mut_ptr().cast(),
        },
    };
    // SAFETY: `request` and `buffer` outlive the call, and `counters` gives each of its three
    // read-only commands more room than the kernel writes.
    match unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL as _, &raw mut request) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

#[cfg(test)]
mod tests {
    use super::counters;
    use crate::host::fixture::{is_in_own_namespaces, shell};

    #[test]
    fn a_real_drivers_counters_are_read_by_name() {
        if is_in_own_namespaces() {
            shell("ip link add near index 76 type veth peer name far index 77");
            let first = counters("near").unwrap().remove(0);
            assert_eq!(first, ("peer_ifindex".to_owned(), 77));
            assert_eq!(counters("lo").unwrap(), []);
            assert!(counters("absent").is_err());
        }
    }
}
