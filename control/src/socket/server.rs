//! The node's end of the control socket. Its own thread reads requests and writes replies, so that no
//! client can block the control thread.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::thread::{self, Thread};
use std::time::Duration;

use anyhow::Context;
use crossbeam::channel::{Receiver, Sender, bounded};

use super::file::SocketFileGuard;
use super::protocol::{Reply, Request};
use crate::status::Status;

const MAX_REQUEST_LEN: u64 = 4096;
/// The timeout of each read and write, since clients are served one at a time.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(2);

/// A client's connection.
#[derive(Debug)]
pub(crate) struct Connection(UnixStream);

impl Connection {
    /// Writes `reply` on the calling thread. An error is only logged, since the client may have disconnected.
    pub fn send_reply(&self, reply: &Reply) {
        let result =
            serde_json::to_string(reply).map_err(Into::into).and_then(|line| writeln!(&self.0, "{line}"));
        result.unwrap_or_else(|error| log::debug!("cannot reply on the control socket: {error}"));
    }

    pub fn stream(&self) -> &UnixStream {
        &self.0
    }
}

/// A request that the control thread has yet to handle.
#[derive(Debug)]
pub(crate) struct PendingRequest {
    pub request: Request,
    pub reply_sender: ReplySender,
}

/// The destination of a reply.
#[derive(Debug)]
pub(crate) struct ReplySender {
    channel: Sender<Reply>,
    /// Absent if the request is from another thread of the node.
    connection: Option<Connection>,
}

impl ReplySender {
    /// Passes `reply` to the thread that waits for it. This never blocks.
    pub fn send(self, reply: Reply) {
        let _ = self.channel.send(reply);
    }

    /// Takes over the connection for a slow request. The socket's thread proceeds to the next client.
    pub fn into_connection(self) -> Option<Connection> {
        self.connection
    }
}

/// Submits requests to the control thread.
#[derive(Debug, Clone)]
struct RequestSender {
    channel: Sender<PendingRequest>,
    control_thread: Thread,
}

impl RequestSender {
    /// Waits for the reply. There is none if the connection was taken over, or the node is stopping.
    fn submit_request(&self, request: Request, connection: Option<Connection>) -> Option<Reply> {
        let (channel, reply) = bounded(1);
        self.channel
            .send(PendingRequest { request, reply_sender: ReplySender { channel, connection } })
            .ok()?;
        self.control_thread.unpark();
        reply.recv().ok()
    }

    fn serve_client(&self, stream: UnixStream) -> anyhow::Result<()> {
        stream.set_read_timeout(Some(CLIENT_TIMEOUT))?;
        stream.set_write_timeout(Some(CLIENT_TIMEOUT))?;
        let mut line = String::new();
        BufReader::new((&stream).take(MAX_REQUEST_LEN)).read_line(&mut line)?;
        let request = serde_json::from_str(&line)?;
        if let Some(reply) = self.submit_request(request, Some(Connection(stream.try_clone()?))) {
            Connection(stream).send_reply(&reply);
        }
        Ok(())
    }
}

/// The control thread's handle to the socket.
#[derive(Debug)]
pub(crate) struct Server {
    _socket_file: SocketFileGuard,
    sender: RequestSender,
    requests: Receiver<PendingRequest>,
}

impl Server {
    /// Binds the socket. The calling thread is unparked for each request.
    pub fn bind(path: &Path) -> anyhow::Result<Self> {
        let (listener, _socket_file) = SocketFileGuard::bind(path, "control_socket", 0o700)
            .with_context(|| format!("cannot open the control socket {}", path.display()))?;
        let (channel, requests) = bounded(1);
        let sender = RequestSender { channel, control_thread: thread::current() };
        let server = Self { _socket_file, sender: sender.clone(), requests };
        thread::Builder::new().name("braid-socket".into()).spawn(move || {
            for stream in listener.incoming() {
                if let Err(error) = stream.map_err(Into::into).and_then(|stream| sender.serve_client(stream))
                {
                    log::debug!("control socket: {error}");
                }
            }
        })?;
        Ok(server)
    }

    pub fn poll_request(&self) -> Option<PendingRequest> {
        self.requests.try_recv().ok()
    }

    /// Blocks until there is a request.
    #[cfg(feature = "fuzzing")]
    pub fn wait_for_request(&self) -> Option<PendingRequest> {
        self.requests.recv().ok()
    }

    /// Returns a function with which another thread of the node gets its status.
    pub fn create_status_source(&self) -> impl Fn() -> Option<Status> + use<> {
        let sender = self.sender.clone();
        move || match sender.submit_request(Request::Status, None)? {
            Reply::Status(status) => Some(*status),
            _ => None,
        }
    }
}
