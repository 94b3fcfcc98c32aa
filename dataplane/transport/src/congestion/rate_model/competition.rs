//! The state of a path on which loss-based flows keep the queue full.

use crate::congestion::controller::Controller;
use crate::congestion::reno::Reno;
use crate::measurement::PathEstimates;
use crate::{Duration, Instant};

/// Bounds on the rounds between two checks for the competing flows. The interval doubles with each confirmation.
const CHECK_INTERVAL_ROUNDS: (u32, u32) = (4, 32);

#[derive(Debug)]
pub(super) struct Competition {
    pub reno: Reno,
    check_interval_rounds: u32,
    /// When the others' queue was last seen to change, which jitter or a longer route would not, and its delay then.
    confirmation: (Instant, Duration),
}

impl Competition {
    /// Grows from `window` to `fair_window` in slow start.
    pub fn new(now: Instant, window: usize, fair_window: usize, path: &PathEstimates) -> Self {
        let mut reno = Reno::with_loss_differentiation();
        reno.resume_from(window.min(fair_window), path);
        reno.extend_slow_start(fair_window, path);
        Self { reno, check_interval_rounds: CHECK_INTERVAL_ROUNDS.0, confirmation: (now, Duration::ZERO) }
    }

    pub fn confirmed_at(&self) -> Instant {
        self.confirmation.0
    }

    pub fn check_interval_rounds(&self) -> u32 {
        self.check_interval_rounds
    }

    /// Takes the queueing delay before and after this sender has removed its own bytes. Their ratio is the share of
    /// the other flows. Returns whether to keep competing.
    pub fn on_check(
        &mut self,
        now: Instant,
        initial_delay: Duration,
        remaining_delay: Duration,
        target: Duration,
        path: &PathEstimates,
    ) -> bool {
        if remaining_delay > initial_delay / 4 {
            // Until a loss shows its share, it may grow to match the others, as a new flow's slow start would.
            let ratio = (remaining_delay / (initial_delay - remaining_delay)).min(4.0);
            self.reno.extend_slow_start((self.reno.window(path) as f64 * ratio) as usize, path);
            self.check_interval_rounds = (2 * self.check_interval_rounds).min(CHECK_INTERVAL_ROUNDS.1);
            if remaining_delay.abs_diff(self.confirmation.1) > target / 2 {
                self.confirmation = (now, remaining_delay);
            }
            return true;
        }
        // A competitor may just have halved its window, so a confirmed one gets a second check.
        std::mem::replace(&mut self.check_interval_rounds, CHECK_INTERVAL_ROUNDS.0) > CHECK_INTERVAL_ROUNDS.0
    }
}
