//! Parses a PORT argument: a device, followed by keywords in the style of `ip`.

use std::net::IpAddr;
use std::str::FromStr;

use braid_syntax::{Device, Name};
use ipnet::IpNet;
use serde::{Serialize, Serializer};

use crate::arguments::parse_value;

/// Serializes as the port's table in a configuration file.
#[derive(Clone, Default, Serialize)]
pub struct Port {
    #[serde(skip)]
    pub name: Option<Name>,
    device: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    vlan: Option<u16>,
    #[serde(skip_serializing_if = "Vec::is_empty", serialize_with = "serialize_as_strings")]
    pub addresses: Vec<IpNet>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    gateways: Vec<IpAddr>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    dhcp: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    slaac: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    shared: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    listen: Option<u16>,
}

impl Port {
    pub fn with_listen_port(self, port: u16) -> Self {
        Self { listen: Some(port), ..self }
    }

    /// Whether it has an address of the same family as `remote`, or will get one.
    pub fn can_reach(&self, remote: IpAddr) -> bool {
        let is_autoconfigured = if remote.is_ipv4() { self.dhcp } else { self.slaac };
        is_autoconfigured
            || self.shared
            || self.addresses.iter().any(|local| local.addr().is_ipv4() == remote.is_ipv4())
    }
}

impl FromStr for Port {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut tokens = text.split_whitespace();
        let device = tokens.next().unwrap_or_default();
        parse_value::<Device>(device)?;
        let mut port = Self { device: device.into(), ..Self::default() };
        while let Some(token) = tokens.next() {
            let mut next_argument = || tokens.next().ok_or(format!("`{token}` needs a value after it"));
            match token {
                "dhcp" => port.dhcp = true,
                "slaac" => port.slaac = true,
                "shared" => port.shared = true,
                "via" => port.gateways.push(parse_value(next_argument()?)?),
                "name" => port.name = Some(parse_value(next_argument()?)?),
                "vlan" => port.vlan = Some(next_argument()?.parse().map_err(|_| "`vlan` takes a number")?),
                _ if token.contains(['.', ':']) => port.addresses.push(parse_value(token)?),
                _ => {
                    return Err(format!(
                        "unknown word {token:?}; use via, dhcp, slaac, shared, vlan or name"
                    ));
                }
            }
        }
        if port.addresses.is_empty() && !(port.dhcp || port.slaac || port.shared) {
            return Err(format!(
                "it has no address; write '{device} 192.0.2.2/24', or on a WAN '{device} dhcp'"
            ));
        }
        Ok(port)
    }
}

fn serialize_as_strings<S: Serializer>(addresses: &[IpNet], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(addresses.iter().map(IpNet::to_string))
}
