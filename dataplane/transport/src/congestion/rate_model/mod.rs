//! The default controller: a state machine like BBRv3's, regulated by the one-way queueing delay.
//!
//! It keeps a few milliseconds of queue at the bottleneck. The delivery rate then equals the capacity, a change in
//! either direction shows within an RTT, and random loss has no effect. [`Phase`] lists the states, and
//! [`RateModel::find_next_phase`] has all transitions.

mod bandwidth;
mod competition;
mod probes;
mod queue;

use self::bandwidth::{BandwidthFilter, LONG_WAIT_RTTS};
use self::competition::Competition;
use self::probes::{BandwidthProbe, Contest, DelayProbe, PROBE_UP_GAIN, STARTUP_GAIN};
use self::queue::{QueueModel, QueueState};
use super::controller::{AckEvent, Controller, INITIAL_WINDOW, MIN_WINDOW};
use super::coordination::{Announcement, Coordination, JointPhase};
use super::siblings::Siblings;
use crate::measurement::PathEstimates;
use crate::{Duration, Instant, Rate};

/// The fraction of the queue's error that one RTT corrects. A higher gain oscillates.
const PROPORTIONAL_GAIN: f64 = 0.5;
/// BBR's ProbeBW_DOWN gain.
const PROBE_DOWN_GAIN: f64 = 0.75;
/// BBR's minimum RTT window. A clock drift of 100 ppm adds 1 ms in this time.
const PROBE_RTT_INTERVAL: Duration = Duration::from_secs(10);
/// A contest starts once the bandwidth has fallen to this part of its peak. A competitor's share is then large enough
/// to be measured.
const YIELD_FRACTION: f64 = 2.0 / 3.0;
/// The rounds in which regulation removes this sender's own queue, or builds it.
const SETTLING_ROUNDS: u32 = 3;

fn compute_probe_rtt_interval(path: &PathEstimates) -> Duration {
    PROBE_RTT_INTERVAL.max(path.rtt.mean * LONG_WAIT_RTTS)
}

#[derive(Debug)]
enum Phase {
    /// Doubles the rate each round.
    Startup(BandwidthProbe),
    /// Sends below the bandwidth, to remove an excessive queue.
    Drain,
    /// Holds the queue at its target.
    Cruise,
    /// Raises the rate, because the queue has emptied.
    ProbeBw(BandwidthProbe),
    /// Measures the delay that this sender does not cause.
    ProbeRtt(DelayProbe),
    /// Tests whether other flows have taken the bandwidth that this sender has yielded.
    Contest(Contest),
    /// Behaves as one Reno flow.
    Competing,
}

#[derive(Debug)]
pub(super) struct RateModel {
    phase: Phase,
    /// The rounds that have ended in this phase.
    round_count: u32,
    /// The consecutive cwnd-limited rounds that have had no standing queue, including the current one.
    empty_round_count: u32,
    bandwidth: BandwidthFilter,
    /// The highest bandwidth behind a standing queue since the last contest.
    peak_bandwidth: Rate,
    /// Whether external delay has appeared or changed, and has not been contested since.
    is_contest_due: bool,
    /// The bandwidth before the current Drain, or the ProbeRTT and contest that follow it.
    undisturbed_bandwidth: Rate,
    queue: QueueModel,
    /// [`BandwidthFilter::is_capped`] as of the last acknowledgement.
    is_capped: bool,
    next_probe_rtt_at: Instant,
    /// Present in [`Phase::Competing`], and in the [`Phase::ProbeRtt`] that interrupts it.
    competition: Option<Box<Competition>>,
    /// The newest joint phase that this controller has started or followed.
    announcement: Announcement,
    /// Whether a path outside the group is changing its queue on purpose.
    must_defer_probe: bool,
    /// In packets.
    initial_window: u16,
    /// The mean rate of the path's shards, while they share a queue.
    fair_rate: Option<Rate>,
    /// The total rate of the other shards.
    sibling_rate: Rate,
}

