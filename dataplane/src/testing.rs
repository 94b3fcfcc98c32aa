//! Fixtures for unit tests: a node whose ports have no devices, so that transmitted frames stay in their rings.

use std::net::IpAddr;
use std::sync::{Arc, LazyLock};

use braid_transport::{Instant, KeyId, PathId, PathKeys};
use dpdk_ffi::{Eal, Mbuf, Pool};
use etherparse::PacketBuilder;

use crate::channel::messages::{Encapsulation, PathAddress, PathInstall};
use crate::channel::node_rings::NodeRings;
use crate::channel::shard_map::PortLayout;
use crate::id::{PeerId, PortId};
use crate::lipsin::Switch;
use crate::output::Output;
use crate::packet::UdpEndpoints;
use crate::packet::ethernet::Mac;
use crate::stage::tunnel_tx::transmit_datagrams;
use crate::tables::routes::{RouteTable, Target};
use crate::tables::snapshot::{PortView, Role, Snapshot};
use crate::tunnel::TunnelTable;
use crate::worker::config::WorkerConfig;

pub const LAN: PortId = PortId(0);
pub const WAN: PortId = PortId(1);
pub const FABRIC: [PortId; 3] = [PortId(2), PortId(3), PortId(4)];
pub const LOCAL_MAC: Mac = [2, 0, 0, 0, 0, 1];
pub const REMOTE_MAC: Mac = [2, 0, 0, 0, 0, 2];
/// An address that is routed to [`get_peer`].
pub const PEER_HOST: &str = "10.9.0.9";
pub const SESSION_MEMORY: usize = 16 << 20;
const ROLES: [Role; 5] = [Role::Lan, Role::Wan, Role::Fabric, Role::Fabric, Role::Fabric];
const LOCAL_ADDRESS: [u8; 4] = [192, 0, 2, 1];
pub const NEXT_HOP: [u8; 4] = [192, 0, 2, 2];

pub static EAL: LazyLock<Eal> = LazyLock::new(|| {
    let arguments = "test --no-huge -m 64 --no-pci --no-shconf --no-telemetry";
    Eal::init(&Vec::from_iter(arguments.split(' ').map(String::from))).unwrap()
});
pub static POOL: LazyLock<Pool> = LazyLock::new(|| Pool::new(*EAL, "test", 4095, 2048, None).unwrap());

pub fn get_peer() -> PeerId {
    PeerId::new(0, 0)
}

pub fn get_endpoints() -> UdpEndpoints {
    UdpEndpoints { source: (LOCAL_ADDRESS, 7000).into(), destination: (NEXT_HOP, 7000).into() }
}

pub fn get_lan_target() -> Target {
    Target::Lan { port: LAN, via: Some(NEXT_HOP.into()) }
}

pub fn create_routes<const N: usize>(routes: [(&str, Target); N]) -> Arc<RouteTable> {
    Arc::new(routes.into_iter().map(|(prefix, target)| (prefix.parse().unwrap(), target)).collect())
}

pub fn create_snapshot() -> Snapshot {
    let create_view = |role| PortView {
        role,
        mac: LOCAL_MAC,
        mtu: 1500,
        addresses: vec![IpAddr::from(LOCAL_ADDRESS).into()],
        gateways: Vec::new(),
        neighbors: Arc::new([(NEXT_HOP.into(), REMOTE_MAC)].into_iter().collect()),
        is_replay: false,
        has_udp_checksum_offload: false,
        is_dhcp_client: false,
        hello_enabled: role == Role::Fabric,
    };
    Snapshot {
        ports: ROLES.map(create_view).into(),
        routes: create_routes([
            ("0.0.0.0/0", get_lan_target()),
            ("::/0", get_lan_target()),
            ("169.254.0.0/16", Target::Reserved),
            ("fe80::/10", Target::Reserved),
            ("10.9.0.0/16", Target::Peer(get_peer())),
        ]),
        failover_pairs: Vec::new(),
        switch: Switch::new(&[], Vec::new()),
        transfers_enabled: false,
        replay_enabled: false,
    }
}

