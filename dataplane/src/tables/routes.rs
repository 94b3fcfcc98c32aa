//! Longest-prefix match.
//!
//! Prefixes are flattened into disjoint ranges, so a lookup is one search with no backtracking.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;

use super::range_trie::{Address, RangeTrie, Span};
use super::zones::Zones;
use crate::id::{PeerId, PortId};

/// The forwarding action for an address.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Target {
    /// There is no route.
    #[default]
    NoRoute,
    /// It is never forwarded: multicast, link-local, loopback or broadcast.
    Reserved,
    /// It is assigned to this node.
    Local,
    /// Forward on a LAN port.
    Lan {
        /// The port.
        port: PortId,
        /// The router to send through, unless the address is on that link.
        via: Option<IpAddr>,
    },
    /// Forward into the tunnel to a peer, which is also the only peer that may use it as a source.
    Peer(PeerId),
}

/// The index of [`Target::NoRoute`] in [`RouteTable::targets`].
const NO_ROUTE_INDEX: u32 = 0;
/// A smaller trie stays in the cache, so prefetching would only add work.
const MIN_PREFETCHED_SIZE: usize = 64 << 10;

/// Takes each prefix as its first address, last address and target index. Returns the start and target index of each
/// range, the first of which starts at zero.
fn flatten_prefixes<A: Address>(mut prefixes: Vec<(u128, u128, u32)>) -> Vec<(A, u32)> {
    let mut ranges = vec![(A::default(), NO_ROUTE_INDEX)];
    // A `start` past the last address is ignored.
    let mut start_range = |start: Option<u128>, target: u32| {
        let Some(start) = start.and_then(|start| A::try_from(start).ok()) else { return };
        ranges.pop_if(|last| last.0 == start);
        if ranges.last().is_none_or(|last| last.1 != target) {
            ranges.push((start, target));
        }
    };
    // Enclosing prefixes sort first. The sort is stable, so the later of two equal prefixes wins.
    prefixes.sort_by_key(|&(first, last, _)| (first, std::cmp::Reverse(last)));
    let mut enclosing: Vec<(u128, u32)> = Vec::new();
    for prefix in prefixes.into_iter().map(Some).chain([None]) {
        while let Some((last, _)) =
            enclosing.pop_if(|(last, _)| prefix.is_none_or(|(first, ..)| *last < first))
        {
            start_range(last.checked_add(1), enclosing.last().map_or(NO_ROUTE_INDEX, |outer| outer.1));
        }
        if let Some((first, last, target)) = prefix {
            start_range(Some(first), target);
            enclosing.push((last, target));
        }
    }
    ranges
}

/// A routing table for both families.
#[derive(Debug)]
pub struct RouteTable {
    /// The values of both tries are indices into `targets`. A leaf is one cache line for IPv4, and two for IPv6.
    v4: Arc<RangeTrie<u32, 7>>,
    v6: Arc<RangeTrie<u128, 5>>,
    targets: Vec<Target>,
    /// `None` while there is at most one peer, which saves a source lookup for each packet.
    zones: Option<Zones>,
    has_lan_default_route: bool,
}

impl FromIterator<(IpNet, Target)> for RouteTable {
    /// Of two routes for the same prefix, the later one applies.
    fn from_iter<I: IntoIterator<Item = (IpNet, Target)>>(routes: I) -> Self {
        let (mut v4, mut v6) = (Vec::new(), Vec::new());
        let (mut targets, mut indices) = (vec![Target::NoRoute], HashMap::new());
        let mut has_lan_default_route = false;
        for (prefix, target) in routes {
            has_lan_default_route |= prefix.prefix_len() == 0 && matches!(target, Target::Lan { .. });
            let target = *indices.entry(target).or_insert_with(|| {
                targets.push(target);
                targets.len() as u32 - 1
            });
            match prefix {
                IpNet::V4(net) => {
                    v4.push((net.network().to_bits().into(), net.broadcast().to_bits().into(), target))
                }
                IpNet::V6(net) => v6.push((net.network().to_bits(), net.broadcast().to_bits(), target)),
            }
        }
        let (v4, v6) = (RangeTrie::new(&flatten_prefixes(v4)), RangeTrie::new(&flatten_prefixes(v6)));
        Self { v4: Arc::new(v4), v6: Arc::new(v6), targets, zones: None, has_lan_default_route }
    }
}

