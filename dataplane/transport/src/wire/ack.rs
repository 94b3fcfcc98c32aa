//! Acknowledgements.

use std::ops::Range;

use arrayvec::ArrayVec;

use super::header::{PathId, expand_truncated};
use crate::Duration;

/// The most ranges in one acknowledgement.
pub const MAX_ACK_RANGES: usize = 16;
/// The longest that a receiver delays an acknowledgement. It is RFC 9000's default.
pub const MAX_ACK_DELAY: Duration = Duration::from_millis(25);
/// A receiver delays for that long only while it has fewer bytes than this to acknowledge.
pub const PROMPT_ACK_BYTES: usize = 1000;
/// The resolution of the delay field, which gives it a range of half a second.
const DELAY_UNIT: Duration = Duration::from_micros(8);

/// Which packets of a subflow have arrived.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Ack {
    /// Packet numbers, newest first; never empty.
    pub ranges: ArrayVec<Range<u64>, MAX_ACK_RANGES>,
    /// The receiver's [`crate::Instant::timestamp`] when the newest arrived.
    pub timestamp: u32,
    /// The ACK delay: the time from that arrival to this acknowledgement.
    pub delay: Duration,
}

impl Ack {
    /// The most bytes that an acknowledgement takes.
    pub(crate) const MAX_LEN: usize = 1 + AckFrame::FIXED_LEN + 4 * MAX_ACK_RANGES;

    /// Writes the frame's body to the front of `output`, and returns its length.
    pub(super) fn encode(&self, path: PathId, output: &mut [u8]) -> usize {
        let mut lower_bound = self.ranges.first().map_or(0, |range| range.end);
        let delay = (self.delay.as_nanos() / DELAY_UNIT.as_nanos()).min(u16::MAX.into()) as u16;
        output[0] = path.index() as u8;
        output[1..5].copy_from_slice(&(lower_bound as u32).to_be_bytes());
        output[5..9].copy_from_slice(&self.timestamp.to_be_bytes());
        output[9..11].copy_from_slice(&delay.to_be_bytes());
        let mut count = 0;
        for (range, slot) in self.ranges.iter().zip(output[AckFrame::FIXED_LEN..].as_chunks_mut::<4>().0) {
            let Ok(gap) = u16::try_from(lower_bound - range.end) else { break };
            let len = (range.end - range.start).min(u16::MAX.into());
            slot[..2].copy_from_slice(&gap.to_be_bytes());
            slot[2..].copy_from_slice(&(len as u16).to_be_bytes());
            lower_bound = range.end - len;
            count += 1;
        }
        output[11] = count;
        AckFrame::FIXED_LEN + 4 * usize::from(count)
    }
}

/// An acknowledgement as it arrived, with its packet numbers still truncated.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct AckFrame<'a> {
    fixed: &'a [u8; AckFrame::FIXED_LEN],
    ranges: &'a [[u8; 4]],
}

impl<'a> AckFrame<'a> {
    const FIXED_LEN: usize = 12;

    /// Splits the frame's body from what follows it.
    pub(super) fn parse(bytes: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let (fixed, rest) = bytes.split_first_chunk::<{ AckFrame::FIXED_LEN }>()?;
        let count = Some(usize::from(fixed[11])).filter(|count| (1..=MAX_ACK_RANGES).contains(count))?;
        let (ranges, rest) = rest.split_at_checked(4 * count)?;
        Some((Self { fixed, ranges: ranges.as_chunks().0 }, rest))
    }

    /// The path whose packets it acknowledges.
    pub fn path(self) -> PathId {
        PathId::from_bits(self.fixed[0])
    }

    /// Expands the packet numbers. Returns `None` if one is not below `next_number`.
    pub fn decode(self, next_number: u64) -> Option<Ack> {
        let &[_, e0, e1, e2, e3, t0, t1, t2, t3, d0, d1, _] = self.fixed;
        let end = u32::from_be_bytes([e0, e1, e2, e3]);
        let mut lower_bound =
            expand_truncated(end.into(), 32, next_number).filter(|&end| end <= next_number)?;
        let mut ranges = ArrayVec::new();
        for &[g0, g1, l0, l1] in self.ranges {
            let end = lower_bound.checked_sub(u16::from_be_bytes([g0, g1]).into())?;
            lower_bound =
                end.checked_sub(u16::from_be_bytes([l0, l1]).into()).filter(|&start| start < end)?;
            ranges.push(lower_bound..end);
        }
        let delay = DELAY_UNIT * u16::from_be_bytes([d0, d1]).into();
        Some(Ack { ranges, timestamp: u32::from_be_bytes([t0, t1, t2, t3]), delay })
    }
}
