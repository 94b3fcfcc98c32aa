//! Readiness and watchdog notifications. Without systemd, they have no effect.

use std::time::{Duration, Instant};

use braid_dataplane::NodeRings;
use sd_notify::NotifyState;

const KEEPALIVES_PER_TIMEOUT: u32 = 4;

pub(super) fn notify_state(state: NotifyState) {
    sd_notify::notify(&[state]).unwrap_or_else(|error| log::warn!("cannot notify systemd: {error}"));
}

/// Sends keepalives only while every worker makes progress.
#[derive(Debug)]
pub(super) struct Watchdog {
    timeout: Option<Duration>,
    last_check_time: Instant,
    /// Each worker's loop iterations at that time.
    iteration_counts: Vec<u64>,
}

impl Watchdog {
    pub fn new(now: Instant) -> Self {
        Self { timeout: sd_notify::watchdog_enabled(), last_check_time: now, iteration_counts: Vec::new() }
    }

    pub fn check_workers(&mut self, now: Instant, rings: &NodeRings) {
        if self.timeout.is_some_and(|timeout| now - self.last_check_time >= timeout / KEEPALIVES_PER_TIMEOUT)
        {
            let previous = std::mem::replace(&mut self.iteration_counts, rings.iteration_counts().collect());
            match previous.iter().zip(&self.iteration_counts).position(|(before, after)| before == after) {
                Some(worker) => {
                    log::error!("worker {worker} has made no progress since the last watchdog check")
                }
                None => notify_state(NotifyState::Watchdog),
            }
            self.last_check_time = now;
        }
    }
}
