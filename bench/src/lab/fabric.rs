//! A planned fabric of real nodes, joined by emulated links, with a host behind two of them.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;
use braid_fabric::Topology;

use super::emulator::Emulator;
use super::host::Host;
use super::node::Node;
use super::sites::attach_host;
use crate::link::LinkConditions;

const TOPOLOGY_FILE: &str = "/run/topology.toml";
const PLAN_DIRECTORY: &str = "/run/plan";

/// The network and its nodes. Build it inside a [`super::enter_sandbox`].
#[derive(Debug)]
pub struct Fabric {
    /// The host at [`super::LEFT`], behind the node `left`.
    pub left: Host,
    /// The host at [`super::RIGHT`], behind the node `right`.
    pub right: Host,
    /// The links, in the order given. A link's forward direction starts at its first node.
    pub links: Emulator,
    /// The nodes that are running.
    pub nodes: BTreeMap<String, Node>,
    /// The host with every node's ports.
    pub machine: Host,
    topology: Topology,
    program: PathBuf,
    _emulator_host: Host,
}

impl Fabric {
    /// Builds and plans a network of `links` between named nodes. `extra_toml` is appended to the topology
    /// file.
    pub fn build(
        program: &Path,
        links: &[([&str; 2], LinkConditions)],
        manager: &str,
        extra_toml: &str,
    ) -> anyhow::Result<Self> {
        let [left, right, machine, emulator_host] =
            [Host::new(true)?, Host::new(true)?, Host::new(false)?, Host::new(false)?];
        let mut text = format!("manager = \"{manager}\"\n");
        for (site, name, host) in [(1, "left", &left), (2, "right", &right)] {
            attach_host(host, site, &machine, name)?;
            writeln!(
                text,
                "[node.{name}.lan.office]\ndevice = \"{name}\"\naddresses = [\"192.168.{site}.1/24\"]"
            )?;
        }
        let names: std::collections::BTreeSet<_> = links.iter().flat_map(|(ends, _)| ends).collect();
        let cores = braid_control::hardware::get_cpu_affinity()?.into_iter();
        for (name, core) in names.into_iter().zip(cores.cycle()) {
            writeln!(text, "[node.{name}.dpdk]\ncores = [{core}]")?;
        }
        for (index, (ends, link)) in links.iter().enumerate() {
            machine.connect_without_offloads(
                &format!("a{index}"),
                &emulator_host,
                &format!("near{index}"),
            )?;
            machine.connect_without_offloads(&format!("b{index}"), &emulator_host, &format!("far{index}"))?;
            writeln!(text, "[[link]]\nbetween = {ends:?}\ndevices = [\"a{index}\", \"b{index}\"]")?;
            writeln!(text, "rate_mbps = {}\ndelay_ms = {}", link.rate.as_mbps(), link.delay.as_millis_f64())?;
        }
        fs::write(TOPOLOGY_FILE, text + extra_toml)?;
        let links =
            Emulator::start(&emulator_host, &links.iter().map(|&(_, link)| link).collect::<Vec<_>>())?;
        let topology = Topology::load(Path::new(TOPOLOGY_FILE))?;
        let output = std::process::Command::new(program)
            .args(["topo", "plan", TOPOLOGY_FILE, "--out", PLAN_DIRECTORY])
            .output()?;
        anyhow::ensure!(
            output.status.success(),
            "`braid topo plan` failed: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        let (nodes, program) = (BTreeMap::new(), program.into());
        Ok(Self { left, right, links, nodes, machine, topology, program, _emulator_host: emulator_host })
    }

    /// The topology's file.
    pub fn topology_file(&self) -> &'static Path {
        Path::new(TOPOLOGY_FILE)
    }

    /// The configuration file of the node `name`.
    pub fn get_config_path(&self, name: &str) -> PathBuf {
        Path::new(PLAN_DIRECTORY).join(name).with_extension("toml")
    }

    /// Starts the node `name`, after killing any running instance.
    pub fn start_node(&mut self, name: &str) -> anyhow::Result<()> {
        self.nodes.remove(name);
        self.nodes
            .insert(name.into(), Node::start(&self.program, &self.machine, &self.get_config_path(name))?);
        Ok(())
    }

    /// Starts every node, and waits until the manager reports all nodes and links as up.
    pub fn start_all(&mut self) -> anyhow::Result<()> {
        let names: Vec<_> =
            self.topology.node_ids().map(|node| self.topology.name(node).to_string()).collect();
        names.iter().try_for_each(|name| self.start_node(name))?;
        for node in self.nodes.values_mut() {
            node.wait_until(|status| status.ports.iter().all(|port| port.hellos != Some(false)))?;
        }
        let manager = self.get_node(&names[self.topology.manager.0])?;
        manager.wait_until(|status| {
            status.fabric.iter().all(|fabric| fabric.silent_nodes.is_empty() && fabric.dead_links.is_empty())
        })?;
        Ok(())
    }

    /// The running node `name`.
    pub fn get_node(&mut self, name: &str) -> anyhow::Result<&mut Node> {
        self.nodes.get_mut(name).with_context(|| format!("{name} is not running"))
    }

    /// The nodes and the group ID of each path of the gateway `name` that is up, sorted.
    pub fn list_paths(&mut self, name: &str) -> anyhow::Result<Vec<(String, Option<u32>)>> {
        let (status, from, mut paths) =
            (self.get_node(name)?.get_status()?, self.topology.find_node(name)?, Vec::new());
        for peer in &status.peers {
            for path in peer.paths.iter().filter(|path| path.down.is_none()) {
                let Some((table, zfilter)) = path.table.zip(path.zfilter.as_ref()) else { continue };
                let walk = self.topology.trace_filter(from, table, &zfilter.parse()?);
                let nodes = self.topology.list_path_labels(
                    &self.topology.find_traced_path(&walk, self.topology.find_node(&peer.name)?),
                );
                paths.push((nodes.join(" "), path.report.as_ref().and_then(|report| Some(report.group?.id))));
            }
        }
        paths.sort();
        Ok(paths)
    }
}
