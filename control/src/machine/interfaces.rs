//! The kernel's network interfaces.

use std::net::IpAddr;

use nix::ifaddrs::{InterfaceAddress, getifaddrs};
use nix::sys::socket::SockaddrStorage;

/// The `getifaddrs` entries of the interface `name`, including its MAC address. An absent interface has none.
pub fn list_addresses(name: &str) -> impl Iterator<Item = InterfaceAddress> {
    getifaddrs().into_iter().flatten().filter(move |entry| entry.interface_name == name)
}

pub fn to_ip_address(address: SockaddrStorage) -> Option<IpAddr> {
    address.as_sockaddr_in().map(|v4| v4.ip().into()).or(address.as_sockaddr_in6().map(|v6| v6.ip().into()))
}
