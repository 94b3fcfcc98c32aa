//! The client's end of the control socket.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail};

use super::protocol::{Reply, Request};
use crate::status::Status;

/// Long enough for the reload of a very large file.
const REPLY_TIMEOUT: Duration = Duration::from_secs(30);

/// Connects to a socket of the node that runs from `file`. `permission_hint` is the fix for a permission error.
pub(crate) fn connect(file: &Path, socket: &Path, permission_hint: &str) -> anyhow::Result<UnixStream> {
    // A socket's path has at most 107 bytes, so a deep directory is reached through a descriptor.
    let directory = File::open(braid_config::get_base_directory(file))?;
    let short_path = Path::new("/proc/self/fd").join(directory.as_raw_fd().to_string()).join(socket);
    UnixStream::connect(short_path).map_err(|error| {
        let hint = match error.kind() {
            io::ErrorKind::PermissionDenied => permission_hint.into(),
            _ => format!("start it with `braid run {}`", file.display()),
        };
        anyhow::anyhow!("no node answers at {}: {error}; {hint}", socket.display())
    })
}

/// Whether a node that this user may connect to runs from `file`, even one that does not reply.
pub(crate) fn is_node_running(file: &Path) -> anyhow::Result<bool> {
    Ok(connect(file, &braid_config::load_socket_paths(file)?.control, "").is_ok())
}

/// Sends `request` to the node that runs from `file`, and returns its reply and the data that follows.
pub fn open_stream(file: &Path, request: &Request) -> anyhow::Result<(Reply, impl Read + use<>)> {
    let mut stream =
        connect(file, &braid_config::load_socket_paths(file)?.control, "run this as the node's user")?;
    stream.set_read_timeout(Some(REPLY_TIMEOUT))?;
    writeln!(stream, "{}", serde_json::to_string(request)?)?;
    let (mut reader, mut line) = (BufReader::new(stream), String::new());
    let reply = reader.read_line(&mut line).ok().and_then(|_| serde_json::from_str(&line).ok());
    reader.get_ref().set_read_timeout(None)?;
    Ok((reply.context("the node sent no valid reply; if braid was upgraded, restart the node")?, reader))
}

/// Sends `request` to the node that runs from `file`, and returns its reply.
pub fn send_request(file: &Path, request: &Request) -> anyhow::Result<Reply> {
    open_stream(file, request).map(|(reply, _)| reply)
}

/// The status of the node that runs from `file`.
pub fn get_status(file: &Path) -> anyhow::Result<Status> {
    match send_request(file, &Request::Status)? {
        Reply::Status(status) => Ok(*status),
        Reply::Refused(reason) => bail!(reason),
        Reply::Done => bail!("the node's reply to a status request has no status"),
    }
}
