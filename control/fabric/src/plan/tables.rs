//! Builds the TOML tables of a node's generated configuration.

use std::collections::HashMap;

use braid_dataplane::lipsin::{SourceRoute, ZFilter};
use ipnet::IpNet;
use toml::{Table, Value, toml};

use crate::graph::{ArcId, NodeId};
use crate::ids;
use crate::paths::Route;
use crate::topology::Topology;
use braid_syntax::Device;
use braid_transport::PublicKey;

/// The order of a file's tables.
const SECTION_ORDER: [&str; 8] = ["node", "dpdk", "lan", "wan", "peer", "group", "manager", "fabric"];
const DEFAULT_FABRIC_PATHS: i64 = 2;

pub(super) struct ConfigGenerator<'a> {
    pub topology: &'a Topology,
    pub public_keys: &'a HashMap<NodeId, PublicKey>,
    /// For each link, the bypass route from its first end.
    pub bypass_routes: Vec<Option<Route>>,
    /// The name of the manager's copy of the topology file.
    pub topology_file_name: &'a str,
}

fn format_ids(ids: &[ZFilter]) -> Value {
    ids.iter().map(ToString::to_string).collect::<Vec<_>>().into()
}

fn build_source_route_table(&SourceRoute { table, hop_limit: hops, zfilter }: &SourceRoute) -> Table {
    let zfilter = zfilter.to_string();
    toml! { table = table hops = hops zfilter = zfilter }
}

/// Builds the keys that configure `route` as a static path.
pub fn build_path_table(route: &Route) -> Table {
    let mut table = build_source_route_table(&route.forward);
    table.insert("return_zfilter".into(), route.reverse.zfilter.to_string().into());
    table
}

impl ConfigGenerator<'_> {
    pub fn render_config(&self, node: NodeId, manager_routes: &[Route]) -> anyhow::Result<String> {
        let (name, ids) =
            (self.topology.name(node).to_string(), format_ids(self.topology.delivery_ids(node)));
        let (mut file, key_file) = (self.topology[node].settings.clone(), format!("{name}.key"));
        let mut node_table = toml! { name = name private_key_file = key_file node_ids = ids };
        node_table.extend(file.remove_entry("transfer_group"));
        file.insert("node".into(), node_table.into());
        file.insert("peer".into(), self.build_peer_tables(node).into());
        file.insert("manager".into(), self.build_manager_table(node, manager_routes).into());
        file.insert("fabric".into(), self.build_port_tables(node).into());
        let mut body = String::new();
        for section in SECTION_ORDER.into_iter().filter_map(|key| file.remove_entry(key)) {
            if section.1.as_table().is_some_and(|table| !table.is_empty()) {
                body += &format!("\n{}", toml::to_string_pretty(&Table::from_iter([section]))?);
            }
        }
        Ok(body)
    }

    fn format_public_key(&self, node: NodeId) -> Option<Value> {
        self.public_keys.get(&node).map(|key| key.to_string().into())
    }

    fn build_manager_table(&self, node: NodeId, routes: &[Route]) -> Table {
        let (topology, topology_file_name) = (self.topology, self.topology_file_name);
        if node == topology.manager {
            let keys = topology
                .node_ids()
                .filter_map(|node| Some((topology[node].label.clone(), self.format_public_key(node)?)));
            let nodes: Table = keys.collect();
            return toml! { topology = topology_file_name nodes = nodes };
        }
        let names = ["first", "second"].into_iter().zip(routes);
        let path: Table = names.map(|(name, route)| (name.into(), build_path_table(route).into())).collect();
        let key = self.format_public_key(topology.manager).filter(|_| !routes.is_empty());
        key.map(|key| toml! { public_key = key path = path }).unwrap_or_default()
    }

    /// Builds a table for each node that `node` lists as a peer, or that lists `node`.
    fn build_peer_tables(&self, node: NodeId) -> Table {
        let topology = self.topology;
        let get_peer_table = |owner: NodeId, peer: NodeId| {
            topology[owner].settings.get("peer")?.get(&topology[peer].label)?.as_table()
        };
        let build_peer = |other: NodeId| {
            let (local_table, remote_table) = (get_peer_table(node, other), get_peer_table(other, node));
            let mut table = local_table.cloned().or(remote_table.map(|_| Table::new()))?;
            let is_initiator =
                |table: &Table| table.contains_key("fabric_paths") || table.contains_key("path");
            if local_table.is_some_and(|local_table| !is_initiator(local_table))
                && remote_table.is_none_or(|remote_table| !is_initiator(remote_table) && node < other)
            {
                table.insert("fabric_paths".into(), DEFAULT_FABRIC_PATHS.into());
            }
            table.insert("public_key".into(), self.format_public_key(other)?);
            table.entry("routes").or_insert_with(|| self.list_lan_prefixes(other).into());
            Some((topology.name(other).to_string(), table.into()))
        };
        topology.node_ids().filter_map(build_peer).collect()
    }

    /// Lists the subnets and routed prefixes of the LAN ports of `node`.
    fn list_lan_prefixes(&self, node: NodeId) -> Vec<String> {
        let lans = self.topology[node].settings.get("lan").and_then(Value::as_table).into_iter();
        let get_lan_arrays = |key| {
            lans.clone().flat_map(Table::values).filter_map(move |lan| lan.get(key)?.as_array()).flatten()
        };
        let texts =
            get_lan_arrays("addresses").chain(get_lan_arrays("routes").filter_map(|route| route.get("to")));
        let prefixes = texts.filter_map(|text| text.as_str()?.trim().parse::<IpNet>().ok());
        prefixes.map(|prefix| prefix.trunc().to_string()).collect()
    }

    /// Builds a port for each link of `node`, named after the neighbor.
    fn build_port_tables(&self, node: NodeId) -> Table {
        let mut ports = Table::new();
        for arc in self.topology.outgoing_arcs(node) {
            let neighbor = self.topology.name(self.topology[arc].to);
            let name = if ports.contains_key(&**neighbor) {
                format!("{neighbor}.{}", ports.len())
            } else {
                neighbor.to_string()
            };
            ports.insert(name, self.build_port_table(arc, ports.len()).into());
        }
        ports
    }

    fn build_port_table(&self, arc: ArcId, index: usize) -> Table {
        let (topology, end) = (self.topology, arc.0 % 2);
        let (link, link_number) = (
            &topology.links[arc.link_index()],
            ids::derive_link_number(&topology[arc].ids, &topology[arc.reversed()].ids),
        );
        let device = match link.devices.as_ref().map(|devices| &devices[end]) {
            Some(Device::Kernel(text) | Device::Pci(text) | Device::Vmbus(text) | Device::Virtual(text)) => {
                text.clone()
            }
            // Without `devices`, the whole fabric runs on one machine over memif.
            None => {
                format!("net_memif{index},role={},socket=/braid-{link_number:x}", ["server", "client"][end])
            }
        };
        let link_ids = format_ids(&topology[arc].ids);
        let mut port = toml! { device = device link_ids = link_ids };
        port.extend(link.mtu.map(|mtu| ("mtu".into(), mtu.into())));
        let virtual_ids: Vec<_> = topology.virtual_links(arc).map(|link| format_ids(&link.ids)).collect();
        port.extend((!virtual_ids.is_empty()).then(|| ("virtual_link_ids".into(), virtual_ids.into())));
        if let Some(route) = &self.bypass_routes[arc.link_index()] {
            let mut detour = build_source_route_table([&route.forward, &route.reverse][end]);
            detour.insert("link".into(), (link_number as i64).into());
            port.insert("detour".into(), detour.into());
        }
        port
    }
}
