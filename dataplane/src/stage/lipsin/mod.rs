//! LIPSIN forwarding, with fast reroute.
//!
//! A frame for a link that is down is encapsulated in a second header, whose bypass route leads to the link's far
//! end. That node decapsulates the frame as if it had crossed the link. The inner zFilter is not evaluated in
//! transit, so a bypass cannot create a loop or a duplicate.

pub(crate) mod hello;

use dpdk_ffi::{Burst, MAX_BURST, Mbuf};
use fearless_simd::{Simd, dispatch};

use self::hello::LinkMonitor;
use crate::drops::DropReason;
use crate::id::PortId;
use crate::lipsin::{
    self, BYPASS_OVERHEAD, BypassRoute, Header, HeaderView, PAYLOAD_OFFSET, Payload, PortMask, Switch,
};
use crate::output::Output;
use crate::packet::ethernet;
use crate::tables::snapshot::{PortView, Snapshot};

/// Forwards `frames` from the fabric port `port`, and appends the session frames for this node to `session_frames`.
pub(crate) fn forward_burst(
    port: PortId,
    frames: &mut Burst,
    session_frames: &mut Burst,
    monitor: &mut LinkMonitor,
    snapshot: &Snapshot,
    output: &mut Output,
) {
    if !frames.is_empty() {
        monitor.record_activity(port, output.now());
    }
    // Matching is a pass of its own, so that the CPU overlaps the latencies of several frames.
    let mut masks = [PortMask::default(); MAX_BURST];
    dispatch!(snapshot.switch.simd_level(), simd => match_burst(simd, frames, &snapshot.switch, &mut masks));
    let (input_mask, bypassed) = (PortMask::from_port(port), get_bypassed_ports(snapshot, output));
    // Nearly every frame leaves on exactly one link, which is up.
    let find_only_link = |mask: PortMask| {
        mask.difference(input_mask)
            .single_port()
            .filter(|&port| !bypassed.intersects(PortMask::from_port(port)))
    };
    // On a transit link, that is often the same one for the whole burst.
    if masks[..frames.len()].iter().all(|&mask| mask == masks[0])
        && let Some(output_port) = find_only_link(masks[0])
        && let &PortView { mac, mtu, .. } = snapshot.get_port(output_port)
        && frames.iter().all(|frame| frame.len() <= ethernet::HEADER_LEN + mtu)
    {
        for frame in frames.iter_mut().map(|frame| &mut frame[..PAYLOAD_OFFSET]) {
            lipsin::decrement_hop_limit(frame);
            lipsin::write_mac_addresses(frame, mac);
        }
        return output.transmit_burst(frames, output_port);
    }
    for (mut frame, mask) in frames.drain(..).zip(&masks) {
        if let Some(output_port) = find_only_link(*mask) {
            lipsin::decrement_hop_limit(&mut frame);
            send_on_link(frame, output_port, snapshot, output);
        } else {
            forward_frame(port, frame, session_frames, monitor, snapshot, output);
        }
    }
}

/// Sets the mask of each frame that is valid, has hops left and is not on a bypass route.
#[inline(always)]
fn match_burst<S: Simd>(simd: S, frames: &[Mbuf], switch: &Switch, masks: &mut [PortMask]) {
    for (frame, mask) in frames.iter().zip(masks) {
        if let Ok(header) = HeaderView::parse(frame)
            && let route = header.route()
            && route.hop_limit > 0
            && header.payload() != Payload::BYPASS
            && frame.is_contiguous()
        {
            *mask = switch.match_route_simd(simd, &route).unwrap_or_default();
        }
    }
}

