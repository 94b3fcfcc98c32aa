//! Management messages, to the manager and to an agent, and mmTP's frames.

use std::collections::HashMap;
use std::io::Write;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use base64::prelude::*;
use braid_config::keys::PublicKey;
use braid_config::{ManagedFabric, Name, Peer, SourceFile};
use braid_control::fuzzing::{Management, Publisher, decrypt_chunk};
use braid_dataplane::CONTROL_MESSAGE_TAG;
use braid_dataplane::lipsin::{PAYLOAD_OFFSET, Payload};
use braid_fabric::{LinkCosts, NodeId, Topology};
use braid_transport::fetch::{CHUNK_LEN, PIECE_LEN};
use dpdk_gcm::Key;

use crate::script::{encode_postcard, encode_step, parse_steps};

/// The length that every mbuf can hold.
const MAX_MESSAGE_LEN: usize = 2000;
/// The number of paths that the agent of node 0 requests to node 1.
const REQUESTED_PATH_COUNT: u8 = 3;

static FABRIC: LazyLock<ManagedFabric> = LazyLock::new(|| {
    let source = SourceFile::new("topology", include_str!("../../configs/fabric/topology.toml"));
    let topology = Topology::from_toml(&source).expect("the example is valid");
    let nodes: HashMap<_, _> = topology.node_ids().map(|node| (derive_key(node.0 as u8), node)).collect();
    ManagedFabric { topology: Arc::new(topology), nodes }
});

static PUBLISHER: LazyLock<Publisher> = LazyLock::new(|| {
    let mut file = tempfile::tempfile().expect("there is a temporary directory");
    file.write_all(&vec![1; 2 * PIECE_LEN + 5])
        .and_then(|()| Publisher::new(file))
        .expect("the temporary file is writable")
});

#[derive(Debug, Clone, Copy, strum::VariantArray)]
enum Step {
    AdvanceClock,
    /// A node sends arbitrary bytes to the manager, whose responses go to the agent.
    SendToManager,
    /// The manager sends arbitrary bytes to the agent, whose requests go to the manager.
    SendToAgent,
    /// An mmTP frame that fails authentication.
    ForgedFrame,
    /// An arbitrary request body, encrypted with the valid key.
    RequestFrame,
    /// An arbitrary data body, encrypted with the valid key.
    DataFrame,
}

fn derive_key(node: u8) -> PublicKey {
    BASE64_STANDARD.encode([node; 32]).parse().expect("32 bytes are a key")
}

fn encrypt_frame(key: &Key, payload: Payload, body: &[u8]) -> Vec<u8> {
    let (mut body, mut tag, mut nonce) = (body.to_vec(), [0; 16], [0; 12]);
    nonce[..4].fill(payload.0);
    key.seal(&nonce, &mut body, &mut tag);
    [&[0; PAYLOAD_OFFSET + 16][..], &body, &tag].concat()
}

/// Runs one input, and returns whether the manager responded or file bytes were read.
pub fn run(input: &[u8]) -> bool {
    let peer = Peer {
        fabric_path_count: REQUESTED_PATH_COUNT,
        ..Peer::new(Name::new("remote").expect("the name is valid"), derive_key(1))
    };
    let (mut now, mut is_accepted, secret) = (Instant::now(), false, Key::new(&[1; 32]));
    let mut management = Management::new(now, FABRIC.clone(), &[peer]);
    for (step, mut args) in parse_steps(input) {
        let mut requests = Vec::new();
        match step {
            Step::AdvanceClock => now += Duration::from_millis(100) * args.read_u8().into(),
            Step::SendToManager => {
                requests.push((derive_key(args.read_u8() % 8), args.read_remaining().to_vec()))
            }
            Step::SendToAgent => {
                requests.extend(
                    management
                        .send_to_agent(args.read_remaining())
                        .into_iter()
                        .flatten()
                        .map(|request| (derive_key(0), request)),
                );
            }
            Step::ForgedFrame => {
                let frame = args.read_remaining();
                assert_eq!(PUBLISHER.read_requested_chunks(&secret, &mut frame.to_vec()), None);
                assert_eq!(decrypt_chunk(&secret, &mut frame.to_vec()), None);
            }
            Step::RequestFrame => {
                let read_len = PUBLISHER.read_requested_chunks(
                    &secret,
                    &mut encrypt_frame(&secret, Payload::REQUEST, args.read_remaining()),
                );
                assert!(read_len <= Some(64 * CHUNK_LEN));
                is_accepted |= read_len > Some(0);
            }
            Step::DataFrame => {
                is_accepted |=
                    decrypt_chunk(&secret, &mut encrypt_frame(&secret, Payload::DATA, args.read_remaining()))
                        .is_some()
            }
        }
        while let Some((sender, request)) = requests.pop() {
            for response in management.send_to_manager(now, &sender, &request).unwrap_or_default() {
                assert!(FABRIC.nodes.contains_key(&sender), "the manager responded to an unknown node");
                assert!(response.len() < MAX_MESSAGE_LEN, "a response does not fit an mbuf");
                let next_requests =
                    management.send_to_agent(&response).expect("the manager's responses parse");
                requests.extend(next_requests.into_iter().map(|request| (derive_key(0), request)));
                is_accepted = true;
            }
        }
        assert!(management.count_paths(&derive_key(1)) <= REQUESTED_PATH_COUNT.into());
    }
    is_accepted
}