impl Default for RateModel {
    fn default() -> Self {
        Self {
            phase: Phase::Startup(BandwidthProbe::new(STARTUP_GAIN, Rate::ZERO)),
            round_count: 0,
            empty_round_count: 0,
            bandwidth: BandwidthFilter::default(),
            peak_bandwidth: Rate::ZERO,
            is_contest_due: false,
            undisturbed_bandwidth: Rate::ZERO,
            queue: QueueModel::default(),
            is_capped: false,
            next_probe_rtt_at: Instant::ZERO,
            competition: None,
            announcement: Announcement::default(),
            must_defer_probe: false,
            initial_window: INITIAL_WINDOW as u16,
            fair_rate: None,
            sibling_rate: Rate::ZERO,
        }
    }
}

impl RateModel {
    /// The bandwidth that this controller may use. Any division of the bottleneck among shards keeps the same queue,
    /// so each also moves towards their mean. The corrections add up to zero.
    fn model_rate(&self, path: &PathEstimates) -> Rate {
        let estimate = self.bandwidth.estimate();
        let min_packets = if self.is_in_startup() { usize::from(self.initial_window) / 2 } else { 1 };
        let min_rate = Rate::new(
            min_packets * path.packet_size,
            path.rtt_with_ack_delay.mean + Duration::from_millis(if self.is_in_startup() { 6 } else { 250 }),
        );
        self.fair_rate.map_or(estimate, |fair_rate| estimate.smooth_toward(fair_rate, 4)).max(min_rate)
    }

    fn queue_state(&self, path: &PathEstimates) -> QueueState {
        self.queue.compute_state(path, self.model_rate(path) + self.sibling_rate)
    }

    /// The pacing gain that moves the queue to its target.
    fn compute_regulating_gain(&self, path: &PathEstimates) -> f64 {
        let QueueState { own_delay, target } = self.queue_state(path);
        let correct = |error: Duration| PROPORTIONAL_GAIN * (error / (self.queue.base_rtt(path) + target));
        1.0 - correct(own_delay - target).min(0.5)
            + if self.is_capped { 0.0 } else { correct(target - own_delay) }
    }

    /// The part of the BDP that stays in flight in ProbeRTT. Two targets below it suffice, which spares a long path.
    fn compute_probe_rtt_gain(&self, path: &PathEstimates) -> f64 {
        (1.0 - self.queue_state(path).target * 2 / self.queue.base_rtt(path)).max(PROBE_DOWN_GAIN)
    }

