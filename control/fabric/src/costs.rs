//! Link costs for route selection.

use std::collections::{BTreeSet, HashMap};

use braid_transport::Rate;

use crate::graph::{ArcId, Graph, Link};
use crate::search::Cost;

/// A link's cost is its delay plus the time to transfer this many bytes at its unused rate.
const REFERENCE_BYTES: usize = 64 << 10;
/// The fraction of its rate that even a saturated link is assumed to have unused.
const MIN_UNUSED_FRACTION: f64 = 0.01;
/// The maximum cost of a link, in microseconds. Sums stay far from overflow even with the penalties.
const MAX_COST: Cost = 1 << 24;
/// Added for each other path on the link.
pub(crate) const SHARED_LINK_PENALTY: Cost = 1 << 42;
/// Added for each other path in one of the link's shared-risk groups.
const SHARED_RISK_PENALTY: Cost = 1 << 32;

/// The cost of each link, or `None` for a link that is down.
#[derive(Debug, Clone)]
pub struct LinkCosts(Vec<Option<Cost>>);

impl LinkCosts {
    /// Computes the costs with no traffic.
    pub fn without_load(graph: &Graph) -> Self {
        Self::with_load(graph, |_| Some(Rate::ZERO))
    }

    /// Computes the costs from `get_load`, which maps a link index to its load, or to `None` if it is down.
    pub fn with_load(graph: &Graph, get_load: impl Fn(usize) -> Option<Rate>) -> Self {
        let compute_cost = |(index, link): (usize, &Link)| {
            let unused_rate =
                link.rate.mul_f64((1.0 - get_load(index)? / link.rate).max(MIN_UNUSED_FRACTION));
            let latency = link.delay + unused_rate.transfer_time(REFERENCE_BYTES);
            Some((latency.as_micros() as Cost).clamp(1, MAX_COST))
        };
        Self(graph.links.iter().enumerate().map(compute_cost).collect())
    }

    pub(crate) fn get(&self, arc: ArcId) -> Option<Cost> {
        self.0[arc.link_index()]
    }

    /// Sums the costs of `path`. Returns `None` if one of its links is down.
    pub fn sum_path(&self, path: &[ArcId]) -> Option<Cost> {
        path.iter().map(|&arc| self.get(arc)).sum()
    }

    /// Marks the link of `arc` as down.
    pub(crate) fn exclude_link(&mut self, arc: ArcId) {
        self.0[arc.link_index()] = None;
    }

    /// Returns these costs plus the penalties for sharing links and shared-risk groups with `other_paths`.
    pub(crate) fn penalize_overlap<'a>(
        &self,
        graph: &Graph,
        other_paths: impl Iterator<Item = &'a [ArcId]>,
    ) -> Self {
        let (mut costs, mut risk_penalties) = (self.0.clone(), HashMap::<usize, Cost>::new());
        for path in other_paths {
            path.iter().for_each(|arc| {
                costs[arc.link_index()].iter_mut().for_each(|cost| *cost += SHARED_LINK_PENALTY)
            });
            for &group in path.iter().flat_map(|&arc| graph.risk_groups(arc)).collect::<BTreeSet<_>>() {
                *risk_penalties.entry(group).or_default() += SHARED_RISK_PENALTY;
            }
        }
        for (cost, link) in costs.iter_mut().zip(&graph.links) {
            let max_penalty = link.risk_groups.iter().filter_map(|group| risk_penalties.get(group)).max();
            cost.iter_mut().for_each(|cost| *cost += max_penalty.unwrap_or(&0));
        }
        Self(costs)
    }
}
