//! braid's multipath protocol, as a state machine without I/O, clock or threads.
//!
//! As in pTCP, each path's subflow decides how much to send, and the [`Session`] decides what. Packets enter
//! streams, leave as frames of encrypted datagrams, and come out of the peer's streams in order. Workers, the
//! simulator and the tests all run this code.

mod congestion;
mod crypto;
mod error;
mod fec;
pub mod fetch;
mod flow_key;
pub mod handshake;
mod measurement;
mod path;
mod prefetch;
mod recovery;
mod scheduler;
mod session;
mod settings;
mod stream;
mod token_bucket;
mod units;
pub mod wire;

pub use congestion::PathShare;
pub use crypto::{MalformedKey, PathKeys, PresharedKey, PrivateKey, PublicKey};
pub use error::{AqmVerdict, DropCounts, SessionError};
pub use flow_key::FlowKey;
pub use path::{PathEvent, PathReport, PathState, PortQueue, SourceAddress, Transmit};
pub use prefetch::PrefetchDepth;
pub use recovery::{ReceivedPackets, SubflowStats};
pub use session::{Bottleneck, Received, Session, SessionReport};
pub use settings::{
    ClassPolicy, ControllerKind, Coupling, Group, PathRole, PathSettings, SchedulerKind, SessionSettings,
    TailLoss,
};
pub use stream::{MAX_CLASSES, MAX_PACKET_LEN, PacketSink, PagePool};
pub use token_bucket::TokenBucket;
pub use units::{Duration, Instant, Rate};
pub use wire::{KeyId, PathId, ShardId};
