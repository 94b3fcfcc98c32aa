//! Real nodes that replay a capture file in a loop into a null port, whose frames are counted. Use this
//! inside a [`crate::lab::enter_sandbox`].

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Context;
use braid_config::keys::PrivateKey;
use braid_control::hardware::get_cpu_affinity;
use braid_dataplane::lipsin::{SourceRoute, ZFilter};

use super::results::Throughput;
use super::traffic::{FrameSize, Traffic, TrafficKind, get_flow_address};
use crate::lab::{Host, Node};

/// The time for congestion control to converge.
const WARM_UP: Duration = Duration::from_secs(1);
const SINK: &str = "net_null0,no-rx=1";

/// Two gateways, the first of which sends.
#[derive(Debug, Clone)]
pub struct TunnelConfig {
    /// The traffic that it sends.
    pub traffic: Traffic,
    /// The minimum number of frames in the capture file.
    pub frames: usize,
    /// The number of `memif` paths.
    pub paths: usize,
    /// Whether the paths are fabric links.
    pub fabric: bool,
    /// Whether the paths form one group.
    pub grouped: bool,
    /// Whether each node has a worker on each of two CPUs.
    pub two_workers: bool,
    /// Whether the second gateway sends too.
    pub bidirectional: bool,
    /// Whether each flow's destination has a route of its own.
    pub host_routes: bool,
    /// Whether each gateway routes each flow's remote address to its peer by a route of its own.
    pub peer_host_routes: bool,
    /// Whether the LANs serve the `memif` sockets `/lan0` and `/lan1`, for a [`super::generator`] to join.
    pub external_lans: bool,
    /// Whether both ends of path `n` serve sockets, `/near<n>` and `/far<n>`, for a [`super::wire`] to join.
    pub wired: bool,
}

impl TunnelConfig {
    /// Two UDP paths, which carry `traffic` in one direction.
    pub fn new(traffic: Traffic) -> Self {
        let [fabric, grouped, two_workers, bidirectional, host_routes, wired] = [false; 6];
        Self {
            traffic,
            frames: 0,
            paths: 2,
            fabric,
            grouped,
            two_workers,
            bidirectional,
            host_routes,
            peer_host_routes: false,
            external_lans: false,
            wired,
        }
    }
}

/// Starts and measures nodes.
#[derive(Debug)]
pub struct Machine {
    program: PathBuf,
    /// The nodes' network namespace, in which they use only abstract sockets.
    pub host: Host,
    /// The first CPU and the last.
    pub cpus: [usize; 2],
}

/// A link ID with five bits set in byte `number`, as in the example configurations.
pub fn create_link_id(number: usize) -> ZFilter {
    ZFilter(std::array::from_fn(|byte| if byte == number { 0x1f } else { 0 }))
}

fn create_replay_device(
    traffic: &Traffic,
    name: &str,
    frames: usize,
    queues: usize,
) -> anyhow::Result<String> {
    let file = format!("/run/{name}.pcap");
    traffic.write_pcap(Path::new(&file), frames)?;
    Ok(format!("net_pcap0{},infinite_rx=1", format!(",rx_pcap={file}").repeat(queues)))
}

impl Machine {
    /// A machine that runs `program`.
    pub fn new(program: &Path) -> anyhow::Result<Self> {
        let cpus = get_cpu_affinity()?;
        let cpus =
            cpus.first().zip(cpus.last()).map(|(&first, &last)| [first, last]).context("there is no CPU")?;
        Ok(Self { program: program.into(), host: Host::new(false)?, cpus })
    }

    fn start_node(&self, name: &str, cores: &[usize], extra_toml: &str) -> anyhow::Result<Node> {
        let (file, mut cores) = (format!("/run/{name}.toml"), cores.to_vec());
        cores.dedup();
        fs::write(&file, format!("[dpdk]\ncores = {cores:?}\n[node]\nname = '{name}'\n{extra_toml}"))?;
        let mut node = Node::start(&self.program, &self.host, Path::new(&file))?;
        node.wait_until(|_| true).map(|_| node)
    }

