//! mmTP: publishes files, and fetches a file from all of its publishers.
//!
//! Workers only forward its frames. The `publisher` thread serves requests from disk, and the `subscriber`
//! thread requests chunks. Each of the `clients` has a thread too, which hashes a file, or verifies and writes
//! a `download`. The control thread relays their messages to the rendezvous.

mod clients;
mod download;
#[cfg(feature = "fuzzing")]
pub(crate) mod fuzzing;
mod pieces;
mod publication;
mod publisher;
mod shared;
pub mod socket;
mod subscriber;
mod wire;

use std::sync::Arc;
use std::thread;

use braid_dataplane::NodeRings;
use crossbeam::channel::unbounded;
use dpdk_ffi::{Eal, Pool};

pub(crate) use self::shared::Transfers;
use self::wire::FrameSender;
pub use crate::manager::{ContentId, Hash};
use crate::socket::SocketFileGuard;
use braid_config::Config;

/// Binds the transfer socket and starts the threads, which run until the process exits. Call it on the
/// control thread.
pub(crate) fn start_threads(
    config: &Config,
    eal: Eal,
    pool: Pool,
    rings: Arc<NodeRings>,
) -> anyhow::Result<(Arc<Transfers>, SocketFileGuard)> {
    let (listener, socket_guard) =
        socket::bind_listener(&config.startup.sockets.transfer, config.startup.transfer_group.as_deref())?;
    let transfers = Arc::new(Transfers::new());
    let (command_sender, command_receiver) = unbounded();

    let (shared, publisher_rings) = (transfers.clone(), rings.clone());
    thread::Builder::new().name("braid-serve".into()).spawn(move || {
        let _lcore = eal.register_thread();
        publisher::run(&shared, &publisher_rings, FrameSender::new(&shared, &publisher_rings, pool));
    })?;
    let shared = transfers.clone();
    thread::Builder::new().name("braid-pull".into()).spawn(move || {
        let _lcore = eal.register_thread();
        subscriber::run(&shared, &rings, &command_receiver, FrameSender::new(&shared, &rings, pool));
    })?;
    let shared = transfers.clone();
    thread::Builder::new()
        .name("braid-clients".into())
        .spawn(move || clients::accept_clients(&shared, &command_sender, &listener))?;
    Ok((transfers, socket_guard))
}