    fn find_next_phase(&mut self, ack: &AckEvent, path: &PathEstimates) -> Option<Phase> {
        let (queue, bandwidth) = (self.queue_state(path), self.bandwidth.estimate());
        let is_settled = self.round_count >= SETTLING_ROUNDS;
        let has_overflowed = ack
            .ended_round
            .is_some_and(|round| round.mark_rate > 0.0 || self.bandwidth.has_overflowed(&round));
        match &mut self.phase {
            // A queue grows with each packet, so a step in the delay is a new route or a stall.
            Phase::Drain | Phase::Cruise | Phase::ProbeBw(_) if path.delay_step > queue.target * 2 => {
                Some(self.start_probe_rtt(path))
            }
            Phase::Startup(probe) | Phase::ProbeBw(probe) => {
                (probe.on_ack(ack, queue, bandwidth, path) || has_overflowed).then_some(Phase::Drain)
            }
            Phase::Drain if !queue.is_excessive() => Some(Phase::Cruise),
            Phase::Drain => is_settled.then(|| self.start_probe_rtt(path)),
            Phase::Cruise if queue.is_excessive() => Some(Phase::Drain),
            Phase::Cruise if !is_settled || ack.ended_round.is_none() => None,
            Phase::Cruise if self.empty_round_count > 1 && !self.is_capped => {
                // The first increase adds one target of queue per round.
                let gain = (1.0 + queue.target / path.unloaded_rtt).min(PROBE_UP_GAIN);
                Some(Phase::ProbeBw(BandwidthProbe::new(gain, bandwidth)))
            }
            Phase::Cruise if !queue.is_standing() || self.must_defer_probe => None,
            Phase::Cruise
                if ack.was_cwnd_limited
                    && (self.is_contest_due || bandwidth / self.peak_bandwidth < YIELD_FRACTION) =>
            {
                Some(self.start_contest(path))
            }
            Phase::Cruise => (ack.now >= self.next_probe_rtt_at).then(|| self.start_probe_rtt(path)),
            Phase::ProbeRtt(probe) => {
                let (remaining_delay, initial_delay, step) =
                    (probe.on_ack(ack, path)?, probe.initial_delay(), probe.delay_step());
                self.next_probe_rtt_at = ack.now + compute_probe_rtt_interval(path);
                if let Some(competition) = &mut self.competition
                    && competition.on_check(ack.now, initial_delay, remaining_delay, queue.target, path)
                {
                    return Some(Phase::Competing);
                }
                let previous_delay = self.queue.external_delay();
                self.queue.set_external_delay(remaining_delay);
                if remaining_delay.abs_diff(previous_delay) > queue.target / 2
                    && remaining_delay.abs_diff(previous_delay + step) > queue.target
                {
                    // The window of this probe was based on the previous delay.
                    self.next_probe_rtt_at = ack.now;
                    self.is_contest_due = remaining_delay > queue.target && self.competition.is_none();
                }
                if remaining_delay > previous_delay + queue.target {
                    // The bandwidth was yielded to a longer route, or to other flows.
                    self.bandwidth.reset_to(bandwidth.max(
                        self.undisturbed_bandwidth.mul_f64(if self.is_contest_due {
                            YIELD_FRACTION
                        } else {
                            1.0
                        }),
                    ));
                }
                Some(if self.is_contest_due && ack.was_cwnd_limited {
                    self.start_contest(path)
                } else {
                    Phase::Cruise
                })
            }
            Phase::Contest(contest) => {
                let has_loss = has_overflowed
                    || ack.ended_round?.has_congestion_signal() && self.bandwidth.is_lossless();
                contest.on_round_end(has_loss, queue, bandwidth).then(|| {
                    (self.peak_bandwidth, self.is_contest_due) = (bandwidth, false);
                    let window = contest
                        .fair_window()
                        .filter(|window| self.bandwidth.allows_loss_based_window(window / path.packet_size));
                    window.map_or(Phase::Drain, |_| Phase::Competing)
                })
            }
            Phase::Competing => {
                let competition = self.competition.as_ref()?;
                // A check needs a queue that is long against the noise. An AQM may never allow one.
                if self.round_count >= competition.check_interval_rounds()
                    && queue.own_delay > queue.target * 2
                {
                    return Some(self.start_probe_rtt(path));
                }
                (ack.now - competition.confirmed_at() > compute_probe_rtt_interval(path))
                    .then_some(Phase::Cruise)
            }
        }
    }

    fn start_probe_rtt(&self, path: &PathEstimates) -> Phase {
        let window = match &self.competition {
            // Exactly this sender's own bytes must leave the queue.
            Some(competition) => {
                let in_flight = competition
                    .reno
                    .window(path)
                    .min(self.bandwidth.estimate() * path.rtt_with_ack_delay.mean);
                (in_flight as f64 * (path.unloaded_rtt / path.rtt_with_ack_delay.mean)) as usize
            }
            None => {
                self.model_rate(path) * self.queue.base_rtt(path).mul_f64(self.compute_probe_rtt_gain(path))
            }
        };
        Phase::ProbeRtt(DelayProbe::new(window.max(MIN_WINDOW * path.packet_size), path))
    }

    fn start_contest(&self, path: &PathEstimates) -> Phase {
        let queue = self.queue_state(path);
        Phase::Contest(Contest::new(
            self.model_rate(path),
            self.queue.base_rtt(path) + queue.own_delay,
            queue,
        ))
    }

    fn enter_phase(&mut self, now: Instant, phase: Phase, path: &PathEstimates) {
        match (&self.phase, &phase) {
            (_, Phase::Competing) if self.competition.is_none() => {
                let window = self.model_rate(path) * path.rtt_with_ack_delay.mean;
                let fair_window =
                    if let Phase::Contest(contest) = &self.phase { contest.fair_window() } else { None };
                self.competition =
                    Some(Box::new(Competition::new(now, window, fair_window.unwrap_or(window), path)));
                self.queue.set_external_delay(Duration::ZERO);
            }
            (_, Phase::Competing | Phase::ProbeRtt(_)) => {}
            _ => self.competition = None,
        }
        if self.is_in_startup() || !self.is_disturbed() {
            self.undisturbed_bandwidth = self.bandwidth.estimate();
        }
        (self.phase, self.round_count, self.empty_round_count) = (phase, 0, 0);
    }