    /// Starts a forwarder with `links` links, whose traffic enters by the first and leaves by the last.
    pub fn start_forwarder(
        &self,
        size: FrameSize,
        links: usize,
        two_workers: bool,
    ) -> anyhow::Result<Vec<Node>> {
        let traffic = Traffic {
            kind: TrafficKind::Lipsin(SourceRoute {
                table: 0,
                hop_limit: 16,
                zfilter: create_link_id(links - 1),
            }),
            ..Traffic::ip(size)
        };
        let mut text = String::new();
        for link in 0..links {
            let device = if link == 0 {
                create_replay_device(&traffic, "near", 0, 1)?
            } else {
                format!("net_null{link},no-rx=1")
            };
            writeln!(
                text,
                "[fabric.l{link:02}]\ndevice = '{device}'\nlink_ids = ['{}']\nmtu = {}",
                create_link_id(link),
                size.mtu()
            )?;
        }
        Ok(vec![self.start_node("far", &self.cpus[usize::from(!two_workers)..], &text)?])
    }

    /// Starts a forwarder with a worker on each of two CPUs. Each reads its own link, whose traffic leaves by a link
    /// of the other worker.
    pub fn start_crossed_forwarder(&self, size: FrameSize) -> anyhow::Result<Vec<Node>> {
        let mut text = String::new();
        for link in 0..4 {
            let device = if link < 2 {
                let route = SourceRoute { table: 0, hop_limit: 16, zfilter: create_link_id(3 - link) };
                let file = format!("/run/link{link}.pcap");
                Traffic { kind: TrafficKind::Lipsin(route), ..Traffic::ip(size) }
                    .write_pcap(Path::new(&file), 0)?;
                format!("net_pcap{link},rx_pcap={file},infinite_rx=1,tx_pcap=/dev/null,tx_pcap=/dev/null")
            } else {
                format!("net_null{link},no-rx=1")
            };
            let (core, link_id) = (self.cpus[link % 2], create_link_id(link));
            writeln!(text, "[fabric.l{link}]\ndevice = '{device}'\ncore = {core}\nlink_ids = ['{link_id}']")?;
        }
        Ok(vec![self.start_node("far", &self.cpus, &text)?])
    }

    /// Starts a router between two LANs, each with one queue or two, and a worker for each.
    pub fn start_router(&self, size: FrameSize, queues: usize) -> anyhow::Result<Vec<Node>> {
        let (source, [_, to]) =
            (create_replay_device(&Traffic::ip(size), "near", 0, queues)?, Traffic::PREFIXES);
        let text =
            format!("[lan.source]\ndevice = '{source}'\nqueues = {queues}\naddresses = ['198.19.8.1/24']\n");
        Ok(vec![self.start_node(
            "far",
            &self.cpus[2 - queues..],
            &(text + &format_lan_table(SINK, &[to.to_string()]) + &format!("queues = {queues}\n")),
        )?])
    }

    /// Starts two gateways.
    pub fn start_tunnel(&self, tunnel: &TunnelConfig) -> anyhow::Result<Vec<Node>> {
        let TunnelConfig { traffic, frames, .. } = *tunnel;
        let TrafficKind::Ip([from, to]) = traffic.kind else { anyhow::bail!("a gateway routes only IP") };
        let list_routes = |prefix: ipnet::IpNet, has_host_routes: bool| {
            let host_route =
                |flow| ipnet::IpNet::from(get_flow_address(prefix, flow, traffic.flows)).to_string();
            if has_host_routes {
                (0..traffic.flows).map(host_route).collect()
            } else {
                vec![prefix.to_string()]
            }
        };
        let routes = [list_routes(from, false), list_routes(to, tunnel.host_routes)];
        let peer_routes = [
            list_routes(to, tunnel.host_routes || tunnel.peer_host_routes),
            list_routes(from, tunnel.peer_host_routes),
        ];
        let names = ["near", "far"];
        let reverse_traffic = Traffic { kind: TrafficKind::Ip([to, from]), ..traffic };
        let far_device = if tunnel.bidirectional {
            create_replay_device(&reverse_traffic, "far", frames, 1)?
        } else {
            SINK.into()
        };
        let devices = if tunnel.external_lans {
            [0, 1].map(|side| format!("net_memif_lan,role=server,socket=/lan{side},mac=02:00:00:00:00:01"))
        } else {
            [create_replay_device(&traffic, "near", frames, 1)?, far_device]
        };
        let keys = names.map(|_| PrivateKey::generate());
        let start = |side: usize| {
            let key_file = PathBuf::from(format!("/run/{}.key", names[side]));
            let _ = fs::remove_file(&key_file);
            braid_config::keys::write_key_file(&keys[side], &key_file)?;
            let mut text =
                format!("private_key_file = {key_file:?}\nnode_ids = ['{}']\n", create_link_id(30 + side));
            writeln!(
                text,
                "{}mtu = {}",
                format_lan_table(&devices[side], &routes[side]),
                traffic.size.mtu()
            )?;
            writeln!(
                text,
                "[peer.other]\npublic_key = '{}'\nroutes = {:?}",
                keys[1 - side].public(),
                peer_routes[side]
            )?;
            (0..tunnel.paths).try_for_each(|path| write_path(&mut text, tunnel, side, path))?;
            self.start_node(
                names[side],
                &[self.cpus[side], self.cpus[1 - side]][..=usize::from(tunnel.two_workers)],
                &text,
            )
        };
        Ok(vec![start(1)?, start(0)?])
    }
}

