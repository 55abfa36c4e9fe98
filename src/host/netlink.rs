//! The links and default routes of the agent's network namespace, and news of their changes.
//!
//! A link's message is not decoded whole: that takes much code, and fails on what a newer kernel adds.

use std::{
    fmt, io,
    net::{Ipv4Addr, Ipv6Addr},
};

use netlink_packet_core::{
    DefaultNla, Emitable, NLM_F_DUMP, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR, NetlinkBuffer,
    NetlinkHeader, NlasIterator, Parseable,
};
use netlink_packet_route::{
    AddressFamily,
    link::{LinkFlags, LinkHeader},
    route::{RouteAttribute, RouteFlags, RouteHeader, RouteMessage, RouteProtocol, RouteType},
};
use netlink_sys::{AsyncSocket, AsyncSocketExt, Socket, TokioSocket, protocols::NETLINK_ROUTE};
use nix::libc;

/// The kernel fills at most this much for one read.
const BUFFER_BYTES: usize = 32 << 10;
const LOOPBACK_INDEX: u32 = 1;
const RTM_DELNEXTHOP: u16 = 105;
const NETCONFA_IFINDEX: u16 = 1;
/// `NETCONFA_IFINDEX_ALL`, which is -1.
const ALL_LINKS: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    V4,
    V6,
}

impl fmt::Display for Family {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::V4 => "IPv4",
            Self::V6 => "IPv6",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Link {
    pub index: u32,
    pub name: String,
    pub state: LinkState,
    /// How often it has lost its carrier.
    pub carrier_losses: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkState {
    Up,
    NoCarrier,
    SetDown,
    NeverUp,
    Gone,
}

/// Where packets for the world at large go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DefaultRoute {
    pub links: Vec<u32>,
    /// Otherwise it is in a table that the rules keep for some sources or marks.
    pub serves_all: bool,
    /// Whether it was learnt from a router's advertisement.
    pub is_advertised: bool,
}

/// Each request waits for the kernel's `rtnl` lock, which a stuck driver can hold.
pub struct Routing(Socket);

impl Routing {
    pub fn open() -> io::Result<Self> {
        Socket::new(NETLINK_ROUTE).map(Self)
    }

    pub fn loopback(&self) -> io::Result<Option<Link>> {
        self.link(LOOPBACK_INDEX)
    }

    pub fn link(&self, index: u32) -> io::Result<Option<Link>> {
        self.find_link(index, &[])
    }

    pub fn link_named(&self, name: &str) -> io::Result<Link> {
        let attribute = DefaultNla::new(libc::IFLA_IFNAME, [name.as_bytes(), &[0]].concat());
        Ok(self.find_link(0, &[attribute])?.unwrap_or_else(|| Link {
            index: 0,
            name: name.to_owned(),
            state: LinkState::Gone,
            carrier_losses: 0,
        }))
    }

    fn find_link(&self, index: u32, attributes: &[DefaultNla]) -> io::Result<Option<Link>> {
        let header = LinkHeader {
            index,
            ..LinkHeader::default()
        };
        let (request, mut link) = ([bytes(&header), bytes(&attributes)].concat(), None);
        let asked = self.ask(libc::RTM_GETLINK, 0, &request, |reply| {
            link = parse_link(reply);
        });
        match asked {
            Err(error) if error.raw_os_error() == Some(libc::ENODEV) => Ok(None),
            asked => asked.and_then(|()| link.map(Some).ok_or_else(malformed)),
        }
    }

    pub fn default_route(&self, family: Family) -> io::Result<Option<DefaultRoute>> {
        let header = RouteHeader {
            address_family: match family {
                Family::V4 => AddressFamily::Inet,
                Family::V6 => AddressFamily::Inet6,
            },
            ..RouteHeader::default()
        };
        let mut best: Option<(_, DefaultRoute)> = None;
        self.ask(libc::RTM_GETROUTE, NLM_F_DUMP, &bytes(&header), |reply| {
            let is_default = RouteHeader::parse(reply).is_ok_and(|it| {
                (it.address_family, it.destination_prefix_length) == (header.address_family, 0)
            });
            match (is_default.then(|| parse_route(reply)).flatten(), &mut best) {
                (Some((rank, route)), Some((best, same))) if rank == *best => {
                    same.links.extend(route.links);
                }
                (Some((rank, _)), Some((best, _))) if rank > *best => {}
                (Some(better), _) => best = Some(better),
                (None, _) => {}
            }
        })?;
        let best = best.map(|(_, route)| route);
        if best.as_ref().is_some_and(|route| route.serves_all) {
            return Ok(best);
        }
        Ok(self.route_by_the_rules(family, &header).or(best))
    }

