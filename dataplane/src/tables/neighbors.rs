//! The neighbor table of a port.

use std::net::IpAddr;

use crate::packet::ethernet::Mac;

/// The MAC addresses of the resolved hosts on a link.
#[derive(Debug, Default, PartialEq)]
pub struct Neighbors(foldhash::HashMap<NeighborKey, Mac>);

/// An IP address as integers, which are much faster to hash and compare than [`IpAddr`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct NeighborKey(u64, u64);

impl From<IpAddr> for NeighborKey {
    #[inline(always)]
    fn from(address: IpAddr) -> Self {
        match address {
            // No neighbor has an IPv4-mapped IPv6 address, so the families cannot collide.
            IpAddr::V4(address) => Self(0, 0xffff << 32 | u64::from(address.to_bits())),
            IpAddr::V6(address) => Self((address.to_bits() >> 64) as u64, address.to_bits() as u64),
        }
    }
}

impl Neighbors {
    /// Returns the MAC address of `host`.
    #[inline(always)]
    pub fn get(&self, host: IpAddr) -> Option<Mac> {
        self.0.get(&host.into()).copied()
    }
}

impl FromIterator<(IpAddr, Mac)> for Neighbors {
    fn from_iter<I: IntoIterator<Item = (IpAddr, Mac)>>(hosts: I) -> Self {
        Self(hosts.into_iter().map(|(host, mac)| (host.into(), mac)).collect())
    }
}
