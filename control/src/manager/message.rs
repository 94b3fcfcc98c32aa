//! Management messages. postcard encodes variants and fields by position, so their order is wire format.

use std::fmt;

use braid_dataplane::CONTROL_MESSAGE_TAG;
use braid_dataplane::lipsin::{SourceRoute, ZFilter};
use serde::{Deserialize, Serialize};
use zeroize::Zeroize;

use braid_config::keys::PublicKey;

/// The maximum length of a publication's name, in bytes.
pub(crate) const MAX_NAME_LEN: usize = 200;
/// The maximum number of publications of one node. Each keeps a file open.
pub(crate) const MAX_PUBLICATIONS: usize = 512;
/// The maximum number of entries in an [`Announcement`], and in the result for an ambiguous name.
pub(crate) const MAX_PAGE_ENTRIES: usize = 7;

/// Changes when the state of a link changes, and when the manager restarts.
pub(super) type Epoch = u64;

/// The result of a subscription.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum SubscribeResult {
    NotFound,
    /// The different files that have the name, each with one node that publishes it.
    Ambiguous(Vec<(ContentId, String)>),
    /// One of `publisher_count` publishers.
    Publisher {
        content: ContentId,
        publisher_count: u8,
        offer: PublisherOffer,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Message {
    /// The state of a node's links. The response is `Epoch`.
    Report(Vec<LinkReport>),
    Epoch(Epoch),
    /// Requests `path_count` paths to `peer`, keeping the `current_routes` that work. The response is `PathGrant`.
    PathRequest {
        peer: PublicKey,
        path_count: u8,
        current_routes: Vec<SourceRoute>,
    },
    PathGrant {
        peer: PublicKey,
        epoch: Epoch,
        paths: Vec<GrantedPath>,
    },
    /// Registers publications with the rendezvous, which acknowledges them.
    Announce(Announcement),
    /// The rendezvous has `count` publications of `generation`.
    AnnounceAck {
        generation: u64,
        count: u16,
    },
    /// Looks up a file by name or hash. There is one response for each publisher, or one for a failure.
    Subscribe {
        id: u64,
        name: String,
    },
    SubscribeResponse {
        id: u64,
        result: SubscribeResult,
    },
}

impl Message {
    pub fn encode(&self) -> Vec<u8> {
        [vec![CONTROL_MESSAGE_TAG], postcard::to_vec(self).expect("every message is serializable")].concat()
    }

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        postcard::from_bytes(bytes.strip_prefix(&[CONTROL_MESSAGE_TAG])?).ok()
    }
}

/// The state of a link's outgoing direction.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LinkReport {
    /// The link ID in the first forwarding table.
    pub id: ZFilter,
    pub is_up: bool,
    pub load_kbps: u32,
}

/// The source routes of a path that the manager has granted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct GrantedPath {
    pub forward: SourceRoute,
    pub reverse: SourceRoute,
    /// The shared-bottleneck group, numbered from 1 within one grant.
    pub group: u8,
}

/// One page of a node's publications, starting at index `offset`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Announcement {
    pub secret: Secret,
    pub generation: u64,
    pub offset: u16,
    pub publications: Vec<(String, ContentId)>,
}

/// A publisher's node name, and the paths to it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct PublisherOffer {
    pub node: String,
    pub credentials: Vec<PathCredential>,
}

/// A path to a publisher, with its ticket and key.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct PathCredential {
    pub path: GrantedPath,
    pub ticket: u64,
    pub key: Secret,
}

/// Key material that is zeroized on drop and omitted from `Debug` output.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Secret(pub [u8; 32]);

impl Secret {
    pub fn derive_ticket_key(&self, ticket: u64) -> Self {
        Self(blake3::keyed_hash(&self.0, &ticket.to_be_bytes()).into())
    }
}

impl Drop for Secret {
    fn drop(&mut self) {
        self.0.zeroize();
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret")
    }
}

/// The identity of a published file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ContentId {
    /// The hash of the file.
    pub hash: Hash,
    /// The length of the file in bytes.
    pub size: u64,
}

/// The BLAKE3 hash of a whole file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Hash(pub [u8; 32]);

impl fmt::Display for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        blake3::Hash::from(self.0).fmt(f)
    }
}
