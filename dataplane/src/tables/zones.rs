//! Which peers may reach each other through this node.

use crate::id::PeerId;

/// The zones of each peer. The default permits no traffic between peers.
#[derive(Debug, Default)]
pub struct Zones {
    /// Zone ids, indexed by [`PeerId`].
    zones_by_peer: Vec<Box<[u32]>>,
}

impl Zones {
    /// Whether packets from `source`'s prefixes may be sent to `destination`.
    #[inline]
    pub fn permits(&self, source: PeerId, destination: PeerId) -> bool {
        let get_zones = |peer: PeerId| self.zones_by_peer.get(peer.index()).map_or(&[][..], |zones| zones);
        // A peer's default route also covers LAN sources that have no route of their own.
        source == destination || get_zones(source).iter().any(|zone| get_zones(destination).contains(zone))
    }
}

impl FromIterator<(PeerId, Box<[u32]>)> for Zones {
    fn from_iter<I: IntoIterator<Item = (PeerId, Box<[u32]>)>>(peers: I) -> Self {
        let mut zones_by_peer = Vec::new();
        for (peer, zones) in peers {
            zones_by_peer.resize_with(zones_by_peer.len().max(peer.index() + 1), Box::default);
            zones_by_peer[peer.index()] = zones;
        }
        Self { zones_by_peer }
    }
}
