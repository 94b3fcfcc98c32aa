//! Multiplexes several ports on one device by IEEE 802.1Q tag.
//!
//! The first port performs the device's I/O whenever its worker polls it. Lock-free queues connect it to the other
//! ports, which can therefore be on any worker. A worker with its own transmit queue for a port bypasses them.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use crossbeam::queue::ArrayQueue;
use crossbeam::utils::CachePadded;
use dpdk_ffi::{Burst, MAX_BURST, Mbuf, PortStats};

use super::vlan_tag::{insert_tag, remove_tag, strip_tag};
use crate::drops::{DropCounters, DropReason};
use crate::packet::ethernet::VLAN;

/// The capacity in frames of the queues to and from each port.
const RX_CAPACITY: usize = 2048;
const TX_CAPACITY: usize = 512;

/// The queue pair of the shared device.
pub trait TrunkDevice {
    fn receive_tagged(&mut self, burst: &mut Burst, limit: usize, drops: &mut DropCounters) -> usize;
    fn send_tagged(&mut self, frames: &mut VecDeque<Mbuf>) -> usize;
}

/// The counters of one queue.
#[derive(Debug, Default)]
struct TrafficCounters {
    frame_count: AtomicU64,
    byte_count: AtomicU64,
}

impl TrafficCounters {
    fn add(&self, frame_count: usize, byte_count: usize) {
        self.frame_count.fetch_add(frame_count as u64, Relaxed);
        self.byte_count.fetch_add(byte_count as u64, Relaxed);
    }
}

fn count_bytes<'a>(frames: impl IntoIterator<Item = &'a Mbuf>) -> usize {
    frames.into_iter().map(|frame| frame.len()).sum()
}

type QueueCounters = Arc<CachePadded<TrafficCounters>>;

/// The counters of a port's queues in one direction. Only the control thread takes the lock.
#[derive(Debug, Default)]
struct CounterList(Mutex<Vec<QueueCounters>>);

impl CounterList {
    fn register_queue(&self) -> QueueCounters {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).push_mut(Arc::default()).clone()
    }

    /// Returns the total number of frames and bytes.
    fn read_totals(&self) -> (u64, u64) {
        let queues = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        queues.iter().fold((0, 0), |(frame_count, byte_count), queue| {
            (frame_count + queue.frame_count.load(Relaxed), byte_count + queue.byte_count.load(Relaxed))
        })
    }
}

/// One port of a shared device.
#[derive(Debug, Default)]
pub struct Vlan {
    /// It is 0 for the untagged port.
    id: u16,
    rx: CounterList,
    tx: CounterList,
}

impl Vlan {
    /// The maximum number of mbufs that each such port adds to a queue pair.
    pub const MBUF_COUNT: usize = RX_CAPACITY + TX_CAPACITY + MAX_BURST;

    /// Creates the port with VLAN `id`, or the untagged port.
    pub fn new(id: Option<u16>) -> Self {
        Self { id: id.unwrap_or(0), ..Self::default() }
    }

    /// Returns the counters of `device`, with the packet and byte counts of this port.
    pub fn merge_stats(&self, device: PortStats) -> PortStats {
        let ((rx_packets, rx_bytes), (tx_packets, tx_bytes)) = (self.rx.read_totals(), self.tx.read_totals());
        PortStats { rx_packets, rx_bytes, tx_packets, tx_bytes, ..device }
    }
}

/// Tags `frame` with VLAN `id`, unless that is 0.
fn tag_frame(mut frame: Mbuf, id: u16) -> Mbuf {
    if id != 0 {
        insert_tag(&mut frame, (u32::from(VLAN) << 16 | u32::from(id)).to_be_bytes());
    }
    frame
}

#[derive(Debug)]
struct VlanQueues {
    id: u16,
    rx: ArrayQueue<Mbuf>,
    tx: ArrayQueue<Mbuf>,
    rx_counters: QueueCounters,
    tx_counters: QueueCounters,
}

#[derive(Debug)]
struct Trunk<D> {
    device: D,
    /// The queues of each port, with its frames that the device has not accepted yet.
    ports: Vec<(Arc<VlanQueues>, VecDeque<Mbuf>)>,
}

/// The receive queue of a VLAN.
#[derive(Debug)]
pub struct VlanRx<D> {
    queues: Arc<VlanQueues>,
    /// Only the first port has it.
    trunk: Option<Trunk<D>>,
}

/// The transmit queue of a VLAN.
#[derive(Debug)]
pub struct VlanTx(Arc<VlanQueues>);

pub(super) fn create_queues<D>(device: D, vlans: &[Arc<Vlan>]) -> impl Iterator<Item = (VlanRx<D>, VlanTx)> {
    let all_queues = Vec::from_iter(vlans.iter().map(|vlan| {
        Arc::new(VlanQueues {
            id: vlan.id,
            rx: ArrayQueue::new(RX_CAPACITY),
            tx: ArrayQueue::new(TX_CAPACITY),
            rx_counters: vlan.rx.register_queue(),
            tx_counters: vlan.tx.register_queue(),
        })
    }));
    let ports =
        all_queues.iter().map(|queues| (queues.clone(), VecDeque::with_capacity(MAX_BURST))).collect();
    let mut trunk = Some(Trunk { device, ports });
    all_queues
        .into_iter()
        .map(move |queues| (VlanRx { queues: queues.clone(), trunk: trunk.take() }, VlanTx(queues)))
}

