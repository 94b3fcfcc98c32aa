//! Tunnel input: removes the outer headers, passes datagrams to their sessions, and collects the inner packets.

use std::ops::Range;

use arrayvec::ArrayVec;
use braid_transport::{KeyId, PacketSink};
use dpdk_ffi::{MAX_BURST, Mbuf};

use super::tunnel_tx::transmit_steering_frame;
use crate::channel::messages::{Exception, Origin};
use crate::channel::worker_rings::HandoffKind;
use crate::drops::DropReason;
use crate::gauges::Gauges;
use crate::id::{PeerId, PortId};
use crate::lipsin::PAYLOAD_OFFSET;
use crate::output::{Output, tx_buffer};
use crate::packet::{ICMP, ICMPV6, IpPacket, UdpEndpoints, ethernet};
use crate::tables::snapshot::Snapshot;
use crate::tunnel::TunnelTable;

const DHCP_CLIENT_PORT: u16 = 68;

/// A frame that contains a session datagram.
pub(crate) struct Datagram {
    frame: Mbuf,
    payload: Range<usize>,
    key: KeyId,
    port: PortId,
    /// `None` on a fabric port.
    endpoints: Option<UdpEndpoints>,
    /// Whether its IP header has an ECN mark.
    is_marked: bool,
}

/// The datagrams of one burst.
pub(crate) type Datagrams = ArrayVec<Datagram, MAX_BURST>;

/// Returns the datagram in an IP frame from a WAN port. Any other packet is punted or dropped.
#[inline(always)]
pub(crate) fn decapsulate_udp(
    port: PortId,
    mut frame: Mbuf,
    snapshot: &Snapshot,
    output: &mut Output,
) -> Option<Datagram> {
    let view = snapshot.get_port(port);
    let verdict = match IpPacket::parse(&mut frame[ethernet::HEADER_LEN..]) {
        None => Err(DropReason::Malformed),
        Some(packet) => match UdpEndpoints::parse(&packet) {
            Some((endpoints, _))
                if view.is_dhcp_client && endpoints.destination.port() == DHCP_CLIENT_PORT =>
            {
                Ok(Exception::Dhcp)
            }
            Some((endpoints, payload)) if view.has_address(packet.destination()) => {
                let is_marked = packet.is_marked_congested();
                return parse_datagram(port, frame, payload, Some(endpoints), is_marked, output);
            }
            _ if matches!(packet.protocol(), ICMP | ICMPV6) => Ok(Exception::Icmp),
            _ => Err(DropReason::NotTunnel),
        },
    };
    match verdict {
        Ok(exception) => output.punt_frame(frame, Origin::Port(port), exception),
        Err(reason) => output.drop_frame(frame, reason),
    }
    None
}

/// Returns the datagram in a LIPSIN session frame. A handshake message is punted.
#[inline(always)]
pub(crate) fn decapsulate_lipsin(port: PortId, frame: Mbuf, output: &mut Output) -> Option<Datagram> {
    let payload = PAYLOAD_OFFSET..frame.len();
    parse_datagram(port, frame, payload, None, false, output)
}

#[inline(always)]
fn parse_datagram(
    port: PortId,
    frame: Mbuf,
    payload: Range<usize>,
    endpoints: Option<UdpEndpoints>,
    is_marked: bool,
    output: &mut Output,
) -> Option<Datagram> {
    let Some(key) = KeyId::from_datagram(&frame[payload.clone()]) else {
        output.punt_frame(frame, Origin::Port(port), Exception::Handshake);
        return None;
    };
    Some(Datagram { frame, payload, key, port, endpoints, is_marked })
}

/// Prefetches the sessions that `datagrams` are for.
#[inline]
pub(crate) fn prefetch_sessions(datagrams: &[Datagram], tunnels: &TunnelTable) {
    let groups = datagrams.chunk_by(|a, b| a.key == b.key);
    let indices = groups.map(|group| (usize::from(group[0].key.peer_index()), ()));
    tunnels.prefetch_tunnels(indices, |tunnel, depth, ()| tunnel.prefetch_for_datagrams(depth, true));
}

pub(crate) struct TunnelRx {
    /// Inner packets of one session that have yet to be routed.
    packets: Vec<Mbuf>,
    has_seen_reordering: bool,
    /// Whether the current datagrams come from another worker.
    is_handed_off: bool,
}

