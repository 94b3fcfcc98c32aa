//! Ethernet input on LAN and WAN ports: filters by destination address and dispatches by EtherType.

use dpdk_ffi::{Burst, Mbuf};

use crate::channel::messages::{Exception, Origin};
use crate::drops::DropReason;
use crate::id::PortId;
use crate::output::Output;
use crate::packet::{ICMPV6, ethernet};
use crate::port::remove_tag;
use crate::tables::snapshot::{PortView, Snapshot};

/// Passes the IP frames that are addressed to `port` to `next_stage`, and punts or drops the others.
#[inline(always)]
pub(crate) fn filter_burst(
    port: PortId,
    frames: &mut Burst,
    snapshot: &Snapshot,
    output: &mut Output,
    mut next_stage: impl FnMut(Mbuf, &mut Output),
) {
    let view = snapshot.get_port(port);
    for frame in frames.drain(..) {
        if let Some(frame) = filter_frame(port, frame, view, output) {
            next_stage(frame, output);
        }
    }
}

#[inline(always)]
fn filter_frame(port: PortId, frame: Mbuf, view: &PortView, output: &mut Output) -> Option<Mbuf> {
    let verdict = match ethernet::Header::parse(&frame) {
        _ if !frame.is_contiguous() => Err(DropReason::TooBig),
        None => Err(DropReason::Malformed),
        Some(header) => match header.ether_type {
            ethernet::IPV4 | ethernet::IPV6 if view.is_replay || header.destination == view.mac => {
                return Some(frame);
            }
            _ if !(view.is_replay || header.destination == view.mac || header.is_multicast()) => {
                Err(DropReason::OtherHost)
            }
            ethernet::VLAN => return filter_tagged_frame(port, frame, view, output),
            ethernet::ARP => Ok(Exception::Arp),
            // The only multicast that the node processes is neighbor discovery and DHCP.
            ethernet::IPV6 if frame.get(ethernet::HEADER_LEN + 6) == Some(&ICMPV6) => Ok(Exception::Icmp),
            ethernet::IPV4 if view.is_dhcp_client => return Some(frame),
            ethernet::IPV4 | ethernet::IPV6 => Err(DropReason::NotForwardable),
            _ => Err(DropReason::Unsupported),
        },
    };
    match verdict {
        Ok(exception) => output.punt_frame(frame, Origin::Port(port), exception),
        Err(reason) => output.drop_frame(frame, reason),
    }
    None
}

/// Accepts one tag with VLAN id 0. It carries only a priority, and some providers add it to every frame.
#[cold]
#[inline(never)]
fn filter_tagged_frame(port: PortId, mut frame: Mbuf, view: &PortView, output: &mut Output) -> Option<Mbuf> {
    let is_tagged = |frame: &[u8]| {
        ethernet::Header::parse(frame).is_some_and(|header| header.ether_type == ethernet::VLAN)
    };
    let reason = match remove_tag(&mut frame) {
        Ok(0) if is_tagged(&frame) => DropReason::Unsupported,
        Ok(0) => return filter_frame(port, frame, view, output),
        Ok(_) => DropReason::OtherVlan,
        Err(reason) => reason,
    };
    output.drop_frame(frame, reason);
    None
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    /// Returns "accepted", or the name of the drop counter that `frame` increments.
    fn get_verdict(frame: &[u8]) -> &'static str {
        let rings = create_rings(1);
        let (mut output, mut accepted_count) = (create_output(&rings), 0);
        filter_burst(LAN, &mut create_mbuf(frame).into(), &create_snapshot(), &mut output, |_, _| {
            accepted_count += 1
        });
        let drops = list_drops(&mut output);
        assert_eq!(accepted_count + drops.len(), 1);
        drops.first().copied().unwrap_or("accepted")
    }

    #[test]
    fn only_ip_frames_for_the_port_are_accepted() {
        let frame = build_udp_frame("10.0.0.9", "10.0.1.9", 9, &[]);
        let (other_host, multicast) = ([&[4; 6], &frame[6..]].concat(), [&[1; 6], &frame[6..]].concat());
        let verdicts = [&frame[..], &other_host, &multicast, &frame[..13]].map(get_verdict);
        assert_eq!(verdicts, ["accepted", "other_host", "not_forwardable", "malformed"]);
    }

    #[test]
    fn a_single_priority_tag_is_ignored() {
        let add_tag = |id: u8, frame: &[u8]| [&frame[..12], &[0x81, 0, 5 << 5, id], &frame[12..]].concat();
        let untagged = build_udp_frame("10.0.0.9", "10.0.1.9", 9, &[]);
        let tagged = add_tag(0, &untagged);
        let verdicts =
            [&tagged[..], &add_tag(7, &untagged), &tagged[..17], &add_tag(0, &tagged)].map(get_verdict);
        assert_eq!(verdicts, ["accepted", "other_vlan", "malformed", "unsupported"]);
    }
}
