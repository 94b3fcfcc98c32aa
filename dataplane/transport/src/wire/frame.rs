//! Parses the frames of a decrypted datagram.

use std::ops::RangeInclusive;

use super::ack::AckFrame;
use super::header::PathId;
use super::stream_frame::StreamFrameHeader;
use crate::Rate;

pub(super) const PADDING: u8 = 0;
pub(super) const PING: u8 = 1;
pub(super) const ACK: u8 = 2;
pub(super) const MAX_DATA: u8 = 3;
pub(super) const PATH_CHALLENGE: u8 = 4;
pub(super) const PATH_RESPONSE: u8 = 5;
pub(super) const QUEUE_PROBE: u8 = 0x40;
pub(super) const QUEUE_REPLY: u8 = 0x41;
pub(super) const ECN_COUNT: u8 = 0x42;
pub(super) const DELIVERY_REPORT: u8 = 0x43;
pub(super) const FEC_SOURCE: u8 = 0x44;
pub(super) const FEC_REPAIR: u8 = 0x45;
/// Types that have a 16-bit length, and that a receiver skips unless it knows them.
const OPTIONAL: RangeInclusive<u8> = 0x40..=0x7f;

/// A frame of the search for a source port with which both ends receive a shard's path on the shard's worker.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SteeringFrame {
    /// The initiator has sent this datagram from this port, as a test.
    Probe(u16),
    /// The probe with this port has reached the responder on the right queue.
    Reply(u16),
}

/// The state of a receiver whose LAN is slower than the tunnel.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DeliveryReport {
    /// The sum of the delivered offsets of all streams.
    pub consumed_bytes: u64,
    /// The rate at which that sum grows.
    pub rate: Rate,
}

/// A control frame. The names are those of RFC 9000.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Frame<'a> {
    /// Elicits an immediate acknowledgement.
    Ping,
    /// Acknowledges packets of any path.
    Ack(AckFrame<'a>),
    /// The flow control limit on the sum of all stream offsets.
    MaxData(u64),
    /// Asks the peer to echo this token, to validate its new address.
    PathChallenge(u64),
    /// Echoes a challenge's token.
    PathResponse(u64),
    /// Tests a source port.
    Steering(SteeringFrame),
    /// The number of a path's datagrams that have arrived with an ECN mark. It wraps.
    EcnCount(PathId, u16),
    /// Follows MAX_DATA while the receiver's LAN limits the session.
    DeliveryReport(DeliveryReport),
    /// The rest of the datagram is the source symbol with this id.
    FecSource(u32, &'a [u8]),
    /// A repair symbol without its trailing zeros, after its Repair FEC Payload ID (RFC 8681, section 4.1.3).
    FecRepair([u8; 8], &'a [u8]),
    /// An optional frame of a later release.
    Unknown,
}

/// A frame that is truncated, or of an unknown mandatory type.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct MalformedFrame;

/// Iterates over control frames. Call [`FrameReader::next_stream_frame`] until it returns `None` before each.
#[derive(Debug)]
pub struct FrameReader<'a>(&'a [u8]);

impl<'a> FrameReader<'a> {
    /// Starts at the front of `payload`.
    pub fn new(payload: &'a [u8]) -> Self {
        Self(payload)
    }

    /// Returns the next frame if it is a complete stream frame.
    #[inline(always)]
    pub fn next_stream_frame(&mut self) -> Option<(StreamFrameHeader, &'a [u8])> {
        let (header, rest) = self.0.split_first_chunk()?;
        let (header, len) =
            StreamFrameHeader::decode(*header, |len| rest.get(len..)?.first_chunk().copied())?;
        let (data, rest) = rest.split_at_checked(len)?;
        self.0 = &rest[header.trailer_len()..];
        Some((header, data))
    }

    fn read_array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    fn read_control_frame(&mut self) -> Option<Frame<'a>> {
        Some(match *self.0.split_off_first()? {
            PING => Frame::Ping,
            ACK => {
                let ack;
                (ack, self.0) = AckFrame::parse(self.0)?;
                Frame::Ack(ack)
            }
            MAX_DATA => Frame::MaxData(u64::from_be_bytes(self.read_array()?)),
            PATH_CHALLENGE => Frame::PathChallenge(u64::from_be_bytes(self.read_array()?)),
            PATH_RESPONSE => Frame::PathResponse(u64::from_be_bytes(self.read_array()?)),
            frame_type if OPTIONAL.contains(&frame_type) => {
                let len = u16::from_be_bytes(self.read_array()?);
                let body = self.0.split_off(..usize::from(len))?;
                Self(body).read_optional_frame(frame_type, self.0).unwrap_or(Frame::Unknown)
            }
            _ => return None,
        })
    }

    /// Parses the body of an optional frame, which `rest` follows in its datagram.
    fn read_optional_frame(&mut self, frame_type: u8, rest: &'a [u8]) -> Option<Frame<'a>> {
        Some(match frame_type {
            QUEUE_PROBE => Frame::Steering(SteeringFrame::Probe(u16::from_be_bytes(self.read_array()?))),
            QUEUE_REPLY => Frame::Steering(SteeringFrame::Reply(u16::from_be_bytes(self.read_array()?))),
            ECN_COUNT => Frame::EcnCount(
                PathId::from_bits(*self.0.split_off_first()?),
                u16::from_be_bytes(self.read_array()?),
            ),
            DELIVERY_REPORT => Frame::DeliveryReport(DeliveryReport {
                consumed_bytes: u64::from_be_bytes(self.read_array()?),
                rate: Rate::from_bytes_per_second(u64::from_be_bytes(self.read_array()?)),
            }),
            FEC_SOURCE => Frame::FecSource(u32::from_be_bytes(self.read_array()?), rest),
            FEC_REPAIR => Frame::FecRepair(self.read_array()?, self.0),
            _ => return None,
        })
    }
}

impl<'a> Iterator for FrameReader<'a> {
    type Item = Result<Frame<'a>, MalformedFrame>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.0.first().filter(|&&frame_type| frame_type != PADDING)?;
        Some(self.read_control_frame().ok_or(MalformedFrame).inspect_err(|_| self.0 = &[]))
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn unknown_optional_frames_are_skipped_and_unknown_mandatory_frames_are_errors() {
        let frames = Vec::from_iter(FrameReader::new(&[0x55, 0, 2, 9, 9, PING, 0x3f, PING]));
        assert_eq!(frames, [Ok(Frame::Unknown), Ok(Frame::Ping), Err(MalformedFrame)]);
        assert_eq!(FrameReader::new(&[0x55, 0, 2, 9]).next(), Some(Err(MalformedFrame)));
    }

    #[test]
    fn random_bytes_never_cause_a_panic() {
        let (mut rng, mut error_count) = (rand_pcg::Pcg64Mcg::seed_from_u64(1), 0);
        for _ in 0..50_000 {
            let mask = [0xff, 0xc3, 0x83, 0x07][rng.random_range(0..4)];
            let payload: Vec<u8> = (0..rng.random_range(0..60)).map(|_| rng.random::<u8>() & mask).collect();
            let mut frames = FrameReader::new(&payload);
            while frames.next_stream_frame().is_some() {}
            for frame in frames {
                match frame {
                    Ok(Frame::Ack(ack)) => drop(ack.decode(rng.random())),
                    Ok(_) => {}
                    Err(MalformedFrame) => error_count += 1,
                }
            }
        }
        assert!(error_count > 10_000);
    }
}
