//! Exposes the handshake to the targets in `fuzz/`: a node, and an authenticated peer that sends arbitrary payloads.

use std::time::Instant;

use braid_dataplane::packet::UdpEndpoints;
use braid_dataplane::{Command, Encapsulation, PathAddress, PortId};
use braid_transport::handshake::{
    InitiationPayload, Mac, Message, Noise, SenderParameters, compute_response_proof,
};
use braid_transport::{ClassPolicy, PathKeys, PathSettings, SessionSettings};

use super::action::Action;
use super::parameters::parse_parameters;
use super::table::{Arrival, Peers};
use braid_config::Config;
use braid_config::keys::PrivateKey;

/// Where a message arrives.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::VariantArray)]
pub enum ArrivalKind {
    /// At a listening port.
    Listener,
    /// At a listening port, while handshake messages are queueing up.
    ListenerUnderLoad,
    /// At any other UDP port.
    Udp,
    /// On the fabric.
    Fabric,
}

fn create_encapsulation() -> Encapsulation {
    let ends = UdpEndpoints { source: ([192, 0, 2, 1], 1).into(), destination: ([192, 0, 2, 2], 2).into() };
    Encapsulation::Udp { endpoints: ends, next_hop: ends.destination.ip() }
}

/// The settings in an initiation's `payload`, before any limit is applied.
pub fn parse_settings(payload: &[u8]) -> Option<(SessionSettings, PathSettings, Vec<ClassPolicy>)> {
    let parameters = InitiationPayload::parse(payload)?.path;
    let (_, classes) = parse_parameters(&parameters)?;
    Some((parameters.session, parameters.settings, classes.iter().map(|class| class.treatment).collect()))
}

/// A node, and the private key of its peer.
#[derive(Debug)]
pub struct HandshakeHarness {
    node: Peers,
    peer_key: PrivateKey,
}

impl HandshakeHarness {
    /// A node that has just started.
    pub fn new(now: Instant, config: &Config, peer_key: PrivateKey) -> Self {
        let mut node = Peers::new(now);
        node.apply_config(now, config);
        Self { node, peer_key }
    }

    /// Passes `message` to the node, and returns its reply.
    pub fn deliver_message(&mut self, now: Instant, kind: ArrivalKind, message: &[u8]) -> Option<Vec<u8>> {
        let from = PathAddress { port: PortId(0), encapsulation: create_encapsulation() };
        let arrival = match kind {
            ArrivalKind::Udp => Arrival::Udp,
            ArrivalKind::Fabric => Arrival::Fabric,
            _ => Arrival::Listener {
                reply_to: from,
                source_mac: [2; 6],
                is_under_load: kind == ArrivalKind::ListenerUnderLoad,
            },
        };
        self.node.handle_message(now, arrival, message);
        self.take_message()
    }

    /// An initiation with a valid `mac1`, whatever `noise` is.
    pub fn create_initiation(&self, noise: &[u8], cookie: Option<&Mac>) -> Option<Vec<u8>> {
        Some(Message::new_initiation(&self.node.public_key()?, noise, cookie).encode())
    }

    /// The peer initiates a handshake with `payload`. Returns the peer's keys if the node responds.
    pub fn initiate_handshake(
        &mut self,
        now: Instant,
        kind: ArrivalKind,
        payload: &[u8],
    ) -> Option<PathKeys> {
        let mut noise = Noise::new_initiator(&self.peer_key, &self.node.public_key()?);
        let request = noise.write_message(payload)?;
        let mut reply = self.deliver_message(now, kind, &self.create_initiation(&request, None)?)?;
        if let Message::CookieReply { cookie, .. } = Message::parse(&reply)? {
            reply = self.deliver_message(now, kind, &self.create_initiation(&request, Some(&cookie))?)?;
        }
        let Message::Response { receiver, noise: response } = Message::parse(&reply)? else { return None };
        let node_id =
            SenderParameters::parse(noise.read_message(response)?.split_last_chunk::<16>()?.0)?.key_id;
        let (keys, proof) = noise.derive_keys(receiver, node_id, None);
        self.deliver_message(now, kind, &Message::Confirmation { receiver: node_id, proof }.encode());
        Some(keys.to_path_keys())
    }

    /// The peer responds to the node's next initiation with `payload` and a valid proof. Returns the peer's keys if
    /// the node confirms.
    pub fn respond_to_initiation(&mut self, now: Instant, payload: &[u8]) -> Option<PathKeys> {
        self.node.handle_timeout(now, &mut |_, _| vec![create_encapsulation()]);
        let (initiation, mut noise) = (self.take_message()?, Noise::new_responder(&self.peer_key));
        let Message::Initiation { mac1, noise: request, .. } = Message::parse(&initiation)? else {
            return None;
        };
        let node_id = SenderParameters::parse(&noise.read_message(request)?)?.key_id;
        let response =
            noise.write_message(&[payload, &compute_response_proof(None, &mac1, payload)].concat())?;
        let response = Message::Response { receiver: node_id, noise: &response }.encode();
        let reply = self.deliver_message(now, ArrivalKind::Udp, &response)?;
        let Message::Confirmation { receiver, .. } = Message::parse(&reply)? else { return None };
        Some(noise.derive_keys(receiver, node_id, None).0.to_path_keys())
    }

    /// The commands for the session's worker since the last call.
    pub fn take_commands(&mut self) -> Vec<Command> {
        let into_command =
            |action| if let Action::Command(_, command) = action { Some(command) } else { None };
        self.node.actions.drain(..).filter_map(into_command).collect()
    }

    fn take_message(&mut self) -> Option<Vec<u8>> {
        let sends = self.node.actions.extract_if(.., |action| matches!(action, Action::Send { .. }));
        if let Action::Send { message, .. } = sends.last()? { Some(message) } else { None }
    }
}
