//! The state that the transfer threads share with each other and with the control thread.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, Thread};

use braid_dataplane::{DropCounters, DropReason};
use crossbeam::channel::{Receiver, Sender, unbounded};

use super::publication::PublicationTable;
use crate::manager::{Secret, SubscribeResult};

/// A name to look up, and the channel for the rendezvous' results.
type Subscription = (String, Sender<SubscribeResult>);

#[derive(Debug)]
pub(crate) struct Transfers {
    /// The rendezvous derives subscribers' keys from it. It is random for each run, so no nonce repeats.
    pub secret: Secret,
    /// The last generation of the publication table that the rendezvous has registered completely.
    pub registered_generation: AtomicU64,
    /// Subscriptions for the control thread to send to the rendezvous.
    pub subscriptions: (Sender<Subscription>, Receiver<Subscription>),
    publications: Mutex<PublicationTable>,
    drops: Mutex<DropCounters>,
    control_thread: Thread,
}

impl Transfers {
    /// The calling thread becomes the one that `subscribe` wakes.
    pub(super) fn new() -> Self {
        Self {
            secret: Secret(rand::random()),
            registered_generation: AtomicU64::new(0),
            subscriptions: unbounded(),
            publications: Mutex::new(PublicationTable::new()),
            drops: Mutex::default(),
            control_thread: thread::current(),
        }
    }

    pub fn lock_publications(&self) -> MutexGuard<'_, PublicationTable> {
        lock_ignoring_poison(&self.publications)
    }

    pub fn drops(&self) -> DropCounters {
        lock_ignoring_poison(&self.drops).clone()
    }

    pub(super) fn count_drops(&self, reason: DropReason, frame_count: usize) {
        lock_ignoring_poison(&self.drops).add(reason, frame_count as u64);
    }

    /// Whether the rendezvous has registered the current publication table.
    pub(super) fn is_registered(&self) -> bool {
        self.registered_generation.load(Relaxed) == self.lock_publications().generation
    }

    /// Has the control thread look up `name`, and returns the channel of the results.
    pub(super) fn subscribe(&self, name: &str) -> Receiver<SubscribeResult> {
        let (sender, receiver) = unbounded();
        // `self` owns the receiver, so this cannot fail.
        let _ = self.subscriptions.0.send((name.into(), sender));
        self.control_thread.unpark();
        receiver
    }
}

fn lock_ignoring_poison<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
