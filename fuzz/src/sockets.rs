//! Requests on the control socket and on the transfer socket, over real Unix sockets.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::LazyLock;

use braid_control::fuzzing::{receive_request, start_echo_server};
use braid_control::socket::{Reply, Request};
use braid_control::transfer::socket as transfer;

use crate::scratch::FixtureDirectory;

/// The maximum number of bytes that either socket reads of a request.
const MAX_REQUEST_LEN: usize = 4096;

static NODE: LazyLock<FixtureDirectory> = LazyLock::new(|| {
    let scratch = FixtureDirectory::new();
    start_echo_server(&scratch.path("control.sock")).expect("the scratch directory is writable");
    scratch
});

/// Sends one input to both sockets, and returns whether either parsed it as a request.
pub fn run(input: &[u8]) -> bool {
    let truncated_input = &input[..input.len().min(MAX_REQUEST_LEN)];

    let mut client = UnixStream::connect(NODE.path("control.sock")).expect("the node is still serving");
    let mut reply = Vec::new();
    // The node resets the connection if it leaves input unread.
    _ = client.write_all(input).and_then(|()| client.shutdown(Shutdown::Write));
    _ = client.read_to_end(&mut reply);
    let line = truncated_input.split_inclusive(|&byte| byte == b'\n').next().unwrap_or_default();
    let request = str::from_utf8(line).ok().and_then(|line| serde_json::from_str::<Request>(line).ok());
    match (&request, serde_json::from_slice(&reply)) {
        (Some(request), Ok(Reply::Refused(echo))) => assert_eq!(echo, format!("{request:?}")),
        _ => assert!(
            request.is_none() && reply.is_empty(),
            "the node replies if and only if the input is a request"
        ),
    }

    let (mut client, node) = UnixStream::pair().expect("the descriptor limit is not reached");
    client
        .write_all(truncated_input)
        .and_then(|()| client.shutdown(Shutdown::Write))
        .expect("the request fits the socket buffer");
    let received = receive_request(&node);
    assert!(!matches!(received, Ok((_, Some(_)))), "the node received a descriptor that was not sent");
    request.is_some() || received.is_ok()
}

/// The seed corpus.
pub fn seeds() -> Vec<Vec<u8>> {
    use transfer::Request::{Fetch, List, Publish, Withdraw};
    let name = || "caf\u{e9}\t.iso".to_string();
    let control = [Request::Status, Request::Reload, Request::Capture { port: name(), snap_length: 96 }];
    let transfer = [Publish(name()), Withdraw(name()), List, Fetch(name())];
    let lines =
        control.iter().flat_map(serde_json::to_string).chain(transfer.iter().flat_map(serde_json::to_string));
    lines.map(|line| (line + "\n").into_bytes()).collect()
}
