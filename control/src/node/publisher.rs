//! Publishes snapshots and session commands to the workers, in a safe order.

use std::sync::Arc;

use braid_dataplane::{Command, PeerId, Snapshot};

use super::workers::Workers;
use crate::peers::Peers;

/// Keeps each snapshot until no worker holds it, so that workers never free one.
#[derive(Default)]
pub(super) struct SnapshotPublisher {
    snapshots: Vec<Arc<Snapshot>>,
}

impl SnapshotPublisher {
    pub fn share_snapshot(&mut self, snapshot: Snapshot) -> Arc<Snapshot> {
        let snapshot = Arc::new(snapshot);
        self.snapshots.push(snapshot.clone());
        snapshot
    }

    pub fn free_unused_snapshots(&mut self) {
        self.snapshots.retain(|snapshot| Arc::strong_count(snapshot) > 1);
    }

    /// Each worker executes, in this order:
    /// 1. the commands for peers that are no longer in `peers`, so that their sessions are closed before
    ///    any route points to a successor with the same index;
    /// 2. `snapshot`, if there is one;
    /// 3. the other commands, which depend on the snapshot's addresses and neighbours.
    pub fn publish_changes(
        &mut self,
        workers: &Workers,
        peers: &Peers,
        snapshot: Option<Snapshot>,
        commands: Vec<(PeerId, Command)>,
    ) {
        let (for_current_peers, for_removed_peers): (Vec<_>, Vec<_>) =
            commands.into_iter().partition(|(peer, _)| peers.get_by_id(*peer).is_some());
        for_removed_peers.into_iter().for_each(|(peer, command)| workers.send_command(peer, command));
        if let Some(snapshot) = snapshot.map(|snapshot| self.share_snapshot(snapshot)) {
            workers.broadcast_command(|| Command::ApplySnapshot(snapshot.clone()));
        }
        for_current_peers.into_iter().for_each(|(peer, command)| workers.send_command(peer, command));
    }
}
