//! Runs endpoints against each other. An address is the initiator's UDP source port.

use std::collections::HashSet;
use std::iter::from_fn;

use super::*;
use crate::{Duration, Group, Instant, PathEvent, PathRole, PathSettings, PrivateKey, ShardId};

const START: Instant = Instant::ZERO;

struct Node {
    key: PrivateKey,
    endpoint: Endpoint<u16>,
}

impl Node {
    /// A node that has just started, and initiates `path_count` paths.
    fn new(now: Instant, key: &PrivateKey, peer: &PrivateKey, path_count: u8) -> Self {
        Self::from_config(now, EndpointConfig::new(key.clone()), PeerConfig::new(peer.public()), path_count)
    }

    fn from_config(now: Instant, config: EndpointConfig, peer: PeerConfig, path_count: u8) -> Self {
        let mut node =
            Self { key: config.private_key.clone(), endpoint: Endpoint::new(now, config, rand::random()) };
        let peer = node.endpoint.insert_peer(0, peer);
        peer.set_limits(PeerLimits { max_paths: 2, max_weight: 3 });
        let settings =
            PathSettings { group: Some(Group { weight: 9, ..Group::new(4) }), ..Default::default() };
        for number in 0..path_count {
            peer.set_path(now, peer.local_path_id(number), PathParameters { settings, ..Default::default() });
        }
        node.handle_timeout(now);
        node
    }

    fn peer(&mut self) -> &mut PeerState<u16> {
        self.endpoint.peer_mut(0).unwrap()
    }

    fn handle_timeout(&mut self, now: Instant) {
        self.endpoint.handle_timeout(now, |request| Some(request.source_port));
    }

    fn advance_time(&mut self, now: Instant, seconds: u64) -> Instant {
        (1..=seconds).for_each(|second| self.handle_timeout(now + Duration::from_secs(second)));
        now + Duration::from_secs(seconds)
    }

    fn take_messages(&mut self) -> Vec<(u16, Vec<u8>)> {
        from_fn(|| self.endpoint.poll_transmit())
            .map(|transmit| (transmit.destination, transmit.message))
            .collect()
    }

    fn take_events(&mut self) -> Vec<String> {
        let describe_event = |(_, event)| match event {
            Event::<u16>::PathEstablished(path) => {
                format!("install, weight {}", path.parameters.settings.group.unwrap().weight)
            }
            other => format!("{other:?}"),
        };
        from_fn(|| self.endpoint.poll_event()).map(describe_event).collect()
    }

    fn take_established(&mut self) -> Box<EstablishedPath<u16>> {
        let Some((_, Event::PathEstablished(path))) = self.endpoint.poll_event() else {
            panic!("expected a path")
        };
        path
    }

    /// Returns the number of accepted messages.
    fn receive_messages(&mut self, now: Instant, messages: &[(u16, Vec<u8>)], is_under_load: bool) -> usize {
        let is_accepted = |(port, message): &&(u16, Vec<u8>)| {
            let arrival =
                Arrival::Listener { reply_to: *port, source: ([192, 0, 2, 1], *port).into(), is_under_load };
            self.endpoint.handle_message(now, arrival, message).is_ok()
        };
        messages.iter().filter(is_accepted).count()
    }
}

fn create_pair(path_count: u8) -> (Node, Node) {
    let (a, b) = (PrivateKey::generate(), PrivateKey::generate());
    (Node::new(START, &a, &b, path_count), Node::new(START, &b, &a, 0))
}

/// Exchanges messages until there are none, and returns those of the initiator.
fn exchange_messages(
    now: Instant,
    initiator: &mut Node,
    hub: &mut Node,
    is_under_load: bool,
) -> Vec<(u16, Vec<u8>)> {
    let mut all_sent = Vec::new();
    while let sent = initiator.take_messages()
        && !sent.is_empty()
    {
        hub.receive_messages(now, &sent, is_under_load);
        initiator.receive_messages(now, &hub.take_messages(), false);
        initiator.handle_timeout(now);
        all_sent.extend(sent);
    }
    all_sent
}

fn repeat_handshake(initiator: &mut Node, responder: &mut Node) {
    initiator.peer().request_handshakes(START);
    initiator.handle_timeout(START);
    exchange_messages(START, initiator, responder, false);
}

