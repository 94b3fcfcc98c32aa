//! A real worker with real mbufs, a port of each role, and a peer that is down.

use std::sync::{Arc, LazyLock};

use braid_control::hardware::{get_cpu_affinity, set_cpu_affinity};
use braid_dataplane::lipsin::{BypassRoute, PortMask, SourceRoute, Switch, ZFilter};
use braid_dataplane::packet::{IpPacket, ethernet};
use braid_dataplane::port::fuzzing::remove_tag;
use braid_dataplane::{
    FuzzWorker, NodeRings, Origin, PeerId, PortId, PortLayout, PortView, Role, Snapshot, Target, WorkerConfig,
};
use dpdk_ffi::{Eal, Pool};

/// The Ethernet address of every port.
pub(super) const MAC: braid_dataplane::packet::ethernet::Mac = [2, 0, 0, 0, 0, 1];

/// The origin of a frame, unless its VLAN id selects another.
pub(super) const WAN: u8 = 0;
pub(super) const LAN: u8 = 1;
pub(super) const FABRIC: u8 = 2;
pub(super) const PEER: u8 = ROLES.len() as u8;
/// The link id of the last fabric port, whose link is down.
pub(super) const BYPASSED_LINK_ID: u64 = 1;

const ROLES: [Role; 5] = [Role::Wan, Role::Lan, Role::Fabric, Role::Fabric, Role::Fabric];
/// Small, so that short inputs exceed it too.
const MTU: usize = 128;
const MBUF_COUNT: usize = 2047;

static POOL: LazyLock<Pool> = LazyLock::new(|| {
    let arguments = "fuzz --no-huge -m 64 --no-pci --no-shconf --no-telemetry".split(' ').map(String::from);
    let cpus = get_cpu_affinity().expect("a thread has CPUs");
    let eal = Eal::init(&Vec::from_iter(arguments)).expect("DPDK starts");
    set_cpu_affinity(&cpus).expect("the CPUs were ours");
    Pool::new(eal, "fuzz", MBUF_COUNT, 2048, None).expect("the pool fits")
});

static SNAPSHOT: LazyLock<Arc<Snapshot>> = LazyLock::new(|| {
    let view = |role| PortView {
        role,
        mac: MAC,
        mtu: MTU,
        addresses: ["10.0.0.1/24", "fd00::1/64"].iter().flat_map(|net| net.parse()).collect(),
        gateways: Vec::new(),
        neighbors: Arc::new([([10, 0, 0, 2].into(), [2; 6])].into_iter().collect()),
        is_replay: false,
        has_udp_checksum_offload: false,
        is_dhcp_client: role == Role::Wan,
        hello_enabled: false,
    };
    let (lan, peer) = (PortId(LAN.into()), Target::Peer(PeerId::new(0, 0)));
    let routes = [
        ("10.0.0.0/24", Target::Lan { port: lan, via: None }),
        ("fd00::/64", Target::Lan { port: lan, via: Some([10, 0, 0, 2].into()) }),
        ("10.0.0.1/32", Target::Local),
        ("224.0.0.0/3", Target::Reserved),
        ("10.1.0.0/16", peer),
        ("fd01::/16", peer),
    ];
    let id = |port: u8| ZFilter::default().with_bit(port);
    let links = (FABRIC..PEER).map(|port| (PortMask::from_port(PortId(port.into())), vec![id(port); 2]));
    let bypass = BypassRoute {
        link_id: BYPASSED_LINK_ID,
        route: SourceRoute { table: 0, hop_limit: 2, zfilter: id(FABRIC) },
    };
    let entries = Vec::from_iter(links.chain([(PortMask::LOCAL, vec![id(0); 2])]));
    Arc::new(Snapshot {
        ports: ROLES.map(view).into(),
        routes: Arc::new(routes.into_iter().flat_map(|(net, to)| net.parse().map(|net| (net, to))).collect()),
        failover_pairs: Vec::new(),
        switch: Switch::new(&entries, vec![(PortId(u16::from(PEER) - 1), bypass)]),
        transfers_enabled: true,
        replay_enabled: false,
    })
});

/// Drained and reused between inputs, because the rings are slow to allocate.
static RINGS: LazyLock<NodeRings> =
    LazyLock::new(|| NodeRings::new(1, ROLES.map(|role| PortLayout { role, queue_workers: vec![0] }).into()));

/// Injects one frame into a new worker, and returns whether any frame was transmitted.
pub(super) fn inject_frame(origin_index: u8, bytes: &[u8]) -> bool {
    let sent = check_forwarding(origin_index, bytes).is_some_and(|count| count > 0);
    RINGS.take_punts(usize::MAX).for_each(drop);
    while RINGS.request_queue.pop_frame().or(RINGS.data_queue.pop_frame()).is_some()
        || RINGS.poll_event().is_some()
    {}
    assert_eq!(POOL.free_count(), MBUF_COUNT, "an mbuf has leaked");
    sent
}

fn check_forwarding(origin_index: u8, bytes: &[u8]) -> Option<usize> {
    let mut frame = POOL.allocate_copy(bytes)?;
    let origin_index = match remove_tag(&mut frame)? {
        0 => u16::from(origin_index),
        vlan => vlan,
    } % u16::from(PEER + 1);
    let role = ROLES.get(usize::from(origin_index)).copied();
    let origin = role.map_or(Origin::Peer(PeerId::new(0, 0)), |_| Origin::Port(PortId(origin_index)));
    // A port removes one more tag, if that is a priority tag.
    let is_tagged = role.is_some() && ethernet::Header::parse(&frame)?.ether_type == ethernet::VLAN;
    let packet =
        frame.get_mut(ethernet::HEADER_LEN + if is_tagged { 4 } else { 0 }..).and_then(IpPacket::parse);
    let ttl = packet.map(|packet| packet.ttl());

    let (pool, snapshot, ports, session_memory) = (*POOL, SNAPSHOT.clone(), Vec::new(), 1 << 20);
    let config = WorkerConfig {
        index: 0,
        core: 0,
        ports,
        pool,
        burst_size: 32,
        busy_poll: false,
        session_memory,
        snapshot,
    };
    let mut transmitted = FuzzWorker::new(config, &RINGS).process_frame(origin, frame);
    for (port, frame) in &mut transmitted {
        assert!(frame.len() <= ethernet::HEADER_LEN + MTU, "a frame exceeds the MTU");
        match (role, ROLES[port.index()]) {
            (Some(Role::Fabric), Role::Fabric) => {}
            (Some(Role::Lan) | None, Role::Lan) => {
                let packet =
                    IpPacket::parse(&mut frame[ethernet::HEADER_LEN..]).expect("what is routed is valid");
                assert!(
                    packet.ttl() > 0 && Some(packet.ttl() + 1) == ttl,
                    "the TTL was not decremented by 1"
                );
            }
            crossing => panic!("a frame has crossed {crossing:?}"),
        }
    }
    Some(transmitted.len())
}
