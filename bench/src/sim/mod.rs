//! The real transport in deterministic virtual time. The same seed always gives the same result.
//!
//! Two sessions are joined by paths over modelled links. Flows either cross the tunnel, or compete
//! with it on a link. Handshakes run out of band with no delay, and CPU time is not modelled.

mod file;
mod flows;
mod gateway;
mod network;
mod outcome;
mod packet;
mod runner;
mod scenario;
mod sweep;
mod world;

pub use file::load_scenario;
pub use outcome::{FlowOutcome, Outcome, PathOutcome, Sample};
pub use runner::run_scenario;
pub use scenario::{DataLoss, Event, Flow, FlowKind, Link, Path, Scenario, TcpCongestion};
pub use sweep::{Comparison, create_random_scenario};