/// Formats a LAN table for `device`, with `prefixes` behind a router.
fn format_lan_table(device: &str, prefixes: &[String]) -> String {
    let via = |prefix: &String| if prefix.contains(':') { "fd00:9::2" } else { "198.19.9.2" };
    let routes: String =
        prefixes.iter().map(|prefix| format!("{{ to = '{prefix}', via = '{}' }},", via(prefix))).collect();
    let neighbors = "'198.19.9.2' = '02:00:00:00:00:02', 'fd00:9::2' = '02:00:00:00:00:02'";
    format!(
        "[lan.sink]\ndevice = '{device}'\naddresses = ['198.19.9.1/24', 'fd00:9::1/64']\n\
         routes = [{routes}]\nneighbors = {{ {neighbors} }}\n"
    )
}

/// Appends the port table of `path`, and on the near side its path table.
fn write_path(text: &mut String, tunnel: &TunnelConfig, side: usize, path: usize) -> std::fmt::Result {
    let (role, socket) =
        if tunnel.wired { ("server", ["near", "far"][side]) } else { (["client", "server"][side], "far") };
    // Only a memif client's sizes count.
    let (mtu, role_key) = (tunnel.traffic.size.mtu(), if tunnel.fabric { "fabric" } else { "wan" });
    let buffers = if mtu > 1500 { ",bsize=10240" } else { "" };
    writeln!(
        text,
        "[{role_key}.w{path}]\ndevice = 'net_memif{path},role={role},socket=/{socket}{path}{buffers}'\nmtu = {mtu}"
    )?;
    let ipv6 = matches!(tunnel.traffic.kind, TrafficKind::Ip([from, _]) if from.addr().is_ipv6());
    let address = |side: usize| {
        if ipv6 {
            format!("fd00:10:{path}::{}", side + 1)
        } else {
            format!("198.19.{}.{}", 16 + path, side + 1)
        }
    };
    let path_keys = if tunnel.fabric {
        writeln!(text, "link_ids = ['{}']", create_link_id(2 * path + side))?;
        format!(
            "zfilter = '{}'\nreturn_zfilter = '{}'",
            create_link_id(2 * path) | create_link_id(31),
            create_link_id(2 * path + 1) | create_link_id(30)
        )
    } else {
        writeln!(text, "addresses = ['{}/{}']\nlisten = 47200", address(side), if ipv6 { 64 } else { 24 })?;
        let remote = std::net::SocketAddr::new(address(1).parse().map_err(|_| std::fmt::Error)?, 47_200);
        format!("wan = 'w{path}'\nremote = '{remote}'")
    };
    let group = if tunnel.grouped { "group_id = 1" } else { "" };
    if side == 0 { writeln!(text, "[peer.other.path.p{path}]\n{path_keys}\n{group}") } else { Ok(()) }
}

/// Measures for `duration` the frames that `nodes` transmit on ports other than their paths.
pub fn measure_throughput(
    case: &str,
    size: FrameSize,
    nodes: &mut [Node],
    duration: Duration,
) -> anyhow::Result<Throughput> {
    nodes
        .iter_mut()
        .try_for_each(|node| node.wait_until(|status| status.peers.iter().all(|peer| peer.up)).map(drop))?;
    let sample_counter = |nodes: &[Node]| {
        let (started_at, mut frames) = (Instant::now(), 0);
        for node in nodes {
            let sinks =
                node.get_status()?.ports.into_iter().filter(|port| !port.device.starts_with("net_memif"));
            frames += sinks.map(|port| port.tx_packets).sum::<u64>();
        }
        anyhow::Ok((started_at + started_at.elapsed() / 2, frames))
    };
    std::thread::sleep(WARM_UP);
    let (from, before) = sample_counter(nodes)?;
    std::thread::sleep(duration);
    let (to, after) = sample_counter(nodes)?;
    Ok(Throughput::new(case, size, (after - before) as f64 / (to - from).as_secs_f64() / 1e6))
}
