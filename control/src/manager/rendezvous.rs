//! The rendezvous: the registry of publications, which issues subscribers the credentials to fetch them.
//!
//! Each publisher shares a secret with it, from which both derive the key for a ticket. A publisher therefore
//! serves any subscriber that the rendezvous has authorized, without being notified first.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use super::message::{
    Announcement, ContentId, GrantedPath, MAX_PAGE_ENTRIES, MAX_PUBLICATIONS, PathCredential, PublisherOffer,
    SubscribeResult,
};
use braid_fabric::{LinkCosts, NodeId, Route, Topology};

/// The maximum number of publishers for one fetch. The nearest are chosen.
const MAX_PUBLISHERS: usize = 32;
/// A node's publications expire this long after its last announcement.
const REGISTRATION_LIFETIME: Duration = Duration::from_secs(3);

#[derive(Debug)]
struct Registration {
    /// All pages of the current generation, concatenated.
    announcement: Announcement,
    update_time: Instant,
}

#[derive(Debug, Default)]
pub(super) struct Rendezvous {
    registrations: HashMap<NodeId, Registration>,
}

impl Rendezvous {
    pub fn remove_expired(&mut self, now: Instant) {
        self.registrations.retain(|_, registration| now - registration.update_time < REGISTRATION_LIFETIME);
    }

    /// Appends `page` if it is the next one, and returns how many publications of its generation are registered.
    pub fn register_page(&mut self, now: Instant, node: NodeId, mut page: Announcement) -> u16 {
        let (entries, offset) = (std::mem::take(&mut page.publications), usize::from(page.offset));
        let previous = self.registrations.remove(&node).map(|registration| registration.announcement);
        let mut announcement =
            previous.filter(|previous| previous.generation == page.generation).unwrap_or(page);
        if offset == announcement.publications.len() {
            announcement.publications.extend(entries.into_iter().take(MAX_PUBLICATIONS - offset));
        }
        let publication_count = announcement.publications.len() as u16;
        self.registrations.insert(node, Registration { announcement, update_time: now });
        publication_count
    }

    /// The results for `subscriber`, where `name` is a publication's name or its hash in hexadecimal.
    pub fn find_publishers(
        &self,
        topology: &Topology,
        costs: &LinkCosts,
        subscriber: NodeId,
        name: &str,
    ) -> Vec<SubscribeResult> {
        let hash = blake3::Hash::from_hex(name).ok().map(<[u8; 32]>::from);
        let matches: BTreeMap<_, _> = self
            .iter_publications()
            .filter(|&(_, published_name, content)| {
                hash.map_or(published_name == name, |hash| content.hash.0 == hash)
            })
            .map(|(node, _, content)| (content, topology.name(node).to_string()))
            .collect();
        if matches.len() > 1 {
            return vec![SubscribeResult::Ambiguous(matches.into_iter().take(MAX_PAGE_ENTRIES).collect())];
        }
        let Some(content) = matches.into_keys().next() else { return vec![SubscribeResult::NotFound] };
        let mut publishers: Vec<_> =
            self.iter_publications().filter(|&(.., other)| other == content).map(|(node, ..)| node).collect();
        let hop_counts = topology.compute_hop_counts(subscriber);
        publishers.sort_by_key(|&node| (hop_counts[node.0], node));
        publishers.dedup();
        let routes = select_routes(topology, costs, subscriber, &publishers);
        if routes.is_empty() {
            return vec![SubscribeResult::NotFound];
        }

        let mut credentials = BTreeMap::<NodeId, Vec<_>>::new();
        for (route, group) in routes.iter().zip(topology.assign_groups(&routes)) {
            let (node, ticket) = (topology[route.arcs[route.arcs.len() - 1]].to, rand::random());
            let path = GrantedPath { forward: route.forward, reverse: route.reverse, group: group as u8 };
            let key = self.registrations[&node].announcement.secret.derive_ticket_key(ticket);
            credentials.entry(node).or_default().push(PathCredential { path, ticket, key });
        }
        let publisher_count = credentials.len() as u8;
        let offers = credentials
            .into_iter()
            .map(|(node, credentials)| PublisherOffer { node: topology.name(node).to_string(), credentials });
        offers.map(|offer| SubscribeResult::Publisher { content, publisher_count, offer }).collect()
    }

    fn iter_publications(&self) -> impl Iterator<Item = (NodeId, &str, ContentId)> {
        self.registrations.iter().flat_map(|(&node, registration)| {
            registration
                .announcement
                .publications
                .iter()
                .map(move |(name, content)| (node, name.as_str(), *content))
        })
    }
}

/// The best route to each publisher, and a second one if that adds a group. Any other second route would add
/// little capacity, and could merge two groups.
fn select_routes(
    topology: &Topology,
    costs: &LinkCosts,
    subscriber: NodeId,
    publishers: &[NodeId],
) -> Vec<Route> {
    let candidates =
        publishers.iter().map(|&node| topology.find_routes([subscriber, node], 2, costs).into_iter());
    let mut candidates: Vec<_> = candidates.filter(|routes| routes.len() > 0).take(MAX_PUBLISHERS).collect();
    let mut routes: Vec<Route> = candidates.iter_mut().filter_map(Iterator::next).collect();
    for second_route in candidates.into_iter().flatten() {
        let group_count = topology.assign_groups(&routes).into_iter().max();
        routes.push(second_route);
        if topology.assign_groups(&routes).into_iter().max() <= group_count {
            routes.pop();
        }
    }
    routes
}
