//! Handshake messages from unauthenticated senders, and arbitrary payloads from a peer. The negotiated settings
//! are then exercised in a session.

use std::sync::LazyLock;
use std::time::Instant;

use braid_config::Config;
use braid_config::keys::PrivateKey;
use braid_control::fuzzing::{ArrivalKind, HandshakeHarness, parse_settings};
use braid_dataplane::{Command, TrafficClass};
use braid_transport::handshake::{Features, InitiationPayload, PathParameters, SenderParameters};
use braid_transport::{
    ClassPolicy, ControllerKind, Duration, Group, KeyId, PathId, PathKeys, PathSettings, Rate, SchedulerKind,
    SessionSettings,
};

use crate::datagrams::{self, pair::Pair};
use crate::scratch::FixtureDirectory;
use crate::script::{encode_postcard, encode_step, parse_steps};

const MAX_WEIGHT: u8 = 4;
const MAX_DATAGRAM_LEN: usize = 1472;
/// Each step may cost several public-key operations.
const MAX_STEPS: usize = 8;

/// A node that only accepts paths, one that also opens a path, and the key of their peer.
static NODES: LazyLock<([Config; 2], PrivateKey)> = LazyLock::new(|| {
    let scratch = FixtureDirectory::new();
    let peer = scratch.read_key("peer.key");
    let hub = format!(
        r#"
        node = {{ name = "node", private_key_file = "node.key" }}
        wan.a = {{ device = "eth0", addresses = ["192.0.2.1/24"], listen = 1 }}
        fabric.b = {{ device = "eth1", link_ids = ["01{:062}"] }}
        [peer.far]
        public_key = "{}"
        routes = ["10.0.0.0/8"]
        max_paths = 3
        max_weight = {MAX_WEIGHT}
        "#,
        0,
        peer.public()
    );
    let branch = hub.clone() + r#"path.a = { wan = "a", remote = "192.0.2.2:2" }"#;
    ([scratch.load_config(&hub), scratch.load_config(&branch)], peer)
});

/// Each step's first argument is where its message arrives.
#[derive(Debug, Clone, Copy, strum::VariantArray)]
enum Step {
    /// Any bytes.
    RandomBytes,
    /// Any bytes as Noise's first message, from someone who knows the node's public key.
    Unauthenticated,
    /// Any initiation payload, in an authentic handshake.
    Initiate,
    /// Any response payload, in an authentic response to the node.
    Respond,
    /// Any initiation payload, without the cost of a handshake around it.
    ApplySettings,
    Wait,
}

/// Tries one input, and returns whether a path came up and carried a packet. The first byte picks the node.
pub fn run(input: &[u8]) -> bool {
    let (Some((&kind, input)), (configs, peer)) = (input.split_first(), &*NODES) else { return false };
    let (mut now, mut pair, mut delivered) = (Instant::now(), Pair::new(), 0);
    let mut node = HandshakeHarness::new(now, &configs[usize::from(kind & 1)], peer.clone());
    for (number, (step, mut args)) in (0..).zip(parse_steps(input).take(MAX_STEPS)) {
        let arrival: ArrivalKind = args.read_variant();
        let keys = match step {
            Step::RandomBytes | Step::Unauthenticated => {
                let bytes = args.read_remaining();
                let addressed =
                    node.create_initiation(bytes, None).filter(|_| matches!(step, Step::Unauthenticated));
                let message = addressed.as_deref().unwrap_or(bytes);
                if let Some(reply) = node.deliver_message(now, arrival, message) {
                    let may_ask_for_cookie = addressed.is_some() && arrival == ArrivalKind::ListenerUnderLoad;
                    assert!(
                        may_ask_for_cookie && reply.len() <= message.len(),
                        "an unauthenticated sender got a reply"
                    );
                }
                assert!(node.take_commands().is_empty(), "an unauthenticated sender caused a command");
                continue;
            }
            Step::Initiate => node.initiate_handshake(now, arrival, args.read_remaining()),
            Step::Respond => node.respond_to_initiation(now, args.read_remaining()),
            Step::ApplySettings => {
                let Some((session, path, treatments)) = parse_settings(args.read_remaining()) else {
                    continue;
                };
                pair.endpoints[0].session.apply_settings(session);
                pair.endpoints[0].set_classes(treatments);
                let id = KeyId::new(0, PathId::new(false, number % 3), 0x80 + number);
                datagrams::install_path_keys(&mut pair, 1, id, path, MAX_DATAGRAM_LEN);
                // Its keys are no secret, and may meet a real handshake's on one path.
                pair.endpoints.iter_mut().for_each(|end| end.lan.is_peer_malicious = true);
                exercise_session(&mut pair);
                continue;
            }
            Step::Wait => {
                let duration = Duration::from_millis(args.read_scaled(18));
                (now, pair.now) = (now + std::time::Duration::from(duration), pair.now + duration);
                continue;
            }
        };
        if let Some(keys) = keys {
            delivered += execute_commands(&mut pair, node.take_commands(), keys);
            exercise_session(&mut pair);
        }
    }
    delivered + pair.close() > 0
}

