//! Copies a kernel interface's frames into mbufs, with their offloads completed.

use dpdk_ffi::{Burst, KernelFrame, PacketRing, Pool};

use super::offload::Segments;
use super::vlan_tag::insert_tag;
use crate::drops::{DropCounters, DropReason};
use crate::mbuf_cache::MbufCache;

/// A kernel interface's receive queue.
#[derive(Debug)]
pub struct KernelRx {
    ring: PacketRing,
    mbufs: MbufCache,
    /// The index of the next segment of the ring's front frame.
    segment_index: usize,
}

impl KernelRx {
    /// Reads `ring` into mbufs of `pool`.
    pub fn new(ring: PacketRing, pool: Pool) -> Self {
        Self { ring, mbufs: MbufCache::new(pool), segment_index: 0 }
    }

    pub(super) fn receive_burst(
        &mut self,
        burst: &mut Burst,
        limit: usize,
        drops: &mut DropCounters,
    ) -> usize {
        let (mut handled_count, mut byte_count) = (0, 0);
        while handled_count < limit
            && let Some(KernelFrame { bytes, offloads }) = self.ring.front()
        {
            let mut is_consumed = true;
            if let Some(segments) = Segments::new(bytes, offloads) {
                let end = segments.count().min(self.segment_index + limit - handled_count);
                for index in self.segment_index..end {
                    let len = segments.get_len(index);
                    byte_count += len;
                    match self.mbufs.allocate_frame(len) {
                        Ok(mut frame) => {
                            segments.write_segment(index, &mut frame);
                            offloads.tag.into_iter().for_each(|tag| insert_tag(&mut frame, tag));
                            burst.push(frame);
                        }
                        Err(reason) => drops.add(reason, 1),
                    }
                }
                handled_count += end - self.segment_index;
                (self.segment_index, is_consumed) = (end, end == segments.count());
            } else {
                drops.add(DropReason::Unsupported, 1);
                (handled_count, byte_count) = (handled_count + 1, byte_count + bytes.len());
            }
            if is_consumed {
                self.ring.pop();
                self.segment_index = 0;
            }
        }
        if handled_count > 0 {
            self.ring.socket().record_received(handled_count, byte_count);
            self.mbufs.release_all();
        }
        handled_count
    }
}
