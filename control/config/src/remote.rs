//! A peer's listen endpoint: an IP address or a host name, with a UDP port.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use braid_syntax::Value;

/// A path's `remote`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Remote {
    /// An address and port.
    Address(SocketAddr),
    /// A lowercase host name and a port.
    HostName(String, u16),
}

/// Follows RFC 1123. The last label must contain a letter, so a mistyped address is not a host name.
fn is_host_name(name: &str) -> bool {
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    let has_alphabetic_tld =
        name.rsplit('.').next().is_some_and(|last| last.bytes().any(|byte| byte.is_ascii_alphabetic()));
    name.len() <= 253 && name.split('.').all(is_label) && has_alphabetic_tld
}

impl Value for Remote {
    const DESCRIPTION: &str = "an address or host name with a port";

    fn format_hint() -> String {
        "write it like 198.51.100.1:47200, [2001:db8::1]:47200 or hub.example.org:47200".into()
    }

    fn parse(text: &str) -> Option<Self> {
        text.parse().ok().map(Self::Address).or_else(|| {
            let (name, port) = text.rsplit_once(':')?;
            let name = Some(name.strip_suffix('.').unwrap_or(name)).filter(|name| is_host_name(name))?;
            Some(Self::HostName(name.to_ascii_lowercase(), port.parse().ok()?))
        })
    }
}

impl Remote {
    /// Whether the port is nonzero and the address, if any, is unicast.
    pub(crate) fn is_usable(&self) -> bool {
        match self {
            Self::Address(address) => address.port() != 0 && is_unicast(address.ip()),
            Self::HostName(_, port) => *port != 0,
        }
    }
}

/// Whether `address` is neither multicast, unspecified nor the limited broadcast address.
pub fn is_unicast(address: IpAddr) -> bool {
    !(address.is_multicast() || address.is_unspecified() || address == IpAddr::from([255u8; 4]))
}

impl fmt::Display for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(address) => address.fmt(f),
            Self::HostName(name, port) => write!(f, "{name}:{port}"),
        }
    }
}