/// The last worker owns all sessions.
pub fn create_rings(worker_count: usize) -> NodeRings {
    NodeRings::new(
        worker_count,
        ROLES.map(|role| PortLayout { role, queue_workers: vec![worker_count - 1] }).into(),
    )
}

/// Creates the output of worker 0.
pub fn create_output(rings: &NodeRings) -> Output<'_> {
    Output::new(0, rings, *POOL)
}

/// Configures worker 0, without queues.
pub fn create_worker_config(snapshot: Snapshot) -> WorkerConfig {
    WorkerConfig {
        index: 0,
        core: 0,
        ports: Vec::new(),
        pool: *POOL,
        burst_size: 32,
        busy_poll: false,
        session_memory: SESSION_MEMORY,
        snapshot: Arc::new(snapshot),
    }
}

/// Both directions have the same key, so any two such paths can communicate.
pub fn create_path_install() -> PathInstall {
    let key_id = KeyId::new(0, PathId::new(false, 0), 0);
    PathInstall {
        peer: get_peer(),
        keys: PathKeys::new(key_id, key_id, &[1; 32], &[1; 32]),
        shard_count: 1,
        share: None,
        address: PathAddress {
            port: WAN,
            encapsulation: Encapsulation::Udp { endpoints: get_endpoints(), next_hop: NEXT_HOP.into() },
        },
        keeps_address: false,
        port_probe_limit: 0,
        is_responder: true,
        settings: Default::default(),
        session: Default::default(),
        classes: Arc::default(),
        usage_counter: None,
        seed: [0; 32],
    }
}

pub fn create_tunnels() -> TunnelTable {
    let mut tunnels = TunnelTable::new(SESSION_MEMORY);
    tunnels.install_path(create_path_install(), Instant::ZERO, &create_snapshot());
    tunnels
}

pub fn create_mbuf(frame: &[u8]) -> Mbuf {
    POOL.allocate_copy(frame).unwrap()
}

pub fn build_udp_frame(source: &str, destination: &str, ttl: u8, payload: &[u8]) -> Vec<u8> {
    let (ethernet, mut frame) = (PacketBuilder::ethernet2(REMOTE_MAC, LOCAL_MAC), Vec::new());
    let ip = match (source.parse().unwrap(), destination.parse().unwrap()) {
        (IpAddr::V4(source), IpAddr::V4(destination)) => {
            ethernet.ipv4(source.octets(), destination.octets(), ttl)
        }
        (IpAddr::V6(source), IpAddr::V6(destination)) => {
            ethernet.ipv6(source.octets(), destination.octets(), ttl)
        }
        _ => panic!("{source} and {destination} are of different families"),
    };
    ip.udp(1, 2).write(&mut frame, payload).unwrap();
    frame
}

/// Returns the first frame that a new session transmits.
pub fn capture_first_datagram() -> Vec<u8> {
    let rings = create_rings(1);
    let mut output = create_output(&rings);
    create_tunnels().run_session(get_peer(), Instant::ZERO, false, |tunnel, pages| {
        transmit_datagrams(get_peer(), tunnel, pages, &create_snapshot(), &mut output)
    });
    take_transmitted(&mut output, WAN)[0].to_vec()
}

/// Swaps the MAC and IPv4 addresses of a transmitted frame, so that the node receives it. No checksum changes.
pub fn reflect_frame(frame: &[u8]) -> Vec<u8> {
    let mut frame = frame.to_vec();
    frame[..12].rotate_left(6);
    frame[26..34].rotate_left(4);
    frame
}

/// Flushes `output`, and removes the frames in the ring of `port`.
pub fn take_transmitted(output: &mut Output, port: PortId) -> Vec<Mbuf> {
    output.flush();
    let bursts = std::iter::from_fn(|| output.rings().ports()[port.index()].pop_burst());
    bursts.flat_map(|mut frames| frames.take()).collect()
}

/// Returns the counter name of each drop.
pub fn list_drops(output: &mut Output) -> Vec<&'static str> {
    output.drops().iter().flat_map(|(name, count)| std::iter::repeat_n(name, count as usize)).collect()
}
