//! Lossless replay of capture files: backpressure, and detection of the end of input.

use crate::channel::messages::WorkerEvent;
use crate::channel::node_rings::NodeRings;
use crate::output::Output;
use crate::tables::snapshot::{Role, Snapshot};

/// Whether a port of `role` may read a burst from its capture file: every possible destination has capacity.
#[inline]
pub(super) fn can_read_burst(
    role: Role,
    is_first_burst: bool,
    snapshot: &Snapshot,
    output: &mut Output,
) -> bool {
    match role {
        Role::Wan => true,
        Role::Fabric => {
            let needs_check = output.take_backlog_flag() || is_first_burst;
            !needs_check || output.has_capacity_on_all(role, snapshot)
        }
        Role::Lan => {
            snapshot.replay_enabled
                && output.has_capacity_on_all(role, snapshot)
                && !output.rings().workers().iter().any(|worker| worker.is_congested())
        }
    }
}

/// Sends [`WorkerEvent::ReplayEnded`] exactly once.
#[derive(Default)]
pub(super) struct EndReporter {
    is_reported: bool,
}

impl EndReporter {
    /// `end_flags` yields, for each replaying queue, whether it is at the end of its file.
    #[inline]
    pub fn report_if_ended(&mut self, mut end_flags: impl Iterator<Item = bool>, rings: &NodeRings) {
        if !self.is_reported && end_flags.all(|is_at_end| is_at_end) {
            self.is_reported = rings.push_event(WorkerEvent::ReplayEnded);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::output::tx_buffer;
    use crate::testing::*;

    #[test]
    fn a_lan_replay_waits_for_permission_sessions_and_transmit_capacity() {
        let (rings, snapshot) = (create_rings(1), Snapshot { replay_enabled: true, ..create_snapshot() });
        let mut output = create_output(&rings);
        assert!(!can_read_burst(Role::Lan, true, &create_snapshot(), &mut output));
        for is_saturated in [true, false] {
            rings.workers()[0].set_saturated(is_saturated);
            assert_eq!(can_read_burst(Role::Lan, true, &snapshot, &mut output), !is_saturated);
        }
        (0..tx_buffer::CAPACITY / 2).for_each(|_| output.transmit_frame(create_mbuf(&[]), LAN));
        assert!(!can_read_burst(Role::Lan, true, &snapshot, &mut output));
    }

    #[test]
    fn the_end_is_reported_once_when_every_file_has_ended() {
        let (rings, mut reporter) = (create_rings(1), EndReporter::default());
        for (end_flags, expected) in [([true, false], false), ([true, true], true), ([true, true], false)] {
            reporter.report_if_ended(end_flags.into_iter(), &rings);
            assert_eq!(matches!(rings.poll_event(), Some(WorkerEvent::ReplayEnded)), expected);
        }
    }
}
