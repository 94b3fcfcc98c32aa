//! `braid demo fabric`: one real TCP transfer over two paths from the manager, one of which is cut.

use std::io::Write;
use std::path::Path;

use braid_transport::Duration;

use super::timeline::Timeline;
use crate::lab::{Fabric, RIGHT, Transfer};
use crate::link::LinkConditions;

const MBPS: f64 = 30.0;
/// Each forwarder's name, and the RTT of each of its links in ms.
const FORWARDERS: [(&str, u64); 3] = [("north", 6), ("middle", 8), ("south", 12)];

/// Runs the demo with the nodes of `program`.
pub fn run_demo(program: &Path, out: &mut impl Write) -> anyhow::Result<()> {
    writeln!(out, "Five braid nodes in private namespaces form a LIPSIN fabric of {MBPS} Mbit/s links.")?;
    writeln!(out, "`south` also runs the topology manager, which `left` asks for two paths to `right`.\n")?;
    writeln!(out, "                  .-- north ---.")?;
    writeln!(out, "  sender -- left ---- middle ---- right -- receiver")?;
    writeln!(out, "                  '-- south ---'\n")?;
    let links = FORWARDERS.map(|(name, rtt)| {
        [["left", name], [name, "right"]]
            .map(|ends| (ends, LinkConditions::new(MBPS, Duration::from_millis(rtt))))
    });
    let mut fabric =
        Fabric::build(program, links.as_flattened(), "south", "[node.left.peer.right]\nfabric_paths = 2\n")?;
    fabric.start_all()?;
    fabric.get_node("left")?.wait_for_paths(2)?;
    let before = fabric.list_paths("left")?;
    // The links into `right`, of which the one on the first path is cut.
    let shown_links: Vec<_> = FORWARDERS.iter().map(|&(name, _)| name).zip((1..).step_by(2)).collect();
    let (name, link) = *shown_links
        .iter()
        .find(|(name, _)| before.iter().any(|(nodes, _)| nodes.contains(name)))
        .unwrap_or(&shown_links[0]);

    let mut timeline =
        Timeline::new(out, &shown_links, Transfer::start(&fabric.left, &fabric.right, RIGHT, None)?)?;
    timeline.run_phase(&fabric.links, "two paths", 10, 2.0 * MBPS)?;
    fabric.links.set_link_down(link, true);
    timeline.run_phase(&fabric.links, &format!("{name}-right cut"), 8, 2.0 * MBPS)?;
    let after = fabric.list_paths("left")?;
    timeline.finish(fabric.nodes.values_mut())?;
    for (when, paths) in [("before", before), ("after", after)] {
        writeln!(out, "\nThe manager's paths {when} the cut:")?;
        for (nodes, group) in paths {
            writeln!(out, "  group {}: {}", group.unwrap_or_default(), nodes.replace(' ', " > "))?;
        }
    }
    Ok(())
}