impl TunnelRx {
    pub fn new() -> Self {
        Self {
            packets: Vec::with_capacity(tx_buffer::CAPACITY + 1),
            has_seen_reordering: false,
            is_handed_off: false,
        }
    }

    /// Sets whether the datagrams that follow come from another worker.
    #[inline]
    pub fn set_handed_off(&mut self, is_handed_off: bool) {
        self.is_handed_off = is_handed_off;
    }

    /// Passes `datagram` to its session, or hands it off to the worker that owns its shard. If this returns a
    /// peer, the caller must route [`Self::drain_packets`] as that peer's.
    #[inline]
    pub fn receive_datagram(
        &mut self,
        datagram: Datagram,
        tunnels: &mut TunnelTable,
        gauges: &mut Gauges,
        snapshot: &Snapshot,
        output: &mut Output,
    ) -> Option<PeerId> {
        let (Datagram { mut frame, payload, key, port, endpoints, is_marked }, now) =
            (datagram, output.now());
        if let Some(owner) = output.find_remote_key_owner(key) {
            let kind = if endpoints.is_some() {
                HandoffKind::WanDatagrams(port)
            } else {
                HandoffKind::FabricDatagrams(port)
            };
            output.hand_off_frame(owner, kind, frame);
            return None;
        }
        let peer = tunnels.find_peer(key.peer_index().into());
        let Some((tunnel, pages)) = peer.and_then(|peer| tunnels.activate_tunnel(peer, now)) else {
            output.drop_frame(frame, DropReason::UnknownKey);
            return None;
        };
        // New packets must not overtake those that the session has buffered.
        let limit = if tunnel.session.has_undelivered() { 0 } else { output.get_delivery_limit(snapshot) };
        let (datagram_len, mut sink) = (payload.len(), MbufSink::new(&mut self.packets, limit, output));
        sink.min_reused_len = datagram_len / 2 + 1;
        let result = tunnel.session.handle_datagram(now, &mut frame[payload], pages, &mut sink);
        sink.release_frame(frame);
        let received = match result {
            Ok(received) => received,
            Err(error) => {
                output.drops().add(error.into(), 1);
                return peer;
            }
        };
        if is_marked {
            tunnel.session.on_marked_datagram(received.path);
        }
        if let Some(path) = &mut tunnel.paths[received.path.index()] {
            path.record_usage(datagram_len);
            if received.validates_address {
                path.complete_migration();
            }
            if received.is_newest
                && let Some(endpoints) = endpoints
                && let Some(source) = path.record_source(port, endpoints, snapshot)
            {
                tunnel.session.on_source_address(now, received.path, source);
            }
            if (received.steering.is_some() || path.is_searching_port())
                && let Some(endpoints) = endpoints
            {
                // No source port avoids the hand-off on a port that this worker does not poll.
                let is_misrouted = self.is_handed_off && output.has_receive_queue(port);
                if let Some(next) =
                    path.steer_path(now, received.steering, endpoints.source.port(), is_misrouted)
                {
                    transmit_steering_frame(
                        &mut tunnel.session,
                        (received.path, path),
                        next,
                        snapshot,
                        output,
                    );
                }
            }
        }
        self.has_seen_reordering |= received.is_out_of_order;
        if let Some(rtt) = received.rtt_sample {
            gauges.record_rtt(rtt);
        }
        peer
    }

    /// Collects the packets that the session with `peer` has buffered, up to the capacity of the LAN ports.
    /// Returns whether it has more.
    #[inline]
    pub fn collect_buffered(
        &mut self,
        peer: PeerId,
        tunnels: &mut TunnelTable,
        snapshot: &Snapshot,
        output: &mut Output,
    ) -> bool {
        let (now, limit) = (output.now(), output.get_delivery_limit(snapshot));
        let Some((tunnel, pages)) = tunnels.activate_tunnel(peer, now) else { return false };
        tunnel.session.deliver_buffered(now, pages, &mut MbufSink::new(&mut self.packets, limit, output));
        tunnel.session.has_undelivered()
    }

    /// Removes the collected packets. Each is preceded by space for an Ethernet header.
    #[inline]
    pub fn drain_packets(&mut self) -> std::vec::Drain<'_, Mbuf> {
        self.packets.drain(..)
    }

    /// Returns whether a datagram has arrived out of order since the previous call.
    #[inline]
    pub fn take_reordering_flag(&mut self) -> bool {
        std::mem::take(&mut self.has_seen_reordering)
    }
}