    fn joint_phase(&self) -> Option<JointPhase> {
        match self.phase {
            Phase::ProbeRtt(_) => Some(JointPhase::ProbeRtt),
            Phase::Contest(_) => Some(JointPhase::Contest),
            Phase::Competing => Some(JointPhase::Competing),
            _ => None,
        }
    }
}

impl Controller for RateModel {
    fn on_ack(&mut self, ack: &AckEvent, path: &PathEstimates) {
        let queue = self.queue_state(path);
        if !matches!(self.phase, Phase::ProbeRtt(_)) {
            self.bandwidth.on_ack(ack, queue, self.window(path), path);
            self.competition.iter_mut().for_each(|competition| competition.reno.on_ack(ack, path));
        }
        self.is_capped = self.bandwidth.is_capped(ack.now);
        self.queue.on_ack(path);
        if let Some(round) = ack.ended_round {
            let max_delay = self.queue.on_round_end(round.has_congestion_signal() && queue.is_standing());
            if max_delay < queue.target / 4 && self.next_probe_rtt_at > Instant::ZERO {
                // An empty queue shows what ProbeRTT would. The first one still runs, to find shared bottlenecks.
                self.next_probe_rtt_at = ack.now + compute_probe_rtt_interval(path);
            }
            self.round_count = self.round_count.saturating_add(1);
            self.empty_round_count = if round.is_cwnd_limited { self.empty_round_count + 1 } else { 0 };
            if queue.is_standing() && matches!(self.phase, Phase::Cruise) && self.round_count > 1 {
                self.peak_bandwidth = self.peak_bandwidth.max(self.bandwidth.estimate());
            }
        }
        if queue.is_standing() {
            self.empty_round_count = 0;
        }
        if let Some(phase) = self.find_next_phase(ack, path) {
            let is_resuming = matches!(phase, Phase::Competing) && self.competition.is_some();
            self.enter_phase(ack.now, phase, path);
            if let Some(phase) = self.joint_phase().filter(|_| !is_resuming) {
                self.announcement = Announcement { at: ack.now, phase };
            }
        }
    }

    fn on_loss(&mut self, now: Instant, sent_at: Instant, path: &PathEstimates) {
        self.competition.iter_mut().for_each(|competition| competition.reno.on_loss(now, sent_at, path));
    }

    fn on_ecn_mark(&mut self, now: Instant, sent_at: Instant, path: &PathEstimates) {
        self.competition.iter_mut().for_each(|competition| competition.reno.on_ecn_mark(now, sent_at, path));
    }

    fn on_outage(&mut self, path: &PathEstimates) {
        (self.queue, self.peak_bandwidth) = Default::default();
        if !self.is_in_startup() {
            self.enter_phase(Instant::ZERO, Phase::Cruise, path);
        }
    }

    fn share_initial_window(&mut self, member_count: usize) {
        self.initial_window = (INITIAL_WINDOW / member_count).max(MIN_WINDOW) as u16;
    }

    fn on_siblings(&mut self, siblings: &Siblings, path: &PathEstimates) {
        self.sibling_rate = siblings.total_capacity;
        // Without a queue the shards do not compete, and a slower one must not slow the others.
        self.fair_rate = siblings.fair_rate.filter(|_| self.queue_state(path).is_standing());
        self.competition.iter_mut().for_each(|competition| competition.reno.on_siblings(siblings, path));
    }

    fn coordination(&self, path: &PathEstimates) -> Coordination {
        Coordination {
            announcement: self.announcement,
            target: self.queue.compute_own_target(path, self.model_rate(path) + self.sibling_rate),
            is_perturbing: !matches!(self.phase, Phase::Cruise | Phase::Drain | Phase::Competing),
        }
    }

