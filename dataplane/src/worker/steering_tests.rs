//! Two nodes of two workers each, whose NICs the test emulates: they select a queue by the UDP ports.

use std::collections::BTreeSet;

use braid_transport::{KeyId, PathKeys, ShardId};

use super::*;
use crate::channel::messages::{Encapsulation, PathInstall};
use crate::channel::shard_map::PortLayout;
use crate::packet::{IpPacket, UdpEndpoints, ethernet};
use crate::tables::routes::Target;
use crate::testing::*;

const FIRST_PORT: u16 = 50_000;
const PROBE_LIMIT: u16 = 16;
const INITIATOR: usize = 0;

/// Returns the queue on which the node at an index receives a datagram with the initiator's port, unless it is lost.
type Rss = fn(usize, u16) -> Option<usize>;

fn install_shards(side: usize, generation: u8, rings: &NodeRings) {
    for shard in ShardId::iter(2) {
        let mut install = create_path_install();
        let key_id = KeyId::new(0, install.keys.path(), generation).with_shard(shard);
        if let Encapsulation::Udp { endpoints: UdpEndpoints { source, destination }, .. } =
            &mut install.address.encapsulation
        {
            if side == INITIATOR { source } else { destination }.set_port(FIRST_PORT);
        }
        rings.install_path(Box::new(PathInstall {
            keys: PathKeys::new(key_id, key_id, &[1; 32], &[1; 32]),
            shard_count: 2,
            keeps_address: generation > 0,
            port_probe_limit: if side == INITIATOR { PROBE_LIMIT } else { 0 },
            is_responder: side != INITIATOR,
            ..install
        }));
    }
}

/// Runs 16 flows for 20 s, with a rekey after 15 s. Returns all ports that the initiator has used, and the ports and the
/// number of misrouted datagrams from 1 s before the rekey.
fn run_nodes(select_queue: Rss) -> (BTreeSet<u16>, BTreeSet<u16>, usize) {
    let (snapshot, queue_workers) = (Arc::new(create_snapshot()), vec![0, 1]);
    let ports = snapshot
        .ports
        .iter()
        .map(|port| PortLayout { role: port.role, queue_workers: queue_workers.clone() });
    let rings = [(); 2].map(|()| NodeRings::new(2, ports.clone().collect()));
    let create_side_snapshot = |side| {
        let prefix = if side == INITIATOR { "10.9.0.0/16" } else { "10.8.0.0/16" };
        let routes = create_routes([("0.0.0.0/0", get_lan_target()), (prefix, Target::Peer(get_peer()))]);
        let mut snapshot = Snapshot { routes, ..create_snapshot() };
        snapshot.ports[WAN.index()].gateways.push(NEXT_HOP.into());
        snapshot
    };
    let mut nodes = [0, 1].map(|side| {
        [0, 1].map(|index| {
            Worker::new(
                WorkerConfig { index, ..create_worker_config(create_side_snapshot(side)) },
                &rings[side],
            )
        })
    });
    let (mut all_ports, mut final_ports, mut misrouted_count) = (BTreeSet::new(), BTreeSet::new(), 0);
    for time in (0..20_000).step_by(2) {
        // A search advances only with the peer's datagrams.
        if time >= 100 && time % 10 == 0 {
            let frame = build_udp_frame(&format!("10.8.0.{}", time / 10 % 16 + 1), PEER_HOST, 9, b"payload");
            nodes[INITIATOR][time as usize / 10 % 2].inject_frame(Origin::Port(LAN), create_mbuf(&frame));
        }
        for side in 0..2 {
            if time % 15_000 == 0 {
                install_shards(side, (time / 15_000) as u8, &rings[side]);
            }
            for worker in &mut nodes[side] {
                assert!(worker.poll_once(Instant::ZERO + Duration::from_millis(time)).is_continue());
            }
        }
        for side in 0..2 {
            take_transmitted(&mut nodes[side][0].output, LAN);
            for mut frame in take_transmitted(&mut nodes[side][0].output, WAN) {
                let packet = IpPacket::parse(&mut frame[ethernet::HEADER_LEN..]).unwrap();
                let (endpoints, payload) = UdpEndpoints::parse(&packet).unwrap();
                let port = [endpoints.source, endpoints.destination][side].port();
                all_ports.insert(port);
                let Some(queue) = select_queue(1 - side, port) else { continue };
                if time >= 14_000 {
                    final_ports.insert(port);
                    misrouted_count +=
                        usize::from(queue != KeyId::from_datagram(&frame[payload]).unwrap().shard().index());
                }
                nodes[1 - side][queue].inject_frame(Origin::Port(WAN), create_mbuf(&reflect_frame(&frame)));
            }
        }
    }
    for worker in nodes.iter_mut().flatten() {
        assert!(list_drops(&mut worker.output).is_empty());
        assert_eq!(worker.create_report().peers[0].session.paths[0].state, braid_transport::PathState::Up);
    }
    (all_ports, final_ports, misrouted_count)
}

#[test]
fn each_shard_finds_a_port_that_both_ends_receive_on_its_worker_and_keeps_it_across_a_rekey() {
    let (_, final_ports, misrouted_count) = run_nodes(|side, port| Some(usize::from(port >> side) % 2));
    assert_eq!((final_ports.len(), misrouted_count), (2, 0));
}

#[test]
fn the_search_is_bounded_and_leaves_the_path_up_if_no_other_port_helps() {
    let ignore_ports: Rss = |_, _| Some(0);
    let block_other_ports: Rss = |_, port| (port == FIRST_PORT).then_some(0);
    for select_queue in [ignore_ports, block_other_ports] {
        let (all_ports, final_ports, misrouted_count) = run_nodes(select_queue);
        assert_eq!((all_ports.len(), final_ports), (PROBE_LIMIT.into(), [FIRST_PORT].into()));
        assert!(misrouted_count > 0);
    }
}
