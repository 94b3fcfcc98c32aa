//! Shapes the delay that an elastic flow measures, by withholding single packets.
//!
//! The receiver delivers in order, so the packets behind a withheld one wait for it while the links stay busy.

use crate::{Duration, Instant};

/// Longer than the 2 ms that end an ACK train in Linux's HyStart.
const TRAIN_GAP: Duration = Duration::from_millis(3);
/// A heavy stream stays one for this long, which spans BBR's ProbeRTT.
const HEAVY_TIMEOUT: Duration = Duration::from_secs(1);

/// How to shape the packets that one path takes now.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Shaping {
    /// What the path sends in [`TRAIN_GAP`], if a slower path could add to its rate.
    pub gap_bytes: Option<usize>,
    /// Present while the session holds its heavy flows at the slowest path's delay.
    pub hold: Option<DelayHold>,
}

impl Shaping {
    pub const TRAIN_GAP: Duration = TRAIN_GAP;
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct DelayHold {
    /// How much sooner than the slowest path this one delivers.
    pub lead: Duration,
    /// A heavy stream's delivery pauses for this long once per `period`.
    pub pause: Duration,
    pub period: Duration,
    /// A stream is heavy if it sends this many bytes in one `period`.
    pub heavy_bytes: usize,
}

/// One stream's state.
#[derive(Debug, Default)]
pub(super) struct Shaper {
    last_sent_at: Instant,
    /// Whether the current burst has yet to get its gap.
    needs_gap: bool,
    /// When a packet last took the slowest path's delay.
    delayed_at: Instant,
    period_ends_at: Instant,
    period_bytes: u32,
    heavy_until: Instant,
}

impl Shaper {
    /// Returns for how long to withhold the next `len` bytes of a stream with this `backlog`, if at all.
    #[inline]
    pub fn compute_delay(
        &mut self,
        now: Instant,
        len: usize,
        backlog: usize,
        shaping: &Shaping,
    ) -> Option<Duration> {
        self.needs_gap |= now - std::mem::replace(&mut self.last_sent_at, now) > TRAIN_GAP;
        if let Some(hold) = &shaping.hold {
            return self.compute_hold(now, len, hold);
        }
        // A gapless train of ACKs ends slow start at half of this path's BDP. Behind this backlog, the gap delays no
        // transfer's end.
        let is_due = self.needs_gap && shaping.gap_bytes.is_some_and(|gap_bytes| backlog > gap_bytes + len);
        self.needs_gap &= !is_due;
        is_due.then_some(TRAIN_GAP)
    }

    fn compute_hold(&mut self, now: Instant, len: usize, hold: &DelayHold) -> Option<Duration> {
        self.period_bytes = self.period_bytes.saturating_add(len as u32);
        let mut pause = Duration::ZERO;
        if now >= self.period_ends_at {
            self.period_ends_at = now + hold.period;
            if std::mem::take(&mut self.period_bytes) as usize >= hold.heavy_bytes {
                (self.heavy_until, pause) = (now + hold.period + HEAVY_TIMEOUT, hold.pause);
            }
        }
        if hold.lead < TRAIN_GAP {
            self.delayed_at = now;
        }
        let is_due = pause > Duration::ZERO
            || now < self.heavy_until && now - self.delayed_at > TRAIN_GAP.max(hold.lead / 4);
        is_due.then(|| {
            self.delayed_at = now;
            hold.lead + pause
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sends 1,000 bytes at each of `times_ms`, and returns the times and delays in ms of the withheld packets.
    fn list_delays(times_ms: impl Iterator<Item = u64>, backlog: usize, shaping: Shaping) -> Vec<(u64, u64)> {
        let mut shaper = Shaper::default();
        let compute_delay = |ms| {
            let now = Instant::ZERO + Duration::from_millis(ms);
            Some((ms, shaper.compute_delay(now, 1000, backlog, &shaping)?.as_micros() / 1000))
        };
        times_ms.filter_map(compute_delay).collect()
    }

    #[test]
    fn each_burst_gets_one_gap_if_its_backlog_hides_it() {
        let (bursts, shaping) = ((10..20).chain(40..50), Shaping { gap_bytes: Some(20_000), hold: None });
        assert_eq!(list_delays(bursts.clone(), 50_000, shaping), [(10, 3), (40, 3)]);
        assert_eq!(list_delays(bursts.clone(), 5000, shaping), []);
        assert_eq!(list_delays(bursts, 50_000, Shaping::default()), []);
    }

    #[test]
    fn only_a_heavy_stream_is_held_and_paused() {
        let [lead, pause, period] = [80, 30, 500].map(Duration::from_millis);
        let shaping =
            Shaping { gap_bytes: None, hold: Some(DelayHold { lead, pause, period, heavy_bytes: 100_000 }) };
        assert_eq!(list_delays(0..550, 0, shaping), [(500, 110), (521, 80), (542, 80)]);
        assert_eq!(list_delays((0..5000).step_by(20), 0, shaping), []);
    }
}
