//! Exposes a worker to the fuzz targets. It owns no device, so its output stays in the ports' rings.

use dpdk_ffi::Mbuf;

use crate::channel::messages::Origin;
use crate::channel::node_rings::NodeRings;
use crate::id::PortId;
use crate::worker::Worker;
use crate::worker::config::WorkerConfig;

/// A worker whose input is injected by the caller.
pub struct FuzzWorker<'a> {
    worker: Worker<'a>,
    rings: &'a NodeRings,
}

impl<'a> FuzzWorker<'a> {
    /// Creates a worker with no sessions.
    pub fn new(config: WorkerConfig, rings: &'a NodeRings) -> Self {
        Self { worker: Worker::new(config, rings), rings }
    }

    /// Processes `frame`, and returns the frames that the worker transmits.
    pub fn process_frame(&mut self, origin: Origin, frame: Mbuf) -> Vec<(PortId, Mbuf)> {
        self.worker.inject_frame(origin, frame);
        let mut transmitted = Vec::new();
        for (port, ring) in (0..).map(PortId).zip(self.rings.ports()) {
            while let Some(mut frames) = ring.pop_burst() {
                transmitted.extend(frames.drain(..).map(|frame| (port, frame)));
            }
        }
        transmitted
    }
}
