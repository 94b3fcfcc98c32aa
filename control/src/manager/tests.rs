use std::sync::Arc;
use std::time::{Duration, Instant};

use braid_dataplane::lipsin::{SourceRoute, ZFilter};

use super::message::LinkReport;
use super::*;
use braid_config::keys::PublicKey;
use braid_config::{ManagedFabric, Name, Peer};
use braid_fabric::test_support::build_topology;
use braid_fabric::{NodeId, Topology};

/// A manager, and the agent of the node `s`, which requests paths to `t`.
struct Fixture {
    now: Instant,
    fabric: ManagedFabric,
    manager: Manager,
    agent: Agent,
}

fn derive_key(node: NodeId) -> PublicKey {
    PublicKey([node.0 as u8; 32])
}

impl Fixture {
    fn new(links: &str, path_count: u8) -> Self {
        let (topology, now) = (Arc::new(build_topology(links)), Instant::now());
        let (nodes, mut agent) =
            (topology.node_ids().map(|node| (derive_key(node), node)).collect(), Agent::new(now));
        let peer = Peer::new(Name::new("t").unwrap(), derive_key(topology.find_node("t").unwrap()));
        agent.set_peers(&[Peer { fabric_path_count: path_count, ..peer }]);
        let fabric = ManagedFabric { topology, nodes };
        Self { now, manager: Manager::new(now, fabric.clone()), fabric, agent }
    }

    fn topology(&self) -> &Topology {
        &self.fabric.topology
    }

    /// Sends a report from `reporter` about the link from `endpoints[0]` to `endpoints[1]`.
    fn send_report(&mut self, reporter: &str, endpoints: [&str; 2], is_up: bool, load_kbps: u32) {
        let topology = self.topology();
        let arc = topology.arc_ids().find(|&arc| topology.list_path_labels(&[arc]) == endpoints).unwrap();
        let (reporter, report) = (
            derive_key(topology.find_node(reporter).unwrap()),
            LinkReport { id: topology[arc].ids[0], is_up, load_kbps },
        );
        self.manager.handle_request(self.now, &reporter, Message::Report(vec![report]));
    }

    /// Advances the clock by 1 s, exchanges encoded messages until none is left, and returns the agent's paths.
    fn exchange_messages(&mut self) -> Vec<String> {
        self.now += Duration::from_secs(1);
        let [source, destination] = ["s", "t"].map(|label| self.topology().find_node(label).unwrap());
        let mut requests = vec![Message::Report(Vec::new())];
        while let Some(request) = requests.pop() {
            let responses = self.manager.handle_request(
                self.now,
                &derive_key(source),
                Message::parse(&request.encode()).unwrap(),
            );
            requests.extend(responses.into_iter().flat_map(|response| {
                self.agent.handle_response(Message::parse(&response.encode()).unwrap()).0
            }));
        }
        let format_path = |path: &GrantedPath| {
            let arcs = self.topology().find_traced_path(
                &self.topology().trace_filter(source, path.forward.table, &path.forward.zfilter),
                destination,
            );
            format!("{} {}", path.group, self.topology().list_path_labels(&arcs).concat())
        };
        self.agent.get_paths(&derive_key(destination)).iter().map(format_path).collect()
    }
}

#[test]
fn new_session_avoids_loaded_link_and_existing_session_keeps_it() {
    const LINKS: &str = "s-a a-t s-b b-c c-t";
    let (mut old, mut new) = (Fixture::new(LINKS, 1), Fixture::new(LINKS, 1));
    assert_eq!(old.exchange_messages(), ["1 sat"]);
    for fixture in [&mut old, &mut new] {
        fixture.now += Duration::from_secs(3);
        fixture.send_report("t", ["t", "a"], true, 900_000);
        fixture.send_report("b", ["b", "c"], false, 0);
        fixture.send_report("b", ["b", "c"], true, 0);
    }
    assert_eq!(
        (old.exchange_messages(), new.exchange_messages()),
        (vec!["1 sat".into()], vec!["1 sbct".into()])
    );
    new.send_report("t", ["t", "a"], false, 0);
    new.send_report("t", ["t", "a"], true, 0);
    assert_eq!(new.exchange_messages(), ["1 sat"], "a much cheaper path is taken when links change");
}

