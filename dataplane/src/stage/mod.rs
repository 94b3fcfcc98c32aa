//! The stages of packet processing.
//!
//! A stage takes frames, the tables that it needs, and the worker's `Output`. It passes what it does not dispose of
//! to its caller. Where that is a closure, it is inlined, so that consecutive stages make a single pass over a burst.

pub(crate) mod ethernet;
pub(crate) mod ip;
pub(crate) mod lipsin;
pub(crate) mod tunnel_rx;
pub(crate) mod tunnel_tx;
