//! Transmits mbufs on a kernel interface, as GSO frames where possible.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::sync::Arc;

use arrayvec::ArrayVec;
use dpdk_ffi::{GsoType, Mbuf, PacketSocket};

use super::coalesce::{self, Batch, Group};

/// A kernel interface's transmit queue.
#[derive(Debug)]
pub struct KernelTx {
    socket: Arc<PacketSocket>,
    /// It is cleared when the kernel rejects a UDP GSO frame, whose datagrams are then sent singly.
    has_udp_gso: bool,
}

impl KernelTx {
    /// A flush ends every GSO frame, and a system call costs more than the cache misses of a long batch.
    pub(super) const MIN_BATCH_SIZE: usize = 192;

    /// Transmits through `socket`.
    pub fn new(socket: Arc<PacketSocket>) -> Self {
        Self { socket, has_udp_gso: true }
    }

    /// Removes the frames that the kernel accepts or permanently rejects, and returns their number. Within each flow
    /// they are a prefix.
    pub(super) fn send_frames(&mut self, frames: &mut VecDeque<Mbuf>) -> usize {
        let initial_len = frames.len();
        while !frames.is_empty()
            && let Some(is_consumed) = self.send_batch(frames.iter())
        {
            let prefix_len = is_consumed.iter().take_while(|&&is_consumed| is_consumed).count();
            frames.drain(..prefix_len);
            if is_consumed[prefix_len..].contains(&true) {
                let mut flags = is_consumed[prefix_len..].iter();
                frames.retain(|_| flags.next() != Some(&true));
            }
        }
        initial_len - frames.len()
    }

    pub(super) fn send_or_drop(&mut self, frame: Mbuf) {
        self.send_batch([&frame].into_iter());
    }

    /// Makes one system call, and returns for each of the first frames whether it has been consumed. Returns `None`
    /// if the socket's buffer is full.
    fn send_batch<'a>(
        &mut self,
        frames: impl Iterator<Item = &'a Mbuf>,
    ) -> Option<ArrayVec<bool, { coalesce::MAX_FRAMES }>> {
        let mut batch = Batch::default();
        batch
            .coalesce_frames(frames.map(|frame| (&**frame, frame.requests_udp_checksum())), self.has_udp_gso);
        let groups = batch.groups();
        let messages =
            groups.iter().enumerate().map(|(index, group)| (group.offloads(), batch.iter_parts(index)));
        let is_udp_gso = matches!(groups[0].offloads().segmentation, Some((GsoType::Udp, _)));
        let consumed_count = match self.socket.send_frames(messages) {
            Ok(sent_count) => {
                let sum = |get: fn(&Group<'a>) -> usize| groups[..sent_count].iter().map(get).sum();
                self.socket.record_sent(sum(Group::frame_count), sum(Group::wire_len));
                sent_count
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => return None,
            Err(error) if error.kind() == ErrorKind::InvalidInput && is_udp_gso => {
                self.has_udp_gso = false;
                0
            }
            Err(_) => {
                self.socket.record_rejected(groups[0].frame_count());
                1
            }
        };
        Some(batch.group_indices().iter().map(|&index| usize::from(index) < consumed_count).collect())
    }
}
