//! Tunnel output: copies routed packets into their sessions, and encapsulates the datagrams that sessions produce.
//!
//! The copy is a separate pass over a batch. Routing has just written to each header, and a copy that followed
//! immediately would stall on those stores.

use braid_transport::wire::SteeringFrame;
use braid_transport::{AqmVerdict, FlowKey, PagePool, PathId, PortQueue, Session, Transmit};
use dpdk_ffi::{Burst, MAX_BURST, Mbuf};

use super::ip::RoutedPacket;
use super::lipsin::originate_frame;
use crate::channel::messages::{Encapsulation, Exception, Origin, PathAddress, WorkerEvent};
use crate::drops::DropReason;
use crate::id::PeerId;
use crate::lipsin::{Header, PAYLOAD_OFFSET, Payload};
use crate::output::Output;
use crate::packet::{IpPacket, ethernet};
use crate::tables::classes::find_class;
use crate::tables::snapshot::Snapshot;
use crate::tunnel::path::PathBinding;
use crate::tunnel::{Tunnel, TunnelTable};

/// The number of packets after which the batch is copied into sessions.
const BATCH_SIZE: usize = MAX_BURST / 2;
/// The maximum backlog of a WAN port in frames. Further data stays in the session, where it is still subject to fair
/// queueing and can take another path.
const MAX_WAN_BACKLOG: usize = 256;
/// The maximum number of datagrams that one session sends before others may use the port.
const DATAGRAM_QUANTUM: usize = 256;

pub(crate) struct TunnelTx {
    /// Each packet, with the reason why its peer is unreachable once that is known.
    batch: Vec<(RoutedPacket, Option<DropReason>)>,
}

impl TunnelTx {
    pub fn new() -> Self {
        Self { batch: Vec::with_capacity(BATCH_SIZE) }
    }

    #[inline(always)]
    pub fn push_packet(
        &mut self,
        packet: RoutedPacket,
        tunnels: &mut TunnelTable,
        snapshot: &Snapshot,
        output: &mut Output,
    ) {
        self.batch.push((packet, None));
        if self.batch.len() == BATCH_SIZE {
            self.enqueue_batch(tunnels, snapshot, output);
        }
    }

    /// Adds messages from the control thread to `peer` to the batch.
    pub fn push_control_messages(
        &mut self,
        frames: &mut Burst,
        peer: PeerId,
        tunnels: &mut TunnelTable,
        snapshot: &Snapshot,
        output: &mut Output,
    ) {
        for frame in frames.drain(..) {
            let len = (frame.len() - ethernet::HEADER_LEN) as u32;
            let message = RoutedPacket { frame, flow: FlowKey::default(), len, peer, origin: Origin::Local };
            self.push_packet(message, tunnels, snapshot, output);
        }
    }

    /// Copies the batch into its sessions. The source of a packet for an unreachable peer gets an ICMP error.
    pub fn enqueue_batch(&mut self, tunnels: &mut TunnelTable, snapshot: &Snapshot, output: &mut Output) {
        let now = output.now();
        let packets = self.batch.iter().map(|(packet, _)| (packet.peer.index(), packet));
        tunnels.prefetch_tunnels(packets, |tunnel, depth, packet| {
            tunnel.prefetch_for_packet(depth, packet.flow, packet.len as usize);
        });
        for group in self.batch.chunk_by_mut(|(a, _), (b, _)| a.peer == b.peer) {
            let Some((Tunnel { session, classes, .. }, pages)) =
                tunnels.activate_tunnel(group[0].0.peer, now)
            else {
                group.iter_mut().for_each(|(_, rejection)| *rejection = Some(DropReason::PeerDown));
                continue;
            };
            for (RoutedPacket { frame, flow, len, origin, .. }, rejection) in group {
                let try_mark = |verdict, packet: &mut [u8]| {
                    // A replay is throttled at its source, so the AQM does not drop its packets.
                    matches!(*origin, Origin::Port(port) if snapshot.get_port(port).is_replay)
                        || verdict == AqmVerdict::Congested
                            && IpPacket::parse(packet).is_some_and(|mut packet| packet.mark_congested())
                };
                let packet = &mut frame[ethernet::HEADER_LEN..][..*len as usize];
                let class = find_class(classes, packet);
                match session
                    .enqueue_packet(now, *flow, class, packet, pages, try_mark)
                    .map_err(DropReason::from)
                {
                    Ok(()) => {}
                    Err(reason @ (DropReason::PeerDown | DropReason::OnlyMetered)) => {
                        *rejection = Some(reason)
                    }
                    Err(reason) => output.drops().add(reason, 1),
                }
            }
        }
        for (RoutedPacket { frame, origin, .. }, rejection) in self.batch.drain(..) {
            match rejection {
                None => output.mbufs().free_frame(frame),
                Some(reason) => output.reject_packet(frame, origin, reason, Exception::PeerDown),
            }
        }
    }
}

