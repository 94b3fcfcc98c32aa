//! Validates `[lan.*]`, `[wan.*]` and `[fabric.*]`.

use std::net::IpAddr;
use std::path::Path;

use braid_dataplane::Role;
use braid_syntax::{ConfigDiagnostic, Name, require};
use ipnet::IpNet;

use super::hardware::validate_hardware;
use super::prefixes::PrefixOwners;
use super::{lipsin, uplink};
use crate::dpdk::Dpdk;
use crate::port::{DeviceConfig, Port};
use crate::schema::{self, ConfigFile, SpannedText};

/// `RTE_MAX_ETHPORTS`, as distributions build DPDK.
const MAX_PORTS: usize = 32;
const MIN_IPV6_MTU: u32 = 1280;

pub(crate) fn validate_ports(
    file: &ConfigFile,
    dpdk: &Dpdk,
    base_directory: &Path,
    prefixes: &mut PrefixOwners,
) -> Result<Vec<Port>, ConfigDiagnostic> {
    let mut ports: Vec<Port> = Vec::new();
    for (role, tables) in [(Role::Wan, &file.wan), (Role::Fabric, &file.fabric), (Role::Lan, &file.lan)] {
        for (name, table) in tables {
            require(ports.len() < MAX_PORTS, name, format!("more than {MAX_PORTS} ports"), "use fewer")?;
            let port =
                validate_port(name, role, table, validate_hardware(table, dpdk, base_directory)?, prefixes)?;
            for other_port in
                ports.iter().filter(|other| other.hardware.device.name() == port.hardware.device.name())
            {
                uplink::validate_shared_device(&port, other_port, table)?;
            }
            ports.push(port);
        }
    }
    require(
        !ports.is_empty(),
        &file.node,
        "this node has no port",
        "add a [lan.NAME], [wan.NAME] or [fabric.NAME] table",
    )?;
    Ok(ports)
}

fn validate_port(
    spanned_name: &SpannedText<Name>,
    role: Role,
    table: &schema::Port,
    hardware: DeviceConfig,
    prefixes: &mut PrefixOwners,
) -> Result<Port, ConfigDiagnostic> {
    let name = spanned_name.get_ref().0.clone();
    let owner = format!("{role}.{name}");
    let (uplink, attachment) = uplink::validate_uplink(role, table)?;
    let spanned_addresses = table.addresses.iter().flat_map(|list| list.get_ref());
    let addresses: Vec<IpNet> = spanned_addresses.clone().map(|address| address.get_ref().0).collect();
    let link_ids = table.link_ids.as_ref().map(lipsin::validate_ids).transpose()?.unwrap_or_default();
    if role == Role::Fabric {
        require(addresses.is_empty(), spanned_name, "a fabric port carries no IP", "remove its `addresses`")?;
        require(
            !link_ids.is_empty(),
            spanned_name,
            "a fabric port needs `link_ids`",
            "take them from `braid topo links`",
        )?;
    } else {
        require(
            !addresses.is_empty() || uplink.dhcp || uplink.slaac || attachment.shared,
            spanned_name,
            "a port needs an address",
            "add `addresses = [\"192.168.1.1/24\"]`, or to a WAN `dhcp = true`",
        )?;
        let has_no_fabric_keys =
            link_ids.is_empty() && table.virtual_link_ids.is_none() && table.detour.is_none();
        require(
            has_no_fabric_keys,
            spanned_name,
            "only a fabric port has link IDs or a detour",
            "make it a [fabric.NAME]",
        )?;
    }
    for address in spanned_addresses {
        validate_address(address)?;
        if role == Role::Lan {
            prefixes.add_subnet(address, &owner)?;
        }
    }
    if let Some(mtu) = table.mtu.as_ref().filter(|_| addresses.iter().any(|address| address.addr().is_ipv6()))
    {
        require(mtu.get_ref().0 >= MIN_IPV6_MTU, mtu, "IPv6 needs a larger MTU", "use 1280 or more")?;
    }
    let routes = validate_routes(role, table, &addresses, &owner, prefixes)?;
    let gateways = validate_gateways(role, table, &addresses)?;
    if let Some(listen) = &table.listen {
        require(
            role == Role::Wan,
            listen,
            "paths are accepted only on WAN ports",
            "move `listen` to a [wan.NAME]",
        )?;
    }
    let neighbors = table
        .neighbors
        .iter()
        .map(|(address, mac)| Ok((validate_neighbor_address(address, &addresses)?, mac.0.0)));
    let (neighbors, listen) = (neighbors.collect::<Result<_, ConfigDiagnostic>>()?, table.listen.as_ref());
    let listen = listen.map(|port| port.get_ref().0 as u16);
    Ok(Port {
        name,
        role,
        hardware,
        addresses,
        routes,
        gateways,
        neighbors,
        listen,
        link_ids,
        attachment,
        uplink,
    })
}

