//! One look at the links, routes and forwarding, beside what they were earlier in this boot.

use std::io;

use crate::{
    checks::context::{CheckContext, NoResult, cannot_read, malformed},
    host::{
        Host, is_absent,
        netlink::{Family, Link, Routing},
    },
};

const FAMILIES: [Family; 2] = [Family::V4, Family::V6];
const SERVES_ALL: &str = "servesAll";
const ADVERTISED: &str = "advertised";

pub struct Snapshot {
    pub loopback: Option<Link>,
    /// Of each family that has had a default route.
    pub routes: Vec<Route>,
    /// The sysctls that were on and are off, or why one cannot be read.
    pub forwarding_off: Vec<Result<&'static str, NoResult>>,
}

pub struct Route {
    pub family: Family,
    pub is_lost: bool,
    /// Those that it goes over, or last went over.
    pub links: Vec<Link>,
}

/// What has worked in this boot. It outlasts a restart of the agent.
pub struct Memory {
    /// By family: `route` and the traits of its last default route, if it has had one.
    routes: [Vec<String>; 2],
    uplinks: [Vec<String>; 2],
    /// The forwarding sysctls that have been on.
    forwarding: Vec<String>,
    pub bond_members: Vec<String>,
}

impl Memory {
    pub fn load(cx: &CheckContext) -> Self {
        Self {
            routes: FAMILIES.map(|family| cx.remembered(&format!("route{family}"))),
            uplinks: FAMILIES.map(|family| cx.remembered(&format!("uplinks{family}"))),
            forwarding: cx.remembered("forwarding"),
            bond_members: cx.remembered("bondMembers"),
        }
    }

    pub fn save(&self, cx: &mut CheckContext) {
        for (at, family) in FAMILIES.iter().enumerate() {
            cx.remember(&format!("route{family}"), &self.routes[at]);
            cx.remember(&format!("uplinks{family}"), &self.uplinks[at]);
        }
        cx.remember("forwarding", &self.forwarding);
        cx.remember("bondMembers", &self.bond_members);
    }
}

impl Snapshot {
    pub fn uplinks(&self) -> Vec<Link> {
        let mut links: Vec<_> = self.routes.iter().flat_map(|it| it.links.clone()).collect();
        links.sort_by(|one, other| one.name.cmp(&other.name));
        links.dedup_by(|one, other| one.name == other.name);
        links
    }
}

/// `has_ipv6` says that the cluster uses an IPv6 address of the node. It blocks.
pub fn take(host: &Host, memory: &mut Memory, has_ipv6: bool) -> io::Result<Snapshot> {
    let (routing, mut routes) = (Routing::open()?, Vec::new());
    for (at, family) in FAMILIES.into_iter().enumerate() {
        let has = |traits: &[String], word| traits.iter().any(|it| it == word);
        // A CNI's tables have default routes of their own, which come and go and replace no other.
        let found = (routing.default_route(family)?)
            .filter(|route| route.serves_all || !has(&memory.routes[at], SERVES_ALL));
        let mut links = Vec::new();
        if let Some(route) = &found {
            for index in &route.links {
                links.extend(routing.link(*index)?);
            }
            let traits = [
                (true, "route"),
                (route.serves_all, SERVES_ALL),
                (route.is_advertised, ADVERTISED),
            ];
            let traits = traits.into_iter().filter(|(holds, _)| *holds);
            memory.routes[at] = traits.map(|(_, word)| word.to_owned()).collect();
            memory.uplinks[at] = links.iter().map(|link| link.name.clone()).collect();
        } else {
            for name in &memory.uplinks[at] {
                links.push(routing.link_named(name)?);
            }
        }
        // The kernel drops a router's route when a CNI turns forwarding on. An IPv4 node misses nothing then.
        let is_incidental = has(&memory.routes[at], ADVERTISED) && !has_ipv6 && !routes.is_empty();
        if !memory.routes[at].is_empty() && !is_incidental {
            let is_lost = found.is_none();
            routes.push(Route {
                family,
                is_lost,
                links,
            });
        }
    }
    let sysctls = ["net.ipv4.ip_forward", "net.ipv6.conf.all.forwarding"].into_iter();
    let forwarding_off = sysctls.filter_map(|name| {
        let was_on = memory.forwarding.iter().any(|it| it == name);
        match is_on(host, name) {
            Ok(true) if !was_on => memory.forwarding.push(name.to_owned()),
            Ok(false) if was_on => return Some(Ok(name)),
            Ok(_) => {}
            Err(why) => return Some(Err(why)),
        }
        None
    });
    Ok(Snapshot {
        forwarding_off: forwarding_off.collect(),
        loopback: routing.loopback()?,
        routes,
    })
}

fn is_on(host: &Host, sysctl: &str) -> Result<bool, NoResult> {
    let path = format!("/proc/sys/{}", sysctl.replace('.', "/"));
    // Every `/proc` shows its reader's network, so the agent's own serves a root that has none.
    let text = host.read(&path).or_else(|error| {
        if is_absent(&error) {
            Host::new("/").read(&path)
        } else {
            Err(error)
        }
    });
    match text.map(|text| text.trim().parse::<i32>()) {
        Ok(Ok(value)) => Ok(value != 0),
        Ok(Err(_)) => Err(malformed(&path)),
        Err(error) if is_absent(&error) => Ok(false),
        Err(error) => Err(cannot_read(&path, &error)),
    }
}