    fn on_coordination(&mut self, now: Instant, others: &Coordination, path: &PathEstimates) {
        self.queue.set_group_target(others.target);
        self.must_defer_probe = others.is_perturbing;
        let Announcement { at, phase } = others.announcement;
        if at <= self.announcement.at
            || matches!(self.phase, Phase::ProbeRtt(_)) && phase != JointPhase::ProbeRtt
        {
            return;
        }
        self.announcement = others.announcement;
        let is_stale = now - at > path.rtt_with_ack_delay.mean * 2;
        let next = match phase {
            _ if is_stale || self.is_in_startup() || self.joint_phase() == Some(phase) => return,
            JointPhase::ProbeRtt => self.start_probe_rtt(path),
            JointPhase::Contest if self.competition.is_some() => return,
            JointPhase::Contest => self.start_contest(path),
            JointPhase::Competing => Phase::Competing,
        };
        self.enter_phase(now, next, path);
    }

    fn resume_from(&mut self, window: usize, path: &PathEstimates) {
        self.bandwidth.reset_to(Rate::new(window, path.rtt_with_ack_delay.mean));
        self.phase = Phase::Cruise;
    }

    fn window(&self, path: &PathEstimates) -> usize {
        let compute_window = |gain: f64| {
            self.model_rate(path)
                * (self.queue.base_rtt(path).mul_f64(gain.min(2.0)) + self.queue_state(path).target * 2)
        };
        let window = match (&self.phase, &self.competition) {
            (Phase::Startup(probe), _) => {
                compute_window(probe.gain()).max(usize::from(self.initial_window) * path.packet_size)
            }
            (Phase::ProbeBw(probe), _) => compute_window(probe.gain()),
            (Phase::ProbeRtt(probe), _) => probe.window(),
            (Phase::Contest(contest), _) => contest.window(),
            (_, Some(competition)) => competition.reno.window(path),
            (_, None) => compute_window(1.0),
        };
        window.max(MIN_WINDOW * path.packet_size)
    }

    fn is_in_startup(&self) -> bool {
        matches!(self.phase, Phase::Startup(_))
    }

    fn is_probing_bandwidth(&self) -> bool {
        matches!(self.phase, Phase::Startup(_) | Phase::ProbeBw(_))
    }

    fn needs_full_window(&self) -> bool {
        matches!(self.phase, Phase::Contest(_))
    }

    fn phase(&self) -> &'static str {
        match self.phase {
            Phase::Startup(_) => "starting",
            Phase::Drain | Phase::ProbeRtt(_) => "draining",
            Phase::Cruise => "cruising",
            Phase::ProbeBw(_) => "searching",
            Phase::Contest(_) => "contesting",
            Phase::Competing => "competing",
        }
    }

    fn capacity(&self, path: &PathEstimates) -> Rate {
        self.competition
            .as_ref()
            .map_or_else(|| self.model_rate(path), |competition| competition.reno.capacity(path))
    }

    fn is_disturbed(&self) -> bool {
        matches!(self.phase, Phase::Startup(_) | Phase::Drain | Phase::ProbeRtt(_) | Phase::Contest(_))
    }

    fn expected_capacity(&self, path: &PathEstimates) -> Rate {
        self.capacity(path).max(if self.is_disturbed() { self.undisturbed_bandwidth } else { Rate::ZERO })
    }

    fn pacing_rate(&self, path: &PathEstimates) -> Rate {
        let rate = match (&self.phase, &self.competition) {
            (Phase::Startup(probe) | Phase::ProbeBw(probe), _) => {
                self.model_rate(path).mul_f64(probe.gain().max(self.compute_regulating_gain(path)))
            }
            (Phase::Contest(contest), _) => contest.pacing_rate(),
            (_, Some(competition)) => competition.reno.pacing_rate(path),
            (Phase::ProbeRtt(_), None) => self.model_rate(path).mul_f64(self.compute_probe_rtt_gain(path)),
            (_, None) => self.model_rate(path).mul_f64(self.compute_regulating_gain(path)),
        };
        // The minimum window is always sent, so that an estimate which is far too low recovers.
        rate.max(Rate::new(MIN_WINDOW * path.packet_size, path.rtt_with_ack_delay.mean))
    }
}
