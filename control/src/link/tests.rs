use std::net::{Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use braid_dataplane::Exception;
use etherparse::{NetSlice, SlicedPacket, TransportSlice};
use smoltcp::wire::DhcpPacket;

use super::dhcp::DhcpClient;
use super::icmp::IcmpMessage;
use super::*;
use braid_config::Config;

const LOCAL_MAC: Mac = [2, 0, 0, 0, 0, 1];
const FIRST_MAC: Mac = [2, 0, 0, 0, 0, 2];
const SECOND_MAC: Mac = [2, 0, 0, 0, 0, 3];
const ONE_SECOND: Duration = Duration::from_secs(1);

fn parse_ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

fn build_wan_link(settings: &str) -> Link {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("node.name = 'a'\nwan.a = {{ {settings} }}")).unwrap();
    Link::new(&Config::load(file.path()).unwrap().ports[0], LOCAL_MAC, 1500)
}

#[test]
fn advertisement_changes_reachable_neighbor_only_with_override_flag_and_mac_option() {
    let mut link = build_wan_link("device = 'eth0', addresses = ['fd00::1/64'], gateways = ['fd00::2']");
    let (mut now, router) = (Instant::now(), parse_ip("fd00::2"));
    let receive_advertisement = |link: &mut Link, now, flags: u8, option: Option<Mac>| {
        let mut body = Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, 2).octets().to_vec();
        body.extend(option.iter().flat_map(|mac| [&[2, 1], &mac[..]].concat()));
        let message =
            IcmpMessage { message_type: 136, code: 0, rest_of_header: [flags, 0, 0, 0], body: &body };
        let mut frame = message.build_frame(router, parse_ip("fd00::1"), 255).unwrap();
        link.handle_icmp(now, SECOND_MAC, &IpPacket::parse(&mut frame[ethernet::HEADER_LEN..]).unwrap())
            .unwrap();
        link.resolve_neighbor(now, router)
    };
    link.resolve_neighbor(now, router);
    assert_eq!(receive_advertisement(&mut link, now, 0x40, Some(FIRST_MAC)), Some(FIRST_MAC));
    assert_eq!(receive_advertisement(&mut link, now, 0x40, Some(SECOND_MAC)), Some(FIRST_MAC));
    assert_eq!(receive_advertisement(&mut link, now, 0x60, None), Some(FIRST_MAC));
    assert_eq!(receive_advertisement(&mut link, now, 0x20, Some(SECOND_MAC)), Some(SECOND_MAC));

    // A router is never evicted, so a proxy must be able to replace an unreachable one.
    while link.is_neighbor_reachable(router) {
        now += ONE_SECOND;
        link.poll_timers(now);
    }
    assert_eq!(receive_advertisement(&mut link, now, 0x40, Some(FIRST_MAC)), Some(FIRST_MAC));
}

#[test]
fn port_reports_solicited_node_groups_on_carrier_and_periodically() {
    let take_reported_groups = |link: &mut Link| -> Vec<String> {
        let parse_report = |frame: Vec<u8>| {
            let packet = SlicedPacket::from_ethernet(&frame).unwrap();
            let (Some(NetSlice::Ipv6(ip)), Some(TransportSlice::Icmpv6(icmp))) =
                (packet.net, packet.transport)
            else {
                return None;
            };
            let header = (icmp.type_u8() == 131).then_some(ip.header())?;
            assert!(header.hop_limit() == 1 && header.source_addr().is_unicast_link_local());
            assert!(icmp.is_checksum_valid(header.source(), header.destination()));
            assert_eq!(ip.extensions().slice(), [58, 0, 5, 2, 0, 0, 1, 0]);
            assert_eq!(icmp.payload(), header.destination());
            Some(header.destination_addr().to_string())
        };
        link.tx_frames.drain(..).filter_map(parse_report).collect()
    };
    for (settings, expected_groups) in [
        ("device = 'eth0', addresses = ['fd00::12:3456/64']", &["ff02::1:ff00:1", "ff02::1:ff12:3456"][..]),
        ("device = 'eth0', addresses = ['10.0.0.1/24']", &[]),
        ("device = 'net_pcap0,tx_pcap=out.pcap', addresses = ['fd00::1/64']", &[]),
    ] {
        let (mut link, now) = (build_wan_link(settings), Instant::now());
        link.handle_carrier_up(now, LOCAL_MAC);
        assert_eq!(take_reported_groups(&mut link), expected_groups);
        link.poll_timers(now + mld::REPORT_INTERVAL);
        link.poll_timers(now + mld::REPORT_INTERVAL + ONE_SECOND);
        assert_eq!(take_reported_groups(&mut link), expected_groups);
    }
}

#[test]
fn no_error_is_sent_for_error_or_redirect_after_extension_headers() {
    let is_error_sent = |message_type: u8, next_header: u8, extension: &[u8]| {
        let message = IcmpMessage { message_type, code: 0, rest_of_header: [0; 4], body: &[] };
        let mut bytes = message
            .build_frame(parse_ip("fd00::2"), parse_ip("fd01::2"), 1)
            .unwrap()
            .split_off(ethernet::HEADER_LEN);
        bytes.splice(40..40, extension.iter().copied());
        (bytes[5], bytes[6]) = (8 + extension.len() as u8, next_header);
        icmp::build_error(&IpPacket::parse(&mut bytes).unwrap(), Exception::TtlExpired, parse_ip("fd00::1"))
            .is_some()
    };
    for (next_header, extension) in
        [(58, &[][..]), (60, &[58, 0, 1, 4, 0, 0, 0, 0]), (44, &[58, 0, 0, 1, 0, 0, 0, 7])]
    {
        assert_eq!(
            [128, 1, 137].map(|message_type| is_error_sent(message_type, next_header, extension)),
            [true, false, false]
        );
    }
}

