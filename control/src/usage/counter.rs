//! One path's byte count, and its billing periods under a clock that can be wrong.
//!
//! A node cannot tell a clock that is a month ahead from a month of downtime. So a change of period
//! is reversible: the period that is left goes on counting, and applies again if the clock returns to it.

use std::time::Duration;

use jiff::ToSpan;
use jiff::civil::Date;
use serde::{Deserialize, Serialize};

/// A clock that shows an earlier year has not been set.
const EARLIEST_YEAR: i16 = 2026;
/// The longest period. One that was left this much running time ago has ended, whatever the clock says.
const RETENTION_SECONDS: u64 = 31 * 24 * 3600;

/// The bytes that a path has used in one period.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Usage {
    pub bytes: u64,
    /// Whether the true count is unknown: `bytes` covers only the time since the state file was damaged.
    #[serde(rename = "partial", default, skip_serializing_if = "std::ops::Not::not")]
    pub is_partial: bool,
}

/// A path's usage in its current period.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Counter {
    #[serde(rename = "since")]
    period_start: Date,
    #[serde(flatten)]
    usage: Usage,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    retained_periods: Vec<RetainedPeriod>,
}

/// A period that the clock has left.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct RetainedPeriod {
    #[serde(rename = "since")]
    period_start: Date,
    /// Its own bytes, and all that were used after it was left.
    #[serde(flatten)]
    usage: Usage,
    /// The running time until it is discarded.
    remaining_seconds: u64,
}

impl Counter {
    pub fn new_unknown() -> Self {
        Self { usage: Usage { bytes: 0, is_partial: true }, ..Self::default() }
    }

    pub fn usage(&self) -> Usage {
        self.usage
    }

    pub fn add_bytes(&mut self, bytes: u64) {
        let retained = self.retained_periods.iter_mut().map(|period| &mut period.usage.bytes);
        retained.chain([&mut self.usage.bytes]).for_each(|count| *count = count.saturating_add(bytes));
    }

    /// Replaces the count. No later change of the clock restores the old one.
    pub fn set_bytes(&mut self, bytes: u64) {
        self.usage = Usage { bytes, is_partial: false };
        self.retained_periods.clear();
    }

    /// Ages the retained periods by `running_time`, which comes from the monotonic clock.
    pub fn add_running_time(&mut self, running_time: Duration) {
        self.retained_periods.retain_mut(|period| {
            period.remaining_seconds = period.remaining_seconds.saturating_sub(running_time.as_secs());
            period.remaining_seconds > 0
        });
    }

    /// Moves to the period that contains `today`, and returns whether that is another one.
    pub fn select_period(&mut self, today: Date, reset_day: u8) -> bool {
        let reset_date = today.first_of_month().saturating_add((i64::from(reset_day) - 1).days());
        let period_start =
            if reset_date <= today { reset_date } else { reset_date.saturating_sub(1.month()) };
        if today.year() < EARLIEST_YEAR || period_start == self.period_start {
            return false;
        }
        let previous = RetainedPeriod {
            period_start: self.period_start,
            usage: self.usage,
            remaining_seconds: RETENTION_SECONDS,
        };
        if previous.period_start.year() >= EARLIEST_YEAR {
            // A step backwards, or a shorter one from a changed `reset_day`, carries the count over.
            if period_start >= previous.period_start.saturating_add(1.month()) {
                self.usage = Usage::default();
            }
            self.retained_periods.push(previous);
        }
        for period in self.retained_periods.extract_if(.., |period| period.period_start == period_start) {
            self.usage.bytes = self.usage.bytes.max(period.usage.bytes);
            self.usage.is_partial |= period.usage.is_partial;
        }
        self.period_start = period_start;
        true
    }
}

#[cfg(test)]
mod tests {
    use jiff::civil::date;

    use super::*;

    /// Adds `bytes` on `today`, with the 15th as the reset day, and returns the count unless it is unknown.
    fn charge_on(counter: &mut Counter, today: Date, bytes: u64) -> Option<u64> {
        counter.select_period(today, 15);
        counter.add_bytes(bytes);
        (!counter.usage.is_partial).then_some(counter.usage.bytes)
    }

    #[test]
    fn no_sequence_of_wrong_dates_loses_or_duplicates_bytes() {
        let today = date(2027, 1, 20);
        let dates = [-700, -13, -2, -1, 0, 1, 2, 12].map(|months| today.saturating_add(months.months()));
        for sequence in 0..dates.len().pow(4) {
            let mut counter = Counter::default();
            charge_on(&mut counter, today, 100);
            for position in 0..4 {
                charge_on(&mut counter, dates[sequence / dates.len().pow(position) % dates.len()], 1);
            }
            assert_eq!(charge_on(&mut counter, today, 0), Some(104), "sequence {sequence}");
        }
    }

    #[test]
    fn a_clock_that_is_behind_keeps_the_count_and_a_reset_day_clears_it() {
        let mut counter = Counter::default();
        assert_eq!(charge_on(&mut counter, date(1970, 1, 1), 7), Some(7));
        for today in [date(2027, 1, 20), date(2026, 12, 20), date(2028, 1, 20), date(2027, 2, 14)] {
            let expected = if today.year() == 2028 { 0 } else { 7 };
            assert_eq!(charge_on(&mut counter, today, 0), Some(expected), "{today}");
        }
        assert_eq!(charge_on(&mut counter, date(2027, 2, 15), 1), Some(1));
    }

    #[test]
    fn a_wrong_period_expires_before_the_calendar_reaches_it() {
        let mut counter = Counter::default();
        charge_on(&mut counter, date(2027, 6, 20), 7);
        assert_eq!(charge_on(&mut counter, date(2027, 1, 20), 0), Some(7));
        counter.add_running_time(Duration::from_secs(RETENTION_SECONDS));
        assert_eq!(charge_on(&mut counter, date(2027, 6, 15), 0), Some(0));
    }

    #[test]
    fn changing_the_reset_day_keeps_the_count() {
        let mut counter = Counter::default();
        charge_on(&mut counter, date(2027, 1, 20), 7);
        for reset_day in [1, 18, 28, 15] {
            counter.select_period(date(2027, 1, 20), reset_day);
            assert_eq!(counter.usage(), Usage { bytes: 7, is_partial: false });
        }
    }

    #[test]
    fn an_unknown_count_lasts_until_a_reset_day() {
        let mut counter = Counter::new_unknown();
        assert_eq!(charge_on(&mut counter, date(2027, 1, 20), 7), None);
        assert_eq!(charge_on(&mut counter, date(2027, 2, 15), 7), Some(7));
        // The clock was wrong, so the unknown count applies again.
        assert_eq!(charge_on(&mut counter, date(2027, 1, 20), 0), None);
        assert_eq!(counter.usage().bytes, 14);
    }
}
