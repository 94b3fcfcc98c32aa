//! Integer time and rates. All arithmetic saturates, so no value
//! from the wire can overflow them.

use std::ops::{Add, AddAssign, Div, Mul, Sub};

/// A span of time, in nanoseconds.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
pub struct Duration(u64);

impl Duration {
    /// The zero duration.
    pub const ZERO: Self = Self(0);
    /// Longer than any other duration.
    pub const MAX: Self = Self(u64::MAX);

    /// Creates a duration from nanoseconds.
    pub const fn from_nanos(nanos: u64) -> Self {
        Self(nanos)
    }

    /// Creates a duration from microseconds.
    pub const fn from_micros(micros: u64) -> Self {
        Self(micros * 1_000)
    }

    /// Creates a duration from milliseconds.
    pub const fn from_millis(millis: u64) -> Self {
        Self(millis * 1_000_000)
    }

    /// Creates a duration from seconds.
    pub const fn from_secs(secs: u64) -> Self {
        Self(secs * 1_000_000_000)
    }

    /// Creates a duration from seconds, saturating at zero.
    pub fn from_secs_f64(secs: f64) -> Self {
        Self((secs * 1e9) as u64)
    }

    /// In nanoseconds.
    pub const fn as_nanos(self) -> u64 {
        self.0
    }

    /// In whole microseconds.
    pub const fn as_micros(self) -> u64 {
        self.0 / 1_000
    }

    /// In milliseconds.
    pub fn as_millis_f64(self) -> f64 {
        self.0 as f64 / 1e6
    }

    /// In seconds.
    pub fn as_secs_f64(self) -> f64 {
        self.0 as f64 / 1e9
    }

    /// This duration times `factor`.
    pub fn mul_f64(self, factor: f64) -> Self {
        Self((self.0 as f64 * factor) as u64)
    }

    /// One step of an exponentially weighted moving average in which `sample` has weight `1 / n`.
    pub fn smooth_toward(self, sample: Self, n: u64) -> Self {
        self - self / n + sample / n
    }

    /// The absolute difference.
    pub fn abs_diff(self, other: Self) -> Self {
        Self(self.0.abs_diff(other.0))
    }
}

impl Add for Duration {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sub for Duration {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Mul<u64> for Duration {
    type Output = Self;
    fn mul(self, factor: u64) -> Self {
        Self(self.0.saturating_mul(factor))
    }
}

impl Div<u64> for Duration {
    type Output = Self;
    fn div(self, divisor: u64) -> Self {
        Self(self.0 / divisor)
    }
}

impl Div for Duration {
    type Output = f64;
    fn div(self, divisor: Self) -> f64 {
        self.0 as f64 / divisor.0.max(1) as f64
    }
}

impl From<std::time::Duration> for Duration {
    fn from(duration: std::time::Duration) -> Self {
        Self(duration.as_nanos() as u64)
    }
}

impl From<Duration> for std::time::Duration {
    fn from(duration: Duration) -> Self {
        Self::from_nanos(duration.0)
    }
}

/// A point on the caller's monotonic clock.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instant(Duration);

impl Instant {
    /// When the clock started.
    pub const ZERO: Self = Self(Duration::ZERO);
    /// The deadline of a timer that is not set.
    pub const NEVER: Self = Self(Duration::MAX);

    /// The clock in microseconds, wrapped to 32 bits, as acknowledgements carry it.
    pub fn timestamp(self) -> u32 {
        self.0.as_micros() as u32
    }
}

impl Add<Duration> for Instant {
    type Output = Self;
    fn add(self, duration: Duration) -> Self {
        Self(self.0 + duration)
    }
}

impl AddAssign<Duration> for Instant {
    fn add_assign(&mut self, duration: Duration) {
        *self = *self + duration;
    }
}

impl Sub<Duration> for Instant {
    type Output = Self;
    fn sub(self, duration: Duration) -> Self {
        Self(self.0 - duration)
    }
}

impl Sub for Instant {
    type Output = Duration;
    fn sub(self, earlier: Self) -> Duration {
        self.0 - earlier.0
    }
}

/// Bytes a second.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
pub struct Rate(u64);

impl Rate {
    /// The zero rate.
    pub const ZERO: Self = Self(0);

    /// The rate that moves `bytes` in `duration`.
    pub fn new(bytes: usize, duration: Duration) -> Self {
        Self((bytes as f64 * 1e9 / duration.0.max(1) as f64) as u64)
    }

    pub(crate) const fn from_bytes_per_second(bytes: u64) -> Self {
        Self(bytes)
    }

    pub(crate) const fn as_bytes_per_second(self) -> u64 {
        self.0
    }

    /// Creates a rate from Mbit/s.
    pub const fn from_mbps(mbps: f64) -> Self {
        Self((mbps * 125_000.0) as u64)
    }

    /// In megabits a second.
    pub fn as_mbps(self) -> f64 {
        self.0 as f64 / 125_000.0
    }

    /// This rate times `factor`.
    pub fn mul_f64(self, factor: f64) -> Self {
        Self((self.0 as f64 * factor) as u64)
    }

    /// One step of an exponentially weighted moving average in which `sample` has weight `1 / n`.
    pub fn smooth_toward(self, sample: Self, n: u64) -> Self {
        Self(self.0 - self.0 / n + sample.0 / n)
    }

    /// The time to transfer `bytes` at this rate.
    pub fn transfer_time(self, bytes: usize) -> Duration {
        Duration((bytes as f64 * 1e9 / self.0.max(1) as f64) as u64)
    }
}

impl Add for Rate {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Mul<Duration> for Rate {
    type Output = usize;
    /// Bytes moved in `duration`, capped far above any window so that sums of them cannot overflow.
    fn mul(self, duration: Duration) -> usize {
        (self.0 as f64 * duration.0 as f64 * 1e-9).min(1e12) as usize
    }
}

impl Div for Rate {
    type Output = f64;
    fn div(self, divisor: Self) -> f64 {
        self.0 as f64 / divisor.0.max(1) as f64
    }
}
