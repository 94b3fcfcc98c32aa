//! A logger that rate-limits each call site, so that one message cannot flood the log.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use braid_transport::TokenBucket;
use log::{Level, Log, Metadata, Record};

/// After a burst of `BURST_SIZE` messages, a call site may log once in this interval.
const MESSAGE_INTERVAL: Duration = Duration::from_secs(1);
const BURST_SIZE: u32 = 50;

/// A source file and line.
type CallSite = (Option<&'static str>, Option<u32>);

#[derive(Debug)]
struct CallSiteLimiter {
    bucket: TokenBucket<Instant>,
    suppressed_count: u64,
}

impl CallSiteLimiter {
    fn new(now: Instant) -> Self {
        Self { bucket: TokenBucket::new(now), suppressed_count: 0 }
    }

    /// Returns the number of messages suppressed since the last admitted one, or `None` to suppress this one.
    fn admit_message(&mut self, now: Instant) -> Option<u64> {
        if !self.bucket.try_acquire(now, MESSAGE_INTERVAL, MESSAGE_INTERVAL * BURST_SIZE) {
            self.suppressed_count += 1;
            return None;
        }
        Some(std::mem::take(&mut self.suppressed_count))
    }
}

struct RateLimitedLogger {
    inner: env_logger::Logger,
    limiters: Mutex<HashMap<CallSite, CallSiteLimiter>>,
}

impl Log for RateLimitedLogger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        self.inner.enabled(metadata)
    }

    fn log(&self, record: &Record) {
        if record.level() >= Level::Debug {
            return self.inner.log(record);
        }
        let (now, call_site) = (Instant::now(), (record.file_static(), record.line()));
        let mut limiters = self.limiters.lock().unwrap_or_else(PoisonError::into_inner);
        match limiters.entry(call_site).or_insert(CallSiteLimiter::new(now)).admit_message(now) {
            None => {}
            Some(0) => self.inner.log(record),
            Some(count) => {
                let message = format_args!("{} (and {count} such messages were left out)", record.args());
                self.inner.log(&Record::builder().metadata(record.metadata().clone()).args(message).build());
            }
        }
    }

    fn flush(&self) {
        self.inner.flush();
    }
}

/// Installs a logger that writes to standard error, with the filter in `BRAID_LOG`.
pub fn init_logger() {
    let mut builder = env_logger::Builder::from_env(env_logger::Env::new().filter_or("BRAID_LOG", "info"));
    let inner = builder.format_target(false).format_timestamp_millis().build();
    log::set_max_level(inner.filter());
    log::set_boxed_logger(Box::new(RateLimitedLogger { inner, limiters: Mutex::default() }))
        .expect("no logger is installed yet");
}

#[test]
fn limiter_admits_a_burst_and_then_reports_the_suppressed_count() {
    let now = Instant::now();
    let mut limiter = CallSiteLimiter::new(now);
    assert!((0..BURST_SIZE).all(|_| limiter.admit_message(now) == Some(0)));
    assert_eq!([limiter.admit_message(now), limiter.admit_message(now)], [None, None]);
    assert_eq!(limiter.admit_message(now + MESSAGE_INTERVAL), Some(2));
}
