//! Two sites, joined by emulated links.
//!
//! ```text
//! left -- branch ==(a WAN port a path)== links == isp -- hub -- right
//!                          competitor --'
//! ```

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use braid_config::keys::PrivateKey;

use super::emulator::Emulator;
use super::host::Host;
use super::node::Node;
use crate::link::LinkConditions;

/// The host behind the branch.
pub const LEFT: &str = "192.168.1.2";
/// The IPv6 address of the same host.
pub const LEFT6: &str = "fd00:1::2";
/// The host behind the hub.
pub const RIGHT: &str = "192.168.2.2";
/// The IPv6 address of the same host.
pub const RIGHT6: &str = "fd00:2::2";
/// The hub's IPv4 listen address.
pub const HUB: &str = "10.200.0.2:47200";
/// The hub's IPv6 listen address.
pub const HUB6: &str = "[fd00:200::2]:47200";

/// The network, and the configuration files of both gateways. Build it inside a [`super::enter_sandbox`].
#[derive(Debug)]
pub struct Sites {
    /// The host at [`LEFT`].
    pub left: Host,
    /// The initiator. Path `n` uses `wan<n>`, at `10.<n+1>.0.1`.
    pub branch: Host,
    /// The router between the links and the hub. It is `10.<100+n>.0.2` on link `n`.
    pub isp: Host,
    /// The responder.
    pub hub: Host,
    /// The host at [`RIGHT`].
    pub right: Host,
    /// A source of competing traffic, at the branch's end of every link.
    pub competitor: Host,
    /// The links.
    pub links: Emulator,
    /// The branch's configuration.
    pub branch_config: PathBuf,
    /// The hub's configuration.
    pub hub_config: PathBuf,
    program: PathBuf,
    /// Holds the namespaces of the links' bridges and of the emulator.
    _link_hosts: [Host; 2],
}

impl Sites {
    /// Builds the network for `program`. `paths` gives the link of each of the branch's WAN ports.
    pub fn build(program: &Path, links: &[LinkConditions], paths: &[usize]) -> anyhow::Result<Self> {
        let [left, isp, right] = [Host::new(true)?, Host::new(true)?, Host::new(true)?];
        let create_ipv4_host = || Host::new(false);
        let [branch, hub, rival, bridges, emulator_host] = [
            create_ipv4_host()?,
            create_ipv4_host()?,
            create_ipv4_host()?,
            create_ipv4_host()?,
            create_ipv4_host()?,
        ];
        attach_host(&left, 1, &branch, "lan0")?;
        attach_host(&right, 2, &hub, "lan0")?;
        connect_hub(&hub, &isp)?;
        isp.run_script("echo 1 > /proc/sys/net/ipv4/ip_forward")?;
        isp.run_script(&with_ipv6("echo 1 > /proc/sys/net/ipv6/conf/all/forwarding"))?;
        let attach_to_bridge = |host: &Host, port: &str, link: usize| {
            host.connect_without_offloads(port, &bridges, &format!("to-{port}"))?;
            bridges.run_script(&format!("ip link set to-{port} master link{link}"))
        };
        for link in 0..links.len() {
            bridges.run_script(&format!("ip link add link{link} up type bridge mcast_snooping 0"))?;
            attach_to_bridge(&emulator_host, &format!("near{link}"), link)?;
            attach_to_bridge(&rival, &format!("eth{link}"), link)?;
            emulator_host.connect_without_offloads(&format!("far{link}"), &isp, &format!("link{link}"))?;
            isp.run_script(&format!("ip addr add 10.{}.0.2/24 dev link{link}", 100 + link))?;
            rival.run_script(&format!("ip addr add 10.{}.0.1/24 dev eth{link}", 100 + link))?;
        }
        for (path, &link) in paths.iter().enumerate() {
            attach_to_bridge(&branch, &format!("wan{path}"), link)?;
            isp.run_script(&format!("ip addr add 10.{}.0.2/24 dev link{link}", path + 1))?;
            isp.run_script(&with_ipv6(&format!("ip addr add fd00:10{path}::2/64 dev link{link}")))?;
        }
        let links = Emulator::start(&emulator_host, links)?;
        let [branch_file, hub_file] = write_configs(paths.len())?;
        let (program, _link_hosts) = (program.into(), [bridges, emulator_host]);
        Ok(Self {
            left,
            branch,
            isp,
            hub,
            right,
            competitor: rival,
            links,
            branch_config: branch_file,
            hub_config: hub_file,
            program,
            _link_hosts,
        })
    }

