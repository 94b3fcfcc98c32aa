//! The transfer socket. A client sends one line of JSON with a file descriptor, and receives one line per event.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, IoSlice, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags,
};
use serde::{Deserialize, Serialize};

use crate::manager::ContentId;
use crate::socket::{SocketFileGuard, connect};

const MAX_REQUEST_LEN: usize = 4096;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

/// A client's request. Each string is a publication's name.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// Publishes the passed file.
    Publish(String),
    /// Removes a publication.
    Withdraw(String),
    /// Lists the node's publications.
    List,
    /// Fetches a publication into the passed file.
    Fetch(String),
}

/// One publisher's contribution to a fetch.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SourceProgress {
    /// The publisher's node name.
    pub node: String,
    /// The number of paths to it.
    #[serde(rename = "paths")]
    pub path_count: usize,
    /// The verified bytes received from it.
    pub bytes: u64,
    /// Why the fetch stopped using it, if it did.
    #[serde(rename = "dropped")]
    pub drop_reason: Option<String>,
}

/// A message from the node. Every event but `Progress` is final.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// The progress of hashing or fetching.
    Progress {
        /// The bytes hashed or fetched so far.
        #[serde(rename = "done")]
        completed_bytes: u64,
        /// The size of the file.
        #[serde(rename = "total")]
        total_bytes: u64,
        /// The publishers.
        sources: Vec<SourceProgress>,
    },
    /// A file has been published or withdrawn.
    #[serde(rename = "shelved")]
    PublicationChanged {
        /// The file.
        content: ContentId,
        /// Whether the rendezvous has registered the change.
        #[serde(rename = "listed")]
        is_registered: bool,
    },
    /// The node's publications.
    List(Vec<(String, ContentId)>),
    /// The file is complete and synced to disk.
    Fetched {
        /// The file.
        content: ContentId,
        /// The publishers.
        sources: Vec<SourceProgress>,
    },
    /// The request failed with this error message.
    Failed(String),
}

/// Sends `request` to the node that runs from `node_file`, and returns the final event. `Failed` becomes an
/// error. `report_progress` receives the fields of each `Progress` event.
pub fn send_request(
    node_file: &Path,
    request: &Request,
    file: Option<&File>,
    mut report_progress: impl FnMut(u64, u64, &[SourceProgress]),
) -> anyhow::Result<Event> {
    let socket = braid_config::load_socket_paths(node_file)?.transfer;
    let stream = connect(node_file, &socket, "ask to join its `transfer_group`")
        .context("publishing and fetching need a node of a managed fabric")?;
    let (line, descriptors) = (serde_json::to_string(request)? + "\n", Vec::from_iter(file.map(AsFd::as_fd)));
    let mut buffer = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut ancillary = SendAncillaryBuffer::new(&mut buffer);
    ancillary.push(SendAncillaryMessage::ScmRights(&descriptors));
    net::sendmsg(&stream, &[IoSlice::new(line.as_bytes())], &mut ancillary, SendFlags::NOSIGNAL)?;
    for line in BufReader::new(stream).lines() {
        match serde_json::from_str(&line?)? {
            Event::Progress { completed_bytes, total_bytes, sources } => {
                report_progress(completed_bytes, total_bytes, &sources);
            }
            Event::Failed(message) => bail!(message),
            final_event => return Ok(final_event),
        }
    }
    bail!("the node has stopped")
}

/// Reads a client's request, and the file descriptor that it passed.
pub(super) fn receive_request(stream: &UnixStream) -> anyhow::Result<(Request, Option<File>)> {
    let mut bytes = [0; MAX_REQUEST_LEN];
    let mut buffer = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut ancillary = RecvAncillaryBuffer::new(&mut buffer);
    let len =
        net::recvmsg(stream, &mut [IoSliceMut::new(&mut bytes)], &mut ancillary, RecvFlags::CMSG_CLOEXEC)?
            .bytes;
    let file = ancillary.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next().map(File::from),
        _ => None,
    });
    let request = serde_json::from_slice(&bytes[..len])
        .with_context(|| format!("the request is malformed or longer than {MAX_REQUEST_LEN} bytes"))?;
    Ok((request, file))
}

/// Binds the socket at `path`, with access for its owner and the members of `group`.
pub(super) fn bind_listener(
    path: &Path,
    group: Option<&str>,
) -> anyhow::Result<(UnixListener, SocketFileGuard)> {
    let try_bind = || {
        let (listener, guard) = SocketFileGuard::bind(path, "transfer_socket", 0o755)?;
        if let Some(name) = group {
            let group = nix::unistd::Group::from_name(name)?
                .with_context(|| format!("there is no group {name:?}; create it with `groupadd`"))?;
            std::os::unix::fs::chown(path, None, Some(group.gid.as_raw()))?;
            fs::set_permissions(path, fs::Permissions::from_mode(0o660))?;
        }
        anyhow::Ok((listener, guard))
    };
    try_bind().with_context(|| format!("cannot open the transfer socket {}", path.display()))
}

/// Sends events to a client. A write fails once the client has disconnected, which cancels its request.
pub(super) struct EventWriter<'a> {
    stream: &'a UnixStream,
    next_progress_time: Instant,
}

impl<'a> EventWriter<'a> {
    pub fn new(stream: &'a UnixStream) -> Self {
        Self { stream, next_progress_time: Instant::now() }
    }

    pub fn send_event(&mut self, event: &Event) -> io::Result<()> {
        self.stream.write_all((serde_json::to_string(event)? + "\n").as_bytes())
    }

    /// Sends at most one `Progress` event per `PROGRESS_INTERVAL`.
    pub fn send_progress(
        &mut self,
        completed_bytes: u64,
        total_bytes: u64,
        sources: &[SourceProgress],
    ) -> io::Result<()> {
        let now = Instant::now();
        if now < self.next_progress_time {
            return Ok(());
        }
        self.next_progress_time = now + PROGRESS_INTERVAL;
        self.send_event(&Event::Progress { completed_bytes, total_bytes, sources: sources.into() })
    }
}
