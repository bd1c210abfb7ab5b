//! Which hosts a grant covers. Nothing here touches the network.

use std::net::IpAddr;
use troupe_core::address::{Scope, is_loopback, literal, normal};

/// Where a command wants to connect.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    /// In lower case, with no brackets and no final dot.
    pub host: String,
    pub port: u16,
    /// It is this machine, or on a private network.
    pub is_local: bool,
}

impl Target {
    /// `addresses` are what the name resolves to, which may be nothing.
    pub fn new(host: &str, port: u16, addresses: &[IpAddr]) -> Self {
        let host = normal(host);
        // Transparent proxies give out the ranges for documentation too, so those count as public.
        let mut known = addresses.iter().copied().chain(literal(&host));
        let is_local =
            is_loopback(&host) || known.any(|address| Scope::of(&host, address) == Scope::Local);
        Self {
            host,
            port,
            is_local,
        }
    }

    /// Whether `pattern` covers it: a host, `*.` and a domain, or either with `:PORT`.
    pub fn matches(&self, pattern: &str) -> bool {
        let (host, port) = split_port(pattern.trim());
        let host = normal(host);
        let is_host = match host.strip_prefix('*') {
            Some(domain) if domain.starts_with('.') => self.host.ends_with(domain),
            _ => self.host == host,
        };
        is_host && port.is_none_or(|port| port == self.port)
    }
}

/// As a rule remembers it. Each port of a local host is a service of its own.
impl std::fmt::Display for Target {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { host, port, .. } = self;
        if !self.is_local {
            f.write_str(host)
        } else if host.contains(':') {
            write!(f, "[{host}]:{port}")
        } else {
            write!(f, "{host}:{port}")
        }
    }
}

fn split_port(pattern: &str) -> (&str, Option<u16>) {
    if let Some((host, port)) = pattern.rsplit_once(':')
        && (host.ends_with(']') || !host.contains(':'))
        && let Ok(port) = port.parse()
    {
        return (host, Some(port));
    }
    (pattern, None)
}

/// What is wrong with a pattern that a person has written, if it could match no host.
pub fn fault_of(pattern: &str) -> Option<&'static str> {
    let (host, _) = split_port(pattern.trim());
    let host = normal(host);
    let name = host.strip_prefix("*.").unwrap_or(&host);
    let is_name = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    if host.parse::<IpAddr>().is_ok() || (!name.is_empty() && name.chars().all(is_name)) {
        return None;
    }
    Some("write a host alone, such as `mirror.example.org`, `*.example.org` or `localhost:4873`")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(host: &str, port: u16) -> Target {
        Target::new(host, port, &[])
    }

    #[test]
    fn this_machine_and_private_networks_are_local() {
        let hosts = "LOCALHOST. a.localhost 127.0.0.2 0.0.0.0 10.1.2.3 172.31.0.1 192.168.0.1 169.254.1.1 100.64.0.1 \
            [::1] :: fe80::1 fd00::1 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:7f00:1::";
        for host in hosts.split_whitespace() {
            assert!(named(host, 80).is_local, "{host}");
        }
    }

    #[test]
    fn a_name_is_local_if_any_of_its_addresses_is() {
        let is_local = |addresses: [[u8; 4]; 2]| {
            Target::new("example.org", 80, &addresses.map(IpAddr::from)).is_local
        };
        assert!(is_local([[203, 0, 113, 1], [127, 0, 0, 1]]));
        assert!(!is_local([[203, 0, 113, 1], [198, 18, 0, 1]]));
    }

    #[test]
    fn a_pattern_covers_its_host_and_no_other() {
        let target = named("Files.Example.org.", 443);
        for pattern in [
            "files.example.org",
            " *.EXAMPLE.org",
            "files.example.org:443",
        ] {
            assert!(target.matches(pattern), "{pattern}");
        }
        for pattern in [
            "example.org",
            "*",
            "*ample.org",
            "*.files.example.org",
            "files.example.org:80",
            "",
        ] {
            assert!(!target.matches(pattern), "{pattern}");
        }
    }

    #[test]
    fn a_local_host_is_remembered_with_its_port() {
        for host in ["localhost", "[::1]"] {
            let remembered = named(host, 5432).to_string();
            assert!(named(host, 5432).matches(&remembered));
            assert!(!named(host, 6379).matches(&remembered));
        }
    }

    #[test]
    fn a_pattern_that_is_refused_covers_nothing() {
        let targets = [
            named("example.org", 80),
            named("a.example.org", 80),
            named("::1", 80),
        ];
        for pattern in troupe_mangle::mangled(
            &["http://example.org/", "*.example.org:80", "[::1]:80"],
            2000,
        ) {
            let covers = targets.iter().any(|target| target.matches(&pattern));
            assert!(!covers || fault_of(&pattern).is_none(), "{pattern:?}");
        }
    }
}
