//! Parses a topology in TOML.

use std::collections::{BTreeMap, HashMap};

use braid_transport::Rate;
use serde::Deserialize;
use toml::{Spanned, Table};

use crate::graph::{DEFAULT_DELAY, DEFAULT_RATE, Graph, Link, MAX_LINKS, MAX_NODES, Node, NodeId};
use braid_syntax::quantity::{Mbps, Millis};
use braid_syntax::{ConfigDiagnostic, Device, Mtu, Text, find_closest_match, require};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct TopologyFile {
    manager: Option<Spanned<String>>,
    node: Spanned<BTreeMap<Spanned<String>, NodeTable>>,
    #[serde(default)]
    link: Vec<LinkTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NodeTable {
    transfer_group: Option<String>,
    dpdk: Option<Table>,
    lan: Option<Table>,
    wan: Option<Table>,
    group: Option<Table>,
    #[serde(default)]
    peer: BTreeMap<Spanned<String>, Table>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct LinkTable {
    between: Spanned<Vec<Spanned<String>>>,
    rate_mbps: Option<Spanned<Mbps>>,
    delay_ms: Option<Millis>,
    #[serde(default)]
    risks: Vec<String>,
    devices: Option<Spanned<Vec<Text<Device>>>>,
    mtu: Option<Mtu>,
}

struct LabelIndex<'a>(HashMap<&'a str, NodeId>);

impl LabelIndex<'_> {
    fn resolve(&self, spanned_label: &Spanned<String>) -> Result<NodeId, ConfigDiagnostic> {
        let label = spanned_label.get_ref().trim();
        self.0.get(label).copied().ok_or_else(|| {
            let mut labels: Vec<_> = self.0.keys().copied().collect();
            labels.sort_unstable();
            let closest = find_closest_match(label, labels.into_iter()).unwrap_or_default();
            let hint = format!("did you mean {closest:?}? If not, give it a [node.NAME] table");
            ConfigDiagnostic::new(spanned_label.span(), format!("there is no node {label:?}"), hint)
        })
    }
}

/// Validates `file`, and returns its graph and the manager that it names.
pub(crate) fn build_graph(file: TopologyFile) -> Result<(Graph, Option<NodeId>), ConfigDiagnostic> {
    let tables = file.node.get_ref();
    require(!tables.is_empty(), &file.node, "there is no node", "add a [node.NAME] table for each")?;
    let mut labels = LabelIndex(HashMap::new());
    for (index, spanned_label) in tables.keys().enumerate() {
        let label = spanned_label.get_ref().trim();
        require(
            index < MAX_NODES,
            spanned_label,
            format!("more than {MAX_NODES} nodes"),
            "split the fabric",
        )?;
        let is_printable = !label.is_empty() && !label.contains(char::is_control);
        require(is_printable, spanned_label, "a node needs a name of printable characters", "rename it")?;
        require(
            labels.0.insert(label, NodeId(index)).is_none(),
            spanned_label,
            "this node is listed twice",
            "keep one",
        )?;
    }
    let nodes = tables
        .iter()
        .map(|(spanned_label, table)| build_node(spanned_label, table, &labels))
        .collect::<Result<_, _>>()?;
    let (mut links, mut group_indexes) = (Vec::new(), HashMap::new());
    for table in &file.link {
        let message = format!("more than {MAX_LINKS} links");
        require(links.len() < MAX_LINKS, &table.between, message, "split the fabric")?;
        links.push(build_link(table, &labels, &mut group_indexes)?);
    }
    Ok((
        Graph::new(nodes, links),
        file.manager.map(|spanned_label| labels.resolve(&spanned_label)).transpose()?,
    ))
}

fn build_node(
    spanned_label: &Spanned<String>,
    table: &NodeTable,
    labels: &LabelIndex,
) -> Result<Node, ConfigDiagnostic> {
    let (label, mut peers) = (spanned_label.get_ref().trim(), Table::new());
    for (peer, settings) in &table.peer {
        let is_other_node = labels.resolve(peer)? != labels.resolve(spanned_label)?;
        require(is_other_node, peer, "a node cannot be its own peer", "name another node")?;
        peers.insert(peer.get_ref().trim().into(), settings.clone().into());
    }
    let tables = [("dpdk", &table.dpdk), ("lan", &table.lan), ("wan", &table.wan), ("group", &table.group)];
    let mut settings: Table =
        tables.into_iter().filter_map(|(key, table)| Some((key.into(), table.clone()?.into()))).collect();
    settings.extend(table.transfer_group.clone().map(|group| ("transfer_group".into(), group.into())));
    settings.insert("peer".into(), peers.into());
    Ok(Node { label: label.into(), position: None, settings })
}

fn build_link(
    table: &LinkTable,
    labels: &LabelIndex,
    group_indexes: &mut HashMap<String, usize>,
) -> Result<Link, ConfigDiagnostic> {
    let ends = require_pair(&table.between, "nodes")?;
    let ends = [labels.resolve(&ends[0])?, labels.resolve(&ends[1])?];
    require(ends[0] != ends[1], &table.between, "a link joins two different nodes", "correct one of them")?;
    let rate = table.rate_mbps.as_ref().map(|rate| {
        require(rate.get_ref().0 >= 0.001, rate, "a link carries at least 0.001 Mbit/s", "give its rate")?;
        Ok::<_, ConfigDiagnostic>(Rate::from_mbps(rate.get_ref().0))
    });
    let intern_risk_group = |risk: &String| {
        let next_index = group_indexes.len();
        *group_indexes.entry(risk.trim().to_lowercase()).or_insert(next_index)
    };
    let devices = table.devices.as_ref().map(|devices| require_pair(devices, "devices")).transpose()?;
    Ok(Link {
        ends,
        rate: rate.transpose()?.unwrap_or(DEFAULT_RATE),
        delay: table.delay_ms.as_ref().map_or(DEFAULT_DELAY, Into::into),
        risk_groups: table.risks.iter().map(intern_risk_group).collect(),
        devices: devices.map(|devices| devices.clone().map(|device| device.0)),
        mtu: table.mtu.map(|mtu| mtu.0),
    })
}

fn require_pair<'a, T>(list: &'a Spanned<Vec<T>>, item_name: &str) -> Result<&'a [T; 2], ConfigDiagnostic> {
    let diagnostic =
        || ConfigDiagnostic::new(list.span(), format!("a link has two {item_name}"), "list one for each end");
    list.get_ref().as_array().ok_or_else(diagnostic)
}