    /// Looks a far address up, which sends nothing. A rule may lead to another table than `main`.
    fn route_by_the_rules(&self, family: Family, header: &RouteHeader) -> Option<DefaultRoute> {
        // Both are from retired global ranges, which no site has a route of its own for.
        let address = match family {
            Family::V4 => Ipv4Addr::new(192, 88, 99, 1).octets().to_vec(),
            Family::V6 => (Ipv6Addr::new(0x2001, 0x10, 0, 0, 0, 0, 0, 1).octets()).to_vec(),
        };
        let header = RouteHeader {
            destination_prefix_length: u8::try_from(address.len() * 8).ok()?,
            ..header.clone()
        };
        let request = [
            bytes(&header),
            bytes(&DefaultNla::new(libc::RTA_DST, address)),
        ]
        .concat();
        let mut found = None;
        let keep = |reply: &[u8]| found = parse_route(reply);
        self.ask(libc::RTM_GETROUTE, 0, &request, keep).ok()?;
        found.map(|(_, route)| DefaultRoute {
            serves_all: true,
            ..route
        })
    }

    fn ask(
        &self,
        kind: u16,
        flags: u16,
        body: &[u8],
        mut visit: impl FnMut(&[u8]),
    ) -> io::Result<()> {
        let mut header = NetlinkHeader::default();
        (header.message_type, header.flags) = (kind, NLM_F_REQUEST | flags);
        header.length =
            u32::try_from(header.buffer_len() + body.len()).map_err(io::Error::other)?;
        self.0.send(&[&bytes(&header), body].concat(), 0)?;
        let mut buffer = Vec::with_capacity(BUFFER_BYTES);
        loop {
            buffer.clear();
            self.0.recv(&mut buffer, 0)?;
            for message in messages(&buffer) {
                match message? {
                    (NLMSG_DONE | NLMSG_ERROR, status) => {
                        // A family that the kernel lacks has no routes.
                        return match number(status).map_or(0, |code| -code.cast_signed()) {
                            0 | libc::EAFNOSUPPORT | libc::EOPNOTSUPP => Ok(()),
                            code => Err(io::Error::from_raw_os_error(code)),
                        };
                    }
                    (_, reply) => visit(reply),
                }
            }
            if flags != NLM_F_DUMP {
                return Ok(());
            }
        }
    }
}

/// Hears of changes to links, routes and forwarding.
pub struct Changes(TokioSocket);

impl Changes {
    pub fn subscribe() -> io::Result<Self> {
        let mut listener = TokioSocket::new(NETLINK_ROUTE)?;
        let socket = listener.socket_mut();
        socket.bind_auto()?;
        for group in [
            libc::RTNLGRP_LINK,
            libc::RTNLGRP_IPV4_ROUTE,
            libc::RTNLGRP_IPV6_ROUTE,
            libc::RTNLGRP_IPV4_NETCONF,
            libc::RTNLGRP_IPV6_NETCONF,
            // IPv4 routes go unannounced with their address or their next hop.
            libc::RTNLGRP_IPV4_IFADDR,
        ] {
            socket.add_membership(group)?;
        }
        // It came with Linux 5.3.
        let _ = socket.add_membership(libc::RTNLGRP_NEXTHOP);
        Ok(Self(listener))
    }

    /// Ends at news of a default route, forwarding, loopback, a bond or one of `links`. Pods' links
    /// and routes pass by.
    pub async fn next(&self, links: &[Link]) {
        let mut buffer = Vec::with_capacity(BUFFER_BYTES / 4);
        // An error means that news was lost.
        while self.0.recv(&mut buffer).await.is_ok() {
            let matters = |(kind, body)| matters(kind, body, links).unwrap_or(true);
            if messages(&buffer).any(|message| message.map_or(true, matters)) {
                return;
            }
            buffer.clear();
            tokio::task::coop::consume_budget().await;
        }
    }

