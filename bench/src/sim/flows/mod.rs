//! Modelled traffic. Each object implements both endpoints of a flow.

mod fetch;
mod meter;
mod mptcp;
mod offered_load;
mod requests;
mod striped;
mod tcp;
mod tcp_bbr;
mod tcp_window;
mod traffic;
mod transfer;
mod udp;

use braid_transport::fetch::Fetch;
use braid_transport::{Duration, Group, Instant};

use self::meter::Meter;
use self::offered_load::OfferedLoad;
use self::traffic::{FlowAddress, MSS};
pub(super) use self::traffic::{Outbox, Route, Traffic};
use super::network::Network;
use crate::sim::scenario::{Flow, FlowKind, Scenario, TcpCongestion};

pub(super) fn create_flow(
    flow: u16,
    spec: &Flow,
    scenario: &Scenario,
    start: Instant,
    network: &mut Network,
) -> Box<dyn Traffic> {
    let (measured_period, end) = (start + scenario.warmup, start + scenario.duration);
    let mut load = OfferedLoad {
        start: start + spec.start,
        stop: end.min(start + spec.stop),
        message_segments: spec.bytes.map(|bytes| bytes.div_ceil(MSS)),
        interval: spec.interval.unwrap_or(Duration::MAX),
    };
    let meter = |kind, load| Meter::new(kind, measured_period..end, load);
    let mut create_address = |links: Option<Vec<usize>>| {
        let route = links.map_or(Route::Tunnel, |links| Route::Direct(network.add_route(links)));
        FlowAddress { flow, route, direction: spec.reverse.into() }
    };
    let seed = scenario.seed << 16 | u64::from(flow);
    match &spec.kind {
        &FlowKind::Tcp(congestion) => {
            let kind = if spec.interval.is_some() { "burst" } else { "tcp" };
            Box::new(tcp::TcpFlow::new(
                tcp::Connection::new(create_address(None), 0, congestion, seed),
                meter(kind, load),
            ))
        }
        &FlowKind::Requests(congestion, pause) => Box::new(requests::Requests::new(
            create_address(None),
            congestion,
            pause,
            meter("requests", load),
        )),
        FlowKind::Competing(congestion, links) => {
            let connection = tcp::Connection::new(create_address(Some(links.clone())), 0, *congestion, seed);
            Box::new(tcp::TcpFlow::new(connection, meter("rival", load)))
        }
        &FlowKind::Udp { pps, size } => {
            (load.message_segments, load.interval) = (Some(1), Duration::from_secs_f64(pps.recip()));
            Box::new(udp::Udp::new(create_address(None), size, meter("udp", load)))
        }
        FlowKind::Transfer => {
            Box::new(transfer::Transfer::new(create_address(None), meter("transfer", load)))
        }
        FlowKind::Fetch(controller, sources) => {
            let groups: Vec<_> = sources.iter().map(|&(_, group)| vec![Group::new(group)]).collect();
            let routes = sources.iter().map(|&(link, _)| create_address(Some(vec![link])).route).collect();
            Box::new(fetch::FetchFlow::new(
                flow,
                routes,
                Fetch::new(load.start, *controller, &groups),
                meter("fetch", load),
            ))
        }
        &FlowKind::Mptcp(buffer) => {
            let connections = (0..).zip(&scenario.paths).map(|(stream, path)| {
                tcp::Connection::new(
                    create_address(Some(path.links.clone())),
                    stream,
                    TcpCongestion::Reno,
                    seed,
                )
            });
            Box::new(mptcp::Mptcp::new(connections, buffer / MSS as usize, meter("mptcp", load)))
        }
        FlowKind::Striped(stripes, buffer) => {
            let stripes = (0..).zip(stripes).map(|(stream, &(link, weight))| {
                (
                    tcp::Connection::new(create_address(Some(vec![link])), stream, TcpCongestion::Reno, seed),
                    weight,
                )
            });
            Box::new(striped::Striped::new(stripes, *buffer as u64 / MSS, meter("striped", load)))
        }
    }
}
