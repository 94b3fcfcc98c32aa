//! IP forwarding: LAN to peer, peer to LAN, LAN to LAN and peer to peer.
//!
//! Every packet here is preceded by space for an Ethernet header, whatever its origin.

use std::net::IpAddr;
use std::sync::LazyLock;

use braid_transport::FlowKey;
use dpdk_ffi::Mbuf;
use foldhash::fast::RandomState;

use crate::channel::messages::{CONTROL_MESSAGE_TAG, Exception, Origin};
use crate::channel::worker_rings::HandoffKind;
use crate::drops::DropReason;
use crate::id::{PeerId, PortId};
use crate::output::Output;
use crate::packet::{ICMP, ICMPV6, IpPacket, ethernet, fragment_packet, peek_addresses};
use crate::tables::routes::{RouteCache, Target};
use crate::tables::snapshot::Snapshot;

/// A packet that has been routed to a peer.
pub(crate) struct RoutedPacket {
    pub frame: Mbuf,
    pub flow: FlowKey,
    /// The length of the IP packet, excluding the Ethernet header and padding.
    pub len: u32,
    pub peer: PeerId,
    pub origin: Origin,
}

impl RoutedPacket {
    /// Stores the result of routing in place of the Ethernet header, so that another worker need not repeat it.
    #[inline]
    fn into_frame(mut self) -> Mbuf {
        let header = &mut self.frame[..ethernet::HEADER_LEN];
        header[..8].copy_from_slice(&self.flow.to_bits().to_ne_bytes());
        header[8..12].copy_from_slice(&self.peer.to_bits().to_ne_bytes());
        header[12..].copy_from_slice(&(self.len as u16).to_ne_bytes());
        self.frame
    }

    /// Decodes a frame of [`HandoffKind::RoutedPackets`].
    #[inline]
    pub fn from_frame(frame: Mbuf, origin: Origin) -> Self {
        let &[flow @ .., peer_0, peer_1, peer_2, peer_3, len_0, len_1] =
            frame.first_chunk::<{ ethernet::HEADER_LEN }>().expect("`into_frame` has written the header");
        Self {
            frame,
            flow: FlowKey::from_bits(u64::from_ne_bytes(flow)),
            len: u16::from_ne_bytes([len_0, len_1]).into(),
            peer: PeerId::from_bits(u32::from_ne_bytes([peer_0, peer_1, peer_2, peer_3])),
            origin,
        }
    }
}

/// Has a secret seed, which is the same on all workers so that they select the same shard for a flow.
struct FlowHasher(RandomState);

impl Default for FlowHasher {
    fn default() -> Self {
        static STATE: LazyLock<RandomState> = LazyLock::new(RandomState::default);
        Self(STATE.clone())
    }
}

#[derive(Default)]
pub(crate) struct Router {
    source_cache: RouteCache,
    destination_cache: RouteCache,
    flow_hasher: FlowHasher,
}

impl Router {
    /// Must be called when the route table is replaced.
    pub fn invalidate_caches(&mut self) {
        (self.source_cache, self.destination_cache) = Default::default();
    }

    /// Prefetches the routes of `frames` if the table is large, so that their cache misses overlap.
    #[inline(always)]
    pub fn prefetch_routes(&self, frames: &[Mbuf], snapshot: &Snapshot) {
        let routes = &*snapshot.routes;
        if routes.needs_prefetch() {
            for [source, destination] in
                frames.iter().filter_map(|frame| peek_addresses(frame.get(ethernet::HEADER_LEN..)?))
            {
                self.source_cache.prefetch(routes, source);
                self.destination_cache.prefetch(routes, destination);
            }
        }
    }

    /// Calls [`Self::route_packet`] on each of `frames`.
    #[inline(always)]
    pub fn route_burst(
        &mut self,
        frames: impl Iterator<Item = Mbuf> + AsRef<[Mbuf]>,
        origin: Origin,
        snapshot: &Snapshot,
        output: &mut Output,
        mut next_stage: impl FnMut(RoutedPacket, &mut Output),
    ) {
        self.prefetch_routes(frames.as_ref(), snapshot);
        for frame in frames {
            self.route_packet(frame, origin, snapshot, output, &mut next_stage);
        }
    }