    /// Forgets the news so far.
    pub fn clear(&self) {
        let (socket, mut byte) = (self.0.socket_ref(), [0]);
        let is_empty = |error: io::Error| error.raw_os_error() != Some(libc::ENOBUFS);
        for _ in 0..4096 {
            if socket.recv(&mut &mut byte[..], 0).is_err_and(is_empty) {
                break;
            }
        }
    }
}

fn matters(kind: u16, body: &[u8], links: &[Link]) -> Option<bool> {
    Some(match kind {
        libc::RTM_NEWROUTE | libc::RTM_DELROUTE => {
            RouteHeader::parse(body).ok()?.destination_prefix_length <= 1
        }
        libc::RTM_NEWLINK | libc::RTM_DELLINK => {
            let (header, link) = (LinkHeader::parse(body).ok()?, parse_link(body)?);
            (header.flags).intersects(LinkFlags::Loopback | LinkFlags::Controller | LinkFlags::Port)
                || (links.iter()).any(|known| known.index == link.index || known.name == link.name)
        }
        libc::RTM_DELADDR => {
            let index = number(body.get(4..)?)?;
            links.iter().any(|known| known.index == index)
        }
        libc::RTM_NEWNETCONF => {
            let mut attributes = NlasIterator::new(body.get(4..)?).flatten();
            number(attributes.find(|it| it.kind() == NETCONFA_IFINDEX)?.value())? == ALL_LINKS
        }
        kind => kind == RTM_DELNEXTHOP,
    })
}

fn parse_link(message: &[u8]) -> Option<Link> {
    let header = LinkHeader::parse(message).ok()?;
    let attribute = |kind| {
        let mut attributes = NlasIterator::new(message.get(header.buffer_len()..)?).flatten();
        Some(attributes.find(|it| it.kind() == kind)?.value().to_vec())
    };
    let state = if (header.flags).contains(LinkFlags::Running | LinkFlags::LowerUp) {
        LinkState::Up
    } else if header.flags.contains(LinkFlags::Up) {
        LinkState::NoCarrier
    } else if attribute(libc::IFLA_QDISC).is_some_and(|name| name == b"noop\0") {
        // A link gets its queueing discipline when it first comes up, and keeps it.
        LinkState::NeverUp
    } else {
        LinkState::SetDown
    };
    let name = attribute(libc::IFLA_IFNAME)?;
    Some(Link {
        index: header.index,
        name: String::from_utf8_lossy(name.strip_suffix(&[0])?).into_owned(),
        state,
        carrier_losses: (attribute(libc::IFLA_CARRIER_DOWN_COUNT))
            .and_then(|count| number(&count))
            .unwrap_or(0),
    })
}

/// With its rank, which is lowest for the route that the kernel takes.
fn parse_route(message: &[u8]) -> Option<((bool, bool, u32), DefaultRoute)> {
    let RouteMessage {
        header, attributes, ..
    } = RouteMessage::parse(message).ok()?;
    let (mut links, mut metric) = (Vec::new(), 0);
    for attribute in attributes {
        match attribute {
            RouteAttribute::Oif(index) => links.push(index),
            RouteAttribute::MultiPath(hops) => {
                links.extend(hops.iter().map(|it| it.interface_index));
            }
            RouteAttribute::Priority(priority) => metric = priority,
            _ => {}
        }
    }
    let route = DefaultRoute {
        links,
        serves_all: header.table == RouteHeader::RT_TABLE_MAIN,
        is_advertised: header.protocol == RouteProtocol::Ra,
    };
    let rank = (
        !route.serves_all,
        header.flags.contains(RouteFlags::Dead),
        metric,
    );
    (header.kind == RouteType::Unicast).then_some((rank, route))
}

/// The type and body of each message in one read.
fn messages(mut rest: &[u8]) -> impl Iterator<Item = io::Result<(u16, &[u8])>> {
    std::iter::from_fn(move || {
        let all = Some(std::mem::take(&mut rest)).filter(|all| !all.is_empty())?;
        let Ok(message) = NetlinkBuffer::new_checked(all) else {
            return Some(Err(malformed()));
        };
        let length = (message.length() as usize).next_multiple_of(4);
        rest = all.get(length..).unwrap_or_default();
        Some(Ok((message.message_type(), message.payload())))
    })
}

fn bytes(part: &impl Emitable) -> Vec<u8> {
    let mut bytes = vec![0; part.buffer_len()];
    part.emit(&mut bytes);
    bytes
}

fn number(bytes: &[u8]) -> Option<u32> {
    bytes.first_chunk().copied().map(u32::from_ne_bytes)
}

#[cfg(feature = "internals")]
pub fn parse_any(datagram: &[u8]) {
    for (kind, body) in messages(datagram).map_while(Result::ok) {
        std::hint::black_box((
            parse_link(body),
            parse_route(body),
            matters(kind, body, &[]),
        ));
    }
}

fn malformed() -> io::Error {
    io::Error::other("the kernel's answer has an unknown format")
}
