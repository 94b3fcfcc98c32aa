use std::collections::HashMap;
use std::time::{Duration, Instant};

use braid_dataplane::lipsin::Switch;
use braid_dataplane::packet::UdpEndpoints;
use braid_dataplane::{Command, Encapsulation, PathAddress, PortId};
use braid_transport::handshake::{Message, Noise};
use braid_transport::{Group, PathSettings};

use super::{Action, Arrival, Peers};
use braid_config::keys::PrivateKey;
use braid_config::{Config, Dpdk, Name, PeerPath, Underlay};

struct Node {
    key: PrivateKey,
    config: Config,
    peers: Peers,
}

impl Node {
    /// A node that has just started, and initiates `path_count` paths.
    fn new(now: Instant, key: &PrivateKey, peer: &PrivateKey, path_count: usize) -> Self {
        let create_path = |number| PeerPath {
            name: Name::new(&format!("p{number}")).unwrap(),
            port: PortId(0),
            underlay: Underlay::Udp(braid_config::Remote::Address(([192, 0, 2, 2], 47_200).into())),
            data_cap: None,
            settings: PathSettings {
                group: Some(Group { weight: 9, ..Group::new(4) }),
                ..Default::default()
            },
        };
        let peer = braid_config::Peer {
            max_paths: 2,
            max_weight: 3,
            paths: (0..path_count).map(create_path).collect(),
            ..braid_config::Peer::new(Name::new("other").unwrap(), peer.public())
        };
        let startup = braid_config::StaticConfig {
            name: Name::new("node").unwrap(),
            sockets: Default::default(),
            transfer_group: None,
            state_file: Default::default(),
            metrics: None,
            dpdk: Dpdk::default(),
        };
        let runtime = braid_config::DynamicConfig {
            private_key: Some(key.clone()),
            switch: Switch::new(&[], vec![]),
            peers: vec![peer],
            groups: HashMap::new(),
            manager_key: None,
            managed_fabric: None,
        };
        let (config, mut peers) = (Config { startup, runtime, ports: vec![] }, Peers::new(now));
        peers.apply_config(now, &config);
        Self { key: key.clone(), config, peers }
    }

    fn handle_timeout(&mut self, now: Instant) {
        let ends =
            UdpEndpoints { source: ([192, 0, 2, 1], 0).into(), destination: ([192, 0, 2, 2], 47_200).into() };
        self.peers.handle_timeout(now, &mut |_, _| {
            vec![Encapsulation::Udp { endpoints: ends, next_hop: ends.destination.ip() }]
        });
    }

    fn receive_message(&mut self, now: Instant, message: &[u8]) {
        let ends =
            UdpEndpoints { source: ([192, 0, 2, 2], 1).into(), destination: ([192, 0, 2, 1], 2).into() };
        let from = PathAddress {
            port: PortId(0),
            encapsulation: Encapsulation::Udp { endpoints: ends, next_hop: ends.destination.ip() },
        };
        self.peers.handle_message(
            now,
            Arrival::Listener { reply_to: from, source_mac: [2; 6], is_under_load: false },
            message,
        );
    }

    fn send_messages(&mut self, now: Instant, receiver: &mut Self) {
        for action in self.peers.actions.extract_if(.., |action| matches!(action, Action::Send { .. })) {
            if let Action::Send { message, .. } = action {
                receiver.receive_message(now, &message);
            }
        }
    }

    /// Runs two rounds of handshakes, because a session reset makes the initiator repeat the first.
    fn connect_to(&mut self, now: Instant, responder: &mut Self) {
        for _ in 0..2 {
            self.handle_timeout(now);
            self.send_messages(now, responder);
            responder.send_messages(now, self);
            self.send_messages(now, responder);
        }
    }

    fn take_commands(&mut self) -> Vec<String> {
        let describe_action = |action| match action {
            Action::Command(_, Command::InstallPath(install)) => {
                format!("install, weight {}", install.settings.group.unwrap().weight)
            }
            Action::Command(_, Command::CloseSession(_)) => "close session".into(),
            other => format!("{other:?}"),
        };
        self.peers.actions.drain(..).map(describe_action).collect()
    }

    fn get_fault_reason(&self) -> Option<String> {
        self.peers.iter().next().unwrap().get_fault_reason()
    }
}

fn create_pair(now: Instant, path_count: usize) -> (Node, Node) {
    let (a, b) = (PrivateKey::generate(), PrivateKey::generate());
    (Node::new(now, &a, &b, path_count), Node::new(now, &b, &a, 0))
}

#[test]
fn configured_limits_apply_and_removing_a_key_closes_its_session() {
    let now = Instant::now();
    let (mut branch, mut hub) = create_pair(now, 3);
    branch.connect_to(now, &mut hub);
    assert_eq!(branch.take_commands(), ["install, weight 9"; 2]);
    assert_eq!(hub.take_commands(), ["install, weight 3"; 2]);

    hub.config.runtime.peers.clear();
    hub.peers.apply_config(now, &hub.config);
    assert_eq!(hub.take_commands(), ["close session"]);
    branch.connect_to(now + Duration::from_secs(1), &mut hub);
    assert_eq!(hub.take_commands(), [""; 0]);
}

#[test]
fn a_version_mismatch_is_reported_until_a_handshake_succeeds() {
    let now = Instant::now();
    let (mut branch, mut hub) = create_pair(now, 1);
    let noise = Noise::new_initiator(&branch.key, &hub.key.public()).write_message(&[1]).unwrap();
    hub.receive_message(now, &Message::new_initiation(&hub.key.public(), &noise, None).encode());
    assert_eq!(hub.get_fault_reason().unwrap(), "it uses protocol version 1, and this node version 2");
    branch.connect_to(now, &mut hub);
    assert_eq!(hub.get_fault_reason(), None);
}

#[test]
fn a_duplicate_key_is_reported_until_it_expires() {
    let now = Instant::now();
    let (mut branch, mut hub) = create_pair(now, 1);
    branch.connect_to(now, &mut hub);
    Node::new(now, &branch.key, &hub.key, 1).connect_to(now, &mut hub);
    assert_eq!(hub.get_fault_reason(), None);
    let now = now + Duration::from_secs(1);
    branch.connect_to(now, &mut hub);
    assert_eq!(hub.get_fault_reason().unwrap(), "two nodes use its key, at 192.0.2.1:2 and at 192.0.2.1:2");
    hub.handle_timeout(now + Duration::from_secs(61));
    assert_eq!(hub.get_fault_reason(), None);
}