fn validate_routes(
    role: Role,
    table: &schema::Port,
    addresses: &[IpNet],
    owner: &str,
    prefixes: &mut PrefixOwners,
) -> Result<Vec<(IpNet, IpAddr)>, ConfigDiagnostic> {
    let Some(list) = &table.routes else { return Ok(Vec::new()) };
    require(role == Role::Lan, list, "`routes` is for LAN ports", "name a WAN port's router in `gateways`")?;
    let validate_route = |schema::Route { to, via: next_hop }: &schema::Route| {
        let to = prefixes.add_route(to, &format!("{owner} via {}", next_hop.get_ref().0))?;
        let via = validate_neighbor_address(next_hop, addresses)?;
        let message = "`via` and `to` have different address families";
        require(to.addr().is_ipv4() == via.is_ipv4(), next_hop, message, "use its address of that family")?;
        Ok((to, via))
    };
    list.get_ref().iter().map(validate_route).collect()
}

fn validate_gateways(
    role: Role,
    table: &schema::Port,
    addresses: &[IpNet],
) -> Result<Vec<IpAddr>, ConfigDiagnostic> {
    let Some(list) = &table.gateways else { return Ok(Vec::new()) };
    let hint = "use `routes = [{ to = \"0.0.0.0/0\", via = \"...\" }]`";
    require(role == Role::Wan, list, "`gateways` is for WAN ports", hint)?;
    let mut gateways: Vec<IpAddr> = Vec::new();
    for value in list.get_ref() {
        let gateway = validate_neighbor_address(value, addresses)?;
        let is_first_of_family = gateways.iter().all(|other| other.is_ipv4() != gateway.is_ipv4());
        let hint = "keep one, or give the other a port of its own";
        require(is_first_of_family, value, "a second gateway of the same address family", hint)?;
        gateways.push(gateway);
    }
    Ok(gateways)
}

fn validate_address(value: &SpannedText<IpNet>) -> Result<(), ConfigDiagnostic> {
    let net = value.get_ref().0;
    let (address, has_hosts) = (net.addr(), net.max_prefix_len() - net.prefix_len() > 1);
    let is_network_or_broadcast =
        has_hosts && address.is_ipv4() && [net.network(), net.broadcast()].contains(&address);
    let is_host_address = !(is_network_or_broadcast
        || address.is_multicast()
        || address.is_unspecified()
        || address.is_loopback());
    require(
        is_host_address,
        value,
        format!("{address} is not a host's address"),
        "give this port's own, like 192.168.1.1/24",
    )
}

fn validate_neighbor_address(
    value: &SpannedText<IpAddr>,
    addresses: &[IpNet],
) -> Result<IpAddr, ConfigDiagnostic> {
    let address = value.get_ref().0;
    let is_local = addresses.iter().any(|net| net.addr() == address);
    require(!is_local, value, format!("{address} is this port's own address"), "give the neighbour's")?;
    let is_link_local = matches!(address, IpAddr::V6(address) if address.is_unicast_link_local());
    let message = format!("{address} is not on any of this port's subnets");
    let is_on_link = is_link_local || addresses.iter().any(|net| net.contains(&address));
    require(is_on_link, value, message, "correct it, or the prefix lengths in `addresses`").map(|()| address)
}
