//! One link's neighbor cache. Its size and solicitation rate are bounded for any input.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use braid_dataplane::Neighbors;
use braid_dataplane::packet::ethernet::Mac;
use braid_transport::TokenBucket;

const MAX_RESOLVED_ENTRIES: usize = 16_384;
/// About one second of a fast address scan.
const MAX_INCOMPLETE_ENTRIES: usize = 16_384;
/// A link sends one unanswered solicitation in this interval, because each is a broadcast.
const SOLICITATION_INTERVAL: Duration = Duration::from_millis(10);
/// The burst allowance of first requests. A repeated request has twice as much, so that a host with real
/// traffic is resolved while a scan exhausts the rest.
const SOLICITATION_BURST: Duration = Duration::from_millis(500);
/// The time after which a neighbor is solicited again (RFC 4861).
const REACHABLE_TIME: Duration = Duration::from_secs(30);
/// RFC 4861 uses 1 s, which would be most of the time allowed for a restart.
const RETRANSMIT_INTERVAL: Duration = Duration::from_millis(500);
/// Unanswered solicitations after which a neighbor is unreachable.
const MAX_ATTEMPTS: u8 = 6;

/// An ARP request or neighbor solicitation that is due.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Solicitation {
    pub target: IpAddr,
    /// The cached address to probe, or `None` to broadcast.
    pub unicast_mac: Option<Mac>,
    /// Counts from 1 since the last answer.
    pub attempt: u8,
}

#[derive(Debug)]
struct ProbeTimer {
    deadline: Instant,
    attempt_count: u8,
}

impl ProbeTimer {
    /// Returns whether a solicitation is due, and counts it if so.
    fn poll_attempt(&mut self, now: Instant) -> bool {
        let is_due = now >= self.deadline;
        if is_due {
            *self = Self {
                deadline: now + RETRANSMIT_INTERVAL,
                attempt_count: self.attempt_count.saturating_add(1),
            };
        }
        is_due
    }
}

#[derive(Debug, Default)]
pub(super) struct NeighborCache {
    static_entries: HashMap<IpAddr, Mac>,
    resolved: HashMap<IpAddr, (Mac, ProbeTimer)>,
    incomplete: HashMap<IpAddr, ProbeTimer>,
    rate_limiter: Option<TokenBucket<Instant>>,
    is_changed: bool,
}

impl NeighborCache {
    pub fn set_static_entries(&mut self, entries: &[(IpAddr, Mac)]) {
        self.static_entries = entries.iter().copied().collect();
        self.is_changed = true;
    }

    pub fn get(&self, address: IpAddr) -> Option<Mac> {
        self.static_entries.get(&address).or(self.resolved.get(&address).map(|(mac, _)| mac)).copied()
    }

    /// Whether `address` is static, or is resolved and still answers solicitations.
    pub fn is_reachable(&self, address: IpAddr) -> bool {
        self.static_entries.contains_key(&address)
            || self.resolved.get(&address).is_some_and(|(_, timer)| timer.attempt_count <= MAX_ATTEMPTS)
    }

    /// Solicits a resolved neighbor within `RETRANSMIT_INTERVAL`, because frames to it may have been lost.
    pub fn schedule_probe(&mut self, now: Instant, address: IpAddr) {
        if let Some((_, timer)) = self.resolved.get_mut(&address) {
            timer.deadline = timer.deadline.min(now + RETRANSMIT_INTERVAL);
        }
    }

    /// Removes the resolved entries, because the port may be on another link. `routers` are kept, so that a
    /// link which returns works at once, and are solicited again.
    pub fn flush(&mut self, now: Instant, routers: &[IpAddr]) {
        self.resolved.retain(|address, (_, timer)| {
            *timer = ProbeTimer { deadline: now, attempt_count: 1 };
            routers.contains(address)
        });
        self.is_changed = true;
    }

    /// Starts or continues resolving `address`. Returns whether to send a solicitation now.
    pub fn request_resolution(&mut self, now: Instant, address: IpAddr, is_router: bool) -> bool {
        if self.incomplete.len() >= MAX_INCOMPLETE_ENTRIES {
            self.incomplete.retain(|_, timer| timer.attempt_count > 0);
        }
        let burst = SOLICITATION_BURST * (1 + u32::from(self.incomplete.contains_key(&address)));
        let timer = self.incomplete.entry(address).or_insert(ProbeTimer { deadline: now, attempt_count: 0 });
        let rate_limiter = self.rate_limiter.get_or_insert(TokenBucket::new(now));
        now >= timer.deadline
            && (is_router || rate_limiter.try_acquire(now, SOLICITATION_INTERVAL, burst))
            && timer.poll_attempt(now)
    }

    /// Records the `mac` that a neighbor claims. An unsolicited new entry is created only if `may_create`,
    /// and never evicts another.
    pub fn update_entry(&mut self, now: Instant, address: IpAddr, mac: Mac, may_create: bool) {
        let is_multicast = mac[0] & 1 == 1;
        if is_multicast {
            return;
        }
        let is_full = self.resolved.len() >= MAX_RESOLVED_ENTRIES;
        if self.incomplete.remove(&address).is_some_and(|timer| timer.attempt_count > 0) {
            // An answered solicitation returns its token, so a LAN of many real hosts resolves at full speed.
            self.rate_limiter.iter_mut().for_each(|limiter| limiter.release(SOLICITATION_INTERVAL));
            // Evict the newest entry, which is more likely than an old one to come from a flood.
            if is_full
                && let Some((&newest, _)) = self.resolved.iter().max_by_key(|(_, (_, timer))| timer.deadline)
            {
                self.resolved.remove(&newest);
            }
        } else if !self.resolved.contains_key(&address) && (is_full || !may_create) {
            return;
        }
        let timer = ProbeTimer { deadline: now + REACHABLE_TIME, attempt_count: 0 };
        let previous = self.resolved.insert(address, (mac, timer));
        self.is_changed |= previous.is_none_or(|(previous_mac, _)| previous_mac != mac);
    }