/// Puts the packets that a session delivers into mbufs. A packet that fills most of its datagram keeps the
/// datagram's mbuf, and the others are copied.
struct MbufSink<'s, 'a> {
    packets: &'s mut Vec<Mbuf>,
    /// The maximum length of `packets`.
    limit: usize,
    output: &'s mut Output<'a>,
    /// More than half of the datagram's length, which at most one packet reaches.
    min_reused_len: usize,
    /// That packet's index in `packets`, and its addresses.
    reused: Option<(usize, Range<usize>)>,
}

impl<'s, 'a> MbufSink<'s, 'a> {
    #[inline(always)]
    fn new(packets: &'s mut Vec<Mbuf>, limit: usize, output: &'s mut Output<'a>) -> Self {
        Self { packets, limit, output, min_reused_len: usize::MAX, reused: None }
    }

    /// Trims the datagram's `frame` to the packet that reuses it, or frees it.
    #[inline(always)]
    fn release_frame(self, mut frame: Mbuf) {
        let Some((index, addresses)) = self.reused else { return self.output.mbufs().free_frame(frame) };
        frame.advance(addresses.start - frame.as_ptr().addr() - ethernet::HEADER_LEN);
        frame.resize(ethernet::HEADER_LEN + addresses.len());
        self.packets.insert(index, frame);
    }
}

impl PacketSink for MbufSink<'_, '_> {
    #[inline]
    fn has_capacity(&self) -> bool {
        self.packets.len() < self.limit
    }

    #[inline]
    fn deliver_packet(&mut self, len: usize, fill: impl FnOnce(&mut [u8])) {
        if let Some(mut frame) = self.output.allocate_frame(ethernet::HEADER_LEN + len) {
            fill(&mut frame[ethernet::HEADER_LEN..]);
            self.packets.push(frame);
        }
    }

    #[inline]
    fn deliver_from_datagram(&mut self, packet: &[u8]) {
        if packet.len() >= self.min_reused_len {
            let start = packet.as_ptr().addr();
            self.reused = Some((self.packets.len(), start..start + packet.len()));
        } else {
            self.deliver_packet(packet.len(), |output| output.copy_from_slice(packet));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::channel::node_rings::NodeRings;
    use crate::testing::*;

    /// Receives a frame on the WAN port of worker 0, and returns the drop counters that it increments.
    fn receive_frame(frame: &[u8], tunnels: &mut TunnelTable, rings: &NodeRings) -> Vec<&'static str> {
        let (snapshot, mut output) = (create_snapshot(), create_output(rings));
        if let Some(datagram) = decapsulate_udp(WAN, create_mbuf(frame), &snapshot, &mut output) {
            TunnelRx::new().receive_datagram(datagram, tunnels, &mut Gauges::new(), &snapshot, &mut output);
        }
        output.flush();
        list_drops(&mut output)
    }

    #[test]
    fn only_an_authentic_new_datagram_for_a_local_session_is_accepted() {
        let (rings, frame) = (create_rings(1), reflect_frame(&capture_first_datagram()));
        let mut corrupt = frame.clone();
        *corrupt.last_mut().unwrap() ^= 1;
        assert_eq!(receive_frame(&frame, &mut TunnelTable::new(0), &rings), ["unknown_key"]);
        let mut tunnels = create_tunnels();
        assert_eq!(receive_frame(&corrupt, &mut tunnels, &rings), ["forged"]);
        assert!(receive_frame(&frame, &mut tunnels, &rings).is_empty());
        assert_eq!(receive_frame(&frame, &mut tunnels, &rings), ["replayed"]);
        assert_eq!(
            receive_frame(&build_udp_frame("10.0.0.9", "10.0.1.9", 9, &[]), &mut tunnels, &rings),
            ["not_tunnel"]
        );
    }

    #[test]
    fn a_datagram_for_another_workers_session_is_handed_off() {
        let rings = create_rings(2);
        assert!(
            receive_frame(&reflect_frame(&capture_first_datagram()), &mut TunnelTable::new(0), &rings)
                .is_empty()
        );
        assert_eq!(rings.workers()[1].handoffs.pop().unwrap().kind, HandoffKind::WanDatagrams(WAN));
    }
}