/// Executes `commands` as the node's worker would, and gives the peer its `keys`. Returns how many packets the
/// sessions that this closes have delivered.
fn execute_commands(pair: &mut Pair, commands: Vec<Command>, keys: PathKeys) -> usize {
    let (mut keys, mut delivered) = (Some(keys), 0);
    for command in commands {
        let (now, [near, far]) = (pair.now, &mut pair.endpoints);
        match command {
            Command::InstallPath(install) => {
                let (settings, keys) =
                    (install.settings, keys.take().expect("a handshake installs one path"));
                assert!(settings.group.is_none_or(|group| (1..=MAX_WEIGHT).contains(&group.weight)));
                near.session.apply_settings(install.session);
                near.set_classes(install.classes.iter().map(|class| class.treatment).collect());
                near.session.install_keys(
                    now,
                    install.keys,
                    install.is_responder,
                    settings,
                    MAX_DATAGRAM_LEN,
                );
                far.session.install_keys(now, keys, !install.is_responder, settings, MAX_DATAGRAM_LEN);
            }
            Command::ClosePath(_, path) => near.session.close_path(now, path, &mut near.pool),
            Command::CloseSession(_) => delivered += std::mem::replace(pair, Pair::new()).close(),
            other => panic!("a handshake has produced the command {other:?}"),
        }
    }
    delivered
}

fn exercise_session(pair: &mut Pair) {
    pair.exchange_datagrams(6, Duration::from_millis(5));
    (0..9).for_each(|flow| pair.endpoints[0].enqueue_packet(pair.now, flow, 900, false));
    pair.exchange_datagrams(6, Duration::from_millis(5));
}

fn create_sender(session_id: u64, has_higher_key: bool, number: u8) -> SenderParameters {
    let key_id = KeyId::new(0, PathId::new(has_higher_key, number), session_id as u8);
    SenderParameters { session_id, key_id, features: Features::SUPPORTED, max_shards: 1 }
}

/// The inputs to start from.
pub fn seeds() -> Vec<Vec<u8>> {
    let (configs, peer) = &*NODES;
    let peer_is_higher =
        configs[0].runtime.private_key.as_ref().is_some_and(|own| peer.public() > own.public());
    let class = TrafficClass {
        dscp: vec![46],
        protocols: vec![17],
        ports: vec![5060..=5061, 10_000..=20_000],
        prefixes: ["10.0.0.0/8", "fd00::/8"].iter().flat_map(|prefix| prefix.parse()).collect(),
        treatment: ClassPolicy {
            duplicate: true,
            deadline: Some(Duration::from_millis(90)),
            unmetered: false,
            outer_dscp: 46,
        },
    };
    let create_initiation_step = |kind: Step, arrival: ArrivalKind, session, number: u8| {
        let path = PathParameters {
            name: "p".into(),
            settings: PathSettings {
                controller: ControllerKind::from_repr(number).unwrap_or_default(),
                group: (number > 0).then(|| Group { weight: 9 * number, ..Group::new(1) }),
                rate_limit: Some(Rate::from_mbps(50.0)),
                ..Default::default()
            },
            session: SessionSettings {
                scheduler: SchedulerKind::from_repr(number).unwrap_or_default(),
                ..Default::default()
            },
            classes: encode_postcard(&vec![&class]),
            return_route: if arrival == ArrivalKind::Fabric {
                [&[0, 9, 1][..], &[0; 31]].concat()
            } else {
                Vec::new()
            },
        };
        let sender = create_sender(session, peer_is_higher, number);
        encode_step(
            kind as u8,
            &[&[arrival as u8], &InitiationPayload { sender, open_paths: 7, purpose: 0, path }.encode()],
        )
    };
    let create_random_step = |kind: Step, arrival: ArrivalKind, first: u8| {
        encode_step(kind as u8, &[&[arrival as u8, first], &[0x80; 99]])
    };
    let mut seeds = vec![
        [vec![1], encode_step(Step::Respond as u8, &[&[0], &create_sender(1, !peer_is_higher, 0).encode()])]
            .concat(),
        [
            vec![0],
            create_initiation_step(Step::Initiate, ArrivalKind::Listener, 1, 0),
            create_initiation_step(Step::Initiate, ArrivalKind::Listener, 2, 1),
        ]
        .concat(),
    ];
    for (number, arrival) in
        (0..).zip([ArrivalKind::Listener, ArrivalKind::ListenerUnderLoad, ArrivalKind::Fabric])
    {
        let (settings_step, wait) = (
            create_initiation_step(Step::ApplySettings, arrival, 1, number),
            encode_step(Step::Wait as u8, &[&[0, 9, 9]]),
        );
        seeds.push([vec![number], create_initiation_step(Step::Initiate, arrival, 1, number), wait].concat());
        seeds.push(
            [vec![0], settings_step.clone(), create_random_step(Step::Unauthenticated, arrival, 9)].concat(),
        );
        seeds.push(
            [
                vec![0],
                settings_step.clone(),
                settings_step,
                create_random_step(Step::RandomBytes, arrival, number + 2),
            ]
            .concat(),
        );
    }
    seeds
}
