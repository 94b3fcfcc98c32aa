//! The receive ring of a packet socket (`TPACKET_V2`). A frame that exceeds the slot size still occupies a slot,
//! which preserves the order, and its full contents are in the socket's queue.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::{io, ptr, slice};

use super::socket::{PacketSocket, SocketConfig};
use super::vnet::{Offloads, VNET_HEADER_LEN};

/// An upper bound of the kernel's metadata in front of a frame in its slot.
const SLOT_HEADER_LEN: usize = 128;
/// A multiple of every page size and slot size.
const BLOCK_SIZE: usize = 64 << 10;
/// The kernel's limit on the length of a GSO frame.
const MAX_GSO_FRAME_LEN: usize = 512 << 10;

/// A frame in the kernel's representation.
#[derive(Debug)]
pub struct KernelFrame<'a> {
    /// The frame.
    pub bytes: &'a [u8],
    /// Its pending offloads.
    pub offloads: Offloads,
}

/// The receiving side of a socket.
#[derive(Debug)]
pub struct PacketRing {
    socket: Arc<PacketSocket>,
    memory: *mut u8,
    len: usize,
    slot_size: usize,
    /// The offset of the oldest frame's slot.
    front_offset: usize,
    gso_buffer: Box<[u8]>,
    /// Whether `gso_buffer` contains that frame.
    is_fetched: bool,
}

// SAFETY: the mapping has one owner.
unsafe impl Send for PacketRing {}

impl PacketRing {
    /// Creates a socket and maps its ring. It receives nothing until the socket is bound.
    pub fn open(config: SocketConfig) -> io::Result<(Arc<PacketSocket>, Self)> {
        let socket = Arc::new(PacketSocket::open(config)?);
        let slot_size = (config.max_frame_len + SLOT_HEADER_LEN).next_power_of_two();
        let len = (config.slot_count * slot_size).next_multiple_of(BLOCK_SIZE);
        let [tp_block_size, tp_block_nr, tp_frame_size, tp_frame_nr] =
            [BLOCK_SIZE, len / BLOCK_SIZE, slot_size, len / slot_size].map(|number| number as u32);
        socket.set_option(
            libc::SOL_PACKET,
            libc::PACKET_VERSION,
            &(libc::tpacket_versions::TPACKET_V2 as i32),
        )?;
        let request = libc::tpacket_req { tp_block_size, tp_block_nr, tp_frame_size, tp_frame_nr };
        socket.set_option(libc::SOL_PACKET, libc::PACKET_RX_RING, &request)?;
        let (access, fd) = (libc::PROT_READ | libc::PROT_WRITE, socket.raw_fd());
        // SAFETY: this makes a new mapping.
        match unsafe { libc::mmap(ptr::null_mut(), len, access, libc::MAP_SHARED, fd, 0) } {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            memory => {
                let gso_buffer = vec![0; VNET_HEADER_LEN + MAX_GSO_FRAME_LEN].into();
                Ok((
                    socket.clone(),
                    Self {
                        socket,
                        memory: memory.cast(),
                        len,
                        slot_size,
                        front_offset: 0,
                        gso_buffer,
                        is_fetched: false,
                    },
                ))
            }
        }
    }

    /// The socket that the ring belongs to.
    pub fn socket(&self) -> &PacketSocket {
        &self.socket
    }

    fn status(&self) -> &AtomicU32 {
        // SAFETY: each slot is aligned, and starts with its status word.
        unsafe { AtomicU32::from_ptr(self.memory.add(self.front_offset).cast()) }
    }

    /// The front slot's header, if user space owns the slot.
    fn header(&self) -> Option<libc::tpacket2_hdr> {
        let is_owned = self.status().load(Ordering::Acquire) & libc::TP_STATUS_USER != 0;
        // SAFETY: the kernel does not access a slot until it is released.
        is_owned.then(|| unsafe { self.memory.add(self.front_offset).cast::<libc::tpacket2_hdr>().read() })
    }

    /// The oldest frame. It stays in the ring until [`PacketRing::pop`].
    #[inline]
    pub fn front(&mut self) -> Option<KernelFrame<'_>> {
        let mut header = self.header()?;
        while header.tp_snaplen < header.tp_len && !self.fetch_gso_frame(&header) {
            self.socket.record_missed();
            self.release_slot();
            header = self.header()?;
        }
        // SAFETY: the slot is ours until `pop`, which needs this borrow to have ended.
        let slot_bytes = unsafe { slice::from_raw_parts(self.memory.add(self.front_offset), self.slot_size) };
        let source = if self.is_fetched {
            &self.gso_buffer
        } else {
            &slot_bytes[usize::from(header.tp_mac) - VNET_HEADER_LEN..]
        };
        let (vnet, bytes) = source[..VNET_HEADER_LEN + header.tp_len as usize].split_at(VNET_HEADER_LEN);
        let tag = u32::from(header.tp_vlan_tpid) << 16 | u32::from(header.tp_vlan_tci);
        let tag = (header.tp_status & libc::TP_STATUS_VLAN_VALID != 0).then_some(tag.to_be_bytes());
        Some(KernelFrame { bytes, offloads: Offloads::parse(vnet, tag) })
    }

    /// Reads the front frame from the socket's queue. Returns `false` if the queue was full and dropped it.
    fn fetch_gso_frame(&mut self, header: &libc::tpacket2_hdr) -> bool {
        let mut read = || {
            // SAFETY: the kernel writes at most that many bytes.
            let len = unsafe {
                libc::recv(
                    self.socket.raw_fd(),
                    self.gso_buffer.as_mut_ptr().cast(),
                    self.gso_buffer.len(),
                    0,
                )
            };
            usize::try_from(len).ok()
        };
        // After the interface has been down, one call reports that instead.
        self.is_fetched = self.is_fetched
            || header.tp_status & libc::TP_STATUS_COPY != 0
                && read().or_else(read) == Some(VNET_HEADER_LEN + header.tp_len as usize);
        self.is_fetched
    }

    /// Removes the oldest frame.
    #[inline]
    pub fn pop(&mut self) {
        if self.header().is_some() {
            self.release_slot();
        }
    }

    fn release_slot(&mut self) {
        self.status().store(libc::TP_STATUS_KERNEL, Ordering::Release);
        (self.front_offset, self.is_fetched) = ((self.front_offset + self.slot_size) % self.len, false);
    }
}

impl Drop for PacketRing {
    fn drop(&mut self) {
        // SAFETY: nothing borrows the mapping any more.
        unsafe { libc::munmap(self.memory.cast(), self.len) };
    }
}
