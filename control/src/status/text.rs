//! A node's status as tables.

use std::collections::BTreeMap;
use std::fmt;
use std::io::Write;

use braid_transport::{Group, PathReport};

use super::model::{
    CapStatus, FabricStatus, GroupStatus, PathStatus, PeerStatus, PortStatus, ShardStatus, Status,
};

/// Aligns the tab-separated columns of `text`.
pub fn align_columns(text: &str) -> String {
    let mut writer = tabwriter::TabWriter::new(Vec::new());
    let aligned = writer.write_all(text.as_bytes()).ok().and_then(|()| writer.into_inner().ok());
    String::from_utf8_lossy(&aligned.unwrap_or_default())
        .lines()
        .map(|line| line.trim_end().to_owned() + "\n")
        .collect()
}

fn format_state(down_reason: Option<&String>) -> String {
    down_reason.map_or("up".into(), |reason| format!("down: {reason}"))
}

fn write_node(status: &Status, out: &mut impl fmt::Write) -> fmt::Result {
    write!(out, "node {}, running for {} s", status.node, status.uptime_s)?;
    status.public_key.iter().try_for_each(|key| write!(out, ", public key {key}"))?;
    status.state_file_error.iter().try_for_each(|reason| write!(out, "\n{reason}"))?;
    writeln!(out, "\n\nWORKER\tCORE\tLOAD\tPORTS")?;
    for (index, worker) in status.workers.iter().enumerate() {
        writeln!(out, "{index}\t{}\t{:.0} %\t{}", worker.core, worker.load_pct, worker.ports.join(", "))?;
    }
    writeln!(out, "\nPORT\tDEVICE\tADDRESSES\tSTATE\tRECEIVED\tSENT\tDEVICE DROPS\tBACKLOG")?;
    for port in &status.ports {
        let PortStatus { role, name, device, rx_packets, tx_packets, device_drops, backlog, .. } = port;
        let addresses = port.addresses.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ");
        let vlan = port.vlan.map(|id| format!(" VLAN {id}")).unwrap_or_default();
        let hellos = if port.hellos == Some(false) && port.down.is_none() { ", no hellos" } else { "" };
        let state =
            format_state(port.down.as_ref()) + hellos + if port.is_bypassed { ", detoured" } else { "" };
        writeln!(
            out,
            "{role}.{name}\t{device}{vlan}\t{addresses}\t{state}\t{rx_packets}\t{tx_packets}\t{device_drops}\t{backlog}"
        )?;
    }
    if let Some(FabricStatus { nodes, silent_nodes, dead_links }) = &status.fabric {
        writeln!(out, "\nmanager of {nodes} nodes")?;
        silent_nodes.iter().try_for_each(|node| writeln!(out, "  node {node} is silent"))?;
        dead_links.iter().try_for_each(|link| writeln!(out, "  link {link} is down"))?;
    }
    status.manager.iter().try_for_each(|manager| write_peer(manager, "manager", out))?;
    status.peers.iter().try_for_each(|peer| write_peer(peer, &format!("peer {}", peer.name), out))?;
    let mut drops = status.drops.iter().filter(|(_, count)| **count > 0).peekable();
    writeln!(out, "\n{}", if drops.peek().is_some() { "DROPS\tPACKETS" } else { "no drops" })?;
    drops.try_for_each(|(cause, count)| writeln!(out, "{cause}\t{count}"))
}

fn write_peer(peer: &PeerStatus, title: &str, out: &mut impl fmt::Write) -> fmt::Result {
    writeln!(out, "\n{title}: {}", peer.format_summary())?;
    if peer.paths.is_empty() {
        return Ok(());
    }
    writeln!(out, "  PATH\tPORT\tREMOTE\tSTATE\tRTT\tCAPACITY\tLOSS\tDATAGRAM\tSENT\tCONTROLLER")?;
    for PathStatus { name, wan, remote, zfilter, down, report, .. } in &peer.paths {
        let remote =
            remote.map_or(if zfilter.is_some() { "fabric" } else { "-" }.into(), |remote| remote.to_string());
        write!(out, "  {name}\t{wan}\t{remote}\t")?;
        match report.as_ref().filter(|_| down.is_none()) {
            None => writeln!(out, "{}\t\t\t\t\t\t", format_state(down.as_ref()))?,
            Some(PathReport {
                state,
                rtt_ms,
                capacity_mbps,
                loss_pct,
                max_datagram,
                controller,
                phase,
                totals,
                ..
            }) => {
                write!(
                    out,
                    "{state}\t{rtt_ms:.1} ms\t{capacity_mbps:.1} Mbit/s\t{loss_pct:.1} %\t{max_datagram} B\t"
                )?;
                writeln!(out, "{:.1} MB\t{controller} ({phase})", totals.sent_bytes as f64 / 1e6)?;
            }
        }
    }
    for path in &peer.paths {
        path.cap.iter().try_for_each(|cap| writeln!(out, "  data cap of {}: {cap}", path.name))?;
    }
    let mut detected_groups = BTreeMap::<_, Vec<_>>::new();
    for (name, report) in peer.paths.iter().filter_map(|path| Some((&*path.name, path.report.as_ref()?))) {
        report.detected_group.into_iter().for_each(|id| detected_groups.entry(id).or_default().push(name));
        if report.is_degraded {
            writeln!(out, "  {name} is degraded: it is too slow or too lossy, and a backup replaces it")?;
        }
    }
    for names in detected_groups.values() {
        writeln!(out, "  detected group: {} share a bottleneck", names.join(", "))?;
    }
    for ShardStatus { worker, sent_bytes, received_bytes } in
        peer.shards.iter().filter(|_| peer.shards.len() > 1)
    {
        let [sent, received] = [sent_bytes, received_bytes].map(|&bytes| bytes as f64 / 1e6);
        writeln!(out, "  shard on worker {worker}: {sent:.1} MB sent, {received:.1} MB received")?;
    }
    for GroupStatus { group: Group { id, coupling, weight, .. }, friendliness, windows } in &peer.groups {
        let windows: Vec<_> =
            windows.iter().map(|(path, bytes)| format!("{path} {} kB", bytes / 1000)).collect();
        let windows = windows.join(", ");
        writeln!(
            out,
            "  group {id}: {coupling}, weight {weight}, friendliness {friendliness:.2}, windows: {windows}"
        )?;
    }
    Ok(())
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut columns = String::new();
        write_node(self, &mut columns)?;
        f.write_str(&align_columns(&columns))
    }
}

impl fmt::Display for CapStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.3} of {} GB used", self.used as f64 / 1e9, self.bytes as f64 / 1e9)
    }
}
