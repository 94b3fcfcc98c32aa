//! The transmit and control side of a packet socket.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{io, mem, ptr};

use arrayvec::ArrayVec;

use super::filter;
use super::vnet::{TxOffloads, VNET_HEADER_LEN};
use crate::stats::PortStats;

/// The configuration of a socket.
#[derive(Debug, Clone, Copy)]
pub struct SocketConfig {
    /// The maximum length of a frame, except for GSO frames.
    pub max_frame_len: usize,
    /// Slots in the receive ring.
    pub slot_count: usize,
    /// Whether to receive frames for any Ethernet address.
    pub promiscuous: bool,
    /// If set, the socket receives only this UDP port, and replies to ARP and neighbor discovery.
    pub only_udp_port: Option<u16>,
}

/// The sending and control side of a socket.
#[derive(Debug)]
pub struct PacketSocket {
    fd: OwnedFd,
    config: SocketConfig,
    received: TrafficCounters,
    sent: TrafficCounters,
    missed_count: AtomicU64,
    rejected_count: AtomicU64,
}

#[derive(Debug, Default)]
#[repr(align(64))]
struct TrafficCounters {
    frames: AtomicU64,
    bytes: AtomicU64,
}

impl TrafficCounters {
    fn add(&self, frames: usize, bytes: usize) {
        self.frames.fetch_add(frames as u64, Relaxed);
        self.bytes.fetch_add(bytes as u64, Relaxed);
    }
}

fn check_syscall(result: i32) -> io::Result<i32> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

impl PacketSocket {
    /// The maximum number of frames in one [`PacketSocket::send_frames`].
    pub const MAX_FRAMES: usize = 64;
    /// The maximum total number of their parts.
    pub const MAX_PARTS: usize = 320;

    /// Creates a socket, which receives nothing until it is bound.
    pub(super) fn open(config: SocketConfig) -> io::Result<Self> {
        /// The buffer for queued GSO frames, which do not fit the ring's slots.
        const RECEIVE_BUFFER_SIZE: i32 = 16 << 20;
        /// The kernel doubles this, to eight GSO frames. More would move the queue from the sessions to the qdisc.
        const SEND_BUFFER_SIZE: i32 = 256 << 10;
        let kind = libc::SOCK_RAW | libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC;
        // SAFETY: a descriptor that has just been made has no other owner.
        let fd = unsafe { OwnedFd::from_raw_fd(check_syscall(libc::socket(libc::AF_PACKET, kind, 0))?) };
        let (received, sent, missed_count, rejected_count) = Default::default();
        let socket = Self { fd, config, received, sent, missed_count, rejected_count };
        for option in [libc::PACKET_VNET_HDR, libc::PACKET_COPY_THRESH, libc::PACKET_IGNORE_OUTGOING] {
            socket.set_option(libc::SOL_PACKET, option, &1)?;
        }
        // Only root in the initial user namespace may exceed the system's limit.
        for (forced_option, option, size) in [
            (libc::SO_RCVBUFFORCE, libc::SO_RCVBUF, RECEIVE_BUFFER_SIZE),
            (libc::SO_SNDBUFFORCE, libc::SO_SNDBUF, SEND_BUFFER_SIZE),
        ] {
            socket
                .set_option(libc::SOL_SOCKET, forced_option, &size)
                .or_else(|_| socket.set_option(libc::SOL_SOCKET, option, &size))?;
        }
        if let Some(port) = config.only_udp_port {
            let mut code = filter::build_udp_filter(port);
            let program = libc::sock_fprog { len: code.len() as u16, filter: code.as_mut_ptr() };
            socket.set_option(libc::SOL_SOCKET, libc::SO_ATTACH_FILTER, &program)?;
        }
        Ok(socket)
    }

    pub(super) fn raw_fd(&self) -> i32 {
        self.fd.as_raw_fd()
    }

    /// Counts received frames as they were on the wire, that is after segmentation.
    #[inline]
    pub fn record_received(&self, frame_count: usize, byte_count: usize) {
        self.received.add(frame_count, byte_count);
    }

    /// Counts sent frames as they are on the wire.
    #[inline]
    pub fn record_sent(&self, frame_count: usize, byte_count: usize) {
        self.sent.add(frame_count, byte_count);
    }

    /// Counts frames that the kernel has rejected.
    pub fn record_rejected(&self, frame_count: usize) {
        self.rejected_count.fetch_add(frame_count as u64, Relaxed);
    }

    pub(super) fn record_missed(&self) {
        self.missed_count.fetch_add(1, Relaxed);
    }

    pub(super) fn set_option<T>(&self, level: i32, option: i32, value: &T) -> io::Result<()> {
        let (value, len) = (ptr::from_ref(value).cast(), size_of::<T>() as u32);
        // SAFETY: the kernel reads at most `len` bytes of `value`, and checks any pointer in them.
        check_syscall(unsafe { libc::setsockopt(self.fd.as_raw_fd(), level, option, value, len) }).map(drop)
    }

