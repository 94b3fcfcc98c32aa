//! SIGTERM, SIGINT and SIGHUP.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

/// The time from SIGTERM to a forced exit. It applies when the control thread itself is blocked, as on
/// a device that a hung worker is using.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(30);

/// The signals that the control thread has yet to handle.
#[derive(Debug, Default)]
pub(super) struct Signals {
    is_stop_requested: AtomicBool,
    is_reload_requested: AtomicBool,
}

impl Signals {
    /// Installs the handlers, for the life of the process.
    pub fn install() -> std::io::Result<Arc<Self>> {
        let mut incoming = signal_hook::iterator::Signals::new([SIGTERM, SIGINT, SIGHUP])?;
        let signals = Arc::new(Self::default());
        let shared = signals.clone();
        thread::Builder::new().name("braid-signals".into()).spawn(move || {
            for _ in incoming.forever().take_while(|&signal| signal == SIGHUP) {
                shared.is_reload_requested.store(true, Relaxed);
            }
            shared.is_stop_requested.store(true, Relaxed);
            thread::sleep(SHUTDOWN_TIMEOUT);
            log::error!("the node has not stopped within {SHUTDOWN_TIMEOUT:?}; exiting without cleanup");
            signal_hook::low_level::exit(1);
        })?;
        Ok(signals)
    }

    pub fn is_stop_requested(&self) -> bool {
        self.is_stop_requested.load(Relaxed)
    }

    /// Whether SIGHUP has arrived since the last call.
    pub fn take_reload_request(&self) -> bool {
        self.is_reload_requested.swap(false, Relaxed)
    }
}
