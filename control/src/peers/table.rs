//! The table of peers, kept in step with the handshake endpoint.

use std::collections::HashMap;
use std::time::Instant;

use braid_dataplane::lipsin::Switch;
use braid_dataplane::packet::ethernet::Mac;
use braid_dataplane::{Command, Encapsulation, PathAddress, PeerId, Role};
use braid_transport::handshake::{self, Endpoint, EndpointConfig, PeerConfig, PeerState};
use braid_transport::{PathEvent, PathId, ShardId};

use super::action::{Action, Destination};
use super::parameters::{parse_parameters, parse_return_route};
use super::path::Resolver;
use super::peer::Peer;
use braid_config::keys::{PrivateKey, PublicKey};
use braid_config::{Config, DataCap, PeerPath, SessionKind};

/// How a handshake message arrived.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Arrival {
    /// At a WAN port that accepts initiations.
    Listener {
        /// The address for replies.
        reply_to: PathAddress,
        /// The frame's Ethernet source.
        source_mac: Mac,
        /// Whether handshake messages are queueing up.
        is_under_load: bool,
    },
    /// At any other UDP port.
    Udp,
    Fabric,
}

#[derive(Debug)]
pub(crate) struct Peers {
    /// Absent while the node has no private key.
    endpoint: Option<Endpoint<Destination>>,
    /// The origin of the endpoint's clock.
    epoch: Instant,
    /// Indexed as the endpoint's peers are. A peer keeps its slot for as long as its key is configured.
    slots: Vec<Option<Peer>>,
    ids: HashMap<(PublicKey, SessionKind), PeerId>,
    /// The generation of the newest peer id.
    generation: u16,
    switch: Switch,
    pub actions: Vec<Action>,
}

fn create_endpoint(now: braid_transport::Instant, private_key: &PrivateKey) -> Endpoint<Destination> {
    let config = EndpointConfig {
        validate_parameters: |parameters| parse_parameters(parameters).is_some(),
        ..EndpointConfig::new(private_key.clone())
    };
    Endpoint::new(now, config, rand::random())
}

/// The number of shards that the node can run in parallel: the queue count of its largest uplink.
fn compute_max_shards(config: &Config) -> u8 {
    let uplinks = config.ports.iter().filter(|port| port.role != Role::Lan);
    uplinks.map(|port| port.hardware.queue_count).fold(1, u16::max).min(ShardId::COUNT as u16) as u8
}

