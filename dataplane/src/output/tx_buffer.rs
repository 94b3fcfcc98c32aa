//! One worker's transmit buffer for one port. It drains into the worker's own device queue if it has one, and
//! otherwise into the port's ring.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use braid_transport::{Duration, Instant};
use dpdk_ffi::{Burst, MAX_BURST, Mbuf};

use crate::channel::port_ring::PortTxRing;
use crate::drops::{DropCounters, DropReason};
use crate::port::Tx;

/// The capacity in frames.
pub(crate) const CAPACITY: usize = 1024;
/// If a device accepts nothing for this long, the first frame is dropped, since the driver may be rejecting it.
/// If the device rejects the next frame too, it has stalled, and all frames are dropped.
const STALL_TIMEOUT: Duration = Duration::from_millis(250);

/// A worker's own transmit queue.
#[derive(Debug)]
struct DeviceQueue<'a> {
    tx: Tx,
    /// Whether it is the port's queue 0, which also transmits the frames in the port's ring.
    is_ring_consumer: bool,
    backlog_gauge: &'a AtomicUsize,
    /// The number of frames that the last flush left in the buffer. The tap has already recorded them.
    rejected_count: usize,
    /// When the device started to reject frames.
    blocked_since: Option<Instant>,
    is_stalled: bool,
}

impl DeviceQueue<'_> {
    /// Removes from `frames` those that the device accepts, and returns their number. Drops the rest after a stall.
    #[inline]
    fn send_frames(
        &mut self,
        frames: &mut VecDeque<Mbuf>,
        ring: &PortTxRing,
        now: Instant,
        drops: &mut DropCounters,
    ) -> usize {
        ring.tap().record_frames(true, frames.range(self.rejected_count..));
        let mut sent_count = self.tx.send_frames(frames);
        let is_timed_out = sent_count == 0 && now - *self.blocked_since.get_or_insert(now) > STALL_TIMEOUT;
        if is_timed_out {
            frames.pop_front();
            drops.add(DropReason::PortStalled, 1);
            sent_count = self.tx.send_frames(frames);
            if sent_count == 0 {
                drops.add(DropReason::PortStalled, frames.len() as u64);
                frames.clear();
            }
        }
        if sent_count > 0 || is_timed_out {
            self.blocked_since = None;
            self.set_stalled(sent_count == 0, ring);
        }
        // Other threads read the gauge, so a redundant store would still invalidate their copies.
        if self.rejected_count != frames.len() {
            self.rejected_count = frames.len();
            self.backlog_gauge.store(frames.len(), Relaxed);
        }
        sent_count
    }

    #[inline]
    fn set_stalled(&mut self, is_stalled: bool, ring: &PortTxRing) {
        if std::mem::replace(&mut self.is_stalled, is_stalled) != is_stalled && self.is_ring_consumer {
            ring.set_stalled(is_stalled);
        }
    }
}

#[derive(Debug)]
pub(crate) struct TxBuffer<'a> {
    frames: VecDeque<Mbuf>,
    queue: Option<DeviceQueue<'a>>,
    ring: &'a PortTxRing,
}

impl<'a> TxBuffer<'a> {
    pub fn new(ring: &'a PortTxRing) -> Self {
        Self { frames: VecDeque::with_capacity(CAPACITY), queue: None, ring }
    }

    pub fn attach_queue(&mut self, tx: Tx, worker_index: usize, is_ring_consumer: bool) {
        self.queue = Some(DeviceQueue {
            tx,
            is_ring_consumer,
            backlog_gauge: self.ring.get_backlog_gauge(worker_index, is_ring_consumer),
            rejected_count: 0,
            blocked_since: None,
            is_stalled: false,
        });
    }

    /// The number of frames in this buffer.
    #[inline]
    pub fn len(&self) -> usize {
        self.frames.len()
    }

    /// Whether it has enough frames for a flush before the end of the iteration.
    #[inline]
    pub fn has_full_batch(&self) -> bool {
        self.queue.as_ref().is_none_or(|queue| self.frames.len() >= queue.tx.min_batch_size())
    }

    /// The number of frames that wait for the device queue which this buffer feeds.
    #[inline]
    pub fn backlog(&self) -> usize {
        self.frames.len()
            + match &self.queue {
                Some(queue) if queue.is_ring_consumer => self.ring.frame_count(),
                Some(_) => 0,
                None => self.ring.backlog(),
            }
    }

