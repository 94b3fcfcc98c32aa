//! Finds the range that contains an address, usually with one cache miss however many ranges there are.
//!
//! A branch divides the addresses between its first and last boundary evenly among its children. Its fan-out follows
//! the number of boundaries, so memory is proportional to that number, and unused address space costs no level. A leaf
//! contains a few consecutive ranges with their values.

use std::ops::Range;

/// The mean number of boundaries per child. A leaf has capacity for more, so that most children are leaves.
const BOUNDARIES_PER_CHILD: usize = 3;
/// The maximum fan-out of a branch whose boundaries are clustered. Its children then stay in the cache.
const MAX_CLUSTERED_FAN_OUT: usize = 256;

/// An IPv4 or IPv6 address as an integer.
pub(super) trait Address: Copy + Ord + Default + Into<u128> + TryFrom<u128> {
    const MAX: Self;
}

impl Address for u32 {
    const MAX: Self = Self::MAX;
}

impl Address for u128 {
    const MAX: Self = Self::MAX;
}

/// A range and its value. The last range excludes the highest address, although lookups return it for that address.
#[derive(Debug, Clone, Default)]
pub(super) struct Span<A> {
    pub addresses: Range<A>,
    pub value: u32,
}

#[derive(Debug, Clone, Copy)]
struct Branch<A> {
    first_boundary: A,
    /// Reduces the distance from `first_boundary` to 32 bits.
    shift: u8,
    /// Whether most of its boundaries are in children that are branches.
    is_clustered: bool,
    /// The reduced distance of the last boundary.
    max_distance: u32,
    /// Children per unit of reduced distance, with 32 fractional bits.
    scale: u64,
    first_child: u32,
}

impl<A: Address> Branch<A> {
    /// `boundaries` are sorted and distinct, and `fan_out` is from 2 to their number.
    fn new(boundaries: &[(A, u32)], fan_out: usize, first_child: usize, is_clustered: bool) -> Self {
        let first_boundary = boundaries[0].0;
        let distance = boundaries[boundaries.len() - 1].0.into() - first_boundary.into();
        let shift = distance.bit_width().saturating_sub(32) as u8;
        let max_distance = (distance >> shift) as u32;
        let scale = ((fan_out as u64) << 32) / (u64::from(max_distance) + 1);
        Self { first_boundary, shift, is_clustered, max_distance, scale, first_child: first_child as u32 }
    }

    /// Returns the index of the node for `address`. It never decreases as `address` increases.
    #[inline(always)]
    fn find_child(&self, address: A) -> usize {
        let shift = if size_of::<A>() > size_of::<u32>() { self.shift } else { 0 };
        let distance = address.into().saturating_sub(self.first_boundary.into()) >> shift;
        let distance = distance.min(self.max_distance.into()) as u64;
        self.first_child as usize + ((distance * self.scale) >> 32) as usize
    }

    /// Returns the boundaries of each child that has any.
    fn partition<'a>(&self, boundaries: &'a [(A, u32)]) -> impl Iterator<Item = &'a [(A, u32)]> {
        boundaries.chunk_by(|a, b| self.find_child(a.0) == self.find_child(b.0))
    }
}

/// `N` ranges: `values[i]` applies from `starts[i]`, and the last range ends at `end`.
#[derive(Debug, Clone, Copy)]
#[repr(align(64))]
enum Node<A, const N: usize> {
    Branch(Branch<A>),
    Leaf { starts: [A; N], end: A, values: [u32; N] },
}

/// A map from every address to a value. A leaf contains `N` ranges, which should fill whole cache lines.
#[derive(Debug)]
pub(super) struct RangeTrie<A, const N: usize> {
    /// The root is first.
    nodes: Vec<Node<A, N>>,
}

impl<A: Address, const N: usize> RangeTrie<A, N> {
    /// Takes the start and value of each range, in ascending order. The first starts at zero.
    pub fn new(ranges: &[(A, u32)]) -> Self {
        let create_leaf = |first: usize| {
            let get_range = |index: usize| ranges.get(first + index).copied();
            let get_start = |index| get_range(index).map_or(A::MAX, |range| range.0);
            let get_value = |index| get_range(index).unwrap_or(ranges[ranges.len() - 1]).1;
            let (starts, values) = (std::array::from_fn(get_start), std::array::from_fn(get_value));
            Node::Leaf { starts, end: get_start(N), values }
        };
        let mut nodes = vec![create_leaf(0)];
        // Each entry is a node, and the ranges that start within its addresses.
        let mut pending = vec![(0, 1..ranges.len())];
        while let Some((node_index, indices)) = pending.pop() {
            let boundaries = &ranges[indices.clone()];
            if boundaries.len() < N {
                continue;
            }
            let branch = Self::create_branch(boundaries, nodes.len());
            nodes[node_index] = Node::Branch(branch);
            let mut start = indices.start;
            for child_boundaries in branch.partition(boundaries) {
                let child_index = branch.find_child(child_boundaries[0].0);
                nodes.resize(child_index + 1, create_leaf(start - 1));
                pending.push((child_index, start..start + child_boundaries.len()));
                start += child_boundaries.len();
            }
        }
        nodes.shrink_to_fit();
        Self { nodes }
    }