/// The seed corpus.
pub fn seeds() -> Vec<Vec<u8>> {
    let topology = &FABRIC.topology;
    let to_manager = |node, variant_index, body: Vec<u8>| {
        encode_step(Step::SendToManager as u8, &[&[node, CONTROL_MESSAGE_TAG, variant_index], &body])
    };
    let to_agent = |variant_index, body: Vec<u8>| {
        encode_step(Step::SendToAgent as u8, &[&[CONTROL_MESSAGE_TAG, variant_index], &body])
    };
    let build_report = |node: u8, is_up: bool| {
        let links = topology.outgoing_arcs(NodeId(node.into())).zip([is_up, true, true]);
        to_manager(
            node,
            0,
            encode_postcard(&Vec::from_iter(
                links.map(|(arc, is_up)| (topology[arc].ids[0], is_up, 90_000u32)),
            )),
        )
    };
    let routes = topology.find_routes([NodeId(0), NodeId(1)], 2, &LinkCosts::without_load(topology));
    let path_request = to_manager(
        0,
        2,
        encode_postcard(&(derive_key(1), 3u8, Vec::from_iter(routes.iter().map(|route| route.forward)))),
    );
    let granted = Vec::from_iter(routes.iter().map(|route| (route.forward, route.reverse, 1u8)));
    let build_content = |hash: u8| ([hash; 32], 5000u64);
    let build_announcement = |node, offset: u16, name: &str, hash| {
        to_manager(node, 4, encode_postcard(&([node; 32], 1u64, offset, vec![(name, build_content(hash))])))
    };
    let build_subscription = |name: &str| to_manager(0, 6, encode_postcard(&(1u64, name)));
    let offer = ("node", vec![(granted[0], 1u64, [1u8; 32])]);
    let subscribe_response = to_agent(7, encode_postcard(&(1u64, 2u8, build_content(1), 1u8, offer)));
    let (skip_grace_period, chunks) =
        (encode_step(Step::AdvanceClock as u8, &[&[31]]), [0, 0, 0, 2, 0, 0, 0, 0, 2, 1, 0, 0, 0, 3, 0]);
    [
        vec![
            build_report(0, true),
            skip_grace_period.clone(),
            build_report(0, false),
            build_report(2, false),
            path_request.clone(),
            skip_grace_period.clone(),
        ],
        vec![
            skip_grace_period.clone(),
            path_request,
            to_agent(3, encode_postcard(&(derive_key(1), 1u64, &granted))),
            to_agent(1, encode_postcard(&9u64)),
        ],
        vec![
            skip_grace_period.clone(),
            build_announcement(1, 0, "a", 1),
            build_announcement(3, 0, "a", 1),
            build_subscription("a"),
            subscribe_response,
        ],
        vec![
            skip_grace_period.clone(),
            build_announcement(1, 0, "a", 1),
            build_announcement(1, 1, "b", 2),
            build_subscription(&"02".repeat(32)),
        ],
        vec![
            skip_grace_period,
            build_announcement(1, 0, "a", 1),
            build_announcement(4, 0, "a", 2),
            build_subscription("a"),
            to_agent(5, vec![1, 1]),
        ],
        vec![
            encode_step(Step::RequestFrame as u8, &[&[0; 74], &chunks]),
            encode_step(Step::ForgedFrame as u8, &[&[0; 90]]),
        ],
        vec![encode_step(Step::DataFrame as u8, &[&[1; 20]])],
    ]
    .map(|steps| steps.concat())
    .into()
}
