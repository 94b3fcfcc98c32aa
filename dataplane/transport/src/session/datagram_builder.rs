//! Builds and encrypts one datagram.

use super::control_frames::write_acks;
use super::sendable::SendableFrames;
use crate::path::{PathSet, Transmit};
use crate::recovery::PacketKind;
use crate::scheduler::{PathRanking, PathSpan};
use crate::stream::{
    FrameRange, NewDataRequest, PagePool, PathConstraint, Priority, RecvStreams, RetransmitTarget,
    SendStreams,
};
use crate::wire::FrameWriter;
use crate::{Duration, Instant, Rate};

/// FEC protects only sparse flows above this rate, where it would take 5 % of a core.
pub(super) const MAX_FEC_RATE: Rate = Rate::from_mbps(100.0);
/// The same applies from this backlog, since repair symbols would then displace data.
const MAX_FEC_BACKLOG: Duration = Duration::from_millis(10);

/// The parts of a session that a datagram on the path at `index` draws from.
pub(super) struct DatagramBuilder<'a> {
    pub now: Instant,
    pub index: usize,
    pub paths: &'a mut PathSet,
    pub ranking: &'a mut PathRanking,
    pub span: &'a mut PathSpan,
    pub send_streams: &'a mut SendStreams,
    pub recv_streams: &'a mut RecvStreams,
    pub pool: &'a mut PagePool,
}

