//! A node's link IDs, laid out so that one vector operation tests eight of them.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u64x8};

use super::frame::SourceRoute;
use super::zfilter::ZFilter;
use crate::drops::DropReason;
use crate::id::PortId;

/// The number of IDs per link, which gives a sender as many candidate zFilters.
pub const TABLE_COUNT: usize = 8;
const LANES: usize = 8;

/// The IDs of a link, virtual link or node, indexed by table.
pub type LinkIds = Vec<ZFilter>;

/// A bitmask of output ports and local delivery.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct PortMask(pub(crate) u64);

impl PortMask {
    /// Delivery to the node itself.
    pub const LOCAL: Self = Self(1 << 63);

    /// Creates a mask of one port.
    #[inline(always)]
    pub fn from_port(port: PortId) -> Self {
        Self(1 << (port.0 % 64))
    }

    /// The union of both masks.
    #[inline(always)]
    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// The bits that are not in `other`.
    #[inline(always)]
    pub fn difference(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    /// Whether the masks have a bit in common.
    #[inline(always)]
    pub fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// Whether no bit is set.
    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// Returns the port, if the mask is exactly one port.
    #[inline(always)]
    pub fn single_port(self) -> Option<PortId> {
        (self.0.is_power_of_two() && self != Self::LOCAL).then(|| PortId(self.0.trailing_zeros() as u16))
    }

    /// Its ports, in order.
    #[inline]
    pub fn ports(self) -> impl Iterator<Item = PortId> {
        let mut rest = self.difference(Self::LOCAL);
        std::iter::from_fn(move || {
            let port = (!rest.is_empty()).then(|| PortId(rest.0.trailing_zeros() as u16))?;
            rest = rest.difference(Self::from_port(port));
            Some(port)
        })
    }
}

/// A precomputed route around a link, to the node at its far end (fast reroute).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BypassRoute {
    /// The link's id, which both of its ends share.
    pub link_id: u64,
    /// The route.
    pub route: SourceRoute,
}

/// Eight IDs in structure-of-arrays layout, with the output mask of each. An unused lane has an empty mask.
#[derive(Debug, Clone, Default)]
#[repr(align(64))]
struct Block {
    words: [[u64; LANES]; 4],
    masks: [u64; LANES],
}

/// Matches zFilters against a node's link IDs.
#[derive(Debug, Clone)]
pub struct Switch {
    tables: [Vec<Block>; TABLE_COUNT],
    bypasses: Vec<(PortId, BypassRoute)>,
    /// The ports that have a bypass route.
    protected: PortMask,
    /// The widest vector instructions that this CPU has.
    level: Level,
}

impl Switch {
    /// Creates a switch that forwards a frame to the mask of each entry whose ID its zFilter contains.
    pub fn new(entries: &[(PortMask, LinkIds)], bypasses: Vec<(PortId, BypassRoute)>) -> Self {
        let table = |table: usize| {
            let ids = entries.iter().filter_map(|(mask, ids)| Some((mask, ids.get(table)?)));
            let mut blocks = vec![Block::default(); ids.clone().count().div_ceil(LANES)];
            for (index, (mask, id)) in ids.enumerate() {
                let (block, lane) = (&mut blocks[index / LANES], index % LANES);
                block.masks[lane] = mask.0;
                block.words.iter_mut().zip(id.words()).for_each(|(lanes, word)| lanes[lane] = word);
            }
            blocks
        };
        let protected =
            bypasses.iter().fold(PortMask::default(), |all, &(port, _)| all.union(PortMask::from_port(port)));
        Self { tables: std::array::from_fn(table), bypasses, protected, level: Level::new() }
    }

    #[inline(always)]
    pub(crate) fn simd_level(&self) -> Level {
        self.level
    }

    #[inline(always)]
    pub(crate) fn protected_ports(&self) -> PortMask {
        self.protected
    }

    /// Returns the union of the masks whose IDs are in the zFilter of `route`.
    pub fn match_route(&self, route: &SourceRoute) -> Result<PortMask, DropReason> {
        dispatch!(self.level, simd => self.match_route_simd(simd, route))
    }

    /// Returns the first output port for a locally generated frame on `route`.
    pub fn find_first_port(&self, route: &SourceRoute) -> Option<PortId> {
        self.match_route(route).ok()?.ports().next()
    }

    /// As [`Switch::match_route`], for a caller that has already dispatched on the SIMD level.
    #[inline(always)]
    pub(crate) fn match_route_simd<S: Simd>(
        &self,
        simd: S,
        route: &SourceRoute,
    ) -> Result<PortMask, DropReason> {
        let table = self.tables.get(usize::from(route.table)).filter(|table| !table.is_empty());
        let blocks = table.ok_or(DropReason::UnknownTable)?;
        if route.zfilter.count_ones() > ZFilter::MAX_FILL {
            return Err(DropReason::Overfull);
        }
        let (filter, zero) = (route.zfilter.words(), u64x8::splat(simd, 0));
        let mut matched = zero;
        for block in blocks {
            let mut missing = zero;
            for (lanes, word) in block.words.iter().zip(filter) {
                missing |= u64x8::from_slice(simd, lanes) & !u64x8::splat(simd, word);
            }
            matched |= missing.simd_eq(zero).select(u64x8::from_slice(simd, &block.masks), zero);
        }
        Ok(PortMask(matched.as_slice().iter().fold(0, |all, lane| all | lane)))
    }

    /// Returns the bypass route for the link of `port`.
    pub fn find_bypass(&self, port: PortId) -> Option<BypassRoute> {
        self.bypasses.iter().find(|(protected, _)| *protected == port).map(|&(_, bypass)| bypass)
    }

    /// Returns the port whose link has the id `link`.
    pub fn find_port_by_link_id(&self, link: u64) -> Option<PortId> {
        self.bypasses.iter().find(|(_, bypass)| bypass.link_id == link).map(|&(port, _)| port)
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn every_instruction_set_matches_exactly_the_contained_ids() {
        let mut rng = rand_pcg::Pcg64Mcg::seed_from_u64(1);
        let mut bits = |count| (0..count).fold(ZFilter::default(), |id, _| id.with_bit(rng.random()));
        let mut match_count = 0;
        for links in 1..40 {
            let ids: Vec<LinkIds> =
                (0..links).map(|link| (0..=link % TABLE_COUNT).map(|_| bits(2)).collect()).collect();
            let port_mask = |link: usize| PortMask::from_port(PortId(link as u16 % 32));
            let entries: Vec<_> =
                ids.iter().enumerate().map(|(link, ids)| (port_mask(link), ids.clone())).collect();
            let mut switch = Switch::new(&entries, Vec::new());
            for table in 0..links.min(TABLE_COUNT) {
                let route = SourceRoute { table: table as u8, hop_limit: 1, zfilter: bits(125) };
                let contained = |ids: &LinkIds| ids.get(table).is_some_and(|id| route.zfilter.contains(id));
                let hits = entries.iter().filter(|(_, ids)| contained(ids));
                let expected = hits.fold(PortMask::default(), |all, (port_mask, _)| all.union(*port_mask));
                match_count += expected.ports().count();
                for level in [Level::baseline(), Level::new()] {
                    switch.level = level;
                    assert_eq!(switch.match_route(&route), Ok(expected));
                }
            }
        }
        assert!(match_count > 100);
    }
}
