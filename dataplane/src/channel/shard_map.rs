//! Which worker runs each shard of a session, and which shard carries an inner flow.
//!
//! Shard `s` of `S` runs on session worker `(peer index * S + s) mod n`. A worker therefore has at most one shard of a
//! peer, peers are spread evenly, and with `S = n` shard `s` runs on the worker of queue `s` at both ends.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use braid_transport::KeyId;

use super::messages::Origin;
use crate::id::{PeerId, PortId};
use crate::tables::snapshot::Role;

/// The assignment of a port's receive queues to workers.
#[derive(Debug, Clone)]
pub struct PortLayout {
    /// The kind of traffic that the port carries.
    pub role: Role,
    /// The worker of each queue.
    pub queue_workers: Vec<usize>,
}

/// A peer's range of [`ShardMap::session_workers`]. It changes only while the peer has no session.
#[derive(Debug)]
struct WorkerRange {
    start: AtomicU8,
    len: AtomicU8,
}

#[derive(Debug)]
pub(crate) struct ShardMap {
    ports: Vec<PortLayout>,
    /// The workers that poll WAN or fabric ports, where a session saves a hand-off in each direction. The list is
    /// stored twice, so that no range wraps.
    session_workers: Vec<usize>,
    /// Indexed by [`PeerId`]. It is empty if there is one session worker.
    ranges: Vec<WorkerRange>,
}

impl ShardMap {
    pub fn new(ports: Vec<PortLayout>) -> Self {
        let mut uplinks = Vec::from_iter(ports.iter().filter(|port| port.role != Role::Lan));
        uplinks.sort_by_key(|port| std::cmp::Reverse(port.queue_workers.len()));
        let mut workers = Vec::new();
        for &worker in uplinks.iter().flat_map(|port| &port.queue_workers) {
            workers.extend((!workers.contains(&worker)).then_some(worker));
        }
        workers.extend(workers.is_empty().then_some(0));
        let create_range =
            |index| WorkerRange { start: ((index % workers.len()) as u8).into(), len: 1.into() };
        let ranges = (0..if workers.len() > 1 { KeyId::MAX_PEERS } else { 0 }).map(create_range).collect();
        Self { ports, session_workers: workers.repeat(2), ranges }
    }

    /// Places the shards of a new session. `shard_count` must not exceed the queue count of the largest uplink.
    pub fn set_shard_count(&self, peer: PeerId, shard_count: u8) {
        let worker_count = self.session_workers.len() / 2;
        assert!(
            usize::from(shard_count) <= worker_count,
            "{shard_count} shards exceed {worker_count} workers"
        );
        if let Some(range) = self.ranges.get(peer.index()) {
            range.start.store((peer.index() * usize::from(shard_count) % worker_count) as u8, Relaxed);
            range.len.store(shard_count, Relaxed);
        }
    }

    /// Returns the worker of each shard of the peer at `peer_index`. There is at least one.
    #[inline]
    pub fn get_workers(&self, peer_index: usize) -> &[usize] {
        match self.ranges.get(peer_index) {
            Some(range) => {
                &self.session_workers[range.start.load(Relaxed).into()..][..range.len.load(Relaxed).into()]
            }
            None => &self.session_workers[..1],
        }
    }

    /// Returns the worker whose shard carries a packet for `peer` that `receiver` has received from `origin`. The
    /// result is constant for a flow, which is therefore never reordered.
    #[inline]
    pub fn select_flow_worker(&self, peer: PeerId, origin: Origin, flow_hash: u32, receiver: usize) -> usize {
        match self.get_workers(peer.index()) {
            &[worker] => worker,
            workers if workers.contains(&receiver) && self.spreads_flows(origin, workers.len()) => receiver,
            // Streams are selected by the low bits.
            workers => workers[((u64::from(flow_hash) * workers.len() as u64) >> 32) as usize],
        }
    }

    /// Whether `worker` polls a queue of `port`.
    pub fn has_queue(&self, worker: usize, port: PortId) -> bool {
        self.ports[port.index()].queue_workers.contains(&worker)
    }

    /// Whether the flows from `origin` are already spread over enough workers to load `shard_count` shards.
    #[inline]
    fn spreads_flows(&self, origin: Origin, shard_count: usize) -> bool {
        match origin {
            Origin::Port(port) => self.ports[port.index()].queue_workers.len() >= shard_count,
            Origin::Peer(_) | Origin::Local => true,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_map(lan_workers: &[usize], wan_workers: &[usize]) -> ShardMap {
        let ports = [(Role::Lan, lan_workers), (Role::Wan, wan_workers)];
        ShardMap::new(ports.map(|(role, workers)| PortLayout { role, queue_workers: workers.into() }).into())
    }

    #[test]
    fn shards_of_one_peer_run_on_distinct_session_workers() {
        let map = create_map(&[0], &[1, 2, 3]);
        let place_shards = |index, shard_count| {
            map.set_shard_count(PeerId::new(index, 0), shard_count);
            map.get_workers(index.into()).to_vec()
        };
        assert_eq!([0, 1, 2].map(|index| place_shards(index, 1)), [[1], [2], [3]]);
        assert_eq!([0, 1, 2].map(|index| place_shards(index, 2)), [[1, 2], [3, 1], [2, 3]]);
        assert_eq!([0, 1, 2].map(|index| place_shards(index, 3)), [[1, 2, 3]; 3]);
    }

    #[test]
    fn a_flow_stays_on_its_receiver_only_if_the_lan_has_a_queue_for_each_shard() {
        let select_workers = |lan_workers: &[usize], receiver| {
            let (map, peer) = (create_map(lan_workers, &[0, 1]), PeerId::new(0, 0));
            map.set_shard_count(peer, 2);
            [0, u32::MAX].map(|hash| map.select_flow_worker(peer, Origin::Port(PortId(0)), hash, receiver))
        };
        assert_eq!(select_workers(&[0, 1], 1), [1, 1]);
        assert_eq!(select_workers(&[1], 1), [0, 1]);
        assert_eq!(select_workers(&[2, 3], 2), [0, 1]);
    }
}