/// The slow path: hellos, bypass traffic, replication, local delivery and errors.
#[inline(never)]
fn forward_frame(
    port: PortId,
    mut frame: Mbuf,
    session_frames: &mut Burst,
    monitor: &mut LinkMonitor,
    snapshot: &Snapshot,
    output: &mut Output,
) {
    let header = match Header::parse(&frame) {
        Ok(_) if !frame.is_contiguous() => return output.drop_frame(frame, DropReason::TooBig),
        Ok(header) => header,
        Err(reason) => return output.drop_frame(frame, reason),
    };
    match header.payload {
        Payload::HELLO => {
            monitor.handle_hello(port, &frame);
            return output.mbufs().free_frame(frame);
        }
        Payload::BYPASS if let Some(bypassed_port) = find_bypassed_port(&frame, snapshot) => {
            frame.advance(BYPASS_OVERHEAD);
            frame[ethernet::HEADER_LEN - 2..ethernet::HEADER_LEN]
                .copy_from_slice(&ethernet::LIPSIN.to_be_bytes());
            return match Header::parse(&frame).map(|header| header.payload) {
                Ok(Payload::HELLO | Payload::BYPASS) => output.drop_frame(frame, DropReason::Malformed),
                _ => forward_frame(bypassed_port, frame, session_frames, monitor, snapshot, output),
            };
        }
        _ => {}
    }
    let mask = match snapshot.switch.match_route(&header.route) {
        Ok(mask) => mask.difference(PortMask::from_port(port)),
        Err(reason) => return output.drop_frame(frame, reason),
    };
    let output_ports = mask.difference(PortMask::LOCAL);
    if !mask.intersects(PortMask::LOCAL) {
        return replicate_frame(frame, &header, output_ports, snapshot, output);
    }
    if !output_ports.is_empty()
        && let Some(copy) = copy_frame(&frame, output)
    {
        replicate_frame(copy, &header, output_ports, snapshot, output);
    }
    let queue = match header.payload {
        Payload::SESSION => return session_frames.push(frame),
        Payload::REQUEST if snapshot.transfers_enabled => &output.rings().request_queue,
        Payload::DATA if snapshot.transfers_enabled => &output.rings().data_queue,
        _ => return output.drop_frame(frame, DropReason::Unsupported),
    };
    if !queue.push_frame(frame) {
        output.drops().add(DropReason::RingFull, 1);
    }
}

/// Sends a LIPSIN frame that this node has generated.
pub(crate) fn originate_frame(frame: Mbuf, snapshot: &Snapshot, output: &mut Output) {
    match Header::parse(&frame).and_then(|header| Ok((header, snapshot.switch.match_route(&header.route)?))) {
        Ok((header, mask)) => {
            replicate_frame(frame, &header, mask.difference(PortMask::LOCAL), snapshot, output)
        }
        Err(reason) => output.drop_frame(frame, reason),
    }
}

/// Returns the local port whose link the encapsulated `frame` has bypassed.
fn find_bypassed_port(frame: &[u8], snapshot: &Snapshot) -> Option<PortId> {
    snapshot.switch.find_port_by_link_id(u64::from_be_bytes(*frame[PAYLOAD_OFFSET..].first_chunk()?))
}

/// Returns the ports whose links are down and have a bypass route.
#[inline]
fn get_bypassed_ports(snapshot: &Snapshot, output: &Output) -> PortMask {
    snapshot.switch.protected_ports().difference(output.rings().live_links())
}

/// Decrements the hop limit, and sends a copy of `frame` on the link or bypass route of each port in `mask`.
#[inline]
fn replicate_frame(
    mut frame: Mbuf,
    header: &Header,
    mask: PortMask,
    snapshot: &Snapshot,
    output: &mut Output,
) {
    let mut ports = mask.ports();
    let Some(first_port) = ports.next() else { return output.drop_frame(frame, DropReason::NoMatch) };
    if header.route.hop_limit == 0 {
        return output.drop_frame(frame, DropReason::HopLimit);
    }
    lipsin::decrement_hop_limit(&mut frame);
    // Bypass routes do not nest.
    let bypassed = if header.payload == Payload::BYPASS {
        PortMask::default()
    } else {
        get_bypassed_ports(snapshot, output)
    };
    let send_frame = |frame, port, output: &mut Output| {
        if bypassed.intersects(PortMask::from_port(port))
            && let Some(bypass) = snapshot.switch.find_bypass(port)
        {
            send_via_bypass(frame, bypass, snapshot, output);
        } else {
            send_on_link(frame, port, snapshot, output);
        }
    };
    for port in ports {
        if let Some(copy) = copy_frame(&frame, output) {
            send_frame(copy, port, output);
        }
    }
    send_frame(frame, first_port, output);
}

