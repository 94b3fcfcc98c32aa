//! The configuration of an endpoint and of its peers.

use super::payload::{Features, PathParameters};
use crate::{PathId, PresharedKey, PrivateKey, PublicKey};

/// The parameters of an [`Endpoint`](super::Endpoint).
#[derive(Debug)]
pub struct EndpointConfig {
    /// The node's identity.
    pub private_key: PrivateKey,
    /// The optional features that the node supports.
    pub features: Features,
    /// Validates the parameters that are opaque to the transport. An initiation that fails gets no response.
    pub validate_parameters: fn(&PathParameters) -> bool,
}

impl EndpointConfig {
    /// A configuration that supports all features and accepts any parameters.
    pub fn new(private_key: PrivateKey) -> Self {
        Self { private_key, features: Features::SUPPORTED, validate_parameters: |_| true }
    }
}

/// The parameters of a peer that are fixed for the lifetime of its state.
#[derive(Debug, Clone)]
pub struct PeerConfig {
    /// The peer's identity.
    pub public_key: PublicKey,
    /// Distinguishes several sessions with one key. A listener accepts only purpose 0.
    pub purpose: u8,
    /// A secret that both ends mix into their keys.
    pub preshared_key: Option<PresharedKey>,
    /// The number of shards that this end can run in parallel, from 1 to [`ShardId::COUNT`](crate::ShardId::COUNT).
    pub max_shards: u8,
}

impl PeerConfig {
    /// A peer with purpose 0, one shard and no pre-shared key.
    pub fn new(public_key: PublicKey) -> Self {
        Self { public_key, purpose: 0, preshared_key: None, max_shards: 1 }
    }
}

/// Limits on the paths that a peer initiates. The default imposes none.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PeerLimits {
    /// The maximum number of paths.
    pub max_paths: u8,
    /// The maximum weight of a group.
    pub max_weight: u8,
}

impl Default for PeerLimits {
    fn default() -> Self {
        Self { max_paths: PathId::PER_SIDE as u8, max_weight: u8::MAX }
    }
}
