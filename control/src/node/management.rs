//! Connects the fabric manager, the agent and the transfer threads to the node's ports and sessions.

use std::sync::Arc;
use std::time::Instant;

use braid_dataplane::lipsin::PortMask;
use braid_dataplane::{DropCounters, NodeRings, PeerId, Role};
use braid_transport::{Group, PathSettings};

use super::frame_sender::FrameSender;
use super::ports::Ports;
use super::publications::RendezvousClient;
use crate::manager::{Agent, GrantedPath, LinkSample, Manager, Message};
use crate::peers::{Peer, Peers};
use crate::transfer::Transfers;
use braid_config::keys::PublicKey;
use braid_config::{Config, Name, PeerPath, SessionKind, Underlay};

pub(super) struct FabricManagement {
    config: Arc<Config>,
    agent: Agent,
    /// Present if this node manages the fabric.
    manager: Option<Manager>,
    /// Present if this node publishes and fetches files.
    rendezvous_client: Option<RendezvousClient>,
}

impl FabricManagement {
    pub fn new(
        now: Instant,
        config: Arc<Config>,
        transfers: Option<Arc<Transfers>>,
        peers: &mut Peers,
    ) -> Self {
        let rendezvous_client = transfers.map(RendezvousClient::new);
        let mut management =
            Self { config: config.clone(), agent: Agent::new(now), manager: None, rendezvous_client };
        management.configure(now, config, peers);
        management
    }

    /// Restarts the manager and the agent with `config`, which `peers` must have. Granted paths are kept.
    pub fn configure(&mut self, now: Instant, config: Arc<Config>, peers: &mut Peers) {
        self.manager = config.runtime.managed_fabric.clone().map(|fabric| Manager::new(now, fabric));
        self.agent.set_peers(&config.runtime.peers);
        self.config = config;
        for peer in self.config.runtime.peers.iter().filter(|peer| peer.session_kind == SessionKind::Tunnel) {
            self.open_granted_paths(now, &peer.public_key, peers);
        }
    }

    /// The manager as a peer, unless this node is the manager or has none.
    pub fn find_manager_peer<'a>(&self, peers: &'a Peers) -> Option<&'a Peer> {
        peers.get_by_key(self.config.runtime.manager_key.as_ref()?, SessionKind::Management)
    }

    /// The links that are reported down, if this node is the manager.
    pub fn list_dead_links(&self) -> Option<Vec<String>> {
        Some(self.manager.as_ref()?.list_down_links())
    }

    /// Whether the manager has ever answered a request for paths to `peer`.
    pub fn has_path_response(&self, peer: &PublicKey) -> bool {
        self.agent.has_grant(peer)
    }

    pub fn get_transfer_drops(&self) -> Option<DropCounters> {
        self.rendezvous_client.as_ref().map(RendezvousClient::get_drops)
    }

    /// Runs the manager's timers, and sends the link report and rendezvous requests that are due.
    pub fn poll_timers(
        &mut self,
        now: Instant,
        rings: &NodeRings,
        ports: &Ports,
        peers: &mut Peers,
        sender: &mut FrameSender,
    ) {
        self.manager.iter_mut().for_each(|manager| manager.remove_expired(now));
        let fabric_ports = ports.iter().filter(|(_, port)| port.config().role == Role::Fabric);
        let (devices, links): (Vec<_>, Vec<_>) = fabric_ports
            .map(|(id, port)| {
                let live = rings.live_links().intersects(PortMask::from_port(id));
                (port.device(), LinkSample { id: port.config().link_ids[0], is_live: live })
            })
            .unzip();
        if let Some(report) =
            self.agent.poll_report(now, &links, |index| devices[index].read_stats().tx_bytes)
        {
            self.send_request(now, report, peers, sender);
        }
        let requests = self.rendezvous_client.as_mut().map(|client| client.poll_requests(now));
        for request in requests.unwrap_or_default() {
            self.send_request(now, request, peers, sender);
        }
    }

    /// Handles a message from the session with `source`. Returns `None` if it is malformed, or if that is
    /// not a management session.
    pub fn handle_message(
        &mut self,
        now: Instant,
        source: PeerId,
        bytes: &[u8],
        peers: &mut Peers,
        sender: &mut FrameSender,
    ) -> Option<()> {
        let peer =
            peers.get_by_id(source).filter(|peer| peer.config.session_kind == SessionKind::Management)?;
        let (key, message) = (peer.config.public_key, Message::parse(bytes)?);
        match &mut self.manager {
            Some(manager) => {
                for response in manager.handle_request(now, &key, message) {
                    sender.send_message(source, &response.encode());
                }
            }
            None => self.handle_response(now, message, peers, sender),
        }
        Some(())
    }

    fn send_request(&mut self, now: Instant, request: Message, peers: &mut Peers, sender: &mut FrameSender) {
        if let (Some(manager), Some(own_key)) = (&mut self.manager, peers.public_key()) {
            for response in manager.handle_request(now, &own_key, request) {
                self.handle_response(now, response, peers, sender);
            }
        } else if let Some(manager) = self.find_manager_peer(peers).filter(|peer| peer.is_up()) {
            sender.send_message(manager.id, &request.encode());
        } else {
            self.agent.schedule_report();
        }
    }

    fn handle_response(
        &mut self,
        now: Instant,
        response: Message,
        peers: &mut Peers,
        sender: &mut FrameSender,
    ) {
        match (response, &mut self.rendezvous_client) {
            (Message::AnnounceAck { generation, count }, Some(client)) => {
                client.handle_announce_ack(now, generation, count)
            }
            (Message::SubscribeResponse { id, result: found }, Some(client)) => {
                client.handle_found(id, found)
            }
            (response, _) => {
                let (requests, changed_peer) = self.agent.handle_response(response);
                changed_peer.iter().for_each(|key| self.open_granted_paths(now, key, peers));
                requests.into_iter().for_each(|request| self.send_request(now, request, peers, sender));
            }
        }
    }

    /// The manager's groups take the ids that the peer's static paths leave free.
    fn open_granted_paths(&self, now: Instant, key: &PublicKey, peers: &mut Peers) {
        let Some(peer) = peers.get_by_key(key, SessionKind::Tunnel) else { return };
        let is_free = |id: &u32| {
            peer.config.paths.iter().all(|path| path.settings.group.is_none_or(|group| group.id != *id))
        };
        let build_path = |&GrantedPath { forward: out, reverse: back, group }: &GrantedPath| {
            let id = (1..).filter(is_free).nth(usize::from(group).checked_sub(1)?)?;
            let group = Some(self.config.runtime.groups.get(&id).copied().unwrap_or(Group::new(id)));
            Some(PeerPath {
                name: Name::new(&format!("fabric-{}", &blake3::hash(&out.zfilter.0).to_hex()[..6]))?,
                port: self.config.runtime.switch.find_first_port(&out)?,
                underlay: Underlay::Lipsin { forward: out, reverse: back },
                settings: PathSettings { group, ..PathSettings::default() },
                data_cap: None,
            })
        };
        let (id, paths) = (peer.id, self.agent.get_paths(key).iter().filter_map(build_path).collect());
        peers.set_granted_paths(now, id, paths);
    }
}