#[cold]
fn send_via_bypass(mut frame: Mbuf, bypass: BypassRoute, snapshot: &Snapshot, output: &mut Output) {
    frame.prepend(BYPASS_OVERHEAD);
    Header { route: bypass.route, payload: Payload::BYPASS }.write(&mut frame);
    frame[PAYLOAD_OFFSET..][..size_of::<u64>()].copy_from_slice(&bypass.link_id.to_be_bytes());
    originate_frame(frame, snapshot, output);
}

#[inline(always)]
fn send_on_link(mut frame: Mbuf, port: PortId, snapshot: &Snapshot, output: &mut Output) {
    let view = snapshot.get_port(port);
    if frame.len() > ethernet::HEADER_LEN + view.mtu {
        return output.drop_frame(frame, DropReason::TooBig);
    }
    lipsin::write_mac_addresses(&mut frame, view.mac);
    output.transmit_frame(frame, port);
}

fn copy_frame(frame: &[u8], output: &mut Output) -> Option<Mbuf> {
    let mut copy = output.allocate_frame(frame.len())?;
    copy.copy_from_slice(frame);
    Some(copy)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lipsin::{SourceRoute, Switch, ZFilter};
    use crate::testing::*;

    const LOCAL_BIT: u8 = 9;

    /// Bit `index` is the ID of `FABRIC[index]`.
    fn create_route(bits: &[u8], hop_limit: u8) -> SourceRoute {
        SourceRoute {
            table: 0,
            hop_limit,
            zfilter: bits.iter().copied().fold(ZFilter::default(), ZFilter::with_bit),
        }
    }

    /// Receives a session frame on `FABRIC[0]`. The link of `FABRIC[2]` is down, and bypassed through `FABRIC[1]`.
    /// Returns the payload type and hop limit of the frames sent on each port, and the number delivered locally.
    fn forward_route(route: SourceRoute) -> ([Vec<(Payload, u8)>; 3], usize) {
        let masks = (0..).zip(FABRIC.map(PortMask::from_port)).chain([(LOCAL_BIT, PortMask::LOCAL)]);
        let entries = Vec::from_iter(masks.map(|(bit, mask)| (mask, vec![ZFilter::default().with_bit(bit)])));
        let bypasses = vec![(FABRIC[2], BypassRoute { link_id: 1, route: create_route(&[1], 3) })];
        let (rings, snapshot) =
            (create_rings(1), Snapshot { switch: Switch::new(&entries, bypasses), ..create_snapshot() });
        let (mut output, mut monitor) = (create_output(&rings), LinkMonitor::new(snapshot.ports.len()));
        let (mut frame, mut session_frames) = (create_mbuf(&[0; 60]), Burst::default());
        Header { route, payload: Payload::SESSION }.write(&mut frame);
        forward_burst(
            FABRIC[0],
            &mut frame.into(),
            &mut session_frames,
            &mut monitor,
            &snapshot,
            &mut output,
        );
        let summarize = |frame: &Mbuf| {
            Header::parse(frame).map(|header| (header.payload, header.route.hop_limit)).unwrap()
        };
        (
            FABRIC.map(|port| take_transmitted(&mut output, port).iter().map(summarize).collect()),
            session_frames.len(),
        )
    }

    #[test]
    fn a_frame_is_sent_to_every_match_except_its_input_port() {
        let transmitted = [vec![], vec![(Payload::SESSION, 4)], vec![]];
        assert_eq!(forward_route(create_route(&[0, 1], 5)), (transmitted.clone(), 0));
        assert_eq!(forward_route(create_route(&[0, 1, LOCAL_BIT], 5)), (transmitted, 1));
        assert_eq!(forward_route(create_route(&[1, LOCAL_BIT], 0)), (Default::default(), 1));
    }

    #[test]
    fn a_frame_for_a_link_that_is_down_takes_the_bypass_route() {
        assert_eq!(forward_route(create_route(&[2], 5)), ([vec![], vec![(Payload::BYPASS, 2)], vec![]], 0));
    }
}
