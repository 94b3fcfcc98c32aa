//! The messages of the control socket.

use serde::{Deserialize, Serialize};

use crate::status::Status;

/// A client's request.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// Return the node's status.
    Status,
    /// Read and apply the configuration file.
    Reload,
    /// Replace the byte count of a capped path.
    SetUsage {
        /// The path, as `PEER/PATH`.
        path: String,
        /// Its new count.
        bytes: u64,
    },
    /// Send a port's frames after the reply, as pcapng.
    Capture {
        /// The port's label or name.
        port: String,
        /// The most bytes of each frame.
        snap_length: usize,
    },
}

/// The node's reply.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    /// The node's status.
    Status(Box<Status>),
    /// The workers have applied the file, the usage is set, or the capture has started.
    Done,
    /// The request has failed for this reason.
    Refused(String),
}
