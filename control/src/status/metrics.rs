//! A node's status as Prometheus metrics. Every label is a [`braid_config::Name`] or a constant.

use std::fmt;
use std::net::SocketAddr;
use std::thread;

use anyhow::anyhow;
use braid_transport::PathReport;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};
use prometheus_client::registry::Registry;
use tiny_http::{Header, Response, Server};

use super::latency::Latency;
use super::model::{GroupStatus, PathStatus, PeerStatus, PortStatus, Status, WorkerStatus};

type Labels = Vec<(&'static str, String)>;
/// A metric's name, type and help, and how to read it.
type Metric<T> = (&'static str, MetricType, &'static str, fn(&T) -> Option<f64>);

fn encode_flag(is_set: bool) -> Option<f64> {
    Some(f64::from(u8::from(is_set)))
}

#[rustfmt::skip]
const NODE: [Metric<Status>; 3] = [
    ("uptime_seconds", Gauge, "Time since the node started", |node| Some(node.uptime_s as f64)),
    ("free_mbufs", Gauge, "Packet buffers not in use", |node| Some(node.free_mbufs as f64)),
    ("state_file_ok", Gauge, "Whether the state file is intact and can be written", |node| encode_flag(node.state_file_error.is_none())),
];

#[rustfmt::skip]
const WORKERS: [Metric<WorkerStatus>; 2] = [
    ("worker_load_ratio", Gauge, "Share of the last second spent moving packets", |worker| Some(worker.load_pct / 100.0)),
    ("worker_held_bytes", Gauge, "Memory that its sessions hold", |worker| Some(worker.buffered_bytes as f64)),
];

#[rustfmt::skip]
const PORTS: [Metric<PortStatus>; 7] = [
    ("port_up", Gauge, "Whether the port has carrier", |port| encode_flag(port.down.is_none())),
    ("port_received_packets", Counter, "Frames received", |port| Some(port.rx_packets as f64)),
    ("port_received_bytes", Counter, "Bytes received", |port| Some(port.rx_bytes as f64)),
    ("port_sent_packets", Counter, "Frames sent", |port| Some(port.tx_packets as f64)),
    ("port_sent_bytes", Counter, "Bytes sent", |port| Some(port.tx_bytes as f64)),
    ("port_device_drops", Counter, "Frames that the device missed or refused", |port| Some(port.device_drops as f64)),
    ("port_backlog_packets", Gauge, "Frames that wait for the device", |port| Some(port.backlog as f64)),
];

#[rustfmt::skip]
const PEERS: [Metric<PeerStatus>; 2] = [
    ("peer_up", Gauge, "Whether any path is up", |peer| encode_flag(peer.up)),
    ("peer_backlog_bytes", Gauge, "Bytes that wait to be sent", |peer| Some(peer.backlog as f64)),
];

#[rustfmt::skip]
const PATHS: [Metric<PathStatus>; 3] = [
    ("path_up", Gauge, "Whether the path answers", |path| encode_flag(path.down.is_none())),
    ("path_cap_bytes", Gauge, "The monthly data cap", |path| Some(path.cap?.bytes as f64)),
    ("path_cap_used_bytes", Gauge, "What has been used of it", |path| Some(path.cap?.used as f64)),
];

#[rustfmt::skip]
const MEASURED_PATHS: [Metric<PathReport>; 9] = [
    ("path_rtt_seconds", Gauge, "Smoothed round trip", |path| Some(path.rtt_ms / 1e3)),
    ("path_queue_seconds", Gauge, "Queueing delay on the way out", |path| Some(path.queue_ms / 1e3)),
    ("path_capacity_bytes_per_second", Gauge, "Rate that it sustains", |path| Some(path.capacity_mbps * 125e3)),
    ("path_window_bytes", Gauge, "Congestion window", |path| Some(path.window as f64)),
    ("path_max_datagram_bytes", Gauge, "Largest datagram that crosses it", |path| Some(path.max_datagram as f64)),
    ("path_sent_bytes", Counter, "Bytes of datagrams sent", |path| Some(path.totals.sent_bytes as f64)),
    ("path_received_bytes", Counter, "Bytes of datagrams received", |path| Some(path.received_bytes as f64)),
    ("path_sent_packets", Counter, "Datagrams sent", |path| Some(path.totals.sent_packets as f64)),
    ("path_lost_packets", Counter, "Datagrams lost on the way out", |path| Some(path.totals.lost_packets as f64)),
];

#[rustfmt::skip]
const GROUPS: [Metric<GroupStatus>; 3] = [
    ("group_paths", Gauge, "Paths in the group", |group| Some(group.windows.len() as f64)),
    ("group_friendliness", Gauge, "Factor by which NMCC stretches round trips", |group| Some(group.friendliness)),
    ("group_window_bytes", Gauge, "Sum of its paths' windows", |group| Some(group.windows.values().sum::<usize>() as f64)),
];

const DROPS: [Metric<u64>; 1] = [("drops", Counter, "Packets dropped", |count| Some(*count as f64))];
const LIMITS: [Metric<()>; 1] = [("peer_limited", Gauge, "What limits sending now", |()| Some(1.0))];

fn write_metrics<'a, T: 'a>(
    encoder: &mut DescriptorEncoder,
    metrics: &[Metric<T>],
    rows: impl IntoIterator<Item = (Labels, &'a T)>,
) -> fmt::Result {
    let rows = Vec::from_iter(rows);
    for &(name, kind, help, read) in metrics {
        let mut family = encoder.encode_descriptor(name, help, None, kind)?;
        for (labels, value) in rows.iter().filter_map(|(labels, row)| Some((labels, read(row)?))) {
            match (kind, family.encode_family(labels)?) {
                (Counter, mut metric) => metric.encode_counter::<NoLabelSet, _, f64>(&value, None)?,
                (_, mut metric) => metric.encode_gauge(&value)?,
            }
        }
    }
    Ok(())
}

fn write_latencies(
    encoder: &mut DescriptorEncoder,
    workers: &[WorkerStatus],
    name: &str,
    help: &str,
    read: fn(&WorkerStatus) -> &Latency,
) -> fmt::Result {
    let mut family = encoder.encode_descriptor(name, help, None, MetricType::Histogram)?;
    for (index, Latency { count, mean_us, buckets, .. }) in workers.iter().map(read).enumerate() {
        let overflow = (f64::MAX, count - buckets.iter().map(|bucket| bucket.1).sum::<u64>());
        let (sum, buckets) = (mean_us / 1e6 * *count as f64, [buckets, &[overflow][..]].concat());
        family
            .encode_family(&[("worker", index.to_string())])?
            .encode_histogram::<NoLabelSet>(sum, *count, &buckets, None)?;
    }
    Ok(())
}

impl Collector for Status {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let encoder = &mut encoder;
        let build_labels =
            |peer: &PeerStatus, label, value| vec![("peer", peer.name.clone()), (label, value)];
        let paths = self.peers.iter().flat_map(|peer| {
            peer.paths.iter().map(move |path| (build_labels(peer, "path", path.name.clone()), path))
        });
        let groups = self.peers.iter().flat_map(|peer| {
            peer.groups.iter().map(move |row| (build_labels(peer, "group", row.group.id.to_string()), row))
        });
        let limits = self
            .peers
            .iter()
            .filter_map(|peer| Some((build_labels(peer, "by", <&str>::from(peer.limited_by?).into()), &())));
        write_metrics(encoder, &NODE, [(vec![("node", self.node.clone())], self)])?;
        write_metrics(
            encoder,
            &WORKERS,
            self.workers.iter().enumerate().map(|(index, row)| (vec![("worker", index.to_string())], row)),
        )?;
        write_metrics(
            encoder,
            &PORTS,
            self.ports.iter().map(|row| (vec![("port", format!("{}.{}", row.role, row.name))], row)),
        )?;
        write_metrics(encoder, &PEERS, self.peers.iter().map(|row| (vec![("peer", row.name.clone())], row)))?;
        write_metrics(encoder, &LIMITS, limits)?;
        write_metrics(encoder, &PATHS, paths.clone())?;
        write_metrics(
            encoder,
            &MEASURED_PATHS,
            paths.filter_map(|(labels, path)| Some((labels, path.report.as_ref()?))),
        )?;
        write_metrics(encoder, &GROUPS, groups)?;
        write_metrics(
            encoder,
            &DROPS,
            self.drops.iter().map(|(cause, count)| (vec![("cause", cause.clone())], count)),
        )?;
        write_latencies(
            encoder,
            &self.workers,
            "worker_round_seconds",
            "Length of rounds that moved packets",
            |row| &row.iterations,
        )?;
        write_latencies(
            encoder,
            &self.workers,
            "round_trip_seconds",
            "Round trips that paths have measured",
            |row| &row.round_trips,
        )
    }
}

fn render_metrics(status: Status) -> Option<String> {
    let (mut registry, mut text) = (Registry::with_prefix("braid"), String::new());
    registry.register_collector(Box::new(status));
    prometheus_text::encode(&mut text, &registry).ok().map(|()| text)
}

/// Serves `/metrics` on a thread of its own, for as long as the process runs.
pub(crate) fn start_server(
    address: SocketAddr,
    get_status: impl Fn() -> Option<Status> + Send + 'static,
) -> anyhow::Result<()> {
    let server = Server::http(address).map_err(|error| {
        anyhow!("cannot serve metrics on {address}: {error}; choose another `listen` in [metrics]")
    })?;
    let content_type: Header =
        "Content-Type: text/plain; version=0.0.4".parse().expect("the header is valid");
    thread::Builder::new().name("braid-metrics".into()).spawn(move || {
        for request in server.incoming_requests() {
            let (code, text) = match request.url().split('?').next() {
                Some("/metrics") => get_status()
                    .and_then(render_metrics)
                    .map_or((503, "a worker has stopped answering\n".into()), |text| (200, text)),
                _ => (404, "the metrics are at /metrics\n".into()),
            };
            // The client may have disconnected.
            let _ = request.respond(
                Response::from_string(text).with_status_code(code).with_header(content_type.clone()),
            );
        }
    })?;
    Ok(())
}
