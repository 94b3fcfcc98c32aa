//! The control socket: one line of JSON each way, on a Unix socket that only its owner can use.

mod client;
mod file;
mod protocol;
mod server;

pub(crate) use self::client::{connect, is_node_running};
pub use self::client::{get_status, open_stream, send_request};
pub(crate) use self::file::SocketFileGuard;
pub use self::protocol::{Reply, Request};
pub(crate) use self::server::{Connection, PendingRequest, ReplySender, Server};