impl<D: TrunkDevice> Trunk<D> {
    /// Returns the number of frames received and sent.
    fn poll_device(&mut self, limit: usize, drops: &mut DropCounters) -> usize {
        let mut frames = Burst::default();
        let mut frame_count = self.device.receive_tagged(&mut frames, limit, drops);
        for mut frame in frames.drain(..) {
            let result = remove_tag(&mut frame).and_then(|id| {
                let port = self.ports.iter().find(|(queues, _)| queues.id == id);
                port.ok_or(DropReason::OtherVlan)?.0.rx.push(frame).map_err(|_| DropReason::RingFull)
            });
            result.unwrap_or_else(|reason| drops.add(reason, 1));
        }
        // Round robin, so that the ports share a saturated device.
        self.ports.rotate_left(1);
        for (queues, pending) in &mut self.ports {
            for _ in 0..TX_CAPACITY / MAX_BURST {
                pending.extend(std::iter::from_fn(|| queues.tx.pop()).take(MAX_BURST - pending.len()));
                let sent_count = self.device.send_tagged(pending);
                frame_count += sent_count;
                if sent_count < MAX_BURST {
                    break;
                }
            }
        }
        frame_count
    }
}

impl<D: TrunkDevice> VlanRx<D> {
    pub(super) fn receive_burst(
        &mut self,
        burst: &mut Burst,
        limit: usize,
        drops: &mut DropCounters,
    ) -> usize {
        let trunk_count = self.trunk.as_mut().map_or(0, |trunk| trunk.poll_device(limit, drops));
        burst.extend(std::iter::from_fn(|| self.queues.rx.pop()).take(limit));
        if !burst.is_empty() {
            self.queues.rx_counters.add(burst.len(), count_bytes(burst.iter()));
        }
        trunk_count.max(burst.len())
    }
}

impl VlanTx {
    pub(super) fn send_frames(&mut self, frames: &mut VecDeque<Mbuf>) -> usize {
        let count = frames.len().min(TX_CAPACITY - self.0.tx.len());
        self.0.tx_counters.add(count, count_bytes(frames.range(..count)));
        // This is the only producer, so all `count` frames fit.
        frames.drain(..count).for_each(|frame| self.send_or_drop(frame));
        count
    }

    pub(super) fn send_or_drop(&mut self, frame: Mbuf) {
        let _ = self.0.tx.push(tag_frame(frame, self.0.id));
    }
}

/// Tags and counts the frames of a VLAN that has a transmit queue of the device to itself.
#[derive(Debug)]
pub struct Tagger {
    id: u16,
    counters: QueueCounters,
    /// It is empty between calls.
    tagged_frames: VecDeque<Mbuf>,
}

impl Tagger {
    pub(super) fn new(vlan: &Vlan) -> Self {
        Self {
            id: vlan.id,
            counters: vlan.tx.register_queue(),
            tagged_frames: VecDeque::with_capacity(MAX_BURST),
        }
    }

    pub(super) fn tag_frame(&self, frame: Mbuf) -> Mbuf {
        tag_frame(frame, self.id)
    }

    /// Removes from the front of `frames` those that `send_tagged` accepts, and returns their number. The rest stay
    /// untagged.
    pub(super) fn send_frames(
        &mut self,
        frames: &mut VecDeque<Mbuf>,
        mut send_tagged: impl FnMut(&mut VecDeque<Mbuf>) -> usize,
    ) -> usize {
        let (initial_len, mut byte_count, mut is_blocked) = (frames.len(), 0, false);
        while !frames.is_empty() && !is_blocked {
            let offered_count = frames.len().min(MAX_BURST);
            byte_count += count_bytes(frames.range(..offered_count));
            self.tagged_frames.extend(frames.drain(..offered_count).map(|frame| tag_frame(frame, self.id)));
            is_blocked = send_tagged(&mut self.tagged_frames) < offered_count;
            while let Some(mut frame) = self.tagged_frames.pop_back() {
                if self.id != 0 {
                    strip_tag(&mut frame);
                }
                byte_count -= frame.len();
                frames.push_front(frame);
            }
        }
        self.counters.add(initial_len - frames.len(), byte_count);
        initial_len - frames.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::create_mbuf;

    #[test]
    fn a_frame_that_the_device_rejects_is_tagged_and_counted_once() {
        let vlan = Vlan::new(Some(10));
        let (mut tagger, mut sent) = (Tagger::new(&vlan), Vec::new());
        let mut frames = VecDeque::from_iter((0..200).map(|index| create_mbuf(&[index; 60])));
        for mut free_slots in [0, 1, 130, 69] {
            let expected_count = free_slots;
            let sent_count = tagger.send_frames(&mut frames, |tagged| {
                let count = tagged.len().min(free_slots);
                free_slots -= count;
                sent.extend(tagged.drain(..count).map(|frame| frame.to_vec()));
                count
            });
            assert_eq!(sent_count, expected_count);
        }
        let build_tagged = |index| [&[index; 12][..], &[0x81, 0, 0, 10], &[index; 48]].concat();
        assert_eq!(sent, Vec::from_iter((0..200).map(build_tagged)));
        assert_eq!(vlan.tx.read_totals(), (200, 200 * 60));
    }
}
