//! A token bucket, stored as the time at which it is full again (the generic cell rate algorithm).

use std::ops::{Add, Sub};

/// A rate limiter on any monotonic clock whose instants are `T`.
#[derive(Debug, Clone, Copy, Default)]
pub struct TokenBucket<T> {
    full_at: T,
}

impl<T: Copy + Ord> TokenBucket<T> {
    /// Creates a full bucket.
    pub fn new(now: T) -> Self {
        Self { full_at: now }
    }

    /// Takes a token, unless `burst / interval` tokens are outstanding. One returns every `interval`.
    pub fn try_acquire<D>(&mut self, now: T, interval: D, burst: D) -> bool
    where
        T: Add<D, Output = T>,
    {
        let is_available = self.full_at < now + burst;
        if is_available {
            self.full_at = self.full_at.max(now) + interval;
        }
        is_available
    }

    /// Returns a token that was taken with this `interval`.
    pub fn release<D>(&mut self, interval: D)
    where
        T: Sub<D, Output = T>,
    {
        self.full_at = self.full_at - interval;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_followed_by_one_token_an_interval() {
        let mut bucket = TokenBucket::new(100u64);
        let mut count_tokens =
            |now| std::iter::repeat(()).take_while(|()| bucket.try_acquire(now, 10, 50)).count();
        assert_eq!([100, 110, 130, 1000].map(&mut count_tokens), [5, 1, 2, 5]);
    }
}
