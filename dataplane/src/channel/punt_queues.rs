//! Queues of frames for the control thread: one per class, so that a flood of one class starves no other.

use crossbeam::queue::ArrayQueue;

use super::messages::{Exception, Origin, Punt};
use crate::packet::{ICMPV6, ethernet};

const CLASS_COUNT: usize = 4;
const CLASS_CAPACITY: usize = 512;
/// The capacity of all queues together, in frames.
pub(crate) const CAPACITY: usize = CLASS_COUNT * CLASS_CAPACITY;

enum PuntClass {
    /// ARP and neighbor discovery, which only an on-link host can send.
    Link,
    Handshake,
    Message,
    /// Echo requests, and packets that trigger an ICMP error.
    Other,
}

fn classify_punt(punt: &Punt) -> PuntClass {
    /// The next header and hop limit of an ICMPv6 message that no router has forwarded.
    const ON_LINK_ICMPV6: [u8; 2] = [ICMPV6, 255];
    let ip = punt.frame.get(ethernet::HEADER_LEN..).unwrap_or_default();
    match (punt.exception, punt.origin) {
        (Exception::Arp, _) => PuntClass::Link,
        (Exception::Icmp, Origin::Port(_)) if ip.get(6..8) == Some(&ON_LINK_ICMPV6) && ip[0] >> 4 == 6 => {
            PuntClass::Link
        }
        (Exception::Handshake | Exception::Dhcp, _) => PuntClass::Handshake,
        (Exception::Message, _) => PuntClass::Message,
        _ => PuntClass::Other,
    }
}

#[derive(Debug)]
pub(super) struct PuntQueues([ArrayQueue<Punt>; CLASS_COUNT]);

impl PuntQueues {
    pub fn new() -> Self {
        Self(std::array::from_fn(|_| ArrayQueue::new(CLASS_CAPACITY)))
    }

    /// Returns `false` if the queue of the punt's class is full.
    pub fn push_punt(&self, punt: Punt) -> bool {
        self.0[classify_punt(&punt) as usize].push(punt).is_ok()
    }

    pub fn take_punts(&self, limit_per_class: usize) -> impl Iterator<Item = Punt> {
        self.0.iter().flat_map(move |queue| std::iter::from_fn(|| queue.pop()).take(limit_per_class))
    }

    pub fn handshake_count(&self) -> usize {
        self.0[PuntClass::Handshake as usize].len()
    }
}
