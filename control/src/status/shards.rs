//! Merges the reports of a session's shards into that of one session.

use braid_dataplane::PeerReport;
use braid_transport::{Bottleneck, PathReport, PathState, SessionReport, SubflowStats};

/// Returns `None` if `shards` is empty.
pub(crate) fn merge_shard_reports(shards: &[&PeerReport]) -> Option<PeerReport> {
    let (first, sessions) = (shards.first()?, shards.iter().map(|shard| &shard.session));
    let merge_path = |path: &PathReport| {
        let paths = sessions.clone().flat_map(|session| &session.paths);
        merge_path_reports(&Vec::from_iter(paths.filter(|other| other.id == path.id)))
    };
    let mut bottlenecks = sessions.clone().map(|session| session.bottleneck);
    let session = SessionReport {
        backlog: sessions.clone().map(|session| session.backlog).sum(),
        bottleneck: bottlenecks.find(|&bottleneck| bottleneck != Bottleneck::Demand).unwrap_or_default(),
        paths: first.session.paths.iter().filter_map(merge_path).collect(),
        ..first.session.clone()
    };
    Some(PeerReport { peer: first.peer, session, addresses: first.addresses.clone() })
}

/// Adds up the counters of one path, and takes its measurements from the shard that has most in flight.
fn merge_path_reports(shards: &[&PathReport]) -> Option<PathReport> {
    let busiest = *shards.iter().max_by_key(|path| (path.in_flight, path.totals.sent_bytes))?;
    let sum = |get_counter: fn(&PathReport) -> u64| shards.iter().map(|path| get_counter(path)).sum();
    // An idle shard keeps its estimates, although the others have taken over its share.
    let loaded =
        shards.iter().filter(|path| std::ptr::eq(**path, busiest) || path.in_flight > path.window / 4);
    // A fault in any shard affects its flows. Otherwise, the path is in use if any shard uses it.
    let states = shards.iter().map(|path| path.state);
    Some(PathReport {
        state: states.clone().filter(|&state| state >= PathState::Validating).max().or(states.min())?,
        capacity_mbps: loaded.clone().map(|path| path.capacity_mbps).sum(),
        window: loaded.map(|path| path.window).sum(),
        in_flight: shards.iter().map(|path| path.in_flight).sum(),
        received_bytes: sum(|path| path.received_bytes),
        totals: SubflowStats {
            sent_packets: sum(|path| path.totals.sent_packets),
            sent_bytes: sum(|path| path.totals.sent_bytes),
            acked_bytes: sum(|path| path.totals.acked_bytes),
            lost_packets: sum(|path| path.totals.lost_packets),
        },
        ..busiest.clone()
    })
}
