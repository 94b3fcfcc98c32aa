//! The manager's side: it tracks the state of every link, and computes paths on request.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::{Duration, Instant};

use braid_dataplane::lipsin::{SourceRoute, TABLE_COUNT};
use braid_transport::{PathId, Rate};

use super::message::{Epoch, GrantedPath, LinkReport, Message};
use super::rendezvous::Rendezvous;
use braid_config::ManagedFabric;
use braid_config::keys::PublicKey;
use braid_fabric::{ArcId, LinkCosts, NodeId, Route};

/// After a report expires, the link's other end alone determines its state.
const REPORT_LIFETIME: Duration = Duration::from_secs(5);
/// A new manager assumes that every link is up. During this period, in which the nodes connect and report,
/// it changes no existing path and answers no subscription.
const STARTUP_GRACE_PERIOD: Duration = Duration::from_secs(3);
/// Working paths are replaced by ones that cost less than this percentage of their cost.
const REROUTE_COST_PERCENT: i64 = 80;

#[derive(Debug)]
pub(crate) struct Manager {
    fabric: ManagedFabric,
    /// The last report for each arc, and when it arrived.
    reports: HashMap<ArcId, (LinkReport, Instant)>,
    rendezvous: Rendezvous,
    epoch: Epoch,
    start_time: Instant,
}

impl Manager {
    pub fn new(now: Instant, fabric: ManagedFabric) -> Self {
        Self {
            fabric,
            reports: HashMap::new(),
            rendezvous: Rendezvous::default(),
            epoch: rand::random(),
            start_time: now,
        }
    }

    /// Removes expired link reports and publications.
    pub fn remove_expired(&mut self, now: Instant) {
        self.rendezvous.remove_expired(now);
        let expired = self.reports.extract_if(|_, (_, arrival_time)| now - *arrival_time > REPORT_LIFETIME);
        self.epoch = self.epoch.wrapping_add(expired.filter(|(_, (report, _))| !report.is_up).count() as u64);
    }

    /// Returns the responses to `request`, from the node whose key is `sender`.
    pub fn handle_request(&mut self, now: Instant, sender: &PublicKey, request: Message) -> Vec<Message> {
        let Some(&source) = self.fabric.nodes.get(sender) else { return Vec::new() };
        let is_starting = now - self.start_time < STARTUP_GRACE_PERIOD;
        match request {
            Message::Report(reports) => {
                reports.into_iter().for_each(|report| self.record_report(now, source, report));
                vec![Message::Epoch(self.epoch)]
            }
            Message::PathRequest { peer, path_count, current_routes }
                if current_routes.is_empty() || !is_starting =>
            {
                let path_count = usize::from(path_count).min(PathId::PER_SIDE);
                let paths = match self.fabric.nodes.get(&peer) {
                    Some(&destination) if destination != source => {
                        self.select_paths([source, destination], path_count, &current_routes)
                    }
                    _ => Vec::new(),
                };
                vec![Message::PathGrant { peer, epoch: self.epoch, paths }]
            }
            Message::Announce(page) => {
                let generation = page.generation;
                vec![Message::AnnounceAck {
                    generation,
                    count: self.rendezvous.register_page(now, source, page),
                }]
            }
            Message::Subscribe { id, name } if !is_starting => {
                let costs = self.compute_costs(&[]);
                let results = self.rendezvous.find_publishers(&self.fabric.topology, &costs, source, &name);
                results.into_iter().map(|result| Message::SubscribeResponse { id, result }).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The sorted labels of the links that are reported down.
    pub fn list_down_links(&self) -> Vec<String> {
        let down_links = self.reports.iter().filter(|(_, (report, _))| !report.is_up);
        let mut labels: Vec<_> = down_links.map(|(&arc, _)| self.format_arc(arc)).collect();
        labels.sort();
        labels
    }

    /// Ignores `report` unless its link leaves `source`.
    fn record_report(&mut self, now: Instant, source: NodeId, report: LinkReport) {
        let topology = &self.fabric.topology;
        let Some(arc) = topology.outgoing_arcs(source).find(|&arc| topology[arc].ids[0] == report.id) else {
            return;
        };
        if self.reports.insert(arc, (report, now)).is_none_or(|(previous, _)| previous.is_up) != report.is_up
        {
            log::info!("link {} is {}", self.format_arc(arc), if report.is_up { "up" } else { "down" });
            self.epoch = self.epoch.wrapping_add(1);
        }
    }

    fn format_arc(&self, arc: ArcId) -> String {
        self.fabric.topology.list_path_labels(&[arc]).join(" > ")
    }

    /// A link's load is that of its busier direction. It counts as 0 on `current_paths`, or a session would be
    /// rerouted to avoid its own traffic.
    fn compute_costs(&self, current_paths: &[Vec<ArcId>]) -> LinkCosts {
        let mut loads = vec![Some(0); self.fabric.topology.links.len()];
        for (arc, (report, _)) in &self.reports {
            loads[arc.link_index()] =
                loads[arc.link_index()].filter(|_| report.is_up).map(|kbps| report.load_kbps.max(kbps));
        }
        current_paths
            .iter()
            .flatten()
            .for_each(|arc| loads[arc.link_index()] = loads[arc.link_index()].and(Some(0)));
        LinkCosts::with_load(&self.fabric.topology, |link| {
            Some(Rate::from_mbps(f64::from(loads[link]?) / 1e3))
        })
    }

    /// Keeps the `current_routes` that work, unless another set has more paths or groups, or costs less than
    /// `REROUTE_COST_PERCENT` of them, as after a link has recovered.
    fn select_paths(
        &self,
        endpoints: [NodeId; 2],
        path_count: usize,
        current_routes: &[SourceRoute],
    ) -> Vec<GrantedPath> {
        let topology = &self.fabric.topology;
        let current_paths: Vec<_> = current_routes
            .iter()
            .take(path_count)
            .filter(|route| usize::from(route.table) < TABLE_COUNT)
            .map(|route| {
                topology.find_traced_path(
                    &topology.trace_filter(endpoints[0], route.table, &route.zfilter),
                    endpoints[1],
                )
            })
            .collect();
        let (costs, mut retained) = (self.compute_costs(&current_paths), Vec::new());
        for arcs in current_paths.into_iter().filter(|arcs| costs.sum_path(arcs).is_some()) {
            retained.extend(topology.encode_route(arcs).filter(|route| !retained.contains(route)));
        }
        let compute_score = |routes: &[Route], cost_percent: i64| {
            let cost: i64 = routes.iter().filter_map(|route| costs.sum_path(&route.arcs)).sum();
            (routes.len(), topology.assign_groups(routes).into_iter().max(), Reverse(cost * cost_percent))
        };
        let mut routes = topology.find_routes(endpoints, path_count, &costs);
        if !retained.is_empty() {
            retained = topology.add_routes(retained, endpoints, path_count, &costs);
            if compute_score(&routes, 100) <= compute_score(&retained, REROUTE_COST_PERCENT) {
                routes = retained;
            }
        }
        let groups = topology.assign_groups(&routes).into_iter();
        groups
            .zip(routes)
            .map(|(group, route)| GrantedPath {
                forward: route.forward,
                reverse: route.reverse,
                group: group as u8,
            })
            .collect()
    }
}
