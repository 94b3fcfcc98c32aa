//! The link model in real time, between pairs of interfaces.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread;

use anyhow::Context;
use braid_transport::{Duration, Instant};
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, sockopt};

use super::host::Host;
use crate::link::{LinkConditions, Pipe};

const MIN_POLL_TIMEOUT: Duration = Duration::from_micros(100);
const MAX_POLL_TIMEOUT: Duration = Duration::from_millis(50);

/// Emulated links. Their thread ends when this is dropped.
#[derive(Debug)]
pub struct Emulator(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    /// Pipe `2n` is the forward direction of link `n`, and pipe `2n + 1` its reverse direction.
    pipes: Mutex<Vec<Pipe<Vec<u8>>>>,
    started_at: std::time::Instant,
}

impl Shared {
    fn lock(&self) -> (Instant, MutexGuard<'_, Vec<Pipe<Vec<u8>>>>) {
        let pipes = self.pipes.lock().unwrap_or_else(PoisonError::into_inner);
        (Instant::ZERO + self.started_at.elapsed().into(), pipes)
    }
}

/// Opens a non-blocking `AF_PACKET` socket on the interface `name`.
pub fn open_raw_socket(name: &str) -> anyhow::Result<OwnedFd> {
    let mut interfaces = nix::ifaddrs::getifaddrs()?.filter(|interface| interface.interface_name == name);
    let address = interfaces.find_map(|interface| interface.address?.as_link_addr().copied());
    let socket = socket::socket(
        AddressFamily::Packet,
        SockType::Raw,
        SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC,
        SockProtocol::EthAll,
    )?;
    socket::bind(socket.as_raw_fd(), &address.with_context(|| format!("there is no interface {name}"))?)?;
    // Only root in the initial user namespace may exceed `net.core.rmem_max`.
    let size = 8 << 20;
    socket::setsockopt(&socket, sockopt::RcvBufForce, &size)
        .or_else(|_| socket::setsockopt(&socket, sockopt::RcvBuf, &size))?;
    Ok(socket)
}

impl Emulator {
    /// Joins `near<n>` and `far<n>` of `host` with link `n`.
    pub fn start(host: &Host, links: &[LinkConditions]) -> anyhow::Result<Self> {
        let names = (0..links.len()).flat_map(|link| [format!("near{link}"), format!("far{link}")]);
        let sockets: Vec<OwnedFd> = host.enter(|| names.map(|name| open_raw_socket(&name)).collect())?;
        let pipes =
            links.iter().flat_map(|&link| [link; 2]).zip(0..).map(|(link, seed)| Pipe::new(link, seed));
        let shared =
            Arc::new(Shared { pipes: Mutex::new(pipes.collect()), started_at: std::time::Instant::now() });
        let weak = Arc::downgrade(&shared);
        thread::spawn(move || forward_frames(&weak, &sockets));
        Ok(Self(shared))
    }

    /// Applies `change` to both directions of `link`.
    pub fn update_link(&self, link: usize, change: impl Fn(&mut LinkConditions)) {
        let (now, mut pipes) = self.0.lock();
        pipes[2 * link..][..2].iter_mut().for_each(|pipe| pipe.update_conditions(now, &change));
    }

    /// Sets the loss rate of `link` to 100 % if `cut`, and otherwise to 0. Its carrier stays up.
    pub fn set_link_down(&self, link: usize, cut: bool) {
        self.update_link(link, |conditions| conditions.loss = u8::from(cut).into());
    }

    /// The bytes that `link` has delivered in the forward direction.
    pub fn get_forwarded_bytes(&self, link: usize) -> u64 {
        self.0.lock().1[2 * link].delivered_bytes
    }
}

fn forward_frames(shared: &Weak<Shared>, sockets: &[OwnedFd]) {
    let mut poll_fds: Vec<_> =
        sockets.iter().map(|socket| PollFd::new(socket.as_fd(), PollFlags::POLLIN)).collect();
    let mut buffer = vec![0; 1 << 14];
    while let Some(shared) = shared.upgrade() {
        let (now, mut pipes) = shared.lock();
        for (index, pipe) in pipes.iter_mut().enumerate() {
            while poll_fds[index].any() == Some(true)
                && let Ok(len) = socket::recv(sockets[index].as_raw_fd(), &mut buffer, MsgFlags::empty())
            {
                pipe.push(now, buffer[..len].to_vec());
            }
            while let Some(frame) = pipe.pop(now) {
                // A frame that the interface refuses is lost, as on a wire.
                let _ = socket::send(sockets[index ^ 1].as_raw_fd(), &frame, MsgFlags::empty());
            }
        }
        let timeout = pipes
            .iter()
            .map(|pipe| pipe.next_arrival() - now)
            .min()
            .unwrap_or(MAX_POLL_TIMEOUT)
            .clamp(MIN_POLL_TIMEOUT, MAX_POLL_TIMEOUT);
        drop(pipes);
        let _ = ppoll(&mut poll_fds, Some(std::time::Duration::from(timeout).into()), None);
    }
}