/// Answers the next message of `client` with a one-hour lease, and returns that message's `secs` field.
fn send_server_reply(
    client: &mut DhcpClient,
    now: Instant,
    message_type: u8,
    address: [u8; 4],
    routers: &[u8],
) -> u16 {
    let mut message = client.poll_transmit(now, LOCAL_MAC).unwrap().payload;
    let secs = DhcpPacket::new_checked(&message).unwrap().secs();
    message[0] = 2;
    message[16..20].copy_from_slice(&address);
    message.truncate(240);
    message.extend([53, 1, message_type, 54, 4, 10, 0, 0, 1, 51, 4, 0, 0, 14, 16, 3, routers.len() as u8]);
    message.extend(routers.iter().chain(&[255]));
    client.handle_message(now, LOCAL_MAC, FIRST_MAC, &message);
    secs
}

const OFFER: u8 = 2;
const ACK: u8 = 5;

#[test]
fn lease_uses_first_valid_router_and_rejects_non_host_address() {
    let acquire_router = |address, routers: &[u8]| {
        let now = Instant::now();
        let mut client = DhcpClient::new(now);
        for message_type in [OFFER, ACK] {
            send_server_reply(&mut client, now, message_type, address, routers);
        }
        client.lease().map(|lease| lease.router)
    };
    let expected = Some(Some(Ipv4Addr::new(10, 0, 0, 1)));
    assert_eq!(acquire_router([10, 0, 0, 9], &[10, 0, 0, 1]), expected);
    assert_eq!(acquire_router([10, 0, 0, 9], &[10, 0, 0, 1, 10, 0, 0, 2]), expected);
    assert_eq!(acquire_router([10, 0, 0, 9], &[127, 0, 0, 1, 10, 0, 0, 1]), expected);
    assert_eq!(acquire_router([127, 0, 0, 1], &[10, 0, 0, 1]), None);
}

#[test]
fn dhcp_secs_field_is_transaction_age() {
    let start = Instant::now();
    let mut client = DhcpClient::new(start);
    client.poll_transmit(start, LOCAL_MAC);
    let mut reply_at = |seconds, message_type| {
        send_server_reply(&mut client, start + ONE_SECOND * seconds, message_type, [10, 0, 0, 9], &[])
    };
    // A request repeats the value of its discovery, and a renewal counts from T1.
    assert_eq!([reply_at(5, OFFER), reply_at(6, ACK), reply_at(6 + 1800 + 2, ACK)], [5, 5, 2]);
}

#[test]
fn lease_is_kept_during_rediscovery_until_it_expires() {
    let (now, address) = (Instant::now(), [10, 0, 0, 9]);
    let mut client = DhcpClient::new(now);
    for message_type in [OFFER, ACK] {
        send_server_reply(&mut client, now, message_type, address, &[]);
    }
    client.restart_discovery(now);
    let transmit = client.poll_transmit(now + ONE_SECOND * 3599, LOCAL_MAC).unwrap();
    assert_eq!(transmit.destination_mac, ethernet::BROADCAST);
    assert_eq!(client.lease().map(|lease| lease.address.addr()), Some(address.into()));
    client.poll_transmit(now + ONE_SECOND * 3600, LOCAL_MAC);
    assert!(client.lease().is_none());
}

#[test]
fn two_links_resolve_each_other_with_one_exchange() {
    for (first_subnet, second_subnet) in [("10.0.0.1/24", "10.0.0.2/24"), ("fd00::1/64", "fd00::2/64")] {
        let [mut first, mut second] = [first_subnet, second_subnet]
            .map(|subnet| build_wan_link(&format!("device = 'eth0', addresses = ['{subnet}']")));
        second.view.mac = SECOND_MAC;
        let (now, [first_address, second_address]) =
            (Instant::now(), [&first, &second].map(|link| link.view.addresses[0].addr()));
        let deliver_frame = |sender: &mut Link, receiver: &mut Link| {
            let [mut frame]: [Vec<u8>; 1] = std::mem::take(&mut sender.tx_frames).try_into().unwrap();
            let result = if first_address.is_ipv4() {
                receiver.handle_arp(now, &frame)
            } else {
                receiver.handle_icmp(
                    now,
                    sender.view.mac,
                    &IpPacket::parse(&mut frame[ethernet::HEADER_LEN..]).unwrap(),
                )
            };
            assert_eq!(result, Some(()));
        };
        assert_eq!(first.resolve_neighbor(now, second_address), None);
        deliver_frame(&mut first, &mut second);
        deliver_frame(&mut second, &mut first);
        assert_eq!(first.resolve_neighbor(now, second_address), Some(SECOND_MAC));
        assert_eq!(second.resolve_neighbor(now, first_address), Some(LOCAL_MAC));
        assert!(first.tx_frames.is_empty() && second.tx_frames.is_empty());
    }
}
