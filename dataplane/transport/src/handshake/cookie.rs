//! Limits the public-key operations that initiations cause under load, as WireGuard does.
//!
//! The sender must return a cookie, which validates its source address, and each source is then rate limited.

use std::net::{IpAddr, SocketAddr};

use rand::RngExt;
use rand::rngs::StdRng;

use super::mac::{Mac, compute_mac, compute_mac2, verify_mac};
use crate::{Duration, Instant, TokenBucket};

const SECRET_LIFETIME: Duration = Duration::from_secs(120);
/// A source may start one handshake per interval, after a burst.
const SOURCE_INTERVAL: Duration = Duration::from_millis(50);
const SOURCE_BURST: u64 = 32;
const BUCKET_COUNT: usize = 1024;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum CookieVerdict {
    Accept,
    RateLimited,
    /// `mac2` is not valid for this cookie.
    RequireCookie(Mac),
}

#[derive(Debug)]
pub(super) struct CookieChecker {
    secret: [u8; 32],
    created_at: Instant,
    /// Indexed by a keyed hash of the source.
    source_limits: Vec<TokenBucket<Instant>>,
}

impl CookieChecker {
    pub fn new(now: Instant, rng: &mut StdRng) -> Self {
        Self {
            secret: rng.random(),
            created_at: now,
            source_limits: vec![TokenBucket::new(now); BUCKET_COUNT],
        }
    }

    /// Checks an initiation whose `mac1` is valid.
    pub fn check_initiation(
        &mut self,
        now: Instant,
        source: SocketAddr,
        noise: &[u8],
        mac2: &Mac,
        rng: &mut StdRng,
    ) -> CookieVerdict {
        if now - self.created_at > SECRET_LIFETIME {
            *self = Self::new(now, rng);
        }
        let cookie = compute_mac("braid 1 cookie", &self.secret, source.to_string().as_bytes());
        if !verify_mac(&compute_mac2(&cookie, noise), mac2) {
            return CookieVerdict::RequireCookie(cookie);
        }
        // One IPv6 host controls a whole /64.
        let prefix = match source.ip() {
            IpAddr::V4(address) => u64::from(address.to_bits()),
            IpAddr::V6(address) => (address.to_bits() >> 64) as u64,
        };
        let [high, low, ..] = compute_mac("braid 1 bucket", &self.secret, &prefix.to_be_bytes());
        let limit = &mut self.source_limits[usize::from(u16::from_be_bytes([high, low])) % BUCKET_COUNT];
        if limit.try_acquire(now, SOURCE_INTERVAL, SOURCE_INTERVAL * SOURCE_BURST) {
            CookieVerdict::Accept
        } else {
            CookieVerdict::RateLimited
        }
    }
}
