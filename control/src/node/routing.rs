//! The routing table for inner packets, and failover between peers.

use std::collections::HashMap;
use std::sync::Arc;

use braid_dataplane::{PeerId, PortId, Role, RouteTable, Target, Zones};
use ipnet::IpNet;

use crate::peers::{Peer, Peers};
use braid_config::keys::PublicKey;
use braid_config::{Config, SessionKind};

/// Never forwarded, even by a default route (RFC 6890).
const RESERVED_PREFIXES: [&str; 7] =
    ["0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "224.0.0.0/3", "::/127", "fe80::/10", "ff00::/8"];

/// A configuration's lookup table, which is slow to build and needs no running node.
pub(super) struct RouteTemplate {
    /// The index of each [`Target::Peer`] is an index into `peer_keys`.
    routes: RouteTable,
    peer_keys: Vec<(PublicKey, SessionKind)>,
}

impl RouteTemplate {
    pub fn new(config: &Config) -> Self {
        let reserved = RESERVED_PREFIXES.iter().flat_map(|prefix| prefix.parse());
        let mut routes: Vec<(IpNet, Target)> = reserved.map(|prefix| (prefix, Target::Reserved)).collect();
        for (index, peer) in config.runtime.peers.iter().enumerate() {
            let target = Target::Peer(PeerId::new(index as u16, 0));
            routes.extend(peer.routes.iter().map(|&prefix| (prefix, target)));
        }
        let lans = (0..).map(PortId).zip(&config.ports).filter(|(_, lan)| lan.role == Role::Lan);
        for (port, lan) in lans.clone() {
            routes.extend(
                lan.routes.iter().map(|&(prefix, via)| (prefix, Target::Lan { port, via: Some(via) })),
            );
            routes.extend(lan.addresses.iter().map(|&prefix| (prefix, Target::Lan { port, via: None })));
        }
        for &address in lans.flat_map(|(_, lan)| &lan.addresses) {
            if address.addr().is_ipv4() && address.prefix_len() < 31 {
                routes.push((address.broadcast().into(), Target::Reserved));
            }
            routes.push((address.addr().into(), Target::Local));
        }
        let peer_keys =
            config.runtime.peers.iter().map(|peer| (peer.public_key, peer.session_kind)).collect();
        Self { routes: RouteTable::from_iter(routes), peer_keys }
    }

    /// A copy of the table with the ids of `peers`, in which each of `failovers` is in effect.
    fn bind_peers(&self, peers: &Peers, failovers: &[Failover]) -> Arc<RouteTable> {
        let routes = self.routes.map_targets(|target| {
            let Target::Peer(placeholder) = target else { return target };
            let (key, purpose) = &self.peer_keys[placeholder.index()];
            let Some(peer) = peers.get_by_key(key, *purpose) else { return Target::NoRoute };
            let failover = failovers.iter().find(|failover| failover.primary == peer.id);
            Target::Peer(failover.map_or(peer.id, |failover| failover.standby))
        });
        Arc::new(routes.with_zones(build_zones(peers)))
    }
}

/// A peer that is down, and the standby that has its routes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Failover {
    primary: PeerId,
    standby: PeerId,
}

/// The routes that are in effect.
pub(super) struct Routing {
    template: RouteTemplate,
    failovers: Vec<Failover>,
    routes: Arc<RouteTable>,
}

impl Routing {
    /// `peers` must have the configuration that `template` was built from.
    pub fn new(template: RouteTemplate, peers: &Peers) -> Self {
        let failovers = find_failovers(peers);
        Self { routes: template.bind_peers(peers, &failovers), template, failovers }
    }

    pub fn routes(&self) -> &Arc<RouteTable> {
        &self.routes
    }

    /// The peer whose routes `standby` has now.
    pub fn get_replaced_primary(&self, standby: PeerId) -> Option<PeerId> {
        self.failovers.iter().find(|failover| failover.standby == standby).map(|failover| failover.primary)
    }

    /// Moves routes between primaries and standbys, and returns whether any have moved.
    pub fn update_failovers(&mut self, peers: &Peers) -> bool {
        let failovers = find_failovers(peers);
        if failovers == self.failovers {
            return false;
        }
        let get_name = |id| peers.get_by_id(id).map_or("", |peer| &peer.config.name);
        for failover in failovers.iter().filter(|failover| !self.failovers.contains(failover)) {
            let [standby, primary] = [failover.standby, failover.primary].map(get_name);
            log::warn!("peer {standby} takes over the routes of {primary}");
        }
        self.routes = self.template.bind_peers(peers, &failovers);
        self.failovers = failovers;
        true
    }
}

/// Numbers the zones. A standby is also in the zones of its primary.
fn build_zones(peers: &Peers) -> Zones {
    let mut ids_by_name = HashMap::new();
    let list_zones = |peer: &Peer| {
        let primary = peer.config.standby_for.and_then(|key| peers.get_by_key(&key, SessionKind::Tunnel));
        let names = [peer].into_iter().chain(primary).flat_map(|peer| &peer.config.zones);
        let ids = names.map(|name| {
            let next_id = ids_by_name.len() as u32;
            *ids_by_name.entry(name.to_string()).or_insert(next_id)
        });
        (peer.id, ids.collect())
    };
    peers.tunnels().map(list_zones).collect()
}

/// Each standby, with its primary.
fn list_standbys(peers: &Peers) -> impl Iterator<Item = (&Peer, &Peer)> {
    peers.iter().filter_map(|standby| {
        Some((standby, peers.get_by_key(standby.config.standby_for.as_ref()?, SessionKind::Tunnel)?))
    })
}

fn find_failovers(peers: &Peers) -> Vec<Failover> {
    let active = list_standbys(peers).filter(|(standby, primary)| standby.is_up() && !primary.is_up());
    active.map(|(standby, primary)| Failover { primary: primary.id, standby: standby.id }).collect()
}

/// Each primary and its standby, in both orders. Either may send from the other's prefixes, since the
/// two ends do not fail over at the same time.
pub(super) fn list_failover_pairs(peers: &Peers) -> Vec<(PeerId, PeerId)> {
    list_standbys(peers)
        .flat_map(|(standby, primary)| [(standby.id, primary.id), (primary.id, standby.id)])
        .collect()
}
