//! Reloads the configuration file on its own thread. A reload applies all of the file or none of it.
//!
//! The thread parses, validates, diffs, builds the routing table and waits for the workers, so the control
//! thread only applies the result. Reloads run one at a time. A reload serves the requests that were queued
//! before it opened the file, so no caller gets the result for older contents.

use std::path::PathBuf;
use std::sync::Arc;
use std::thread::{self, Thread};

use crossbeam::channel::{Receiver, Sender, bounded};

use super::routing::RouteTemplate;
use super::workers::Workers;
use crate::socket::{Connection, Reply};
use braid_config::{Config, list_static_changes};

/// The most requests that can wait for the next reload. Each holds a file descriptor.
const MAX_QUEUED_REQUESTS: usize = 64;

/// A valid configuration that needs no restart.
pub(super) struct ConfigUpdate {
    pub config: Arc<Config>,
    pub routes: RouteTemplate,
}

/// The control thread's handle to the reload thread.
pub(super) struct Reloader {
    /// Each request's client, or `None` for SIGHUP.
    requests: Sender<Option<Connection>>,
    updates: Receiver<ConfigUpdate>,
    acks: Sender<()>,
}

impl Reloader {
    /// Starts the thread, which unparks the calling thread when it has an update. `config` is in effect.
    pub fn start(file: PathBuf, config: Arc<Config>, workers: Workers) -> std::io::Result<Self> {
        let (requests, request_receiver) = bounded(MAX_QUEUED_REQUESTS);
        let ((update_sender, updates), (acks, ack_receiver)) = (bounded(1), bounded(1));
        let control_thread = thread::current();
        let task =
            ReloadTask { file, config, workers, updates: update_sender, acks: ack_receiver, control_thread };
        thread::Builder::new()
            .name("braid-reload".into())
            .spawn(move || task.serve_requests(&request_receiver))?;
        Ok(Self { requests, updates, acks })
    }

    /// Queues a reload, whose result goes to `client`.
    pub fn request_reload(&self, client: Option<Connection>) {
        // If the queue is full, a reload has yet to start, and also serves a SIGHUP.
        if let Err(error) = self.requests.try_send(client)
            && let Some(client) = error.into_inner()
        {
            let reason = format!("error: {MAX_QUEUED_REQUESTS} reloads are already queued; retry later");
            client.send_reply(&Reply::Refused(reason));
        }
    }

    /// The update to apply, if there is one. Call [`Self::acknowledge_update`] once it is published.
    pub fn poll_update(&self) -> Option<ConfigUpdate> {
        self.updates.try_recv().ok()
    }

    pub fn acknowledge_update(&self) {
        let _ = self.acks.try_send(());
    }
}

/// The reload thread's state.
struct ReloadTask {
    file: PathBuf,
    /// The configuration in effect. This reference is dropped last, so the control thread never frees one.
    config: Arc<Config>,
    workers: Workers,
    updates: Sender<ConfigUpdate>,
    acks: Receiver<()>,
    control_thread: Thread,
}

impl ReloadTask {
    fn serve_requests(mut self, requests: &Receiver<Option<Connection>>) {
        for first in requests {
            let batch = [first].into_iter().chain(requests.try_iter().take(MAX_QUEUED_REQUESTS));
            let clients: Vec<_> = batch.flatten().collect();
            let reply = match self.reload_file() {
                Ok(()) => {
                    log::info!("reloaded {}", self.file.display());
                    Reply::Done
                }
                Err(reason) => {
                    log::error!("the reload has failed:\n{reason}");
                    Reply::Refused(reason)
                }
            };
            clients.iter().for_each(|client| client.send_reply(&reply));
        }
    }

    fn reload_file(&mut self) -> Result<(), String> {
        let config = Arc::new(Config::load(&self.file).map_err(|error| error.to_string())?);
        let changes = list_static_changes(&self.config, &config).join(", ");
        if !changes.is_empty() {
            return Err(format!(
                "error: these changes need a restart: {changes}; undo them, or restart the node"
            ));
        }
        let update = ConfigUpdate { routes: RouteTemplate::new(&config), config: config.clone() };
        self.wait_for_workers("the old configuration stays in force")?;
        self.submit_update(update).ok_or("error: the node is stopping")?;
        self.config = config;
        self.wait_for_workers("it may still forward by the old configuration")
    }

    /// Waits until the control thread has published `update`. Returns `None` if that thread has ended.
    fn submit_update(&self, update: ConfigUpdate) -> Option<()> {
        self.updates.send(update).ok()?;
        self.control_thread.unpark();
        self.acks.recv().ok()
    }

    /// Waits until every worker has executed the commands so far.
    fn wait_for_workers(&self, consequence: &str) -> Result<(), String> {
        let reports = self.workers.collect_reports();
        reports.map(drop).map_err(|error| format!("error: {error}, and {consequence}; restart the node"))
    }
}
