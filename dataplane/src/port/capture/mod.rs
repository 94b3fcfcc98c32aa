//! Replays the capture files that DPDK's `net_pcap` would misread: it takes every record for one
//! Ethernet frame, and every error for the end of the file.

mod error;
mod link_type;
mod merged;
mod reader;

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use dpdk_ffi::{Burst, Offloads, Pool, PortStats};

pub use self::error::CaptureError;
use self::merged::prepare_merged_frame;
use self::reader::CaptureReader;
use super::offload::Segments;
use super::vlan_tag::insert_tag;
use crate::drops::{DropCounters, DropReason};
use crate::mbuf_cache::MbufCache;

/// Whether `net_pcap` can replay a valid capture file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CaptureKind {
    /// Each record is one Ethernet frame, so the driver replays it correctly.
    PlainEthernet,
    /// It needs a [`CaptureRx`].
    NeedsConversion,
}

/// Validates every record of the file at `path`, for a port with this `mtu`.
pub fn scan_capture(path: &Path, mtu: usize) -> Result<CaptureKind, CaptureError> {
    let (mut reader, mut frame, mut has_merged_frames) = (CaptureReader::open(path)?, Vec::new(), false);
    let mut is_empty = true;
    while reader.read_frame(&mut frame)? {
        has_merged_frames |= prepare_merged_frame(&mut frame, mtu).is_some();
        is_empty = false;
    }
    // libpcap rejects a pcapng file that describes no interface.
    let is_plain = reader.is_plain_ethernet() && !has_merged_frames && !is_empty;
    Ok(if is_plain { CaptureKind::PlainEthernet } else { CaptureKind::NeedsConversion })
}

/// What the receive queues of one port report to the control thread.
#[derive(Debug, Default)]
pub struct CaptureProgress {
    packet_count: AtomicU64,
    byte_count: AtomicU64,
    error: OnceLock<CaptureError>,
}

impl CaptureProgress {
    /// The `device`'s counters, with the frames that have been replayed as those received.
    pub fn merge_stats(&self, device: PortStats) -> PortStats {
        PortStats {
            rx_packets: self.packet_count.load(Relaxed),
            rx_bytes: self.byte_count.load(Relaxed),
            ..device
        }
    }

    /// The first error that ended a queue's replay.
    pub fn get_error(&self) -> Option<&CaptureError> {
        self.error.get()
    }
}

/// How to replay a capture file.
#[derive(Debug, Clone, Copy)]
pub struct CaptureConfig {
    /// The largest IP packet that a merged frame is split into.
    pub mtu: usize,
    /// Whether to start again at the end of the file.
    pub is_infinite: bool,
}

/// A receive queue that reads a capture file.
#[derive(Debug)]
pub struct CaptureRx {
    /// `None` once the replay has ended.
    reader: Option<CaptureReader>,
    config: CaptureConfig,
    mbufs: MbufCache,
    progress: Arc<CaptureProgress>,
    frame: Vec<u8>,
    offloads: Offloads,
    /// The next packet to take from `frame`, or `None` if all have been taken.
    packet_index: Option<usize>,
}

impl CaptureRx {
    /// Opens the file at `path`, to be read into mbufs of `pool`.
    pub fn open(
        path: &Path,
        config: CaptureConfig,
        pool: Pool,
        progress: Arc<CaptureProgress>,
    ) -> Result<Self, CaptureError> {
        let (reader, mbufs) = (Some(CaptureReader::open(path)?), MbufCache::new(pool));
        let (frame, offloads, packet_index) = Default::default();
        Ok(Self { reader, config, mbufs, progress, frame, offloads, packet_index })
    }

    /// Returns 0 only at the end of the replay. While the pool is empty it waits, and loses nothing.
    pub(super) fn receive_burst(
        &mut self,
        burst: &mut Burst,
        limit: usize,
        drops: &mut DropCounters,
    ) -> usize {
        let mut handled_count = 0;
        while handled_count < limit
            && let Some(index) = self.packet_index.or_else(|| self.load_frame())
        {
            handled_count += 1;
            let segments = Segments::new(&self.frame, self.offloads).ok_or(DropReason::Malformed);
            let result = segments.and_then(|segments| {
                let mut frame = self.mbufs.allocate_frame(segments.get_len(index))?;
                segments.write_segment(index, &mut frame);
                self.offloads.tag.into_iter().for_each(|tag| insert_tag(&mut frame, tag));
                burst.push(frame);
                Ok(segments.count())
            });
            self.packet_index = match result {
                Ok(packet_count) => Some(index + 1).filter(|&next| next < packet_count),
                Err(DropReason::NoBuffer) => {
                    self.packet_index = Some(index);
                    break;
                }
                Err(reason) => {
                    drops.add(reason, 1);
                    None
                }
            };
        }
        if handled_count > 0 {
            self.mbufs.release_all();
            self.progress.packet_count.fetch_add(burst.len() as u64, Relaxed);
            self.progress.byte_count.fetch_add(burst.iter().map(|frame| frame.len() as u64).sum(), Relaxed);
        }
        handled_count
    }

    /// Reads the next frame, and returns the index of its first packet.
    fn load_frame(&mut self) -> Option<usize> {
        let reader = self.reader.as_mut()?;
        let mut result = reader.read_frame(&mut self.frame);
        if self.config.is_infinite && matches!(result, Ok(false)) {
            result = reader.rewind().and_then(|()| reader.read_frame(&mut self.frame));
        }
        if result.map_err(|error| self.progress.error.get_or_init(|| error)).is_ok_and(|has_frame| has_frame)
        {
            self.offloads = prepare_merged_frame(&mut self.frame, self.config.mtu).unwrap_or_default();
            return Some(0);
        }
        self.reader = None;
        None
    }
}