#[test]
fn failed_path_is_replaced_and_regrouped_until_its_link_recovers() {
    let mut fixture = Fixture::new("s-a a-t s-b b-c c-t a-c", 2);
    assert_eq!(fixture.exchange_messages(), ["1 sat", "2 sbct"]);
    fixture.now += Duration::from_secs(3);
    fixture.send_report("b", ["a", "t"], false, 0);
    assert_eq!(
        fixture.exchange_messages(),
        ["1 sat", "2 sbct"],
        "a report about another node's link is ignored"
    );
    fixture.send_report("a", ["a", "t"], false, 0);
    assert_eq!(fixture.exchange_messages(), ["1 sbct", "1 sact"]);

    fixture.manager = Manager::new(fixture.now, fixture.fabric.clone());
    assert_eq!(fixture.exchange_messages(), ["1 sbct", "1 sact"], "a new manager waits for reports");
    fixture.send_report("a", ["a", "t"], false, 0);
    (0..3).for_each(|_| assert_eq!(fixture.exchange_messages(), ["1 sbct", "1 sact"]));
    fixture.send_report("a", ["a", "t"], true, 0);
    assert_eq!(fixture.exchange_messages(), ["1 sat", "2 sbct"]);
}

#[test]
fn largest_messages_fit_one_mbuf() {
    let (id, route) =
        (ZFilter([0xff; 32]), SourceRoute { table: 7, hop_limit: 255, zfilter: ZFilter([0xff; 32]) });
    let report = Message::Report(vec![LinkReport { id, is_up: true, load_kbps: u32::MAX }; 32]);
    let paths = vec![GrantedPath { forward: route, reverse: route, group: 16 }; 16];
    let (content, name) = (ContentId { hash: Hash([0xff; 32]), size: u64::MAX }, "n".repeat(MAX_NAME_LEN));
    let page = Announcement {
        secret: Secret([0xff; 32]),
        generation: u64::MAX,
        offset: 512,
        publications: vec![(name, content); MAX_PAGE_ENTRIES],
    };
    for message in [
        Message::Announce(page),
        report,
        Message::PathGrant { peer: derive_key(NodeId(1)), epoch: u64::MAX, paths },
    ] {
        assert!(message.encode().len() < 2000);
    }
}

#[test]
fn groups_span_publishers_and_a_second_path_must_be_independent() {
    let mut fixture = Fixture::new("s-x x-p x-q s-t s-y y-t", 1);
    fixture.now += Duration::from_secs(3);
    let content = ContentId { hash: Hash([1; 32]), size: 1 };
    let [subscriber, publishers @ ..] =
        ["s", "p", "q", "t"].map(|label| derive_key(fixture.topology().find_node(label).unwrap()));
    for publisher in publishers {
        let page = Announcement {
            secret: Secret(publisher.0),
            generation: 1,
            offset: 0,
            publications: vec![("file".into(), content)],
        };
        fixture.manager.handle_request(fixture.now, &publisher, Message::Announce(page));
    }
    let build_subscription = || Message::Subscribe { id: 0, name: "file".into() };
    let format_groups = |response| match response {
        Message::SubscribeResponse { result: SubscribeResult::Publisher { offer, .. }, .. } => {
            format!(
                "{} {:?}",
                offer.node,
                offer.credentials.iter().map(|credential| credential.path.group).collect::<Vec<_>>()
            )
        }
        other => format!("{other:?}"),
    };
    let responses = fixture.manager.handle_request(fixture.now, &subscriber, build_subscription());
    assert_eq!(responses.into_iter().map(format_groups).collect::<Vec<_>>(), ["p [2]", "q [2]", "t [1, 3]"]);
    assert_eq!(fixture.manager.handle_request(fixture.now, &PublicKey([99; 32]), build_subscription()), []);
}
