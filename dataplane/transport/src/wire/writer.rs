//! Writes the frames of a datagram.

use super::ack::Ack;
use super::frame::{
    ACK, DELIVERY_REPORT, DeliveryReport, ECN_COUNT, FEC_REPAIR, FEC_SOURCE, MAX_DATA, PADDING,
    PATH_CHALLENGE, PATH_RESPONSE, PING, QUEUE_PROBE, QUEUE_REPLY, SteeringFrame,
};
use super::header::PathId;
use super::stream_frame::StreamFrameHeader;

/// The location of a datagram's plaintext frames.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Payload<'a> {
    /// This many bytes of the datagram's own buffer, after the header.
    InPlace(usize),
    /// In the send buffer, from which they are encrypted without a copy.
    Borrowed(&'a [u8]),
}

impl Payload<'_> {
    #[inline]
    pub fn len(self) -> usize {
        match self {
            Self::InPlace(len) => len,
            Self::Borrowed(frames) => frames.len(),
        }
    }
}

/// The stream frame at the end of the datagram, which contiguous data extends.
#[derive(Debug, Clone, Copy)]
struct OpenFrame {
    position: usize,
    header: StreamFrameHeader,
    data_len: usize,
}

/// Appends frames to a buffer. The caller checks [`FrameWriter::remaining`] first.
#[derive(Debug)]
pub struct FrameWriter<'a> {
    buffer: &'a mut [u8],
    len: usize,
    open_frame: Option<OpenFrame>,
}

impl<'a> FrameWriter<'a> {
    /// Starts at the front of `buffer`.
    pub fn new(buffer: &'a mut [u8]) -> Self {
        Self { buffer, len: 0, open_frame: None }
    }

    /// The number of bytes written.
    #[inline]
    pub fn written(&self) -> usize {
        self.len
    }

    /// The number of bytes that still fit.
    #[inline]
    pub fn remaining(&self) -> usize {
        self.buffer.len() - self.len
    }

    /// Returns the next `len` bytes, which the caller must fill with complete frames.
    #[inline]
    pub(crate) fn reserve(&mut self, len: usize) -> &mut [u8] {
        (self.len, self.open_frame) = (self.len + len, None);
        &mut self.buffer[self.len - len..self.len]
    }

    /// Whether data with this header would extend the previous frame, and so needs no header.
    #[inline(always)]
    pub(crate) fn extends_frame(&self, header: &StreamFrameHeader) -> bool {
        self.open_frame.is_some_and(|open| {
            open.header.stream == header.stream && header.starts_at(open.header.offset + open.data_len as u64)
        })
    }

    /// Writes a stream frame, or extends the previous one. Returns the `len` bytes that the caller must fill.
    #[inline(always)]
    pub fn write_stream(&mut self, header: StreamFrameHeader, len: usize) -> &mut [u8] {
        let mut frame = match self.open_frame {
            Some(open) if len > 0 && self.extends_frame(&header) => open,
            _ => OpenFrame { position: self.len, header, data_len: 0 },
        };
        (frame.header.bytes_to_boundary, frame.data_len) = (header.bytes_to_boundary, frame.data_len + len);
        let data_end = frame.position + StreamFrameHeader::LEN + frame.data_len;
        self.buffer[frame.position..][..StreamFrameHeader::LEN]
            .copy_from_slice(&frame.header.encode(frame.data_len));
        if header.bytes_to_boundary > 0 {
            self.buffer[data_end..][..StreamFrameHeader::TRAILER_LEN]
                .copy_from_slice(&header.bytes_to_boundary.to_be_bytes());
        }
        (self.len, self.open_frame) = (data_end + header.trailer_len(), (len > 0).then_some(frame));
        &mut self.buffer[data_end - len..data_end]
    }

    fn write_integer_frame(&mut self, frame_type: u8, value: u64) {
        self.reserve(1)[0] = frame_type;
        self.reserve(8).copy_from_slice(&value.to_be_bytes());
    }

    /// Writes a PING frame.
    pub fn write_ping(&mut self) {
        self.reserve(1)[0] = PING;
    }

    /// Writes an ACK frame for the packets of `path`.
    pub fn write_ack(&mut self, path: PathId, ack: &Ack) {
        self.reserve(1)[0] = ACK;
        self.len += ack.encode(path, &mut self.buffer[self.len..]);
    }

    /// Writes a MAX_DATA frame.
    pub fn write_max_data(&mut self, limit: u64) {
        self.write_integer_frame(MAX_DATA, limit);
    }

    /// Writes a QUEUE_PROBE or QUEUE_REPLY frame.
    pub fn write_steering(&mut self, frame: SteeringFrame) {
        let (frame_type, port) = match frame {
            SteeringFrame::Probe(port) => (QUEUE_PROBE, port),
            SteeringFrame::Reply(port) => (QUEUE_REPLY, port),
        };
        self.write_optional_frame(frame_type, [&port.to_be_bytes()]);
    }

