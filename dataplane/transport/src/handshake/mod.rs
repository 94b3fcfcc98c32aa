//! The handshake that opens and rekeys paths, which `docs/protocol.md` specifies.
//!
//! An [`Endpoint`] takes messages and timeouts, and yields [`Transmit`]s and [`Event`]s. It is generic over the
//! caller's address type `A`, which it stores but does not interpret.
//!
//! A handshake has three messages. The responder changes no session state until the third proves that the first
//! was not replayed, so no wall clock is needed.

mod config;
mod cookie;
mod endpoint;
mod initiator;
mod mac;
mod message;
mod noise;
mod output;
mod path_record;
mod payload;
mod peer;
mod replay_filter;
mod responder;
mod session_ids;

pub use config::{EndpointConfig, PeerConfig, PeerLimits};
pub use endpoint::{Arrival, Endpoint};
pub use initiator::{AddressRequest, SOURCE_PORTS};
pub use mac::{Mac, compute_mac1, compute_response_proof};
pub use message::Message;
pub use noise::{KeyMaterial, Noise};
pub use output::{EstablishedPath, Event, HandshakeError, PeerFault, Transmit};
pub use payload::{Features, InitiationPayload, PathParameters, SenderParameters, VERSION};
pub use peer::PeerState;

#[cfg(test)]
mod tests;