    fn create_branch(boundaries: &[(A, u32)], first_child: usize) -> Branch<A> {
        let fan_out = boundaries.len().div_ceil(BOUNDARIES_PER_CHILD);
        let branch = Branch::new(boundaries, fan_out, first_child, false);
        let in_leaves: usize = branch.partition(boundaries).map(<[_]>::len).filter(|&len| len < N).sum();
        if 2 * in_leaves >= boundaries.len() {
            return branch;
        }
        Branch::new(boundaries, fan_out.min(MAX_CLUSTERED_FAN_OUT), first_child, true)
    }

    /// Its size in bytes.
    #[inline]
    pub fn memory_size(&self) -> usize {
        size_of_val(&self.nodes[..])
    }

    /// Returns the range that contains `address`.
    #[inline(always)]
    pub fn find_span(&self, address: A) -> Span<A> {
        let mut node = &self.nodes[0];
        loop {
            match node {
                Node::Branch(branch) => node = &self.nodes[branch.find_child(address)],
                Node::Leaf { starts, end, values } => {
                    let index = starts[1..].iter().filter(|&&start| start <= address).count();
                    let end = starts.get(index + 1).unwrap_or(end);
                    return Span { addresses: starts[index]..*end, value: values[index] };
                }
            }
        }
    }

    /// Prefetches the node that is most likely the leaf of `address`.
    #[inline(always)]
    pub fn prefetch_leaf(&self, address: A) {
        let mut node = &self.nodes[0];
        while let Node::Branch(branch) = node {
            node = &self.nodes[branch.find_child(address)];
            if !branch.is_clustered {
                return dpdk_prefetch::prefetch_value(node);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

    use super::*;

    /// Checks both ends of every range, and returns the bytes per range.
    fn check_ranges<A: Address + std::fmt::Debug, const N: usize>(mut starts: Vec<A>) -> usize {
        starts.push(A::default());
        starts.sort_unstable();
        starts.dedup();
        let ranges = Vec::from_iter(starts.iter().copied().zip(0..));
        let trie = RangeTrie::<A, N>::new(&ranges);
        for &(start, value) in &ranges {
            let end = starts.get(value as usize + 1).copied();
            let last = end.and_then(|end| A::try_from(end.into() - 1).ok()).unwrap_or(A::MAX);
            let span = trie.find_span(start);
            assert_eq!((span.addresses, span.value), (start..end.unwrap_or(A::MAX), value));
            assert_eq!(trie.find_span(last).value, value);
        }
        trie.memory_size() / ranges.len()
    }

    #[test]
    fn every_range_is_found_and_memory_is_proportional() {
        let mut rng = rand_pcg::Pcg64Mcg::seed_from_u64(7);
        for count in [0, 5, 6, 7, 8, 100, 30_000] {
            // Uniform, consecutive, exponentially distributed, and in pairs as host routes are.
            for shape in 0..4 {
                let mut create_starts = |bits: u32| {
                    let create_start = |index: u128| {
                        let random = rng.random::<u128>() >> (128 - bits);
                        match shape {
                            0 => random,
                            1 => (u128::MAX >> (128 - bits)) - index,
                            2 => random >> rng.random_range(0..bits),
                            _ => ((index / 2) << (bits - 16)) + index % 2,
                        }
                    };
                    Vec::from_iter((0..count).map(create_start))
                };
                let v4_starts = create_starts(32).into_iter().map(|start| start as u32).collect();
                let sizes = [check_ranges::<u32, 7>(v4_starts), check_ranges::<u128, 5>(create_starts(128))];
                // An exponential distribution needs a level for every few bits of the address.
                let max_v6_size = if shape == 2 { 640 } else { 256 };
                assert!(
                    sizes[0] <= 128 && sizes[1] <= max_v6_size,
                    "{count} ranges of shape {shape}: {sizes:?}"
                );
            }
        }
    }
}