    /// Passes the packet to `next_stage` if it is for one of this worker's shards, and otherwise to `output`.
    #[inline(always)]
    pub fn route_packet(
        &mut self,
        mut frame: Mbuf,
        origin: Origin,
        snapshot: &Snapshot,
        output: &mut Output,
        next_stage: impl FnOnce(RoutedPacket, &mut Output),
    ) {
        let Some(mut packet) = IpPacket::parse(&mut frame[ethernet::HEADER_LEN..]) else {
            return handle_non_ip(frame, origin, output);
        };
        let routes = &*snapshot.routes;
        if let Origin::Peer(peer) = origin
            && !is_source_allowed(self.source_cache.lookup(routes, packet.source()), peer, snapshot)
        {
            return output.drop_frame(frame, DropReason::SourceNotAllowed);
        }
        let destination = packet.destination();
        let is_expired = packet.ttl() <= 1;
        match *self.destination_cache.lookup(routes, destination) {
            Target::Peer(peer) if !is_expired && origin != Origin::Peer(peer) => {
                // Zones are checked by source prefix, so that forwarding through a LAN router cannot bypass them.
                if let Some(zones) = routes.zones()
                    && let Target::Peer(source) = *self.source_cache.lookup(routes, packet.source())
                    && origin != Origin::Local
                    && !zones.permits(source, peer)
                {
                    return output.reject_packet(
                        frame,
                        origin,
                        DropReason::NoCommonZone,
                        Exception::NoCommonZone,
                    );
                }
                packet.decrement_ttl();
                // Queues are fair between a site's hosts, and not between the servers on the Internet that they use.
                let flow = packet.compute_flow_key(&self.flow_hasher.0, routes.has_lan_default_route());
                let len = packet.bytes().len() as u32;
                let packet = RoutedPacket { frame, flow, len, peer, origin };
                match output.find_remote_flow_owner(peer, origin, flow.flow_hash()) {
                    None => next_stage(packet, output),
                    Some(owner) => {
                        output.hand_off_frame(owner, HandoffKind::RoutedPackets(origin), packet.into_frame())
                    }
                }
            }
            Target::Lan { port, via } if !is_expired => {
                // A peer's source address was checked above, so tunnel traffic skips this lookup.
                if matches!(origin, Origin::Port(_))
                    && matches!(self.source_cache.lookup(routes, packet.source()), Target::Reserved)
                {
                    return output.drop_frame(frame, DropReason::NotForwardable);
                }
                let len = packet.bytes().len();
                if len > snapshot.get_port(port).mtu {
                    return fragment_or_reject(
                        frame,
                        port,
                        via.unwrap_or(destination),
                        origin,
                        snapshot,
                        output,
                    );
                }
                packet.decrement_ttl();
                frame.resize(ethernet::HEADER_LEN + len);
                output.send_to_neighbor(frame, port, via.unwrap_or(destination), origin, snapshot);
            }
            target => {
                let is_icmp = matches!(packet.protocol(), ICMP | ICMPV6);
                handle_unforwardable(frame, target, is_icmp, is_expired, origin, output);
            }
        }
    }
}

/// Reverse path check: whether `peer` may send from an address that is routed to `source_target`.
#[inline(always)]
fn is_source_allowed(source_target: &Target, peer: PeerId, snapshot: &Snapshot) -> bool {
    matches!(*source_target, Target::Peer(owner) if owner == peer || snapshot.failover_pairs.contains(&(peer, owner)))
}

#[cold]
fn handle_non_ip(frame: Mbuf, origin: Origin, output: &mut Output) {
    match (origin, frame.get(ethernet::HEADER_LEN)) {
        (Origin::Peer(_), Some(&CONTROL_MESSAGE_TAG)) => output.punt_frame(frame, origin, Exception::Message),
        _ => output.drop_frame(frame, DropReason::Malformed),
    }
}