    /// The remaining capacity, or `None` if the device queue has stalled and must not cause backpressure.
    #[inline]
    pub fn free_slots(&self) -> Option<usize> {
        let is_stalled = self.queue.as_ref().map_or_else(|| self.ring.is_stalled(), |queue| queue.is_stalled);
        (!is_stalled).then(|| CAPACITY.saturating_sub(self.backlog()))
    }

    #[inline]
    pub fn push_frame(&mut self, frame: Mbuf, drops: &mut DropCounters) {
        if self.frames.len() < CAPACITY {
            self.frames.push_back(frame);
        } else {
            drops.add(DropReason::PortFull, 1);
        }
    }

    /// Moves `frames` to the buffer, and drops those that do not fit.
    #[inline]
    pub fn push_burst(&mut self, frames: &mut Burst, drops: &mut DropCounters) {
        let excess_count = (self.frames.len() + frames.len()).saturating_sub(CAPACITY);
        drops.add(DropReason::PortFull, excess_count as u64);
        let kept_count = frames.len() - excess_count;
        frames.truncate(kept_count);
        self.frames.extend(frames.drain(..));
    }

    /// Transmits `frame` ahead of the buffered frames, or drops it if the device queue is full.
    pub fn send_or_drop(&mut self, frame: Mbuf) {
        if let Some(queue) = &mut self.queue {
            self.ring.tap().record_frames(true, [&frame]);
            queue.tx.send_or_drop(frame);
        }
    }

    /// Passes frames to the device or the ring, and returns their number.
    #[inline]
    pub fn flush(&mut self, now: Instant, drops: &mut DropCounters) -> usize {
        let Some(queue) = &mut self.queue else { return self.flush_to_ring() };
        while queue.is_ring_consumer
            && self.frames.len() + MAX_BURST <= CAPACITY
            && self.ring.frame_count() > 0
            && let Some(mut frames) = self.ring.pop_burst()
        {
            frames.iter().for_each(Mbuf::prefetch_header);
            self.frames.extend(frames.drain(..));
        }
        if self.frames.is_empty() { 0 } else { queue.send_frames(&mut self.frames, self.ring, now, drops) }
    }

    fn flush_to_ring(&mut self) -> usize {
        let initial_len = self.frames.len();
        while !self.frames.is_empty() && !self.ring.is_full() {
            let frames = self.frames.drain(..self.frames.len().min(MAX_BURST)).collect();
            if let Some(mut rejected) = self.ring.push_burst(frames) {
                rejected.drain(..).rev().for_each(|frame| self.frames.push_front(frame));
            }
        }
        initial_len - self.frames.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::port::DeferredQueues;
    use crate::testing::*;

    #[test]
    fn each_queue_has_its_own_backlog_and_stall_state_and_ring_users_see_those_of_queue_0() {
        let (rings, mut drops) = (create_rings(3), DropCounters::default());
        let mut buffers = [(); 3].map(|()| TxBuffer::new(&rings.ports()[LAN.index()]));
        for (worker_index, frame_count) in [(0, 2), (1, 5)] {
            // A deferred queue accepts nothing.
            let (buffer, (_, (_, tx))) = (&mut buffers[worker_index], DeferredQueues::new());
            buffer.attach_queue(tx, worker_index, worker_index == 0);
            (0..frame_count).for_each(|_| buffer.push_frame(create_mbuf(&[]), &mut drops));
            assert_eq!(buffer.flush(Instant::ZERO, &mut drops), 0);
        }
        assert_eq!((buffers.each_ref().map(TxBuffer::backlog), rings.get_port_backlog(LAN)), ([2, 5, 2], 7));

        for (worker_index, expected_stalls, expected_backlog) in
            [(1, [false, true, false], 2), (0, [true; 3], 0)]
        {
            buffers[worker_index].flush(Instant::ZERO + STALL_TIMEOUT * 2, &mut drops);
            assert_eq!(buffers.each_ref().map(|buffer| buffer.free_slots().is_none()), expected_stalls);
            assert_eq!(rings.get_port_backlog(LAN), expected_backlog);
        }
        assert_eq!(Vec::from_iter(drops.iter().filter(|(_, count)| *count > 0)), [("port_stalled", 7)]);
    }
}
