//! Tells the public internet from this machine and its networks.

use std::net::{IpAddr, Ipv4Addr};

/// Where an address leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// This machine, a private network, or a reserved range.
    Local,
    /// A range for examples, which the internet does not route.
    Documentation,
    Public,
}

impl Scope {
    /// Of an address that `host` resolves to, or spells out.
    pub fn of(host: &str, address: IpAddr) -> Self {
        if is_loopback(host) {
            return Self::Local;
        }
        let is_name = literal(host).is_none();
        match unwrapped(address) {
            IpAddr::V4(v4) => match v4.octets() {
                // A fake-IP proxy answers every lookup from 198.18/15, and connects to the name itself.
                [198, 18 | 19, ..] if is_name => Self::Public,
                [0 | 224.., ..] | [100, 64..=127, ..] | [192, 0, 0, _] | [198, 18 | 19, ..] => {
                    Self::Local
                }
                _ if v4.is_private() || v4.is_loopback() || v4.is_link_local() => Self::Local,
                _ if v4.is_documentation() => Self::Documentation,
                _ => Self::Public,
            },
            IpAddr::V6(v6) => match v6.segments() {
                [0x2001, 0xdb8, ..] => Self::Documentation,
                // Teredo, a tunnel to any IPv4 address.
                [0x2001, 0, ..] => Self::Local,
                [0x2000..=0x3fff, ..] => Self::Public,
                _ => Self::Local,
            },
        }
    }
}

/// Mapped, NAT64 and 6to4 addresses lead to the IPv4 address in them.
fn unwrapped(address: IpAddr) -> IpAddr {
    let IpAddr::V6(v6) = address else {
        return address;
    };
    match v6.segments() {
        [0, 0, 0, 0, 0, 0xffff, high, low]
        | [0x64, 0xff9b, 0, 0, 0, 0, high, low]
        | [0x2002, high, low, ..] => Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into(),
        _ => address,
    }
}

/// A host in lower case, with no brackets and no final dot.
pub fn normal(host: &str) -> String {
    let host = host.trim().trim_matches(['[', ']']);
    host.trim_end_matches('.').to_lowercase()
}

/// The address that a host spells out. `None` for a name.
pub fn literal(host: &str) -> Option<IpAddr> {
    normal(host).parse().ok()
}

/// Whether a host, as it is written, is the loopback of whoever names it.
pub fn is_loopback(host: &str) -> bool {
    if let Some(address) = literal(host) {
        let address = address.to_canonical();
        return address.is_loopback() || address.is_unspecified();
    }
    let name = normal(host);
    name == "localhost" || name.ends_with(".localhost")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(addresses: &str, scope: Scope) {
        for text in addresses.split_whitespace() {
            let address = text.parse().unwrap();
            assert_eq!(Scope::of(text, address), scope, "{text}");
            assert_eq!(Scope::of("example.org", address), scope, "{text}");
        }
    }

    #[test]
    fn private_and_reserved_addresses_are_local() {
        let local = "127.0.0.1 0.0.0.0 10.1.2.3 172.31.0.1 192.168.0.1 169.254.1.1 100.64.0.1 \
            224.0.0.1 255.255.255.255 :: ::1 fe80::1 fd00::1 ff02::1 ::ffff:10.0.0.1 \
            ::10.0.0.1 64:ff9b::a00:1 2002:7f00:1:: 2001::1";
        check(local, Scope::Local);
    }

    #[test]
    fn addresses_for_examples_are_told_apart() {
        check("203.0.113.1 2001:db8::1", Scope::Documentation);
    }

    #[test]
    fn other_addresses_are_public() {
        let public = "8.8.8.8 172.32.0.1 100.128.0.1 2606:4700::1 ::ffff:8.8.8.8";
        check(public, Scope::Public);
    }

    #[test]
    fn a_fake_ip_is_public_only_when_a_name_resolved_to_it() {
        let fake = IpAddr::from([198, 19, 0, 1]);
        assert_eq!(Scope::of("example.org", fake), Scope::Public);
        for host in ["198.19.0.1", "[::ffff:c613:1]", "a.localhost"] {
            assert_eq!(Scope::of(host, fake), Scope::Local, "{host}");
        }
    }

    #[test]
    fn loopback_is_known_however_it_is_written() {
        let own = "LOCALHOST. a.localhost 127.0.0.2 0.0.0.0 [::1] [::] [::ffff:7f00:1]";
        for host in own.split_whitespace() {
            assert!(is_loopback(host), "{host}");
        }
        for host in ["10.0.0.1", "127.0.0.1.example.org", "notlocalhost"] {
            assert!(!is_loopback(host), "{host}");
        }
    }
}
