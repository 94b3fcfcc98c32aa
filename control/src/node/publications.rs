//! Relays the transfer threads' announcements and lookups to the rendezvous.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use braid_dataplane::DropCounters;
use crossbeam::channel::Sender;

use crate::manager::{Announcement, MAX_PAGE_ENTRIES, Message, SubscribeResult};
use crate::transfer::Transfers;

const ANNOUNCE_INTERVAL: Duration = Duration::from_millis(500);
/// How long the responses to a subscription are relayed.
const SUBSCRIPTION_LIFETIME: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub(super) struct RendezvousClient {
    transfers: Arc<Transfers>,
    /// The generation that was last announced, and how many of its publications the rendezvous has.
    progress: Option<(u64, u16)>,
    next_announce_time: Instant,
    /// By id, each subscription's response channel and start time.
    subscriptions: HashMap<u64, (Sender<SubscribeResult>, Instant)>,
}

impl RendezvousClient {
    pub fn new(transfers: Arc<Transfers>) -> Self {
        Self { transfers, progress: None, next_announce_time: Instant::now(), subscriptions: HashMap::new() }
    }

    /// The transfer threads' drop counters.
    pub fn get_drops(&self) -> DropCounters {
        self.transfers.drops()
    }

    /// The requests that are due.
    pub fn poll_requests(&mut self, now: Instant) -> Vec<Message> {
        self.subscriptions.retain(|_, (_, start_time)| now - *start_time < SUBSCRIPTION_LIFETIME);
        let mut requests = Vec::from_iter(self.poll_announcement(now).map(Message::Announce));
        for (name, responses) in self.transfers.subscriptions.1.try_iter() {
            let id = rand::random();
            self.subscriptions.insert(id, (responses, now));
            requests.push(Message::Subscribe { id, name });
        }
        requests
    }

    fn poll_announcement(&mut self, now: Instant) -> Option<Announcement> {
        let table = self.transfers.lock_publications();
        let progress = self.progress.filter(|&(generation, _)| generation == table.generation);
        let is_idle = table.by_name.is_empty()
            && self.transfers.registered_generation.load(Relaxed) == table.generation;
        if progress.is_some() && (now < self.next_announce_time || is_idle) {
            return None;
        }
        let (generation, offset) = *self.progress.insert(progress.unwrap_or((table.generation, 0)));
        self.next_announce_time = now + ANNOUNCE_INTERVAL;
        let page = table.by_name.iter().skip(offset.into()).take(MAX_PAGE_ENTRIES);
        Some(Announcement {
            secret: self.transfers.secret.clone(),
            generation,
            offset,
            publications: page.map(|(name, publication)| (name.clone(), publication.content)).collect(),
        })
    }

    pub fn handle_announce_ack(&mut self, now: Instant, generation: u64, count: u16) {
        let table = self.transfers.lock_publications();
        if generation == table.generation {
            self.progress = Some((generation, count));
            if usize::from(count) < table.by_name.len() {
                self.next_announce_time = now;
            } else {
                self.transfers.registered_generation.store(generation, Relaxed);
            }
        }
    }

    pub fn handle_found(&self, id: u64, found: SubscribeResult) {
        // The download may have had its response, or timed out.
        let _ = self.subscriptions.get(&id).map(|(responses, _)| responses.send(found));
    }
}
