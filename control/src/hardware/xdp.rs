//! A kernel interface that is driven through `net_af_xdp`, which can be probed only while the interface exists.

use anyhow::anyhow;
use braid_dataplane::port::{DeferredQueues, Rx, Tx};
use dpdk_ffi::{Eal, Pool, PortConfig, ProbedDevice};
use nix::net::if_::if_nametoindex;

use super::kernel;

/// The parameters for opening the device.
#[derive(Debug)]
pub(super) struct XdpRequest {
    pub eal: Eal,
    pub devargs: String,
    pub config: PortConfig,
    pub pool: Pool,
}

#[derive(Debug)]
enum State {
    /// The interface has not been seen yet.
    Waiting(XdpRequest, Vec<DeferredQueues>),
    Open {
        port: dpdk_ffi::Port,
        interface_index: u32,
    },
    Failed(String),
}

/// The control handle of an AF_XDP port.
#[derive(Debug)]
pub struct XdpPort {
    name: String,
    state: State,
}

impl XdpPort {
    pub(super) fn new(name: &str, port: dpdk_ffi::Port) -> anyhow::Result<Self> {
        Ok(Self { name: name.into(), state: State::Open { port, interface_index: if_nametoindex(name)? } })
    }

    /// A port whose device is opened when the interface `name` appears.
    pub(super) fn new_deferred(name: &str, request: XdpRequest) -> (Self, Vec<(Rx, Tx)>) {
        let (deferred, queues) = (0..request.config.queue_count).map(|_| DeferredQueues::new()).unzip();
        (Self { name: name.into(), state: State::Waiting(request, deferred) }, queues)
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn get_device(&self) -> Option<&dpdk_ffi::Port> {
        if let State::Open { port, .. } = &self.state { Some(port) } else { None }
    }

    /// Opens and starts the device if it can, and returns why the port is down if it is.
    pub(super) fn poll_down_reason(&mut self) -> Option<String> {
        let is_waiting = matches!(self.state, State::Waiting(..));
        if let Some(reason) = kernel::get_down_reason(&self.name, !is_waiting) {
            return Some(reason);
        }
        if let State::Waiting(request, deferred) = &mut self.state {
            self.state = open_device(&self.name, request, std::mem::take(deferred)).unwrap_or_else(|error| {
                State::Failed(format!("it does not start: {error}; restart the node"))
            });
        }
        match &mut self.state {
            // The driver keeps the mbufs of a socket that it closes, so each reopening would shrink the pool.
            State::Open { interface_index, .. } if if_nametoindex(&*self.name) != Ok(*interface_index) => {
                Some("its interface was re-created, and af-xdp cannot follow that; restart the node".into())
            }
            State::Open { port, .. } => port.start().err().map(|error| format!("it does not start: {error}")),
            State::Failed(reason) => Some(reason.clone()),
            State::Waiting(..) => unreachable!("the device has just been opened, or has failed"),
        }
    }
}

fn open_device(name: &str, request: &XdpRequest, deferred: Vec<DeferredQueues>) -> anyhow::Result<State> {
    let interface_index = if_nametoindex(name).map_err(|error| anyhow!("cannot find {name}: {error}"))?;
    let (port, queues) =
        ProbedDevice::new(request.eal, &request.devargs)?.open(request.config, request.pool)?;
    deferred.into_iter().zip(queues.pairs).for_each(|(slot, pair)| slot.install_queues(pair));
    Ok(State::Open { port, interface_index })
}
