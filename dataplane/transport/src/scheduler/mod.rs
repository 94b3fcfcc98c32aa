//! Selects the path for the next datagram.
//!
//! Data is bound to a path only when that path has window. A scheduler therefore decides two things: the order in
//! which paths are offered data, and the backlog from which each is used. Each scheduler is one file.

mod candidate;
mod ecf;
mod interface;
mod min_rtt;
mod queue_aware;
mod queue_aware_paper;
mod queue_budget;
mod ranking;
mod round_robin;
mod span;
#[cfg(test)]
mod tests;

pub use candidate::Candidate;
pub use queue_budget::BudgetEstimator;
pub use ranking::PathRanking;
pub(crate) use span::PathSpan;
