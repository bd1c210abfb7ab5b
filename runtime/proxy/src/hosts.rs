//! Which hosts a grant covers. Nothing here touches the network.

use std::net::{IpAddr, Ipv4Addr};

/// Where a command wants to connect.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    /// In lower case, with no brackets and no final dot.
    pub host: String,
    pub port: u16,
    /// It is this machine, or on a private network.
    pub is_local: bool,
}

fn normal(host: &str) -> String {
    let host = host.trim().trim_matches(['[', ']']);
    host.trim_end_matches('.').to_lowercase()
}

/// Whether a host, as it is written, is the loopback of whoever names it.
pub fn is_loopback(host: &str) -> bool {
    let host = normal(host);
    let is_own = |address: IpAddr| address.is_loopback() || address.is_unspecified();
    host == "localhost" || host.ends_with(".localhost") || host.parse().is_ok_and(is_own)
}

impl Target {
    /// `addresses` are what the name resolves to, which may be nothing.
    pub fn new(host: &str, port: u16, addresses: &[IpAddr]) -> Self {
        let host = normal(host);
        let is_local = is_loopback(&host)
            || host.parse().is_ok_and(is_local)
            || addresses.iter().copied().any(is_local);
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

/// Whether an address is this machine's or a private network's, also when it wraps an IPv4 address.
///
/// The ranges for benchmarks and documentation are neither. Transparent proxies give them out for public names.
fn is_local(address: IpAddr) -> bool {
    let embedded = |high: u16, low: u16| {
        is_local(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into())
    };
    match address {
        IpAddr::V4(v4) => {
            let is_reserved = matches!(
                v4.octets(),
                [0 | 224.., ..] | [100, 64..=127, ..] | [192, 0, 0, _]
            );
            is_reserved || v4.is_private() || v4.is_loopback() || v4.is_link_local()
        }
        IpAddr::V6(v6) => match v6.segments() {
            [0, 0, 0, 0, 0, 0xffff, high, low]
            | [0x64, 0xff9b, 0, 0, 0, 0, high, low]
            | [0x2002, high, low, ..] => embedded(high, low),
            [first, ..] => !(0x2000..0x4000).contains(&first),
        },
    }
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