    /// The index of the interface that it is bound to. The kernel unbinds it when that is deleted or
    /// leaves the namespace, so an interface that returns with the same index does not match.
    pub fn get_bound_interface(&self) -> io::Result<Option<u32>> {
        // SAFETY: all zeros are a valid address.
        let mut address: libc::sockaddr_ll = unsafe { mem::zeroed() };
        let mut len = size_of_val(&address) as u32;
        // SAFETY: the kernel writes at most `len` bytes.
        check_syscall(unsafe {
            libc::getsockname(self.fd.as_raw_fd(), (&raw mut address).cast(), &mut len)
        })?;
        Ok(u32::try_from(address.sll_ifindex).ok().filter(|&index| index > 0))
    }

    /// Binds it to the interface with this index.
    pub fn bind(&self, interface: u32) -> io::Result<()> {
        // SAFETY: all zeros are a valid address, and the kernel reads only the length that it is given.
        check_syscall(unsafe {
            let address = libc::sockaddr_ll {
                sll_family: libc::AF_PACKET as u16,
                sll_protocol: (libc::ETH_P_ALL as u16).to_be(),
                sll_ifindex: interface.cast_signed(),
                ..mem::zeroed()
            };
            libc::bind(self.fd.as_raw_fd(), (&raw const address).cast(), size_of_val(&address) as u32)
        })?;
        // The kernel undoes this when the socket closes, however the process ends.
        let mode = if self.config.promiscuous { libc::PACKET_MR_PROMISC } else { libc::PACKET_MR_ALLMULTI };
        let membership = libc::packet_mreq {
            mr_ifindex: interface.cast_signed(),
            mr_type: mode as u16,
            mr_alen: 0,
            mr_address: [0; 8],
        };
        if self.config.only_udp_port.is_none() {
            self.set_option(libc::SOL_PACKET, libc::PACKET_ADD_MEMBERSHIP, &membership)?;
        }
        Ok(())
    }

    /// Sends `frames`, each the concatenation of its parts, in one system call. Returns the number of frames that the
    /// kernel has accepted, or its error for the first.
    ///
    /// # Panics
    /// If there are more than [`Self::MAX_FRAMES`] frames or [`Self::MAX_PARTS`] parts.
    pub fn send_frames<'a>(
        &self,
        frames: impl Iterator<Item = (TxOffloads, impl Iterator<Item = &'a [u8]>)>,
    ) -> io::Result<usize> {
        let to_iovec =
            |bytes: &[u8]| libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
        let mut headers = ArrayVec::<([u8; VNET_HEADER_LEN], usize), { Self::MAX_FRAMES }>::new();
        let mut iovecs = ArrayVec::<_, { Self::MAX_FRAMES + Self::MAX_PARTS }>::new();
        for (offloads, parts) in frames {
            let start = iovecs.len();
            // The first iovec is for the header, which has no final address yet.
            iovecs.push(to_iovec(&[]));
            iovecs.extend(parts.map(to_iovec));
            headers.push((offloads.encode(), iovecs.len() - start));
        }
        let mut remaining = &mut iovecs[..];
        let build_message = |(header, iovec_count): &([u8; VNET_HEADER_LEN], usize)| {
            let iovecs = remaining.split_off_mut(..*iovec_count).expect("the counts add up");
            iovecs[0] = to_iovec(header);
            // SAFETY: all zeros are an empty message.
            let mut message: libc::mmsghdr = unsafe { mem::zeroed() };
            (message.msg_hdr.msg_iov, message.msg_hdr.msg_iovlen) = (iovecs.as_mut_ptr(), *iovec_count);
            message
        };
        let mut messages: ArrayVec<_, { Self::MAX_FRAMES }> = headers.iter().map(build_message).collect();
        // SAFETY: each message points at its iovecs, and those at live bytes, which the kernel only reads.
        let result =
            unsafe { libc::sendmmsg(self.raw_fd(), messages.as_mut_ptr(), messages.len() as u32, 0) };
        check_syscall(result).map(|count| count as usize)
    }

    /// Its counters.
    pub fn stats(&self) -> PortStats {
        let mut kernel = libc::tpacket_stats { tp_packets: 0, tp_drops: 0 };
        let (fd, mut len) = (self.fd.as_raw_fd(), size_of_val(&kernel) as u32);
        // SAFETY: the kernel writes at most `len` bytes. It then starts its count again.
        unsafe {
            libc::getsockopt(
                fd,
                libc::SOL_PACKET,
                libc::PACKET_STATISTICS,
                (&raw mut kernel).cast(),
                &mut len,
            )
        };
        self.missed_count.fetch_add(kernel.tp_drops.into(), Relaxed);
        PortStats {
            rx_packets: self.received.frames.load(Relaxed),
            rx_bytes: self.received.bytes.load(Relaxed),
            tx_packets: self.sent.frames.load(Relaxed),
            tx_bytes: self.sent.bytes.load(Relaxed),
            rx_missed: self.missed_count.load(Relaxed),
            rx_errors: 0,
            tx_errors: self.rejected_count.load(Relaxed),
        }
    }
}
