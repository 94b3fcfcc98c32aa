//! `braid demo`: one real TCP transfer over two unequal links, one of which is cut and restored.

use std::io::Write;
use std::path::Path;

use braid_transport::Duration;

use super::timeline::Timeline;
use crate::lab::{RIGHT, Sites, Transfer};
use crate::link::LinkConditions;

/// Each link's name, rate in Mbit/s, and RTT in ms.
const LINKS: [(&str, f64, u64); 2] = [("fibre", 40.0, 16), ("lte", 20.0, 44)];
/// Each phase's title, whether the fibre is cut, and its number of steps.
const PHASES: [(&str, bool, u32); 3] =
    [("both links", false, 10), ("fibre cut", true, 6), ("fibre restored", false, 8)];

/// Runs the demo with the nodes of `program`.
pub fn run_demo(program: &Path, out: &mut impl Write) -> anyhow::Result<()> {
    let [(a, a_mbps, a_rtt), (b, b_mbps, b_rtt)] = LINKS;
    writeln!(out, "Two braid nodes in private namespaces carry one TCP transfer over two emulated links.\n")?;
    writeln!(out, "                    .-- {a:5} {a_mbps} Mbit/s, {a_rtt} ms --.")?;
    writeln!(out, "  sender -- branch <                              > hub -- receiver")?;
    writeln!(out, "                    '-- {b:5} {b_mbps} Mbit/s, {b_rtt} ms --'\n")?;
    let links = LINKS.map(|(_, mbps, rtt)| LinkConditions::new(mbps, Duration::from_millis(rtt)));
    let sites = Sites::build(program, &links, &[0, 1])?;
    let mut nodes = sites.start_nodes(LINKS.len())?;
    let shown_links = [(a, 0), (b, 1)];
    let mut timeline =
        Timeline::new(out, &shown_links, Transfer::start(&sites.left, &sites.right, RIGHT, None)?)?;
    for (title, cut, steps) in PHASES {
        sites.links.set_link_down(0, cut);
        timeline.run_phase(&sites.links, title, steps, b_mbps + if cut { 0.0 } else { a_mbps })?;
    }
    timeline.finish(&mut nodes)
}
