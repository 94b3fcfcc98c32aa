//! The node's side of the transfer socket. It uses only file descriptors, and never opens a client's path.

use std::fs::File;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use crossbeam::channel::Sender;

use super::download;
use super::pieces::MAX_FILE_SIZE;
use super::publication::Publication;
use super::shared::Transfers;
use super::socket::{self, Event, EventWriter, Request};
use super::subscriber::Command;
use crate::manager::MAX_NAME_LEN;

/// The maximum number of concurrent clients. A fetch buffers up to 64 MB.
const MAX_CLIENTS: usize = 16;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// The request timeout of a client beyond `MAX_CLIENTS`, whose request is read only to be rejected.
const REJECTED_REQUEST_TIMEOUT: Duration = Duration::from_millis(100);
/// How long a client waits for the rendezvous to register a change.
const REGISTRATION_TIMEOUT: Duration = Duration::from_secs(10);
const REGISTRATION_POLL_INTERVAL: Duration = Duration::from_millis(5);

/// Serves each connection on its own thread.
pub(super) fn accept_clients(transfers: &Transfers, commands: &Sender<Command>, listener: &UnixListener) {
    // Each client thread holds a clone, so the reference count is the client count plus one.
    let client_counter = Arc::new(());
    thread::scope(|scope| {
        for stream in listener.incoming().flatten() {
            let client_counter = client_counter.clone();
            let run_client = move || {
                let is_admitted = Arc::strong_count(&client_counter) <= MAX_CLIENTS + 1;
                let mut writer = EventWriter::new(&stream);
                let result = handle_request(transfers, commands, &stream, &mut writer, is_admitted);
                // This fails only if the client has disconnected.
                let _ =
                    writer.send_event(&result.unwrap_or_else(|error| Event::Failed(format!("{error:#}"))));
            };
            if let Err(error) =
                thread::Builder::new().name("braid-client".into()).spawn_scoped(scope, run_client)
            {
                log::warn!("cannot start a thread for a transfer client: {error}");
            }
        }
    });
}

/// Reads and executes one request, and returns its final event.
fn handle_request(
    transfers: &Transfers,
    commands: &Sender<Command>,
    stream: &UnixStream,
    writer: &mut EventWriter,
    is_admitted: bool,
) -> anyhow::Result<Event> {
    stream.set_read_timeout(Some(if is_admitted { REQUEST_TIMEOUT } else { REJECTED_REQUEST_TIMEOUT }))?;
    let (request, file) = socket::receive_request(stream)?;
    ensure!(is_admitted, "the node is serving {MAX_CLIENTS} clients; try again when one has finished");
    let require_file = || {
        file.filter(|file| file.metadata().is_ok_and(|metadata| metadata.is_file()))
            .context("the request's file descriptor is not a regular file")
    };
    match request {
        Request::Publish(name) => publish_file(transfers, name, require_file()?, writer),
        Request::Withdraw(name) => {
            let content = transfers
                .lock_publications()
                .remove(&name)
                .with_context(|| format!("this node does not publish {name:?}"))?;
            Ok(Event::PublicationChanged { content, is_registered: wait_until_registered(transfers) })
        }
        Request::List => {
            let table = transfers.lock_publications();
            Ok(Event::List(table.by_name.iter().map(|(name, entry)| (name.clone(), entry.content)).collect()))
        }
        Request::Fetch(name) => {
            validate_name(&name)?;
            download::fetch_file(transfers, commands, &name, &require_file()?, writer)
                .map(|(content, sources)| Event::Fetched { content, sources })
        }
    }
}

fn validate_name(name: &str) -> anyhow::Result<()> {
    let is_valid = (1..=MAX_NAME_LEN).contains(&name.len()) && !name.contains(char::is_control);
    ensure!(is_valid, "invalid name {name:?}; use 1 to {MAX_NAME_LEN} bytes with no control characters");
    Ok(())
}

fn publish_file(
    transfers: &Transfers,
    name: String,
    file: File,
    writer: &mut EventWriter,
) -> anyhow::Result<Event> {
    validate_name(&name)?;
    ensure!(
        blake3::Hash::from_hex(&name).is_err(),
        "the name {name:?} parses as a hash; choose another with --name"
    );
    let size = file.metadata()?.len();
    ensure!(
        size <= MAX_FILE_SIZE,
        "the file is larger than the limit of {} GiB; split it",
        MAX_FILE_SIZE >> 30
    );
    let publication =
        Publication::new(file, size, |hashed_bytes| writer.send_progress(hashed_bytes, size, &[]))
            .context("cannot read the file")?;
    let content = publication.content;
    transfers.lock_publications().insert(name, publication)?;
    Ok(Event::PublicationChanged { content, is_registered: wait_until_registered(transfers) })
}

/// Returns whether the rendezvous registered the current publication table within `REGISTRATION_TIMEOUT`.
fn wait_until_registered(transfers: &Transfers) -> bool {
    let start_time = Instant::now();
    while !transfers.is_registered() && start_time.elapsed() < REGISTRATION_TIMEOUT {
        thread::sleep(REGISTRATION_POLL_INTERVAL);
    }
    transfers.is_registered()
}
