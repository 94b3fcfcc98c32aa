//! The addresses and default routes that the host has on an interface.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

use crate::link::IpConfig;
use crate::machine::interfaces::{self, to_ip_address};

/// The router of the default route with the lowest metric, among those that `parse_row` finds in `table`.
fn find_default_router(table: &str, parse_row: impl Fn(&[&str]) -> Option<(u32, IpAddr)>) -> Option<IpAddr> {
    let text = fs::read_to_string(format!("/proc/self/net/{table}")).ok()?;
    let routes = text.lines().filter_map(|row| parse_row(&Vec::from_iter(row.split_whitespace())));
    Some(routes.filter(|(_, router)| !router.is_unspecified()).min()?.1)
}

pub(super) fn read_ip_config(interface: &str) -> IpConfig {
    let entries = interfaces::list_addresses(interface);
    let addresses = entries.filter_map(|entry| {
        IpNet::with_netmask(to_ip_address(entry.address?)?, to_ip_address(entry.netmask?)?).ok()
    });
    let is_link_local =
        |net: &IpNet| matches!(net.addr(), IpAddr::V6(address) if address.is_unicast_link_local());
    let v4 = find_default_router("route", |row| match *row {
        [name, "00000000", router, _, _, _, metric, "00000000", ..] if name == interface => Some((
            metric.parse().ok()?,
            Ipv4Addr::from(u32::from_str_radix(router, 16).ok()?.to_ne_bytes()).into(),
        )),
        _ => None,
    });
    let v6 = find_default_router("ipv6_route", |row| match *row {
        [_, "00", _, _, router, metric, .., name] if name == interface => Some((
            u32::from_str_radix(metric, 16).ok()?,
            Ipv6Addr::from(u128::from_str_radix(router, 16).ok()?).into(),
        )),
        _ => None,
    });
    let addresses = addresses.filter(|net| !is_link_local(net)).collect();
    IpConfig { addresses, gateways: v4.into_iter().chain(v6).collect(), name_servers: Vec::new() }
}
