//! A device's queues.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use dpdk_sys as sys;

use crate::burst::{Burst, MAX_BURST};
use crate::device::Queue;
use crate::mbuf::Mbuf;

/// All queues of a device.
#[derive(Debug)]
pub struct Queues {
    /// Each receive queue, with the transmit queue of the same index.
    pub pairs: Vec<(RxQueue, TxQueue)>,
    /// The remaining transmit queues.
    pub extra_tx: Vec<TxQueue>,
}

/// A device's receive queue.
#[derive(Debug)]
pub struct RxQueue(pub(crate) Queue);

impl RxQueue {
    /// Appends up to `limit` packets to `burst`, and returns how many. Vector drivers round
    /// `limit` down to a multiple of 8.
    #[inline]
    pub fn receive_burst(&mut self, burst: &mut Burst, limit: usize) -> usize {
        // SAFETY: the queue is started and exclusively borrowed; the driver transfers the mbufs that it counts.
        self.0.run_burst(|port, queue| unsafe {
            burst.extend_with(limit, |slots, count| {
                sys::shim_rx_burst(port, queue, slots, count as u16).into()
            })
        })
    }
}

/// The counters of one queue of a driver that has no ring. Such a driver refuses a frame only for an
/// error, so the frame is dropped and counted, and never retried.
#[derive(Debug, Default)]
#[repr(align(128))]
pub(crate) struct DirectTxCounters {
    pub sent_bytes: AtomicU64,
    pub refused_count: AtomicU64,
}

/// A device's transmit queue.
#[derive(Debug)]
pub struct TxQueue {
    pub(crate) queue: Queue,
    /// Whether packets may request an offload.
    pub(crate) has_offloads: bool,
    pub(crate) direct_tx: Option<Arc<DirectTxCounters>>,
}

impl TxQueue {
    /// Removes from the front of `packets` those that the device accepts or permanently rejects, and returns their
    /// number.
    #[inline]
    pub fn send_frames(&mut self, packets: &mut VecDeque<Mbuf>) -> usize {
        let initial_len = packets.len();
        while !packets.is_empty() {
            let front = packets.as_mut_slices().0;
            let offered_count = front.len().min(MAX_BURST);
            let accepted_count = self.transmit_burst(&mut front[..offered_count]);
            packets.drain(..accepted_count).for_each(mem::forget);
            if accepted_count < offered_count {
                break;
            }
        }
        initial_len - packets.len()
    }

    /// Sends one packet if the device accepts it, and frees it otherwise.
    pub fn send_or_drop(&mut self, mut packet: Mbuf) {
        if self.transmit_burst(std::slice::from_mut(&mut packet)) == 1 {
            mem::forget(packet);
        }
    }

    /// Returns the number of packets, from the front, that the device now owns. The caller must forget those.
    #[inline]
    fn transmit_burst(&mut self, packets: &mut [Mbuf]) -> usize {
        let (slots, count) = (packets.as_mut_ptr().cast(), packets.len() as u16);
        // SAFETY: the queue is started and exclusively borrowed, and `Mbuf` is a transparent pointer.
        self.queue.run_burst(|port, queue| unsafe {
            if self.has_offloads {
                sys::shim_tx_prepare(port, queue, slots, count);
            }
            let Some(counters) = &self.direct_tx else {
                return sys::shim_tx_burst(port, queue, slots, count).into();
            };
            let stats = sys::shim_direct_tx_burst(port, queue, slots, count);
            counters.sent_bytes.fetch_add(stats.sent_bytes, Relaxed);
            counters.refused_count.fetch_add(stats.refused_count, Relaxed);
            count.into()
        })
    }
}
