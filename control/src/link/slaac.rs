//! State from router advertisements: routers (RFC 4861), addresses (RFC 4862) and name servers (RFC 8106).

use std::net::Ipv6Addr;
use std::time::{Duration, Instant};

use ipnet::Ipv6Net;

use super::ndp::RouterAdvertisement;

const OPTION_PREFIX: u8 = 3;
const OPTION_RDNSS: u8 = 25;
const FLAG_ON_LINK: u8 = 0x80;
const FLAG_AUTONOMOUS: u8 = 0x40;
const SOLICITATION_INTERVAL: Duration = Duration::from_secs(4);
/// An advertisement may be forged, so it cannot reduce a valid lifetime below this (RFC 4862, section 5.5.3).
const MIN_REDUCED_LIFETIME: Duration = Duration::from_secs(2 * 3600);
/// The capacity of each list. A flood of advertisements cannot evict entries.
const MAX_ENTRIES: usize = 8;

/// Items with their expiry times, in insertion order.
#[derive(Debug)]
struct ExpiringList<T>(Vec<(T, Instant)>);

impl<T: Copy + PartialEq> ExpiringList<T> {
    fn new() -> Self {
        Self(Vec::new())
    }

    fn get_expiry_time(&self, item: T) -> Option<Instant> {
        self.0.iter().find(|entry| entry.0 == item).map(|entry| entry.1)
    }

    /// Updates `item`, or appends it unless the list is full.
    fn insert(&mut self, item: T, expiry_time: Instant) {
        match self.0.iter().position(|entry| entry.0 == item) {
            Some(index) => self.0[index].1 = expiry_time,
            None if self.0.len() < MAX_ENTRIES => self.0.push((item, expiry_time)),
            None => {}
        }
    }

    fn remove_expired(&mut self, now: Instant) {
        self.0.retain(|entry| entry.1 > now);
    }

    fn iter(&self) -> impl DoubleEndedIterator<Item = T> {
        self.0.iter().map(|entry| entry.0)
    }
}

#[derive(Debug)]
pub(super) struct Slaac {
    routers: ExpiringList<Ipv6Addr>,
    valid_addresses: ExpiringList<Ipv6Net>,
    preferred_addresses: ExpiringList<Ipv6Net>,
    name_servers: ExpiringList<Ipv6Addr>,
    next_solicitation_time: Instant,
    /// Whether a router has become unreachable since the last solicitation.
    has_unreachable_router: bool,
}

impl Slaac {
    pub fn new(now: Instant) -> Self {
        Self {
            routers: ExpiringList::new(),
            valid_addresses: ExpiringList::new(),
            preferred_addresses: ExpiringList::new(),
            name_servers: ExpiringList::new(),
            next_solicitation_time: now,
            has_unreachable_router: false,
        }
    }

    /// The valid addresses: preferred before deprecated, global before unique local, and new before old.
    pub fn rank_addresses(&self) -> Vec<Ipv6Net> {
        let mut addresses = Vec::from_iter(self.valid_addresses.iter().rev());
        addresses.sort_by_key(|&address| {
            (self.preferred_addresses.get_expiry_time(address).is_none(), address.addr().is_unique_local())
        });
        addresses
    }

    pub fn router(&self) -> Option<Ipv6Addr> {
        self.routers.iter().next()
    }

    pub fn name_servers(&self) -> impl Iterator<Item = Ipv6Addr> {
        self.name_servers.iter()
    }

    /// Moves `router` to the end of the router list, and schedules a router solicitation.
    pub fn handle_unreachable_router(&mut self, router: Ipv6Addr) {
        self.routers.0.sort_by_key(|entry| entry.0 == router);
        self.has_unreachable_router = true;
    }

    /// Removes expired entries, and returns whether a router solicitation is due.
    pub fn poll_timers(&mut self, now: Instant) -> bool {
        self.routers.remove_expired(now);
        self.valid_addresses.remove_expired(now);
        self.preferred_addresses.remove_expired(now);
        self.name_servers.remove_expired(now);
        let is_due = now >= self.next_solicitation_time
            && (self.has_unreachable_router
                || self.router().is_none()
                || self.preferred_addresses.0.is_empty());
        if is_due {
            (self.next_solicitation_time, self.has_unreachable_router) = (now + SOLICITATION_INTERVAL, false);
        }
        is_due
    }

    /// Applies `message`. New addresses take the interface identifier of `link_local`.
    pub fn handle_advertisement(
        &mut self,
        now: Instant,
        message: &RouterAdvertisement,
        link_local: Ipv6Addr,
    ) {
        let to_expiry_time = |seconds: [u8; 4]| now + Duration::from_secs(u32::from_be_bytes(seconds).into());
        self.routers.insert(message.router, now + message.router_lifetime);
        for option in message.options.iter() {
            match *option {
                [
                    OPTION_PREFIX,
                    4,
                    64,
                    flags,
                    v0,
                    v1,
                    v2,
                    v3,
                    p0,
                    p1,
                    p2,
                    p3,
                    _,
                    _,
                    _,
                    _,
                    ref prefix @ ..,
                ] if flags & FLAG_AUTONOMOUS != 0 => {
                    let mut octets = link_local.octets();
                    octets[..8].copy_from_slice(&prefix[..8]);
                    let prefix_len = if flags & FLAG_ON_LINK == 0 { 128 } else { 64 };
                    let address = Ipv6Net::new_assert(octets.into(), prefix_len);
                    self.update_address(
                        now,
                        address,
                        to_expiry_time([v0, v1, v2, v3]),
                        to_expiry_time([p0, p1, p2, p3]),
                    );
                }
                [OPTION_RDNSS, _, _, _, l0, l1, l2, l3, ref servers @ ..] => {
                    for &server in servers.as_chunks::<16>().0 {
                        self.name_servers.insert(server.into(), to_expiry_time([l0, l1, l2, l3]));
                    }
                }
                _ => {}
            }
        }
    }

    fn update_address(
        &mut self,
        now: Instant,
        address: Ipv6Net,
        valid_until: Instant,
        preferred_until: Instant,
    ) {
        if preferred_until <= valid_until
            && !address.addr().is_unicast_link_local()
            && !address.addr().is_multicast()
        {
            let min_valid_until = self
                .valid_addresses
                .get_expiry_time(address)
                .map_or(now, |time| time.min(now + MIN_REDUCED_LIFETIME));
            self.valid_addresses.insert(address, valid_until.max(min_valid_until));
            self.preferred_addresses.insert(address, preferred_until);
        }
    }
}
