//! Couples the subflows of one group, so that together they take the share of one TCP flow on their best path.
//!
//! NMCC inflates the members' RTTs by a factor `m`, so that the group's window increases like one flow's.
//! A loss would still halve only one member. A congestion loss therefore also halves every other member
//! that measures a queue, which keeps the group fair however the bottleneck distributes its drops.

use crate::Duration;
use crate::settings::{Coupling, Group};

/// The state of an active subflow that its group needs.
#[derive(Debug, Clone, Copy)]
pub struct GroupMember {
    /// The congestion window in bytes.
    pub window: usize,
    pub rtt: Duration,
    pub is_in_slow_start: bool,
}

/// The factors by which a subflow's window increase differs from that of a single TCP flow.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct CoupledIncrease {
    /// The factor in congestion avoidance.
    pub avoidance: f64,
    /// The factor in slow start.
    pub slow_start: f64,
    /// The number of flows that the group emulates. It also divides the multiplicative decrease.
    pub weight: f64,
}

impl CoupledIncrease {
    pub const UNCOUPLED: Self = Self { avoidance: 1.0, slow_start: 1.0, weight: 1.0 };

    /// Computes the factors for `member`, given the `others` of its group that are active.
    pub fn compute(
        group: &Group,
        member: GroupMember,
        others: impl Iterator<Item = GroupMember> + Clone,
    ) -> Self {
        let members = others.chain([member]);
        let avoidance = match group.coupling {
            Coupling::None => 1.0,
            Coupling::Nmcc => compute_m_squared(members.clone()).recip(),
            Coupling::Lia => compute_linked_increase(member, members.clone()),
        };
        // Members that start together share one initial window, so each may double every RTT. One that
        // starts beside a member in congestion avoidance uses the inflated RTT instead.
        let joins_late =
            group.has_friendly_slow_start() && members.clone().any(|other| !other.is_in_slow_start);
        Self { avoidance, slow_start: if joins_late { avoidance } else { 1.0 }, weight: group.weight.into() }
    }

    /// The additive increase in packets per RTT: one for each emulated flow, as in MulTCP.
    pub fn additive_increase(self) -> f64 {
        self.avoidance * self.weight
    }

    /// NMCC's friendliness factor `m`, or its equivalent under another coupling.
    pub fn friendliness(self) -> f64 {
        self.avoidance.sqrt().recip()
    }
}

/// Each member's rate increases by `1 / (m RTT)^2` a second, and the sum must equal that of one flow at the
/// minimum RTT. This closed form is derived here; it is not in the NMCC paper.
fn compute_m_squared(members: impl Iterator<Item = GroupMember> + Clone) -> f64 {
    let min_rtt = members.clone().map(|member| member.rtt).min().unwrap_or_default();
    members.map(|member| (min_rtt / member.rtt).powi(2)).sum::<f64>().max(1.0)
}

/// RFC 6356, section 3.
fn compute_linked_increase(member: GroupMember, members: impl Iterator<Item = GroupMember> + Clone) -> f64 {
    let divide_by_rtt =
        |member: GroupMember, power| member.window as f64 / member.rtt.as_secs_f64().max(1e-6).powi(power);
    let maximum = members.clone().map(|member| divide_by_rtt(member, 2)).fold(0.0, f64::max);
    let total_rate: f64 = members.map(|member| divide_by_rtt(member, 1)).sum();
    (member.window as f64 * maximum / total_rate.powi(2)).min(1.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_member(rtt_ms: u64, is_in_slow_start: bool) -> GroupMember {
        GroupMember { window: 100_000, rtt: Duration::from_millis(rtt_ms), is_in_slow_start }
    }

    #[test]
    fn nmcc_group_increases_like_one_flow_at_the_minimum_rtt() {
        let members = [20, 40, 100].map(|rtt_ms| create_member(rtt_ms, false));
        let increase = CoupledIncrease::compute(&Group::new(1), members[0], members[1..].iter().copied());
        let total: f64 =
            members.iter().map(|member| increase.avoidance / member.rtt.as_secs_f64().powi(2)).sum();
        assert!((total * 0.02f64.powi(2) - 1.0).abs() < 1e-9);
    }

    #[test]
    fn two_equal_members_get_the_published_factors() {
        let member = create_member(20, false);
        let factors = [Coupling::Nmcc, Coupling::Lia, Coupling::None].map(|coupling| {
            CoupledIncrease::compute(&Group { coupling, ..Group::new(1) }, member, [member].into_iter())
                .avoidance
        });
        assert!(
            factors.iter().zip([0.5, 0.25, 1.0]).all(|(actual, expected)| (actual - expected).abs() < 1e-9)
        );
    }

    #[test]
    fn only_a_late_member_has_a_slower_slow_start() {
        let factors = [true, false].map(|other_is_in_slow_start| {
            let others = [create_member(20, other_is_in_slow_start)].into_iter();
            CoupledIncrease::compute(&Group::new(1), create_member(20, true), others).slow_start
        });
        assert_eq!(factors, [1.0, 0.5]);
    }
}
