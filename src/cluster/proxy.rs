//! Which proxy leads to an API server, by the variables as Go, and so kubectl, reads them.

use std::net::IpAddr;

use anyhow::{Context, Result};
use http::Uri;
use ipnet::IpNet;

/// `variable` looks one up in the environment.
pub fn for_server(server: &Uri, variable: impl Fn(&str) -> Option<String>) -> Result<Option<Uri>> {
    let either_case = |name: &str| {
        let mut values = [name.to_owned(), name.to_lowercase()].into_iter();
        values.find_map(|name| variable(&name).filter(|value| !value.is_empty()))
    };
    let is_https = server.scheme_str() != Some("http");
    let name = if is_https {
        "HTTPS_PROXY"
    } else {
        "HTTP_PROXY"
    };
    let host = server
        .host()
        .unwrap_or_default()
        .trim_matches(['[', ']'])
        .to_lowercase();
    let port = server.port_u16().unwrap_or(if is_https { 443 } else { 80 });
    let is_direct = host == "localhost"
        || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
        || (either_case("NO_PROXY")
            .unwrap_or_default()
            .to_lowercase()
            .split(','))
        .any(|item| exempts(item.trim(), &host, port));
    let proxy = either_case(name).filter(|_| !is_direct);
    proxy.map(|proxy| parse(&proxy).context(name)).transpose()
}

/// The error does not quote the address, which can hold a password.
pub fn parse(proxy: &str) -> Result<Uri> {
    let scheme = if proxy.contains("://") { "" } else { "http://" };
    format!("{scheme}{proxy}")
        .parse()
        .context("the proxy's address is not valid")
}

fn exempts(item: &str, host: &str, port: u16) -> bool {
    let ip = host.parse::<IpAddr>();
    if let Ok(network) = item.parse::<IpNet>() {
        return ip.is_ok_and(|ip| network.contains(&ip));
    }
    let with_port = item
        .rsplit_once(':')
        .filter(|_| item.parse::<IpAddr>().is_err());
    let (name, its_port) = with_port.map_or((item, None), |(name, port)| (name, Some(port)));
    let name = name.trim_matches(['[', ']']);
    let is_named = match (ip, name.strip_prefix("*.").or(name.strip_prefix('.'))) {
        (Ok(ip), _) => name.parse() == Ok(ip),
        // A leading dot leaves out the domain itself.
        (_, Some(domain)) => host.ends_with(&format!(".{domain}")),
        (_, None) => !name.is_empty() && (host == name || host.ends_with(&format!(".{name}"))),
    };
    item == "*" || (is_named && its_port.is_none_or(|its| its == port.to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_variables_are_read_as_go_reads_them() {
        for (server, no_proxy, is_proxied) in [
            ("https://api.example.com", "", true),
            ("https://127.0.0.1:6443", "", false),
            ("https://localhost:6443", "", false),
            ("https://[::1]:6443", "", false),
            ("https://api.example.com", ",other.org,,", true),
            ("https://api.example.com", "other.org,, EXAMPLE.com", false),
            ("https://api.example.com", "*.example.com:443", false),
            ("https://api.example.com", "api.example.com:6443", true),
            ("https://example.com", ".example.com", true),
            ("https://badexample.com", "example.com", true),
            ("https://192.0.2.7", "192.0.2.0/24", false),
            ("https://[2001:db8::1]", "10.0.0.0/99,2001:db8::1", false),
            ("https://192.0.2.7", "*", false),
            ("http://api.example.com", "", false),
        ] {
            let variable = |name: &str| match name {
                "https_proxy" => Some("proxy.test:3128".to_owned()),
                "NO_PROXY" => Some(no_proxy.to_owned()),
                _ => None,
            };
            let proxy = for_server(&server.parse().unwrap(), variable).unwrap();
            let expected = is_proxied.then(|| Uri::from_static("http://proxy.test:3128"));
            assert_eq!(proxy, expected, "{server} with {no_proxy:?}");
        }
    }
}
