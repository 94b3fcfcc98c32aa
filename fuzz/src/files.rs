//! Fuzzes the parsers of node configurations and topologies, and runs queries on each topology that loads.

use std::sync::LazyLock;

use braid_config::Config;
use braid_fabric::{LinkCosts, NodeId, Topology};
use toml::{Table, Value};

use crate::scratch::FixtureDirectory;

const TOPOLOGY: &str = include_str!("../../configs/fabric/topology.toml");
const GRAPHML: &str = include_str!("../seeds/zoo.graphml");

static FIXTURE_DIRECTORY: LazyLock<FixtureDirectory> = LazyLock::new(|| {
    let scratch = FixtureDirectory::new();
    scratch.write_file("fabric.toml", TOPOLOGY);
    scratch
});

/// Returns whether `input` loads. Its first byte selects the file type: `c`onfiguration, `t`opology or `g`raphML.
pub fn run(input: &[u8]) -> bool {
    let result = match input.split_first() {
        Some((b'c', text)) if !references_external_files(text) => {
            Config::load(&FIXTURE_DIRECTORY.write_file("node.toml", text)).map(drop)
        }
        Some((b't', text)) => Topology::load(&FIXTURE_DIRECTORY.write_file("input.toml", text))
            .map(|topology| exercise_topology(&topology)),
        Some((b'g', text)) => Topology::load(&FIXTURE_DIRECTORY.write_file("input.graphml", text))
            .map(|topology| exercise_topology(&topology)),
        _ => return false,
    };
    result.inspect_err(|error| assert!(error.to_string().starts_with("error"), "{error}")).is_ok()
}

/// Whether loading `text` would read a file outside `FIXTURE_DIRECTORY`.
fn references_external_files(text: &[u8]) -> bool {
    let Ok(file) = String::from_utf8_lossy(text).parse::<Table>() else { return false };
    let find_external_path =
        |(table, key)| file.get(table)?.get(key).and_then(Value::as_str).filter(|path| path.contains('/'));
    [("node", "private_key_file"), ("manager", "topology")]
        .into_iter()
        .any(|key| find_external_path(key).is_some())
}

fn exercise_topology(topology: &Topology) {
    let (from, to) = (NodeId(0), NodeId(topology.nodes.len() - 1));
    assert_eq!(topology.find_node(&topology[to].label).ok(), Some(to));
    if from == to {
        return;
    }
    let routes = topology.find_routes([from, to], 3, &LinkCosts::without_load(topology));
    assert_eq!(topology.assign_groups(&routes).len(), routes.len());
    for route in routes {
        let walk = topology.trace_filter(from, route.forward.table, &route.forward.zfilter);
        assert_eq!(
            walk.receivers.iter().filter(|&&node| node == to).count(),
            1,
            "the zFilter must reach its destination exactly once"
        );
    }
    _ = topology.build_tree(from, &Vec::from_iter(topology.node_ids().skip(1).take(4)));
}

/// Builds the seed corpus.
pub fn seeds() -> Vec<Vec<u8>> {
    let configs = [
        include_str!("../seeds/gateway.toml"),
        include_str!("../seeds/forwarder.toml"),
        include_str!("../seeds/manager.toml"),
        include_str!("../../configs/branch.toml"),
        include_str!("../../configs/hub.toml"),
    ];
    let config =
        |text: &str| format!("c{}", text.replace("branch.key", "node.key").replace("hub.key", "node.key"));
    let topologies = [
        format!("t{TOPOLOGY}"),
        format!("t{}", TOPOLOGY.replace("# devices", "devices")),
        format!("g{GRAPHML}"),
    ];
    configs.map(config).into_iter().chain(topologies).map(String::into_bytes).collect()
}