impl Peers {
    pub fn new(now: Instant) -> Self {
        Self {
            endpoint: None,
            epoch: now,
            slots: Vec::new(),
            ids: HashMap::new(),
            generation: 0,
            switch: Switch::new(&[], Vec::new()),
            actions: Vec::new(),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Peer> + Clone {
        self.slots.iter().flatten()
    }

    /// The peers that exchange IP packets with this node.
    pub fn tunnels(&self) -> impl Iterator<Item = &Peer> {
        self.iter().filter(|peer| peer.config.session_kind == SessionKind::Tunnel)
    }

    pub fn get_by_id(&self, id: PeerId) -> Option<&Peer> {
        self.slots.get(id.index())?.as_ref().filter(|peer| peer.id == id)
    }

    pub fn get_by_key(&self, key: &PublicKey, purpose: SessionKind) -> Option<&Peer> {
        self.get_by_id(*self.ids.get(&(*key, purpose))?)
    }

    pub fn public_key(&self) -> Option<PublicKey> {
        self.endpoint.as_ref().map(Endpoint::public_key)
    }

    fn convert_time(&self, now: Instant) -> braid_transport::Instant {
        braid_transport::Instant::ZERO + now.saturating_duration_since(self.epoch).into()
    }

    /// Calls `update` with the peer `id` and its handshake state, if it exists.
    fn update_peer(
        &mut self,
        id: PeerId,
        update: impl FnOnce(&mut Peer, &mut PeerState<Destination>, &mut Vec<Action>),
    ) {
        if let Some(Some(peer)) = self.slots.get_mut(id.index())
            && peer.id == id
            && let Some(handshake) =
                self.endpoint.as_mut().and_then(|endpoint| endpoint.peer_mut(id.index() as u16))
        {
            update(peer, handshake, &mut self.actions);
        }
    }

    /// The peers that this node initiates paths to.
    fn list_responders(&self) -> Vec<PeerId> {
        self.iter().filter(|peer| !peer.initiated_paths.is_empty()).map(|peer| peer.id).collect()
    }

    /// Makes the peers those of `config`. Sessions and paths that it does not change continue.
    pub fn apply_config(&mut self, now: Instant, config: &Config) {
        let max_shards = compute_max_shards(config);
        let (now, config) = (self.convert_time(now), &config.runtime);
        self.switch = config.switch.clone();
        let has_new_identity = self.public_key() != config.private_key.as_ref().map(PrivateKey::public);
        if has_new_identity {
            self.endpoint = config.private_key.as_ref().map(|key| create_endpoint(now, key));
        }
        let preshared_keys: HashMap<_, _> = config
            .peers
            .iter()
            .map(|peer| ((peer.public_key, peer.session_kind), &peer.preshared_key))
            .collect();
        for slot in &mut self.slots {
            let get_key = |peer: &Peer| (peer.config.public_key, peer.config.session_kind);
            let is_obsolete = |peer: &mut Peer| {
                has_new_identity || preshared_keys.get(&get_key(peer)) != Some(&&peer.config.preshared_key)
            };
            if let Some(peer) = slot.take_if(is_obsolete) {
                self.ids.remove(&get_key(&peer));
                self.endpoint.iter_mut().for_each(|endpoint| endpoint.remove_peer(peer.id.index() as u16));
                self.actions.push(Action::Command(peer.id, Command::CloseSession(peer.id)));
            }
        }

        self.slots.resize_with(self.slots.len().max(config.peers.len()), || None);
        let mut free_index = 0;
        for peer_config in &config.peers {
            let Some(endpoint) = &mut self.endpoint else { return };
            let (public_key, purpose) = (peer_config.public_key, peer_config.session_kind);
            let id = *self.ids.entry((public_key, purpose)).or_insert_with(|| {
                free_index += self.slots[free_index..].iter().take_while(|slot| slot.is_some()).count();
                self.generation = self.generation.wrapping_add(1);
                let id = PeerId::new(free_index as u16, self.generation);
                let preshared_key = peer_config.preshared_key.clone();
                let max_shards = if purpose == SessionKind::Tunnel { max_shards } else { 1 };
                endpoint.insert_peer(
                    free_index as u16,
                    PeerConfig { public_key, purpose: purpose as u8, preshared_key, max_shards },
                );
                self.slots[free_index] = Some(Peer::new(now, id, peer_config.clone()));
                id
            });
            self.update_peer(id, |peer, handshake, actions| {
                peer.apply_config(now, peer_config.clone(), None, handshake, actions)
            });
        }
    }

    /// Sets the paths that the manager has granted for a peer, in addition to the configured ones.
    pub fn set_granted_paths(&mut self, now: Instant, id: PeerId, paths: Vec<PeerPath>) {
        let now = self.convert_time(now);
        self.update_peer(id, |peer, handshake, actions| {
            peer.apply_config(now, peer.config.clone(), Some(paths), handshake, actions)
        });
    }

    /// Closes each initiated path whose address fails `is_valid`, and resolves its address again.
    pub fn close_invalid_paths(&mut self, now: Instant, is_valid: impl Fn(&PathAddress) -> bool) {
        let now = self.convert_time(now);
        for id in self.list_responders() {
            self.update_peer(id, |peer, handshake, actions| {
                peer.close_invalid_paths(now, &is_valid, handshake, actions)
            });
        }
    }

    /// Calls `charge` with each capped path's peer name, name, cap and new bytes. It returns whether the cap is reached.
    pub fn charge_data_caps(
        &mut self,
        now: Instant,
        mut charge: impl FnMut(&str, &str, DataCap, u64) -> bool,
    ) {
        let now = self.convert_time(now);
        for id in self.list_responders() {
            self.update_peer(id, |peer, handshake, actions| {
                peer.charge_data_caps(now, &mut charge, handshake, actions)
            });
        }
    }

    /// Logs that a packet from `source` to `destination` was refused.
    pub fn log_zone_refusal(&mut self, now: Instant, source: PeerId, destination: PeerId) {
        let now = self.convert_time(now);
        if let Some(Some(peer)) = self.slots.get_mut(source.index())
            && peer.try_acquire_warning(now)
            && let [Some(source), Some(destination)] =
                [source, destination].map(|id| Some(&self.get_by_id(id)?.config.name))
        {
            log::warn!(
                "peer {source} may not reach peer {destination}: they have no common zone; to allow it, list one name in `zones` of both"
            );
        }
    }

    /// Starts the handshakes that are due, and discards expired state.
    pub fn handle_timeout(&mut self, now: Instant, resolve: &mut Resolver) {
        let now = self.convert_time(now);
        self.slots.iter_mut().flatten().for_each(|peer| peer.discard_expired_fault(now));
        let Some(endpoint) = &mut self.endpoint else { return };
        endpoint.handle_timeout(now, |request| {
            let peer = self.slots.get(usize::from(request.peer_index))?.as_ref()?;
            peer.find_initiated_path(request.path)?.resolve_address(request, resolve)
        });
        self.drain_endpoint(now);
    }

    pub fn handle_path_event(
        &mut self,
        now: Instant,
        id: PeerId,
        path: PathId,
        shard: ShardId,
        event: PathEvent,
    ) {
        let now = self.convert_time(now);
        self.update_peer(id, |peer, handshake, _| {
            if let Some(event) = handshake.handle_path_event(now, path, shard, event) {
                peer.handle_path_event(path, event);
            }
        });
    }

    /// Processes a handshake message. Returns `None` if it was dropped.
    pub fn handle_message(&mut self, now: Instant, arrival: Arrival, bytes: &[u8]) -> Option<()> {
        let now = self.convert_time(now);
        let resolve_return_route = |bytes: &[u8]| {
            let route = parse_return_route(bytes)?;
            Some(Destination::from(PathAddress {
                port: self.switch.find_first_port(&route)?,
                encapsulation: Encapsulation::Lipsin(route),
            }))
        };
        let arrival = match arrival {
            Arrival::Listener { reply_to: from, source_mac: sender, is_under_load: under_load } => {
                let Encapsulation::Udp { endpoints: ends, .. } = from.encapsulation else { return None };
                let reply_to = Destination { next_hop_mac: Some(sender), ..from.into() };
                handshake::Arrival::Listener { reply_to, source: ends.destination, is_under_load: under_load }
            }
            Arrival::Udp => handshake::Arrival::InitiatorPort,
            Arrival::Fabric => handshake::Arrival::SourceRouted(&resolve_return_route),
        };
        let result = self.endpoint.as_mut()?.handle_message(now, arrival, bytes);
        self.drain_endpoint(now);
        result.inspect_err(|error| log::trace!("dropped a handshake message: {error}")).ok()
    }

    /// Converts the endpoint's events and transmits to actions.
    fn drain_endpoint(&mut self, now: braid_transport::Instant) {
        let Some(endpoint) = &mut self.endpoint else { return };
        while let Some((index, event)) = endpoint.poll_event() {
            if let Some(Some(peer)) = self.slots.get_mut(usize::from(index)) {
                peer.handle_handshake_event(now, event, &mut self.actions);
            }
        }
        while let Some(transmit) = endpoint.poll_transmit() {
            let Destination { address, next_hop_mac, .. } = transmit.destination;
            if let Some((index, id)) = transmit.initiated_path
                && let Some(Some(peer)) = self.slots.get_mut(usize::from(index))
                && let Some(path) = peer.initiated_paths.iter_mut().find(|path| path.id == id)
            {
                path.record_initiation(address, transmit.message.len());
            }
            self.actions.push(Action::Send { to: address, next_hop_mac, message: transmit.message });
        }
    }
}
