//! A summary of one of a worker's histograms.

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

/// The distribution of a duration since the node started.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Latency {
    /// The number of samples.
    pub count: u64,
    /// The mean.
    pub mean_us: f64,
    /// The median.
    pub p50_us: f64,
    /// The 99th percentile.
    pub p99_us: f64,
    /// The 99.99th.
    pub p9999_us: f64,
    /// Bounds in seconds, from 1 µs to 5 s, each with the count since the bound before.
    pub buckets: Vec<(f64, u64)>,
}

impl From<&Histogram<u64>> for Latency {
    fn from(nanos: &Histogram<u64>) -> Self {
        let [p50_us, p99_us, p9999_us] =
            [0.5, 0.99, 0.9999].map(|quantile| nanos.value_at_quantile(quantile) as f64 / 1e3);
        let bounds = (3..10).flat_map(|power| [1, 2, 5].map(|digit| digit * 10u64.pow(power)));
        let buckets = bounds.scan(0, |previous_total, bound| {
            let total = nanos.count_between(0, bound);
            Some((bound as f64 / 1e9, total - std::mem::replace(previous_total, total)))
        });
        Self {
            count: nanos.len(),
            mean_us: nanos.mean() / 1e3,
            p50_us,
            p99_us,
            p9999_us,
            buckets: buckets.collect(),
        }
    }
}