fn create_initiation(key: &PrivateKey, responder: &Node, payload: &[u8]) -> (Noise, Vec<u8>) {
    let mut noise = Noise::new_initiator(key, &responder.key.public());
    let ciphertext = noise.write_message(payload).unwrap();
    (noise, Message::new_initiation(&responder.key.public(), &ciphertext, None).encode())
}

#[test]
fn the_responder_limits_path_count_and_weight() {
    let (mut initiator, mut hub) = create_pair(3);
    exchange_messages(START, &mut initiator, &mut hub, false);
    assert_eq!(initiator.take_events(), ["install, weight 9"; 2]);
    assert_eq!(hub.take_events(), ["install, weight 3"; 2]);
}

#[test]
fn a_replayed_handshake_changes_nothing_and_a_restart_resets_the_session() {
    let (mut initiator, mut hub) = create_pair(1);
    let recording = exchange_messages(START, &mut initiator, &mut hub, false);
    let mut restarted = Node::new(START, &initiator.key, &hub.key, 1);
    exchange_messages(START, &mut restarted, &mut hub, false);
    assert_eq!(hub.take_events(), ["install, weight 3", "SessionReset", "install, weight 3"]);

    let now = hub.advance_time(START, 30);
    hub.receive_messages(now, &[recording.clone(), recording.clone()].concat(), false);
    let replies = hub.take_messages();
    assert!(replies.len() == 1 && replies[0].1.len() <= recording[0].1.len());
    assert_eq!(hub.take_events(), [""; 0]);
}

#[test]
fn unknown_keys_and_corrupt_messages_get_no_reply() {
    let (mut initiator, mut hub) = create_pair(1);
    let (port, initiation) = initiator.take_messages().remove(0);
    let mut messages = Node::new(START, &PrivateKey::generate(), &hub.key, 1).take_messages();
    // Bytes 17 to 32 are `mac2`, which is only checked under load.
    for index in (0..initiation.len()).filter(|index| !(17..33).contains(index)) {
        let mut corrupt = initiation.clone();
        corrupt[index] ^= 1;
        messages.extend([(port, corrupt), (port, initiation[..index].to_vec())]);
    }
    assert_eq!(hub.receive_messages(START, &messages, false), 0);
    assert!(hub.take_messages().is_empty() && hub.take_events().is_empty());
}

#[test]
fn under_load_an_initiator_connects_with_a_cookie() {
    let (mut initiator, mut hub) = create_pair(1);
    let sent = exchange_messages(START, &mut initiator, &mut hub, true);
    assert_eq!(sent.iter().map(|(_, message)| message[0]).collect::<Vec<_>>(), [1, 1, 3]);
    assert_eq!(hub.take_events(), ["install, weight 3"]);
}

#[test]
fn a_late_response_is_accepted() {
    let (mut now, (mut initiator, mut hub)) = (START, create_pair(1));
    hub.receive_messages(now, &initiator.take_messages(), false);
    for _ in 0..8 {
        now += Duration::from_millis(400);
        initiator.handle_timeout(now);
    }
    let ports: HashSet<_> = initiator.take_messages().iter().map(|(port, _)| *port).collect();
    assert!(ports.len() <= 2);
    assert_eq!(initiator.receive_messages(now, &hub.take_messages(), false), 1);
    exchange_messages(now, &mut initiator, &mut hub, false);
    assert_eq!(hub.take_events(), ["install, weight 3"]);
}

#[test]
fn a_flood_of_replayed_initiations_does_not_evict_a_fresh_one() {
    let (mut previous, mut hub) = create_pair(1);
    let now = previous.advance_time(START, 200);
    let recorded = previous.take_messages();
    let (flood, later_flood) = recorded.split_at(100);
    hub.receive_messages(now, flood, false);
    hub.take_messages();
    let mut initiator = Node::new(now, &previous.key, &hub.key, 1);
    for _cookie_and_response in 0..2 {
        hub.receive_messages(now, &initiator.take_messages(), false);
        initiator.receive_messages(now, &hub.take_messages(), false);
        initiator.handle_timeout(now);
    }
    hub.receive_messages(now, later_flood, false);
    hub.take_messages();
    exchange_messages(now, &mut initiator, &mut hub, false);
    assert_eq!(hub.take_events(), ["install, weight 3"]);
}