impl DatagramBuilder<'_> {
    /// Returns `None` if all the data that was due has been acknowledged meanwhile.
    #[inline]
    pub fn build(mut self, sendable: SendableFrames, buffer: &mut [u8]) -> Option<Transmit> {
        let (now, index) = (self.now, self.index);
        let mut writer = self.paths[index].create_writer(buffer);
        write_acks(now, self.paths, self.ranking, index, &mut writer);
        if writer.written() > 0
            && let Some(limit) = self.recv_streams.poll_max_data(now, self.pool)
        {
            writer.write_max_data(limit);
            self.recv_streams
                .create_delivery_report()
                .into_iter()
                .for_each(|report| writer.write_delivery_report(report));
        }
        let has_ping = self.paths[index].write_control_frames(now, &mut writer);
        let is_probe = self.paths[index].write_probe(now, index, self.send_streams, &mut writer, self.pool);
        let mut dscp = None;
        let frames =
            if is_probe { FrameRange::default() } else { self.write_data(sendable, &mut dscp, &mut writer) };

        let kind = if !frames.is_empty() || self.paths[index].has_written_chunks() {
            PacketKind::Data
        } else if sendable.padding && !is_probe {
            writer.write_ping();
            writer.write_padding();
            PacketKind::Data
        } else if has_ping {
            PacketKind::Probe
        } else {
            (writer.written() > 0).then_some(PacketKind::NonAckEliciting)?
        };
        if kind == PacketKind::Data {
            self.ranking.on_sent(index);
        }
        let payload = self.send_streams.finish_payload(frames, writer);
        let transmit = self.paths[index].seal(now, buffer, payload, kind, frames, false);
        Some(Transmit { traffic_class: transmit.traffic_class | dscp.unwrap_or(0) << 2, ..transmit })
    }

    #[inline]
    fn write_data(
        &mut self,
        sendable: SendableFrames,
        dscp: &mut Option<u8>,
        writer: &mut FrameWriter,
    ) -> FrameRange {
        let has_retransmissions = sendable.reinject_from.is_some()
            || sendable.duplicates
            || sendable.redundant_retransmits
            || sendable.retransmits != [false; 2];
        if has_retransmissions {
            self.write_retransmissions(sendable, writer);
            *dscp = self.paths[self.index].has_written_chunks().then_some(0);
        }
        let Some(candidate) = self.ranking.find_rank(self.index).map(|rank| &self.ranking[rank]) else {
            return FrameRange::default();
        };
        // A duplicate takes the best of the other paths that its class allows.
        let (index, ranking) = (self.index, &*self.ranking);
        let duplicate_paths = self.send_streams.has_classes().then(|| {
            PathConstraint::ALL.map(|constraint| {
                let mut others =
                    ranking.iter().map(|candidate| candidate.index).filter(|&other| other != index);
                others
                    .find(|&other| constraint == PathConstraint::Any || !self.paths[other].settings().metered)
            })
        });
        let (start, next_flow) = (writer.written(), self.send_streams.peek_flow(sendable.new_data));
        let mut request = NewDataRequest {
            sendable: sendable.new_data,
            is_inelastic_only: sendable.is_inelastic_only,
            shaping: next_flow
                .map(|_| self.span.compute_shaping(self.now, candidate, ranking))
                .unwrap_or_default(),
        };
        let mut symbol_start = None;
        if let Some((flow, priority)) = next_flow
            && self.paths[index].needs_fec()
            && writer.remaining() > candidate.packet_size / 2
        {
            let has_spare_capacity = self.span.send_rate() < MAX_FEC_RATE
                && self.send_streams.backlog() < 2 * candidate.packet_size + candidate.rate * MAX_FEC_BACKLOG
                && !(flow.is_elastic() && self.paths[ranking[0].index].subflow().is_cwnd_limited());
            if has_spare_capacity || priority == Priority::Sparse && !flow.is_elastic() {
                symbol_start = self.paths[index].start_fec_source(writer, self.pool);
                request.is_inelastic_only |= !has_spare_capacity;
            }
        }
        let sent = self.paths[index].sent_chunks();
        let first_new = sent.len();
        let frames = self.send_streams.write_new_data(self.now, &request, dscp, writer, sent);
        if let Some(duplicate_paths) = duplicate_paths {
            self.send_streams.queue_duplicates(sent.range(first_new..).copied(), duplicate_paths);
        }
        match symbol_start {
            Some(symbol_start) if writer.written() == symbol_start => writer.truncate(start),
            Some(symbol_start) => {
                self.paths[index].finish_fec_source(self.now, writer.get_written(symbol_start))
            }
            None => {}
        }
        let is_elastic = next_flow.is_some_and(|(flow, _)| flow.is_elastic());
        self.span.on_sent(
            candidate,
            writer.written() - start + frames.len(),
            is_elastic,
            self.send_streams.backlog(),
        );
        frames
    }

    #[inline(never)]
    fn write_retransmissions(&mut self, sendable: SendableFrames, writer: &mut FrameWriter) {
        let (streams, now) = (&mut *self.send_streams, self.now);
        let constraints =
            &PathConstraint::ALL[..if self.paths[self.index].settings().metered { 1 } else { 2 }];
        if let Some(source) = sendable.reinject_from {
            // Packets are queued one at a time, so that the rest stay with their path if it recovers.
            while constraints
                .iter()
                .all(|&constraint| streams.retransmit_count(RetransmitTarget::BestPath(constraint)) == 0)
                && self.paths[source].reinject_packet(streams)
            {}
        }
        let sent = self.paths[self.index].sent_chunks();
        if sendable.duplicates {
            streams.write_retransmissions(now, RetransmitTarget::Path(self.index), writer, sent, self.pool);
        }
        if sendable.redundant_retransmits {
            streams.write_retransmissions(now, RetransmitTarget::IdlePath, writer, sent, self.pool);
        }
        for &constraint in constraints {
            if sendable.retransmits[constraint as usize] || sendable.reinject_from.is_some() {
                let first_written = sent.len();
                streams.write_retransmissions(
                    now,
                    RetransmitTarget::BestPath(constraint),
                    writer,
                    sent,
                    self.pool,
                );
                // A second loss would stall the stream for another RTT, so spare capacity sends a lost chunk twice.
                if constraint == PathConstraint::Any && sendable.reinject_from.is_none() {
                    let written = sent.range(first_written..).copied();
                    streams.queue_retransmission(
                        FrameRange::default(),
                        written,
                        Some(RetransmitTarget::IdlePath),
                    );
                }
            }
        }
    }
}