/// Transmits the datagrams that the session with `peer` may send now, and reports its events and drops. Returns the
/// number of datagrams.
#[inline]
pub(crate) fn transmit_datagrams(
    peer: PeerId,
    tunnel: &mut Tunnel,
    pages: &mut PagePool,
    snapshot: &Snapshot,
    output: &mut Output,
) -> usize {
    let (Tunnel { session, shard, paths, .. }, now) = (tunnel, output.now());
    session.prepare_transmit(now, pages, |path| {
        let backlog = paths[path.index()].as_ref().map_or(0, |path| output.get_backlog(path.address().port));
        PortQueue { queued_frames: backlog, free_slots: MAX_WAN_BACKLOG.saturating_sub(backlog) }
    });
    let mut sent_count = 0;
    while sent_count < DATAGRAM_QUANTUM
        && let Some(mut frame) = output.mbufs().allocate_empty()
    {
        frame.resize(frame.capacity());
        let Some(transmit) = session.poll_transmit(now, pages, &mut frame) else {
            output.mbufs().free_frame(frame);
            break;
        };
        if let Some(path) = &paths[transmit.path.index()] {
            frame.resize(transmit.len);
            encapsulate_datagram(
                frame,
                transmit,
                path,
                path.select_address(transmit.is_challenge),
                snapshot,
                output,
            );
        }
        sent_count += 1;
    }
    while output.rings().has_event_capacity()
        && let Some((path, event)) = session.poll_event(now)
    {
        output.rings().push_event(WorkerEvent::Path(peer, path, *shard, event));
    }
    output.add_session_drops(session.take_drop_counts());
    sent_count
}

/// Sends a steering frame of the path `id` to an address other than the path's own.
#[cold]
pub(super) fn transmit_steering_frame(
    session: &mut Session,
    (id, path): (PathId, &PathBinding),
    (steering, address): (SteeringFrame, PathAddress),
    snapshot: &Snapshot,
    output: &mut Output,
) {
    let Some(mut frame) = output.mbufs().allocate_empty() else { return };
    frame.resize(frame.capacity());
    if let Some(transmit) = session.build_steering_datagram(output.now(), id, steering, &mut frame) {
        frame.resize(transmit.len);
        encapsulate_datagram(frame, transmit, path, &address, snapshot, output);
    }
}

/// Prepends the outer headers for `address` to the datagram of `path` in `frame`, and transmits it.
#[inline(always)]
fn encapsulate_datagram(
    mut frame: Mbuf,
    transmit: Transmit,
    path: &PathBinding,
    address: &PathAddress,
    snapshot: &Snapshot,
    output: &mut Output,
) {
    let view = snapshot.get_port(address.port);
    if frame.len() + address.encapsulation.overhead() > view.mtu {
        return output.drop_frame(frame, DropReason::TooBig);
    }
    path.record_usage(frame.len());
    match address.encapsulation {
        Encapsulation::Udp { endpoints, next_hop } => {
            frame.prepend(ethernet::HEADER_LEN + endpoints.overhead());
            let is_offloaded = view.has_udp_checksum_offload;
            endpoints.write_without_checksum(&mut frame[ethernet::HEADER_LEN..], transmit.traffic_class);
            if !(is_offloaded || transmit.may_omit_checksum && endpoints.source.is_ipv4()) {
                endpoints.write_checksum(&mut frame[ethernet::HEADER_LEN..]);
            }
            if is_offloaded {
                frame.request_udp_checksum(endpoints.source.is_ipv6());
            }
            output.send_to_neighbor(frame, address.port, next_hop, Origin::Local, snapshot);
        }
        Encapsulation::Lipsin(route) => {
            Header { route, payload: Payload::SESSION }.write(frame.prepend(PAYLOAD_OFFSET));
            originate_frame(frame, snapshot, output);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::packet::UdpEndpoints;
    use crate::testing::*;

    #[test]
    fn a_full_batch_for_a_peer_without_a_session_is_rejected_with_icmp_errors() {
        let rings = create_rings(1);
        let (mut stage, mut tunnels, mut output) =
            (TunnelTx::new(), TunnelTable::new(0), create_output(&rings));
        for _ in 0..BATCH_SIZE {
            assert!(list_drops(&mut output).is_empty());
            let frame = create_mbuf(&build_udp_frame("10.0.0.9", PEER_HOST, 9, &[]));
            let packet = RoutedPacket {
                frame,
                flow: FlowKey::default(),
                len: 28,
                peer: get_peer(),
                origin: Origin::Port(LAN),
            };
            stage.push_packet(packet, &mut tunnels, &create_snapshot(), &mut output);
        }
        assert_eq!(list_drops(&mut output), ["peer_down"; BATCH_SIZE]);
        assert_eq!(
            Vec::from_iter(rings.take_punts(usize::MAX).map(|punt| punt.exception)),
            [Exception::PeerDown; BATCH_SIZE]
        );
    }

    #[test]
    fn a_datagram_has_the_outer_headers_of_its_path() {
        let mut frame = capture_first_datagram();
        let packet = IpPacket::parse(&mut frame[ethernet::HEADER_LEN..]).unwrap();
        assert_eq!(UdpEndpoints::parse(&packet).unwrap().0, get_endpoints());
        assert!(UdpEndpoints::verify_checksum(&packet));
    }
}