    /// Deletes the hub's WAN interface, calls `while_deleted`, and recreates it with new MAC addresses at
    /// both ends.
    pub fn replace_uplink(&self, while_deleted: impl FnOnce() -> anyhow::Result<()>) -> anyhow::Result<()> {
        self.hub.run_script("ip link del wan0")?;
        while_deleted().and_then(|()| connect_hub(&self.hub, &self.isp))
    }

    /// Replaces the first path's link by a veth pair with default offloads, between the branch and the hub.
    pub fn connect_gateways_directly(&self) -> anyhow::Result<()> {
        [&self.branch, &self.hub]
            .iter()
            .try_for_each(|host| host.run_script("ip link del wan0").map(drop))?;
        self.branch.connect_veth("wan0", &self.hub, "wan0")?;
        let text = fs::read_to_string(&self.branch_config)?;
        let text = text.replace("10.1.0.", "10.200.0.").replace("fd00:100::", "fd00:200::");
        Ok(fs::write(&self.branch_config, text)?)
    }

    /// Starts the branch's gateway.
    pub fn start_branch(&self) -> anyhow::Result<Node> {
        Node::start(&self.program, &self.branch, &self.branch_config)
    }

    /// Starts the hub's gateway.
    pub fn start_hub(&self) -> anyhow::Result<Node> {
        Node::start(&self.program, &self.hub, &self.hub_config)
    }

    /// Starts the branch and the hub, and waits until each has `paths` paths up.
    pub fn start_nodes(&self, paths: usize) -> anyhow::Result<[Node; 2]> {
        let mut nodes = [self.start_branch()?, self.start_hub()?];
        nodes.iter_mut().try_for_each(|node| node.wait_for_paths(paths).map(drop))?;
        Ok(nodes)
    }
}

fn connect_hub(hub: &Host, isp: &Host) -> anyhow::Result<()> {
    hub.connect_veth("wan0", isp, "hub")?;
    isp.run_script(&format!(
        "ip addr add 10.200.0.1/24 dev hub; {}",
        with_ipv6("ip addr add fd00:200::1/64 dev hub")
    ))
    .map(drop)
}

/// Puts a host on the LAN of site 1 or 2, behind a gateway's port.
pub(super) fn attach_host(host: &Host, site: u8, gateway: &Host, port: &str) -> anyhow::Result<()> {
    host.connect_veth("eth0", gateway, port)?;
    host.run_script(&format!(
        "ip addr add 192.168.{site}.2/24 dev eth0; ip route add default via 192.168.{site}.1"
    ))?;
    let ipv6 = format!("ip addr add fd00:{site}::2/64 dev eth0; ip route add default via fd00:{site}::1");
    host.run_script(&with_ipv6(&ipv6)).map(drop)
}

/// Wraps `script` so that it is skipped on a kernel without IPv6.
fn with_ipv6(script: &str) -> String {
    format!("if [ -d /proc/sys/net/ipv6 ]; then {script}; fi")
}

fn write_configs(paths: usize) -> anyhow::Result<[PathBuf; 2]> {
    let (names, keys) = (["branch", "hub"], [PrivateKey::generate(), PrivateKey::generate()]);
    let mut texts = [0, 1].map(|side| {
        let (name, site, peer, peer_site, key) =
            (names[side], side + 1, names[1 - side], 2 - side, keys[1 - side].public());
        format!(
            r#"[node]
name = "{name}"
private_key_file = "{name}.key"

[lan.office]
device = "lan0"
addresses = ["192.168.{site}.1/24", "fd00:{site}::1/64"]

[peer.{peer}]
public_key = "{key}"
routes = ["192.168.{peer_site}.0/24", "fd00:{peer_site}::/64"]
"#
        )
    });
    texts[1] += r#"
[wan.uplink]
device = "wan0"
addresses = ["10.200.0.2/24", "fd00:200::2/64"]
gateways = ["10.200.0.1", "fd00:200::1"]
listen = 47200
"#;
    for (path, subnet) in (0..paths).zip(1..) {
        write!(
            texts[0],
            r#"
[wan.w{path}]
device = "wan{path}"
addresses = ["10.{subnet}.0.1/24", "fd00:10{path}::1/64"]
gateways = ["10.{subnet}.0.2", "fd00:10{path}::2"]

[peer.hub.path.p{path}]
wan = "w{path}"
remote = "{HUB}"
"#
        )?;
    }
    let files = names.map(|name| Path::new("/run").join(name).with_extension("toml"));
    for ((file, key), text) in files.iter().zip(keys).zip(texts) {
        braid_config::keys::write_key_file(&key, &file.with_extension("key"))?;
        fs::write(file, text)?;
    }
    Ok(files)
}