#[test]
fn both_ends_reset_whenever_a_second_node_has_used_either_key() {
    let (mut branch, mut hub) = create_pair(1);
    let (mut second_branch, mut second_hub) =
        (Node::new(START, &branch.key, &hub.key, 1), Node::new(START, &hub.key, &branch.key, 0));
    let mut duplicate_count = 0;
    // Returns whether each end has discarded its session.
    let mut reconnect = |initiator: &mut Node, responder: &mut Node| {
        repeat_handshake(initiator, responder);
        [initiator, responder].map(|node| {
            let mut events = node.take_events();
            duplicate_count += events.extract_if(.., |event| event.contains("DuplicateKey([Some(")).count();
            assert!(events.last().unwrap().starts_with("install"));
            events[0] == "SessionReset"
        })
    };
    assert_eq!(reconnect(&mut branch, &mut hub), [false, false]);
    assert_eq!(reconnect(&mut second_branch, &mut hub), [false, true]);
    assert_eq!(reconnect(&mut branch, &mut hub), [true, true]);
    assert_eq!(reconnect(&mut branch, &mut second_hub), [true, false]);
    assert_eq!(reconnect(&mut branch, &mut hub), [true, true]);
    assert_eq!(reconnect(&mut branch, &mut hub), [false, false]);
    assert_eq!(duplicate_count, 1);
}

#[test]
fn both_ends_derive_matching_keys_and_the_intersection_of_their_features() {
    let keys = [PrivateKey::generate(), PrivateKey::generate()];
    let [mut initiator, mut hub] =
        [(0, 0b011, 1), (1, 0b110, 0)].map(|(side, features, path_count): (usize, _, _)| {
            let config =
                EndpointConfig { features: Features(features), ..EndpointConfig::new(keys[side].clone()) };
            Node::from_config(START, config, PeerConfig::new(keys[1 - side].public()), path_count)
        });
    exchange_messages(START, &mut initiator, &mut hub, false);
    let (near, far) = (initiator.take_established(), hub.take_established());
    assert_eq!([near.features, far.features], [Features(0b010); 2]);
    assert_eq!((near.keys.local_id, near.keys.remote_id), (far.keys.remote_id, far.keys.local_id));
    assert_eq!((*near.keys.send_key, *near.keys.receive_key), (*far.keys.receive_key, *far.keys.send_key));
    assert_ne!(*near.keys.send_key, *near.keys.receive_key);
}

#[test]
fn a_session_has_the_smaller_shard_count_until_a_restart() {
    let keys = [PrivateKey::generate(), PrivateKey::generate()];
    let create_node = |side: usize, max_shards| {
        let peer = PeerConfig { max_shards, ..PeerConfig::new(keys[1 - side].public()) };
        Node::from_config(START, EndpointConfig::new(keys[side].clone()), peer, 1 - side as u8)
    };
    let mut hub = create_node(1, 4);
    for (max_shards, expected) in [(2, 2), (1, 1), (16, 4)] {
        let mut branch = create_node(0, max_shards);
        exchange_messages(START, &mut branch, &mut hub, false);
        let Some((_, Event::PathEstablished(far))) = from_fn(|| hub.endpoint.poll_event()).last() else {
            panic!("expected a path")
        };
        assert_eq!([branch.take_established().shard_count(), far.shard_count()], [expected; 2]);
    }
}

#[test]
fn no_two_shards_have_the_same_key() {
    let (mut initiator, mut hub) = create_pair(1);
    exchange_messages(START, &mut initiator, &mut hub, false);
    let material = initiator.take_established().keys;
    let seal_first_datagram = |shard| {
        let (mut keys, mut datagram) = (crate::crypto::KeyRing::default(), [0; 40]);
        keys.install(START, material.derive_shard_keys(shard), true);
        keys.seal(0, crate::wire::Payload::InPlace(16), &mut datagram);
        datagram[crate::wire::HEADER_LEN..].to_vec()
    };
    assert_eq!(ShardId::iter(16).map(seal_first_datagram).collect::<HashSet<_>>().len(), 16);
}