#[cold]
fn handle_unforwardable(
    frame: Mbuf,
    target: Target,
    is_icmp: bool,
    is_expired: bool,
    origin: Origin,
    output: &mut Output,
) {
    let (reason, exception) = match target {
        Target::Local | Target::Reserved if is_icmp && origin != Origin::Local => {
            return output.punt_frame(frame, origin, Exception::Icmp);
        }
        Target::Reserved => return output.drop_frame(frame, DropReason::NotForwardable),
        Target::Local => (DropReason::Unsupported, Exception::NoListener),
        Target::Peer(_) | Target::Lan { .. } if is_expired => (DropReason::TtlExpired, Exception::TtlExpired),
        // This includes a packet that is routed back to the peer that sent it.
        _ => (DropReason::NoRoute, Exception::NoRoute),
    };
    output.reject_packet(frame, origin, reason, exception);
}

#[cold]
fn fragment_or_reject(
    mut frame: Mbuf,
    port: PortId,
    next_hop: IpAddr,
    origin: Origin,
    snapshot: &Snapshot,
    output: &mut Output,
) {
    let mtu = snapshot.get_port(port).mtu;
    let Some(mut packet) = IpPacket::parse(&mut frame[ethernet::HEADER_LEN..]).filter(IpPacket::may_fragment)
    else {
        return output.reject_packet(frame, origin, DropReason::TooBig, Exception::TooBig(mtu as u16));
    };
    packet.decrement_ttl();
    for fragment in fragment_packet(&packet, mtu) {
        if let Some(mut frame) = output.allocate_frame(ethernet::HEADER_LEN + fragment.packet_len()) {
            fragment.write(&mut frame[ethernet::HEADER_LEN..]);
            output.send_to_neighbor(frame, port, next_hop, origin, snapshot);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    /// Returns "tunnel", "lan", or the name of the drop counter that the packet increments.
    fn get_verdict(origin: Origin, source: &str, destination: &str, ttl: u8) -> &'static str {
        let rings = create_rings(1);
        let (mut output, mut verdicts) = (create_output(&rings), Vec::new());
        let frames = vec![create_mbuf(&build_udp_frame(source, destination, ttl, &[]))].into_iter();
        Router::default()
            .route_burst(frames, origin, &create_snapshot(), &mut output, |_, _| verdicts.push("tunnel"));
        for mut frame in take_transmitted(&mut output, LAN) {
            assert_eq!(frame[..12], [REMOTE_MAC, LOCAL_MAC].concat());
            assert_eq!(IpPacket::parse(&mut frame[ethernet::HEADER_LEN..]).unwrap().ttl(), ttl - 1);
            verdicts.push("lan");
        }
        verdicts.extend(list_drops(&mut output));
        assert_eq!(verdicts.len(), 1, "{verdicts:?}");
        verdicts[0]
    }

    #[test]
    fn a_reserved_source_is_not_forwarded() {
        let send_from = |source, destination| get_verdict(Origin::Port(LAN), source, destination, 9);
        assert_eq!([send_from("10.0.0.9", "10.0.1.9"), send_from("fd00::9", "2020::9")], ["lan"; 2]);
        assert_eq!(
            [send_from("169.254.0.9", "10.0.1.9"), send_from("fe80::9", "2020::9")],
            ["not_forwardable"; 2]
        );
    }

    #[test]
    fn a_peer_may_send_only_from_its_prefixes_and_not_to_itself() {
        let origin = Origin::Peer(get_peer());
        assert_eq!(get_verdict(origin, PEER_HOST, "10.0.1.9", 9), "lan");
        assert_eq!(get_verdict(origin, "10.0.0.9", "10.0.1.9", 9), "source_not_allowed");
        assert_eq!(get_verdict(origin, PEER_HOST, PEER_HOST, 9), "no_route");
    }

    #[test]
    fn a_packet_for_a_peer_needs_a_ttl_of_2() {
        let verdicts = [2, 1].map(|ttl| get_verdict(Origin::Port(LAN), "10.0.0.9", PEER_HOST, ttl));
        assert_eq!(verdicts, ["tunnel", "ttl_expired"]);
    }
}
