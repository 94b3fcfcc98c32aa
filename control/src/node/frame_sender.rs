//! Copies the control thread's frames into mbufs, and enqueues them for the workers.

use std::sync::Arc;

use braid_dataplane::packet::ethernet;
use braid_dataplane::{DropCounters, DropReason, NodeRings, PeerId, PortId};
use dpdk_ffi::{Burst, MAX_BURST, Mbuf, Pool};

/// The control thread's output, and its drop counters.
pub(super) struct FrameSender {
    rings: Arc<NodeRings>,
    pool: Pool,
    drops: DropCounters,
}

impl FrameSender {
    pub fn new(rings: Arc<NodeRings>, pool: Pool) -> Self {
        Self { rings, pool, drops: DropCounters::default() }
    }

    pub fn pool(&self) -> Pool {
        self.pool
    }

    pub fn drops(&self) -> &DropCounters {
        &self.drops
    }

    pub fn count_drop(&mut self, reason: DropReason) {
        self.drops.add(reason, 1);
    }

    /// Sends complete Ethernet frames out of `port`.
    pub fn transmit_frames(&mut self, port: PortId, frames: &[Vec<u8>]) {
        // The ring holds many frames, but few bursts.
        for frames in frames.chunks(MAX_BURST) {
            let burst: Burst = frames.iter().filter_map(|frame| self.pool.allocate_copy(frame)).collect();
            let copied_count = burst.len();
            self.drops.add(DropReason::NoBuffer, (frames.len() - copied_count) as u64);
            if !self.rings.transmit_frames(port, burst) {
                self.drops.add(DropReason::PortFull, copied_count as u64);
            }
        }
    }

    /// Has a worker route the IP packet in `frame`.
    pub fn send_ip(&mut self, frame: &[u8]) {
        self.enqueue_frame(frame, |rings, mbuf| rings.send_ip_packet(mbuf));
    }

    /// Has a worker forward a LIPSIN frame.
    pub fn send_lipsin(&mut self, frame: &[u8]) {
        self.enqueue_frame(frame, |rings, mbuf| rings.send_lipsin_frames(mbuf));
    }

    /// Sends a management message in the session with `peer`.
    pub fn send_message(&mut self, peer: PeerId, message: &[u8]) {
        let frame = [&[0; ethernet::HEADER_LEN], message].concat();
        self.enqueue_frame(&frame, |rings, mbuf| rings.send_control_message(peer, mbuf));
    }

    fn enqueue_frame(&mut self, frame: &[u8], enqueue: impl FnOnce(&NodeRings, Mbuf) -> bool) {
        match self.pool.allocate_copy(frame).map(|mbuf| enqueue(&self.rings, mbuf)) {
            None => self.count_drop(DropReason::NoBuffer),
            Some(false) => self.count_drop(DropReason::RingFull),
            Some(true) => {}
        }
    }
}
