//! Connects the configuration, the transport's handshake endpoint and the workers, without I/O.
//!
//! [`Peers`] takes configurations, handshake messages and path events, and yields [`Action`]s.

mod action;
#[cfg(feature = "fuzzing")]
pub(crate) mod fuzzing;
mod parameters;
mod path;
mod peer;
mod table;

pub(crate) use action::Action;
pub(crate) use braid_transport::handshake::SOURCE_PORTS;
pub(crate) use path::InitiatedPath;
pub(crate) use peer::Peer;
pub(crate) use table::{Arrival, Peers};

#[cfg(test)]
mod tests;