    fn write_optional_frame<const N: usize>(&mut self, frame_type: u8, parts: [&[u8]; N]) {
        let [high, low] = (parts.iter().map(|part| part.len()).sum::<usize>() as u16).to_be_bytes();
        self.reserve(3).copy_from_slice(&[frame_type, high, low]);
        parts.iter().for_each(|part| self.reserve(part.len()).copy_from_slice(part));
    }

    /// Writes an ECN_COUNT frame for the packets of `path`.
    pub fn write_ecn_count(&mut self, path: PathId, count: u16) {
        self.write_optional_frame(ECN_COUNT, [&[path.index() as u8], &count.to_be_bytes()]);
    }

    /// Writes a DELIVERY_REPORT frame.
    pub fn write_delivery_report(&mut self, DeliveryReport { consumed_bytes, rate }: DeliveryReport) {
        self.write_optional_frame(
            DELIVERY_REPORT,
            [&consumed_bytes.to_be_bytes(), &rate.as_bytes_per_second().to_be_bytes()],
        );
    }

    /// Writes a FEC_SOURCE frame, and limits what follows it to `max_symbol_len` bytes.
    pub fn write_fec_source(&mut self, id: u32, max_symbol_len: usize) {
        self.write_optional_frame(FEC_SOURCE, [&id.to_be_bytes()]);
        let end = self.buffer.len().min(self.len + max_symbol_len);
        self.buffer = &mut std::mem::take(&mut self.buffer)[..end];
    }

    /// Writes a FEC_REPAIR frame.
    pub fn write_fec_repair(&mut self, id: [u8; 8], symbol: &[u8]) {
        self.write_optional_frame(FEC_REPAIR, [&id, symbol]);
    }

    /// The frames from `start` on.
    pub(crate) fn get_written(&self, start: usize) -> &[u8] {
        &self.buffer[start..self.len]
    }

    /// Removes the frames from `start` on.
    pub(crate) fn truncate(&mut self, start: usize) {
        (self.len, self.open_frame) = (start, None);
    }

    /// Writes a PATH_CHALLENGE frame.
    pub fn write_path_challenge(&mut self, token: u64) {
        self.write_integer_frame(PATH_CHALLENGE, token);
    }

    /// Writes a PATH_RESPONSE frame.
    pub fn write_path_response(&mut self, token: u64) {
        self.write_integer_frame(PATH_RESPONSE, token);
    }

    /// Fills the rest of the buffer with padding.
    pub fn write_padding(&mut self) {
        self.reserve(self.remaining()).fill(PADDING);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Duration;
    use crate::wire::frame::{Frame, FrameReader};

    #[test]
    fn frames_round_trip() {
        let (path, base) = (PathId::new(true, 3), 7 << 32);
        let ranges = [base + 5..base + 9, base - 3..base + 1].into_iter().collect();
        let ack = Ack { ranges, timestamp: 77, delay: Duration::from_millis(2) };
        let header = StreamFrameHeader { stream: 1023, offset: (1 << 38) - 1, bytes_to_boundary: 9 };
        let mut buffer = [0xff; 100];
        let mut writer = FrameWriter::new(&mut buffer);
        writer.write_ack(path, &ack);
        writer.write_stream(header, 3).copy_from_slice(b"abc");
        writer.write_ping();
        writer.write_max_data(1 << 40);
        writer.write_padding();

        let mut frames = FrameReader::new(&buffer);
        let Some(Ok(Frame::Ack(frame))) = frames.next() else { panic!("{frames:?}") };
        assert_eq!((frame.path(), frame.decode(base + 9)), (path, Some(ack)));
        assert_eq!(frame.decode(base + 8), None, "it acknowledges an unsent packet");
        assert_eq!(
            [frames.next_stream_frame(), frames.next_stream_frame()],
            [Some((header, &b"abc"[..])), None]
        );
        assert_eq!(Vec::from_iter(frames), [Ok(Frame::Ping), Ok(Frame::MaxData(1 << 40))]);
    }

    #[test]
    fn only_contiguous_data_of_one_stream_shares_a_frame() {
        let header =
            |stream, offset, bytes_to_boundary| StreamFrameHeader { stream, offset, bytes_to_boundary };
        let mut buffer = [0; 100];
        let mut writer = FrameWriter::new(&mut buffer);
        let parts: [(_, &[u8]); 5] = [
            (header(1, 10, 2), b"ab"),
            (header(1, 12, 7), b"cd"),
            (header(2, 14, 0), b"e"),
            (header(2, 15, 0), b""),
            (header(2, 15, 0), b"f"),
        ];
        parts
            .iter()
            .for_each(|&(header, data)| writer.write_stream(header, data.len()).copy_from_slice(data));
        let mut frames = FrameReader::new(&buffer);
        let expected = [(header(1, 10, 7), &b"abcd"[..]), parts[2], parts[3], parts[4]];
        assert_eq!(Vec::from_iter(std::iter::from_fn(|| frames.next_stream_frame())), expected);
    }
}
