//! Finds the largest datagram that a path carries, with padded probes and no ICMP (RFC 8899).
//!
//! The same probes find out whether a zero UDP checksum passes: the first probe of each size has none.
//! Datagrams up to the base size always have one, so black hole detection also covers a middlebox
//! that starts to drop zero checksums.

use crate::{Duration, Instant};

/// Fits the 576 bytes that every IPv4 path must carry.
const BASE_DATAGRAM_LEN: usize = 512;
/// The number of lost probes after which a size counts as too large (RFC 8899). As many losses in a row, of datagrams
/// above the base size, start probes of the current size.
const MAX_PROBES: u8 = 3;
/// The search stops when it has less than this to gain.
const RESOLUTION: usize = 4;
/// How often to look whether a path below its port's limit has grown.
const RAISE_INTERVAL: Duration = Duration::from_secs(30);

/// A binary search between a size that works and one that may.
#[derive(Debug)]
pub(super) struct MtuSearch {
    /// The largest size known to work.
    size: usize,
    /// The largest size not known to fail.
    upper_bound: usize,
    /// The most that the port can send.
    port_limit: usize,
    /// The size to try next; the likeliest answer goes first.
    candidate: usize,
    is_probe_in_flight: bool,
    failure_count: u8,
    /// Whether the latest probe was sent without a UDP checksum.
    probe_omits_checksum: bool,
    /// Whether the probe that established `size` was.
    zero_checksum_passes: bool,
    large_loss_count: u8,
    search_at: Instant,
}

impl MtuSearch {
    pub fn new(port_limit: usize) -> Self {
        let port_limit = port_limit.clamp(BASE_DATAGRAM_LEN, crate::wire::MAX_DATAGRAM_LEN);
        Self {
            size: BASE_DATAGRAM_LEN,
            upper_bound: port_limit,
            port_limit,
            candidate: port_limit,
            is_probe_in_flight: false,
            failure_count: 0,
            probe_omits_checksum: false,
            zero_checksum_passes: false,
            large_loss_count: 0,
            search_at: Instant::ZERO,
        }
    }

    /// The largest datagram to send.
    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }

    pub fn port_limit(&self) -> usize {
        self.port_limit
    }

    /// When the next probe should go.
    pub fn next_probe_at(&self) -> Instant {
        match self.is_probe_in_flight {
            false if self.is_confirming() => Instant::ZERO,
            false if self.size < self.port_limit || !self.zero_checksum_passes => self.search_at,
            _ => Instant::NEVER,
        }
    }

    /// Whether losses suggest that the path has shrunk. Only lost probes reduce the size.
    fn is_confirming(&self) -> bool {
        self.large_loss_count >= MAX_PROBES
    }

    /// Whether a search has finished, and its result is not in doubt.
    pub fn has_searched(&self) -> bool {
        self.search_at > Instant::ZERO && !self.is_confirming()
    }

    /// The size of the probe that the caller now sends.
    pub fn start_probe(&mut self) -> usize {
        (self.is_probe_in_flight, self.probe_omits_checksum) = (true, self.failure_count == 0);
        self.probe_size()
    }

    fn probe_size(&self) -> usize {
        if self.is_confirming() { self.size } else { self.candidate }
    }

    /// Whether a datagram of `len` bytes may go without a UDP checksum.
    #[inline]
    pub fn may_omit_checksum(&self, len: usize, is_probe: bool) -> bool {
        if is_probe {
            self.probe_omits_checksum
        } else {
            self.zero_checksum_passes && len > BASE_DATAGRAM_LEN
        }
    }

    pub fn on_probe_outcome(&mut self, now: Instant, size: usize, is_acked: bool) {
        self.is_probe_in_flight = false;
        if size != self.probe_size() {
            return;
        }
        self.failure_count += 1;
        if is_acked {
            (self.size, self.zero_checksum_passes) = (size, self.probe_omits_checksum);
        } else if self.failure_count < MAX_PROBES {
            return;
        } else if self.is_confirming() {
            *self = Self { upper_bound: size - 1, ..Self::new(self.port_limit) };
        } else {
            self.upper_bound = size - 1;
        }
        (self.failure_count, self.large_loss_count) = (0, 0);
        self.candidate = (self.size + self.upper_bound).div_ceil(2);
        if self.upper_bound < self.size + RESOLUTION {
            (self.upper_bound, self.candidate, self.search_at) =
                (self.port_limit, self.port_limit, now + RAISE_INTERVAL);
        }
    }

    /// Handles the acknowledgement or loss of an ordinary datagram.
    #[inline]
    pub fn on_datagram_outcome(&mut self, size: usize, is_acked: bool) {
        if size <= BASE_DATAGRAM_LEN || size > self.size {
            return;
        }
        let was_confirming = self.is_confirming();
        if !is_acked {
            self.large_loss_count = self.large_loss_count.saturating_add(1);
        } else if size + RESOLUTION > self.size {
            self.large_loss_count = 0;
        }
        if self.is_confirming() != was_confirming {
            self.failure_count = 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn finish_search(search: &mut MtuSearch, limit: usize) {
        while search.next_probe_at() == Instant::ZERO {
            let size = search.start_probe();
            search.on_probe_outcome(Instant::ZERO, size, size <= limit);
        }
    }

    #[test]
    fn checksums_are_omitted_only_while_a_zero_checksum_passes() {
        let mut search = MtuSearch::new(1472);
        assert!(!search.may_omit_checksum(BASE_DATAGRAM_LEN, false));
        finish_search(&mut search, 1472);
        assert_eq!([1472, BASE_DATAGRAM_LEN].map(|len| search.may_omit_checksum(len, false)), [true, false]);
        (0..MAX_PROBES).for_each(|_| search.on_datagram_outcome(1472, false));
        while search.next_probe_at() == Instant::ZERO {
            let size = search.start_probe();
            search.on_probe_outcome(Instant::ZERO, size, !search.may_omit_checksum(size, true));
        }
        assert_eq!((search.size(), search.may_omit_checksum(1472, false)), (1472, false));
    }

    #[test]
    fn run_of_losses_leaves_the_size_unchanged() {
        let mut search = MtuSearch::new(1472);
        finish_search(&mut search, 1472);
        (0..300).for_each(|_| search.on_datagram_outcome(1472, false));
        for is_acked in [false, false, true] {
            assert_eq!(
                (search.size(), search.next_probe_at(), search.start_probe()),
                (1472, Instant::ZERO, 1472)
            );
            search.on_probe_outcome(Instant::ZERO, 1472, is_acked);
        }
        assert!(search.size() == 1472 && search.has_searched());
    }

    #[test]
    fn search_finds_any_limit_after_a_black_hole() {
        for limit in BASE_DATAGRAM_LEN..=1472 {
            let mut search = MtuSearch::new(1472);
            finish_search(&mut search, 1472);
            assert_eq!(search.size(), 1472);
            (0..MAX_PROBES).for_each(|_| search.on_datagram_outcome(1472, false));
            finish_search(&mut search, limit);
            assert!(search.size() <= limit && search.size() + RESOLUTION > limit, "{limit}: {search:?}");
        }
    }
}