    /// Returns the solicitations that are due, and removes unreachable neighbors. `routers` are kept, so that
    /// a link which returns works at once.
    pub fn poll_solicitations(&mut self, now: Instant, routers: &[IpAddr]) -> Vec<Solicitation> {
        let mut solicitations = Vec::new();
        let rate_limiter = self.rate_limiter.get_or_insert(TokenBucket::new(now));
        self.incomplete.retain(|&target, timer| {
            let is_active = timer.attempt_count < MAX_ATTEMPTS
                && now < timer.deadline + RETRANSMIT_INTERVAL * MAX_ATTEMPTS.into();
            if is_active
                && now >= timer.deadline
                && (routers.contains(&target)
                    || rate_limiter.try_acquire(now, SOLICITATION_INTERVAL, SOLICITATION_BURST))
                && timer.poll_attempt(now)
            {
                solicitations.push(Solicitation { target, unicast_mac: None, attempt: timer.attempt_count });
            }
            is_active || now < timer.deadline
        });
        self.resolved.retain(|&target, (mac, timer)| {
            let is_due = timer.poll_attempt(now);
            let is_kept = timer.attempt_count <= MAX_ATTEMPTS || routers.contains(&target);
            if is_due && is_kept {
                // Retransmissions are broadcast, in case the address has moved to another host.
                let unicast_mac = (timer.attempt_count <= 1).then_some(*mac);
                solicitations.push(Solicitation { target, unicast_mac, attempt: timer.attempt_count });
            }
            self.is_changed |= !is_kept;
            is_kept
        });
        solicitations
    }

    /// Returns all entries, if any has changed since the last call.
    pub fn take_snapshot_if_changed(&mut self) -> Option<Neighbors> {
        let resolved = self.resolved.iter().map(|(&address, &(mac, _))| (address, mac));
        std::mem::take(&mut self.is_changed).then(|| resolved.chain(self.static_entries.clone()).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAC: Mac = [2, 0, 0, 0, 0, 1];

    #[test]
    fn flood_stays_within_capacity_and_does_not_block_gateway_resolution() {
        let (now, mut cache) = (Instant::now(), NeighborCache::default());
        for index in 0..20_000u32 {
            cache.update_entry(now, index.to_be_bytes().into(), MAC, true);
            cache.request_resolution(now, (index | 1 << 31).to_be_bytes().into(), false);
        }
        assert!(
            cache.resolved.len() == MAX_RESOLVED_ENTRIES && cache.incomplete.len() <= MAX_INCOMPLETE_ENTRIES
        );
        let gateway = IpAddr::from([192, 0, 2, 1]);
        assert!(cache.request_resolution(now, gateway, true));
        cache.update_entry(now, gateway, MAC, false);
        assert_eq!((cache.get(gateway), cache.resolved.len()), (Some(MAC), MAX_RESOLVED_ENTRIES));
    }

    #[test]
    fn scan_is_rate_limited_and_repeated_request_is_solicited() {
        let (mut now, mut cache, mut solicitation_count) = (Instant::now(), NeighborCache::default(), 0);
        for index in 0..100_000u32 {
            now += Duration::from_micros(100);
            solicitation_count +=
                usize::from(cache.request_resolution(now, index.to_be_bytes().into(), false));
            solicitation_count += if index % 200 == 0 { cache.poll_solicitations(now, &[]).len() } else { 0 };
        }
        assert!((1000..=1051).contains(&solicitation_count), "{solicitation_count} in 10 s");
        let host = IpAddr::from([192, 0, 2, 1]);
        assert!(cache.request_resolution(now, host, false) || cache.request_resolution(now, host, false));
    }

    #[test]
    fn answered_solicitations_are_not_rate_limited() {
        let (now, mut cache) = (Instant::now(), NeighborCache::default());
        for host in (0..1000u32).map(|index| IpAddr::from(index.to_be_bytes())) {
            assert!(cache.request_resolution(now, host, false));
            cache.update_entry(now, host, MAC, false);
        }
    }

    #[test]
    fn unreachable_neighbor_is_removed() {
        let (mut now, mut cache, host) =
            (Instant::now(), NeighborCache::default(), IpAddr::from([192, 0, 2, 1]));
        cache.update_entry(now, host, MAC, true);
        now += REACHABLE_TIME;
        assert_eq!(
            cache.poll_solicitations(now, &[]),
            [Solicitation { target: host, unicast_mac: Some(MAC), attempt: 1 }]
        );
        for _ in 0..MAX_ATTEMPTS {
            assert_eq!(cache.get(host), Some(MAC));
            now += RETRANSMIT_INTERVAL;
            cache.poll_solicitations(now, &[]);
        }
        assert_eq!(cache.take_snapshot_if_changed(), Some(Neighbors::default()));
    }
}
