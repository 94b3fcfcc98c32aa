//! Copies a port's frames for `braid capture`. The reader provides the buffers, so a worker never allocates, and a
//! slow reader only misses frames.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

use crossbeam::queue::ArrayQueue;
use dpdk_ffi::Mbuf;

const BUFFER_COUNT: usize = 4096;

/// A copy of a frame.
#[derive(Debug)]
pub struct CapturedFrame {
    /// When a worker processed it.
    pub timestamp: SystemTime,
    /// Whether it was sent, rather than received.
    pub is_sent: bool,
    /// Its original length.
    pub original_len: usize,
    /// Its contents, truncated to the snapshot length.
    pub bytes: Vec<u8>,
}

/// The capture point of one port.
#[derive(Debug)]
pub struct Tap {
    is_enabled: AtomicBool,
    free_list: ArrayQueue<Vec<u8>>,
    captured_frames: ArrayQueue<CapturedFrame>,
    missed_count: AtomicU64,
}

/// The only reader of a tap, which is enabled until this is dropped.
#[derive(Debug)]
pub struct TapReader<'a>(&'a Tap);

impl Tap {
    pub(crate) fn new() -> Self {
        let (free_list, captured_frames) = (ArrayQueue::new(BUFFER_COUNT), ArrayQueue::new(BUFFER_COUNT));
        Self { is_enabled: false.into(), free_list, captured_frames, missed_count: 0.into() }
    }

    /// Starts to copy the first `snap_length` bytes of each frame. Returns `None` if the tap has a reader.
    pub fn open(&self, snap_length: usize) -> Option<TapReader<'_>> {
        self.is_enabled.compare_exchange(false, true, Relaxed, Relaxed).ok()?;
        self.free_buffers();
        while self.free_list.push(Vec::with_capacity(snap_length)).is_ok() && !self.free_list.is_full() {}
        Some(TapReader(self))
    }

    fn free_buffers(&self) {
        while self.free_list.pop().is_some() || self.captured_frames.pop().is_some() {}
        self.missed_count.store(0, Relaxed);
    }

    #[inline]
    pub(crate) fn record_frames<'a>(&self, sent: bool, frames: impl IntoIterator<Item = &'a Mbuf>) {
        if self.is_enabled.load(Relaxed) {
            self.copy_frames(sent, &mut frames.into_iter());
        }
    }

    #[cold]
    fn copy_frames(&self, sent: bool, frames: &mut dyn Iterator<Item = &Mbuf>) {
        let at = SystemTime::now();
        for frame in frames {
            let queued = self.free_list.pop().and_then(|mut bytes| {
                bytes.extend_from_slice(&frame[..frame.len().min(bytes.capacity())]);
                self.captured_frames
                    .push(CapturedFrame { timestamp: at, is_sent: sent, original_len: frame.len(), bytes })
                    .ok()
            });
            self.missed_count.fetch_add(queued.is_none().into(), Relaxed);
        }
    }
}

impl TapReader<'_> {
    /// Calls `read` with the oldest copy, and the number of frames missed since the previous call.
    pub fn read_frame<T>(&self, read: impl FnOnce(&CapturedFrame, u64) -> T) -> Option<T> {
        let mut captured = self.0.captured_frames.pop()?;
        let result = read(&captured, self.0.missed_count.swap(0, Relaxed));
        captured.bytes.clear();
        // The queue has a slot for every buffer.
        let _ = self.0.free_list.push(captured.bytes);
        Some(result)
    }
}

impl Drop for TapReader<'_> {
    fn drop(&mut self) {
        self.0.free_buffers();
        self.0.is_enabled.store(false, Relaxed);
    }
}
