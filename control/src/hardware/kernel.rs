//! A kernel interface, accessed through a packet socket.

use std::net::{Ipv4Addr, Ipv6Addr, UdpSocket};
use std::sync::Arc;

use anyhow::{Context, anyhow};
use braid_dataplane::packet::ethernet::Mac;
use braid_dataplane::port::{KernelRx, KernelTx, Rx, Tx};
use dpdk_ffi::{PacketRing, PacketSocket, Pool, PortStats, SocketConfig};
use nix::ifaddrs::getifaddrs;
use nix::net::if_::{InterfaceFlags, if_nametoindex};

use super::mtu::MIN_MTU;
use crate::machine::interfaces;

/// The control handle of a kernel interface.
#[derive(Debug)]
pub struct Interface {
    name: String,
    socket: Arc<PacketSocket>,
    bind_count: u64,
    has_udp_checksum_offload: bool,
}

impl Interface {
    pub(super) fn open(
        name: &str,
        config: SocketConfig,
        has_udp_checksum_offload: bool,
        pool: Pool,
    ) -> anyhow::Result<(Self, (Rx, Tx))> {
        let (socket, ring) = PacketRing::open(config)
            .map_err(|error| anyhow!("cannot open {name}: {error}; run as root, or with CAP_NET_RAW"))?;
        let queues =
            (Rx::Kernel(Box::new(KernelRx::new(ring, pool))), Tx::Kernel(KernelTx::new(socket.clone())));
        let mut interface = Self { name: name.into(), socket, bind_count: 0, has_udp_checksum_offload };
        if if_nametoindex(name).is_ok() {
            interface.bind_socket().with_context(|| format!("cannot bind a packet socket to {name}"))?;
        }
        Ok((interface, queues))
    }

    /// Creates another transmit queue. All of them share the socket.
    pub(super) fn create_tx_queue(&self) -> Tx {
        Tx::Kernel(KernelTx::new(self.socket.clone()))
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn has_udp_checksum_offload(&self) -> bool {
        self.has_udp_checksum_offload
    }

    pub(super) fn bind_count(&self) -> u64 {
        self.bind_count
    }

    /// Binds the socket to an interface that has appeared or been re-created, and returns why the
    /// port is down if it is. It binds only one that is up, whose MAC address the caller then reads.
    pub(super) fn poll_down_reason(&mut self) -> Option<String> {
        get_down_reason(&self.name, self.bind_count > 0)
            .or_else(|| self.bind_socket().err().map(|error| format!("it does not start: {error}")))
    }

    fn bind_socket(&mut self) -> std::io::Result<()> {
        let index = if_nametoindex(&*self.name)?;
        if self.socket.get_bound_interface()? != Some(index) {
            self.socket.bind(index)?;
            self.bind_count += 1;
        }
        Ok(())
    }

    pub(super) fn stats(&self) -> PortStats {
        self.socket.stats()
    }
}

/// The MAC address of the interface `name`, or `None` if it is absent.
pub(super) fn get_mac(name: &str) -> anyhow::Result<Option<Mac>> {
    let entries: Vec<_> = getifaddrs()?.filter(|entry| entry.interface_name == name).collect();
    if entries.is_empty() {
        return Ok(None);
    }
    let link = entries.iter().find_map(|entry| entry.address?.as_link_addr().copied());
    let mac = link.filter(|link| link.halen() == size_of::<Mac>()).and_then(|link| link.addr());
    mac.map(Some)
        .with_context(|| format!("{name} is not an Ethernet interface; put a modem into its Ethernet mode"))
}

/// Why the interface `name` cannot be used, if it cannot. `was_used` selects the message for an absent one.
pub(super) fn get_down_reason(name: &str, was_used: bool) -> Option<String> {
    match interfaces::list_addresses(name).next().map(|entry| entry.flags) {
        None if was_used => Some("its interface has gone".into()),
        None => Some(format!("there is no interface {name}; connect it, or correct `device`")),
        Some(flags) if !flags.contains(InterfaceFlags::IFF_UP) => {
            Some(format!("its interface is off; run `ip link set {name} up`"))
        }
        Some(flags) if !flags.contains(InterfaceFlags::IFF_RUNNING) => Some("no carrier".into()),
        Some(_) => match (get_mac(name), dpdk_ffi::get_interface_mtu(name)) {
            (Err(error), _) => Some(error.to_string()),
            (_, Ok(mtu @ ..MIN_MTU)) => {
                Some(format!("{name} has an MTU of {mtu}; run `ip link set {name} mtu {MIN_MTU}`"))
            }
            _ => None,
        },
    }
}

/// Binds the host's UDP `port`, or an ephemeral one. The kernel then assigns it to no other socket, and sends
/// no ICMP error for its datagrams. The socket is never read.
pub fn reserve_udp_port(port: Option<u16>) -> anyhow::Result<UdpSocket> {
    let port = port.unwrap_or(0);
    UdpSocket::bind((Ipv6Addr::UNSPECIFIED, port))
        .or_else(|_| UdpSocket::bind((Ipv4Addr::UNSPECIFIED, port)))
        .map_err(|error| anyhow!("cannot bind the host's UDP port {port}: {error}; choose another `listen`"))
}
