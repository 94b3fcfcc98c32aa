//! Every scheduler against random paths, and each against the case that defines it.

use rand::{RngExt, SeedableRng};
use strum::VariantArray;

use super::candidate::Candidate;
use super::queue_budget::BudgetEstimator;
use super::ranking::PathRanking;
use crate::measurement::{OneWayDelay, SmoothedDelay};
use crate::settings::SchedulerKind;
use crate::{Duration, Instant, Rate};

fn create_candidate(index: usize, mbps: f64, rtt_ms: u64) -> Candidate {
    let (rate, rtt) = (Rate::from_mbps(mbps), Duration::from_millis(rtt_ms));
    Candidate {
        index,
        is_primary: true,
        is_degraded: false,
        delay: OneWayDelay::new(rtt / 2),
        min_delay: OneWayDelay::new(rtt / 2),
        rtt: SmoothedDelay { latest: rtt, mean: rtt, deviation: Duration::ZERO },
        min_rtt: rtt,
        retransmit_delay: Duration::ZERO,
        rate,
        expected_rate: rate,
        is_disturbed: false,
        is_rate_measured: true,
        receive_rate: Rate::ZERO,
        window: rate * rtt,
        packet_size: 1400,
        queued_frames: 0,
        min_backlog: 0,
    }
}

fn rank(kind: SchedulerKind, candidates: impl IntoIterator<Item = Candidate>) -> PathRanking {
    let mut ranking = PathRanking::new(kind);
    ranking.update(candidates);
    ranking
}

fn list_thresholds(ranking: &PathRanking) -> Vec<(usize, usize)> {
    ranking.iter().map(|candidate| (candidate.index, candidate.min_backlog)).collect()
}

#[test]
fn every_scheduler_keeps_its_invariants_on_random_paths() {
    for (&kind, seed) in
        SchedulerKind::VARIANTS.iter().flat_map(|kind| (0..500).map(move |seed| (kind, seed)))
    {
        let mut rng = rand_pcg::Pcg64Mcg::seed_from_u64(seed);
        let path_count = rng.random_range(1..=8);
        let candidates = Vec::from_iter((0..path_count).map(|index| Candidate {
            is_primary: rng.random_bool(0.7),
            is_rate_measured: rng.random_bool(0.8),
            receive_rate: Rate::from_mbps(rng.random_range(0.0..2.0) * 10.0),
            queued_frames: rng.random_range(0..50),
            ..create_candidate(index, 10f64.powf(rng.random_range(-1.0..3.0)), rng.random_range(1..600))
        }));
        let mut ranking = rank(kind, candidates.clone());
        for _ in 0..5 {
            let mut indices = Vec::from_iter(ranking.iter().map(|candidate| candidate.index));
            assert!(
                ranking.is_sorted_by_key(|candidate| !candidate.is_primary),
                "{kind} {seed}: primary paths come first"
            );
            assert_eq!(ranking[0].min_backlog, 0, "{kind} {seed}: the smallest backlog must have a path");
            ranking.on_sent(indices[rng.random_range(0..path_count)]);
            indices.sort_unstable();
            assert_eq!(indices, Vec::from_iter(0..path_count), "{kind} {seed}");
        }
        let budget = BudgetEstimator::default().compute_budget(Instant::ZERO, &ranking).unwrap();
        assert!(
            0 < budget.target && budget.target < budget.limit && budget.rate == ranking.total_rate(),
            "{kind} {seed}"
        );

        let equal =
            rank(kind, (0..path_count).map(|index| Candidate { index, is_primary: true, ..candidates[0] }));
        assert!(
            equal.iter().all(|candidate| candidate.min_backlog == 0),
            "{kind} {seed}: equal paths are all used"
        );
    }
}

#[test]
fn queue_aware_uses_a_slower_path_from_the_backlog_that_covers_its_extra_delay() {
    let ranking =
        rank(SchedulerKind::QueueAware, [create_candidate(0, 8.0, 62), create_candidate(1, 8.0, 20)]);
    assert_eq!(list_thresholds(&ranking), [(1, 0), (0, 20_000)]);
}

#[test]
fn queue_aware_excludes_a_path_that_adds_too_little_rate() {
    for narrow in [create_candidate(1, 10.0, 600), create_candidate(1, 1.0, 10)] {
        let ranking = rank(SchedulerKind::QueueAware, [create_candidate(0, 100.0, 20), narrow]);
        assert_eq!(list_thresholds(&ranking), [(0, 0), (1, Candidate::EXCLUDED)]);
    }
}

#[test]
fn only_the_queue_aware_paper_scheduler_avoids_a_long_device_queue() {
    let candidates =
        [Candidate { queued_frames: 5, ..create_candidate(0, 8.0, 20) }, create_candidate(1, 8.0, 40)];
    assert_eq!(
        [SchedulerKind::QueueAwarePaper, SchedulerKind::MinRtt].map(|kind| rank(kind, candidates)[0].index),
        [1, 0]
    );
}

#[test]
fn ecf_waits_for_the_fast_path_only_at_twice_its_rtt() {
    let candidates =
        [20, 30, 80].into_iter().enumerate().map(|(index, rtt_ms)| create_candidate(index, 8.0, rtt_ms));
    assert_eq!(list_thresholds(&rank(SchedulerKind::Ecf, candidates)), [(0, 0), (1, 0), (2, 60_000)]);
}

#[test]
fn round_robin_rotates_after_each_packet() {
    let mut ranking = rank(SchedulerKind::RoundRobin, (0..3).map(|index| create_candidate(index, 8.0, 20)));
    let order = [(); 4].map(|()| {
        let index = ranking[0].index;
        ranking.on_sent(index);
        index
    });
    assert_eq!(order, [1, 2, 0, 1]);
}

#[test]
fn overflow_path_is_used_only_behind_a_backlog_even_if_it_is_faster() {
    let overflow = Candidate { is_primary: false, ..create_candidate(0, 8.0, 5) };
    let ranking = rank(SchedulerKind::MinRtt, [overflow, create_candidate(1, 8.0, 20)]);
    assert_eq!(list_thresholds(&ranking), [(1, 0), (0, 25_000)]);
}