#[test]
fn a_responder_without_the_preshared_key_cannot_reset_the_session() {
    let [branch_key, hub_key, secret] = std::array::from_fn(|_| PrivateKey::generate());
    let create_node = |key: &PrivateKey, peer: &PrivateKey, secret: Option<&PrivateKey>, path_count| {
        let peer =
            PeerConfig { preshared_key: secret.cloned().map(Into::into), ..PeerConfig::new(peer.public()) };
        Node::from_config(START, EndpointConfig::new(key.clone()), peer, path_count)
    };
    let mut branch = create_node(&branch_key, &hub_key, Some(&secret), 1);
    let mut hub = create_node(&hub_key, &branch_key, Some(&secret), 0);
    exchange_messages(START, &mut branch, &mut hub, false);
    assert_eq!(branch.take_events(), ["install, weight 9"]);
    for other_secret in [None, Some(&PrivateKey::generate())] {
        let mut other_hub = create_node(&hub_key, &branch_key, other_secret, 0);
        repeat_handshake(&mut branch, &mut other_hub);
        assert_eq!(branch.take_events(), ["Fault(PresharedKeyMismatch)"]);
        assert_eq!(other_hub.take_events(), ["InvalidConfirmation"]);
    }
    repeat_handshake(&mut branch, &mut hub);
    assert_eq!(branch.take_events(), ["install, weight 9"]);
    assert_eq!(hub.take_events(), ["install, weight 3"; 2]);
}

#[test]
fn a_responder_reports_any_other_version_and_answers_only_a_later_one() {
    let (branch, mut hub) = create_pair(0);
    let (_, unknown_key) = create_initiation(&PrivateKey::generate(), &hub, &[3]);
    let (_, earlier) = create_initiation(&branch.key, &hub, &[1, 0xff]);
    let (mut noise, later) = create_initiation(&branch.key, &hub, &[3, 0xff]);
    hub.receive_messages(
        START,
        &[(1, unknown_key), (2, earlier), (3, later.clone()), (4, later.clone())],
        false,
    );
    assert_eq!(hub.take_events(), ["Fault(VersionMismatch(1))", "Fault(VersionMismatch(3))"]);
    let [(3, reply)] = &hub.take_messages()[..] else { panic!("expected one reply, to port 3") };
    let Some(Message::VersionResponse { noise: ciphertext, .. }) = Message::parse(reply) else {
        panic!("expected a version response")
    };
    assert_eq!(noise.read_message(ciphertext), Some(vec![VERSION]));
    assert!(reply.len() <= later.len());
}

#[test]
fn an_initiator_reports_only_an_authentic_version_response() {
    let (mut branch, hub) = create_pair(1);
    let (port, initiation) = branch.take_messages().remove(0);
    let Some(Message::Initiation { mac1, noise: ciphertext, .. }) = Message::parse(&initiation) else {
        panic!("expected an initiation")
    };
    let mut noise = Noise::new_responder(&hub.key);
    noise.read_message(ciphertext).unwrap();
    let authentic = Message::VersionResponse { mac1, noise: &noise.write_message(&[3]).unwrap() }.encode();
    let mut forged = authentic.clone();
    *forged.last_mut().unwrap() ^= 1;
    assert_eq!(branch.receive_messages(START, &[(port, forged), (port, authentic)], false), 1);
    assert_eq!(branch.take_events(), ["Fault(VersionMismatch(3))"]);
}

#[test]
fn the_responder_closes_a_suspended_path() {
    let (mut branch, mut hub) = create_pair(2);
    exchange_messages(START, &mut branch, &mut hub, false);
    hub.take_events();
    let path = branch.peer().local_path_id(1);
    branch.peer().set_suspended(path, true);
    repeat_handshake(&mut branch, &mut hub);
    assert_eq!(hub.take_events(), [format!("PathClosed({path:?})"), "install, weight 3".into()]);
}

#[test]
fn a_backup_path_retries_slowly_only_while_a_primary_path_is_up() {
    let (mut branch, mut hub) = create_pair(1);
    exchange_messages(START, &mut branch, &mut hub, false);
    let [primary, backup] = [0, 1].map(|number| branch.peer().local_path_id(number));
    branch.peer().handle_path_event(START, primary, ShardId::FIRST, PathEvent::KeysConfirmed);
    branch.peer().handle_path_event(START, primary, ShardId::FIRST, PathEvent::Up);
    let settings = PathSettings { role: PathRole::Backup, ..Default::default() };
    branch.peer().set_path(START, backup, PathParameters { settings, ..Default::default() });
    let now = branch.advance_time(START, 30);
    assert_eq!(branch.take_messages().len(), 7);
    branch.peer().handle_path_event(now, primary, ShardId::FIRST, PathEvent::Down);
    branch.advance_time(now, 5);
    assert_eq!(branch.take_messages().len(), 5);
}
