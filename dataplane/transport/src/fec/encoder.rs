//! Decides when a repair symbol is due, and computes it.

use std::collections::VecDeque;
use std::fmt;

use cu_fec::{DensityThreshold, EncodingSymbolId, RepairParameters, RlcEncoder};

use super::{SYMBOL_LEN, WINDOW_LEN, create_config, pad_symbol};
use crate::wire::FrameWriter;
use crate::{Duration, Instant};

/// Below this loss rate a link counts as clean. It takes two losses in the loss rate's window.
const MIN_LOSS_RATE: f64 = 0.0025;
/// The longest that a source symbol waits for a repair symbol. It is under half of a call's packet interval.
const MAX_REPAIR_DELAY: Duration = Duration::from_millis(8);
/// The type, length and id of a FEC_REPAIR frame.
const REPAIR_OVERHEAD: usize = 11;

pub(crate) struct FecEncoder {
    code: RlcEncoder<SYMBOL_LEN, WINDOW_LEN>,
    /// When each source symbol in the window was sent.
    sent_times: VecDeque<Instant>,
    /// The repair symbols that the source symbols have earned.
    credit: f64,
    repair_at: Instant,
    repair_key: u16,
}

impl FecEncoder {
    pub fn new(first_id: u32) -> Box<Self> {
        let code = RlcEncoder::new(create_config(), EncodingSymbolId::new(first_id))
            .expect("the capacities are the configured sizes");
        let sent_times = VecDeque::with_capacity(WINDOW_LEN);
        Box::new(Self { code, sent_times, credit: 0.0, repair_at: Instant::NEVER, repair_key: 0 })
    }

    pub fn is_needed(loss_rate: f64) -> bool {
        loss_rate >= MIN_LOSS_RATE
    }

    /// Starts the next source symbol, on a path whose datagrams have `max_payload_len` bytes of frames.
    pub fn write_source_id(&self, max_payload_len: usize, writer: &mut FrameWriter) {
        writer
            .write_fec_source(self.code.next_esi().get(), SYMBOL_LEN.min(max_payload_len - REPAIR_OVERHEAD));
    }

    pub fn add_source(&mut self, now: Instant, frames: &[u8], loss_rate: f64) {
        if pad_symbol(frames).and_then(|symbol| self.code.push_source(&symbol).ok()).is_none() {
            return;
        }
        if self.sent_times.len() == WINDOW_LEN {
            self.sent_times.pop_front();
        }
        self.sent_times.push_back(now);
        // Three times the mean losses, and four more symbols in each window. One window in 10,000 losses then fails.
        self.credit += (3.0 * loss_rate + 4.0 / WINDOW_LEN as f64).min(1.0);
        // A flow that is too sparse to earn repair symbols in time gets one for each packet, which is duplication.
        self.repair_at = self.repair_at.min(if self.credit >= 1.0 { now } else { now + MAX_REPAIR_DELAY });
    }

    #[inline]
    pub fn next_repair_time(&self) -> Instant {
        self.repair_at
    }

    /// Writes a repair symbol, unless the path's MTU has become too small for it.
    pub fn write_repair(&mut self, now: Instant, rtt: Duration, writer: &mut FrameWriter) {
        // A retransmission arrives sooner than the repair of an older symbol.
        let expired_count = self.sent_times.partition_point(|&sent_at| now - sent_at > rtt);
        self.sent_times.drain(..expired_count);
        self.code.discard_oldest(expired_count);
        (self.credit, self.repair_key) = ((self.credit - 1.0).max(0.0), self.repair_key.wrapping_add(1));
        self.repair_at = if self.credit >= 1.0 { now } else { Instant::NEVER };
        let mut symbol = [0; SYMBOL_LEN];
        if let Ok(id) = self
            .code
            .encode_repair(RepairParameters::new(self.repair_key, DensityThreshold::FULL), &mut symbol)
            && let len = symbol.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)
            && REPAIR_OVERHEAD + len <= writer.remaining()
        {
            writer.write_fec_repair(id.to_bytes(), &symbol[..len]);
        }
    }
}

impl fmt::Debug for FecEncoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FecEncoder").field("window", &self.code.window()).finish_non_exhaustive()
    }
}
