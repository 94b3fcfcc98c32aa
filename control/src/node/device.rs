//! The device of one port: its carrier state and counters.

use std::cell::RefCell;
use std::net::UdpSocket;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::bail;
use braid_dataplane::packet::ethernet::Mac;
use braid_dataplane::port::Vlan;
use dpdk_ffi::PortStats;

use crate::hardware;

/// The time between carrier checks of a port that is up.
const UP_POLL_INTERVAL: Duration = Duration::from_millis(500);
/// The time between carrier checks of a port that is down.
const DOWN_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The properties of a port whose change makes it another link.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct LinkIdentity {
    generation: u64,
    pub mac: Mac,
    pub mtu: usize,
}

#[derive(PartialEq, Eq)]
enum CarrierState {
    Unchecked,
    Up(LinkIdentity),
    Down { reason: String },
}

/// The control thread's handle to a port's device.
pub(super) struct Device {
    /// Shared by the VLANs of one device.
    hardware: Rc<RefCell<hardware::Port>>,
    vlan: Option<Arc<Vlan>>,
    label: String,
    /// Reserves the node's UDP port, if the device is shared with the host.
    _reserved_socket: Option<UdpSocket>,
    max_mtu: usize,
    state: CarrierState,
    next_poll_time: Instant,
}

impl Device {
    pub fn new(
        config: &braid_config::Port,
        hardware: Rc<RefCell<hardware::Port>>,
        vlan: Option<Arc<Vlan>>,
        mtu: usize,
        reserved_socket: Option<UdpSocket>,
    ) -> Self {
        Self {
            hardware,
            vlan,
            label: config.label(),
            _reserved_socket: reserved_socket,
            max_mtu: hardware::get_max_mtu(&config.hardware, mtu),
            state: CarrierState::Unchecked,
            next_poll_time: Instant::now(),
        }
    }

    /// Why the port is down, if it is. The reason is empty before the first poll.
    pub fn down_reason(&self) -> Option<&str> {
        match &self.state {
            CarrierState::Unchecked => Some(""),
            CarrierState::Up(_) => None,
            CarrierState::Down { reason } => Some(reason),
        }
    }

    /// Whether both are VLANs of one device, or are the same port.
    pub fn shares_hardware_with(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.hardware, &other.hardware)
    }

    /// Sets the multicast addresses of the whole device, so `addresses` must cover all of its VLANs.
    pub fn set_multicast_addresses(&self, addresses: Vec<Mac>) {
        self.hardware.borrow_mut().set_multicast_addresses(addresses);
    }

    pub fn read_stats(&self) -> PortStats {
        let stats = self.hardware.borrow().stats();
        self.vlan.as_ref().map_or(stats, |vlan| vlan.merge_stats(stats))
    }

    /// Fails if an error ended the replay of a capture file before its end.
    pub fn check_capture(&self) -> anyhow::Result<()> {
        self.hardware.borrow().get_capture_error().map_or(Ok(()), |error| bail!("{}: {error}", self.label))
    }

    /// Starts the port if necessary, and returns its identity if it has just come up. It also comes up
    /// when its interface has been re-created, or has another address or MTU, since the last call.
    pub fn poll_carrier(&mut self, now: Instant) -> Option<LinkIdentity> {
        if now < self.next_poll_time {
            return None;
        }
        let result = self.read_identity();
        self.next_poll_time = now + if result.is_ok() { UP_POLL_INTERVAL } else { DOWN_POLL_INTERVAL };
        let state = result.clone().map_or_else(|reason| CarrierState::Down { reason }, CarrierState::Up);
        if state == self.state {
            return None;
        }
        self.state = state;
        match &result {
            Ok(_) => log::info!("{} is up", self.label),
            Err(reason) => log::warn!("{} is down: {reason}", self.label),
        }
        result.ok()
    }

    /// The error is the reason for which the port is down.
    fn read_identity(&self) -> Result<LinkIdentity, String> {
        let mut port = self.hardware.borrow_mut();
        port.poll_down_reason().map_or(Ok(()), Err)?;
        Ok(LinkIdentity {
            generation: port.get_generation(),
            mac: port.mac().map_err(|error| error.to_string())?,
            mtu: port.get_mtu().map_or(self.max_mtu, |mtu| mtu.min(self.max_mtu)),
        })
    }
}
