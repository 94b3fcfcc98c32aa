//! The topology manager with its rendezvous, and each node's agent. Neither side does I/O.
//!
//! Messages travel in a dedicated session between a node and the manager. Only the node sends requests, and
//! it retransmits them. A request lists the node's current paths, so the manager has no state that a restart
//! could lose.

mod agent;
mod message;
mod rendezvous;
mod server;

pub(crate) use self::agent::{Agent, LinkSample};
pub(crate) use self::message::{
    Announcement, GrantedPath, MAX_NAME_LEN, MAX_PAGE_ENTRIES, MAX_PUBLICATIONS, Message, PublisherOffer,
    Secret, SubscribeResult,
};
pub use self::message::{ContentId, Hash};
pub(crate) use self::server::Manager;

#[cfg(test)]
mod tests;
