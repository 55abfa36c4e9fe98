//! Asks chronyd how the clock stands: on its command port, or by what it tells the kernel.

use std::{
    collections::BTreeMap,
    io::{self, ErrorKind},
    net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use nix::libc;

use super::Host;
use crate::model::time::no_answer_within;

const CONFIGS: [&str; 2] = ["/etc/chrony/chrony.conf", "/etc/chrony.conf"];
const DEFAULT_PORT: u16 = 323;
/// Files can include each other in a circle.
const MAX_FILES: u32 = 100;

pub struct Tracking {
    /// When it last had a source, unless it has none now.
    pub synchronized: Option<SystemTime>,
    /// The seconds by which the clock is still slow.
    pub correction: f64,
}

/// Nothing if its config closes the port, or moves it off loopback.
pub fn command_address(host: &Host) -> Option<SocketAddr> {
    let mut address = SocketAddr::from((Ipv4Addr::LOCALHOST, DEFAULT_PORT));
    if let Some(path) = CONFIGS.iter().find(|path| host.may_have(path)) {
        read_config(host, path, &mut address, &mut MAX_FILES.clone());
    }
    (address.port() != 0 && address.ip().is_loopback()).then_some(address)
}

fn read_config(host: &Host, path: &str, address: &mut SocketAddr, files_left: &mut u32) {
    let Some(left) = files_left.checked_sub(1) else {
        return;
    };
    *files_left = left;
    for line in host.read_config(path).unwrap_or_default().lines() {
        let words: Vec<_> = line.split_whitespace().collect();
        let directive = words.first().map(|word| word.to_lowercase());
        let included = match (directive.as_deref(), words.get(1..).unwrap_or_default()) {
            (Some("cmdport"), [port]) => {
                address.set_port(port.parse().unwrap_or(address.port()));
                continue;
            }
            (Some("bindcmdaddress"), [ip]) => {
                if let Ok(IpAddr::V4(ip)) = ip.parse() {
                    address.set_ip(
                        if ip.is_unspecified() {
                            Ipv4Addr::LOCALHOST
                        } else {
                            ip
                        }
                        .into(),
                    );
                }
                continue;
            }
            (Some("include"), [pattern]) => host.matching(pattern),
            // By name across the folders, of which the first to have a name hides the others.
            (Some("confdir"), folders) => {
                let paths =
                    (folders.iter().rev()).flat_map(|it| host.matching(&format!("{it}/*.conf")));
                let name = |path: &str| path.rsplit('/').next().map(str::to_owned);
                let by_name: BTreeMap<_, _> = paths.map(|path| (name(&path), path)).collect();
                by_name.into_values().collect()
            }
            _ => continue,
        };
        for path in included {
            read_config(host, &path, address, files_left);
        }
    }
}

/// The request of `chronyc tracking`, in version 6 of chrony's protocol. It changes nothing.
pub fn tracking(address: SocketAddr, timeout: Duration) -> io::Result<Tracking> {
    const REQUEST: [u8; 6] = [6, 1, 0, 0, 0, 33];
    /// The version, a reply, the command, the reply's format and success.
    const REPLY: [u8; 10] = [6, 2, 0, 0, 0, 33, 0, 5, 0, 0];
    const REFERENCE_ID: usize = 28;
    /// With `local stratum` and no source, chronyd calls itself synchronized to this.
    const OWN_CLOCK: [u8; 4] = [127, 127, 1, 1];
    const LEAP_STATUS: usize = 55;
    const UNSYNCHRONIZED: u8 = 3;
    const REFERENCE_SECONDS: usize = 56;
    const CURRENT_CORRECTION: usize = 68;

    // A request must be as long as its reply.
    let mut packet = [0; 104];
    packet[..REQUEST.len()].copy_from_slice(&REQUEST);
    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
    socket.connect(address)?;
    socket.set_read_timeout(Some(timeout))?;
    socket.send(&packet)?;
    let length = socket
        .recv(&mut packet)
        .map_err(|error| match error.kind() {
            ErrorKind::WouldBlock => io::Error::other(no_answer_within(timeout)),
            _ => error,
        })?;
    if length < packet.len() || !packet.starts_with(&REPLY) {
        return Err(io::Error::other("the answer has an unknown format"));
    }
    let seconds = u64::from_be_bytes(std::array::from_fn(|at| packet[REFERENCE_SECONDS + at]));
    let time = UNIX_EPOCH.checked_add(Duration::from_secs(seconds));
    // Its floats are a signed exponent of 7 bits, and a signed fraction of 25.
    let float = i32::from_be_bytes(std::array::from_fn(|at| packet[CURRENT_CORRECTION + at]));
    Ok(Tracking {
        synchronized: time.filter(|_| {
            packet[LEAP_STATUS] != UNSYNCHRONIZED && !packet[REFERENCE_ID..].starts_with(&OWN_CLOCK)
        }),
        correction: f64::from(float << 7 >> 7) * 2_f64.powi((float >> 25) - 25),
    })
}

/// How far off the clock can be. chronyd sets it at each update, with the correction still to make.
#[expect(
    unsafe_code,
    reason = "only adjtimex(2) tells it, and nix has no wrapper"
)]
pub fn kernel_max_error() -> io::Result<Duration> {
    // SAFETY: `timex` holds only integers, so zeros are a value of it. With `modes` at zero the
    // call changes nothing, and writes only to that value.
    let (status, clock) = unsafe {
        let mut clock: libc::timex = std::mem::zeroed();
        (libc::adjtimex(&raw mut clock), clock)
    };
    if status < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(Duration::from_micros(clock.maxerror.unsigned_abs()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::fixture::Fixture;

    #[test]
    fn the_last_port_of_the_config_and_the_files_that_it_names_counts() {
        let node = Fixture::with(&[
            ("/etc/chrony.d/a.conf", "cmdport 2"),
            ("/usr/chrony.d/a.conf", "cmdport 3"),
            ("/etc/stig/port", "CMDPORT 0\r\ninclude /etc/stig/*"),
        ]);
        for (config, port) in [
            ("# cmdport 1", Some(323)),
            ("cmdport 1\nconfdir /etc/chrony.d /usr/chrony.d", Some(2)),
            ("include /etc/stig/*\ncmdport 1", Some(1)),
            ("cmdport 1\ninclude /etc/stig/*", None),
            (
                "bindcmdaddress 192.0.2.1\nbindcmdaddress /run/chronyd.sock",
                None,
            ),
        ] {
            node.write("/etc/chrony.conf", config);
            assert_eq!(
                command_address(&node.host).map(|it| it.port()),
                port,
                "{config}"
            );
        }
    }
}
