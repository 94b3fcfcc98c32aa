//! What a sender measures of a path: delays, jitter, loss and delivery rate.

mod estimates;
mod one_way_delay;
mod rate_sampler;

pub use estimates::{PathEstimates, SmoothedDelay};
pub use one_way_delay::{OneWayDelay, PeerClock};
pub use rate_sampler::{AckedCount, RateSample, RateSampler, Round, RoundCounter};