impl RouteTable {
    /// A copy without zones, in which `map` has replaced each target. It shares the tries.
    pub fn map_targets(&self, map: impl FnMut(Target) -> Target) -> Self {
        let targets = self.targets.iter().copied().map(map).collect();
        Self { v4: self.v4.clone(), v6: self.v6.clone(), targets, zones: None, ..*self }
    }

    /// The zones that restrict traffic between peers, if there are several peers.
    #[inline(always)]
    pub(crate) fn zones(&self) -> Option<&Zones> {
        self.zones.as_ref()
    }

    /// Whether the Internet is behind one of this node's LANs.
    #[inline(always)]
    pub(crate) fn has_lan_default_route(&self) -> bool {
        self.has_lan_default_route
    }

    /// Restricts traffic between the table's peers to `zones`.
    pub fn with_zones(self, zones: Zones) -> Self {
        let peer_count = self.targets.iter().filter(|target| matches!(target, Target::Peer(_))).count();
        Self { zones: (peer_count > 1).then_some(zones), ..self }
    }

    /// Returns the target of the longest prefix that contains `address`.
    pub fn lookup(&self, address: IpAddr) -> Target {
        *RouteCache::default().lookup(self, address)
    }

    /// Whether lookups are likely to miss the CPU's cache without [`RouteCache::prefetch`].
    #[inline]
    pub(crate) fn needs_prefetch(&self) -> bool {
        self.v4.memory_size() + self.v6.memory_size() >= MIN_PREFETCHED_SIZE
    }

    #[inline(never)]
    fn find_span_v4(&self, address: u32) -> Span<u32> {
        self.v4.find_span(address)
    }

    #[inline(never)]
    fn find_span_v6(&self, address: u128) -> Span<u128> {
        self.v6.find_span(address)
    }
}

/// The last lookup result for each family. Most packets have the previous packet's route, and a predicted branch lets
/// the CPU start on the next packet without waiting for a search.
#[derive(Debug, Default)]
pub(crate) struct RouteCache {
    v4: Span<u32>,
    v6: Span<u128>,
}

impl RouteCache {
    /// Prepares for a [`Self::lookup`] of `address`.
    #[inline(always)]
    pub fn prefetch(&self, routes: &RouteTable, address: IpAddr) {
        match address {
            IpAddr::V4(address) if !self.v4.addresses.contains(&address.to_bits()) => {
                routes.v4.prefetch_leaf(address.to_bits());
            }
            IpAddr::V6(address) if !self.v6.addresses.contains(&address.to_bits()) => {
                routes.v6.prefetch_leaf(address.to_bits());
            }
            _ => {}
        }
    }

    #[inline(always)]
    pub fn lookup<'a>(&mut self, routes: &'a RouteTable, address: IpAddr) -> &'a Target {
        let index = match address {
            IpAddr::V4(address) => {
                if !self.v4.addresses.contains(&address.to_bits()) {
                    self.v4 = routes.find_span_v4(address.to_bits());
                }
                self.v4.value
            }
            IpAddr::V6(address) => {
                if !self.v6.addresses.contains(&address.to_bits()) {
                    self.v6 = routes.find_span_v6(address.to_bits());
                }
                self.v6.value
            }
        };
        &routes.targets[index as usize]
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn lookups_agree_with_a_linear_search() {
        let mut rng = rand_pcg::Pcg64Mcg::seed_from_u64(6);
        // Few distinct bytes make prefixes nest, touch and repeat, and reach both ends of the space.
        let address = |rng: &mut rand_pcg::Pcg64Mcg| -> IpAddr {
            let v4 = rng.random();
            let mut byte = |_| [0, 0, 127, 128, 255, 255][rng.random_range(0..6)];
            if v4 { std::array::from_fn::<u8, 4, _>(&mut byte).into() } else { [byte(0); 16].into() }
        };
        for _ in 0..300 {
            let prefixes: Vec<_> = (0..rng.random_range(0..400))
                .map(|peer| {
                    (
                        IpNet::new(address(&mut rng), rng.random_range(0..=32)).unwrap(),
                        Target::Peer(PeerId::new(peer, 0)),
                    )
                })
                .collect();
            let (routes, mut cache): (RouteTable, _) =
                (prefixes.iter().copied().collect(), RouteCache::default());
            for _ in 0..200 {
                let address = address(&mut rng);
                let expected = prefixes
                    .iter()
                    .filter(|(net, _)| net.contains(&address))
                    .max_by_key(|(net, _)| net.prefix_len());
                assert_eq!(
                    *cache.lookup(&routes, address),
                    expected.map_or(Target::NoRoute, |route| route.1)
                );
            }
        }
    }
}
