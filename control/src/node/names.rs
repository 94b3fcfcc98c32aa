//! Resolves a path's remote endpoint to encapsulations, using DNS if it is a host name.
//!
//! A WAN that has name servers queries them itself, because the tunnel may be the host's only route to the
//! Internet. Any other WAN uses the host's resolver. Only a path that is down triggers queries.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use braid_dataplane::packet::UdpEndpoints;
use braid_dataplane::{Encapsulation, PortId};

use crate::link::{Link, build_udp_frame, dns};
use crate::peers::SOURCE_PORTS;
use braid_config::{Remote, is_unicast};

const DNS_PORT: u16 = 53;
const QUERY_INTERVAL: Duration = Duration::from_secs(2);
/// The most addresses taken from one response.
const MAX_ADDRESSES: usize = 16;

/// The state of one name on one port.
#[derive(Debug, Default)]
struct Lookup {
    /// The last non-empty response for each address family.
    addresses: Vec<IpAddr>,
    last_query_time: Option<Instant>,
    /// Selects the name server, round-robin.
    query_count: usize,
    /// The endpoints and transaction ID of the last query sent on the WAN.
    pending_query: Option<(UdpEndpoints, u16)>,
    host_resolver_thread: Option<JoinHandle<Vec<IpAddr>>>,
}

impl Lookup {
    /// Replaces the addresses of each family that occurs in `resolved`.
    fn update_addresses(&mut self, mut resolved: Vec<IpAddr>) {
        resolved.retain(|&address| is_unicast(address));
        self.addresses.retain(|old| resolved.iter().all(|new| new.is_ipv4() != old.is_ipv4()));
        self.addresses.extend(resolved.into_iter().take(MAX_ADDRESSES));
    }

    fn send_queries(&mut self, now: Instant, name: &str, link: &mut Link) {
        (self.last_query_time, self.query_count) = (Some(now), self.query_count + 1);
        let servers = link.name_servers();
        let Some(&server) = servers.get(self.query_count % servers.len().max(1)) else {
            return self.start_host_resolver(name.to_owned());
        };
        let Some(Encapsulation::Udp { endpoints: mut ends, next_hop }) =
            link.find_encapsulation((server, DNS_PORT).into())
        else {
            return;
        };
        ends.source.set_port(rand::random_range(SOURCE_PORTS));
        // With the top bit clear, workers do not classify the response as a tunnel datagram.
        let transaction_id = rand::random::<u16>() >> 1;
        self.pending_query = Some((ends, transaction_id));
        for is_ipv4 in [true, false] {
            if link.view.addresses.iter().any(|subnet| subnet.addr().is_ipv4() == is_ipv4) {
                let query = dns::build_query(transaction_id, name, is_ipv4);
                link.send_to_next_hop(now, build_udp_frame(ends, &query), next_hop);
            }
        }
    }

    /// Calls the blocking `getaddrinfo` on a thread, unless one is still running.
    fn start_host_resolver(&mut self, name: String) {
        if self.host_resolver_thread.is_none() {
            let resolve_name = move || {
                (name, 0).to_socket_addrs().into_iter().flatten().map(|address| address.ip()).collect()
            };
            self.host_resolver_thread = thread::Builder::new().spawn(resolve_name).ok();
        }
    }
}

/// The DNS client of all WAN ports.
#[derive(Debug, Default)]
pub(super) struct Resolver {
    lookups: HashMap<(PortId, String), Lookup>,
}

impl Resolver {
    /// Returns the encapsulations from `port` to the known addresses of `remote`, and queries it if that is due.
    pub fn resolve_remote(
        &mut self,
        now: Instant,
        port: PortId,
        link: &mut Link,
        remote: &Remote,
    ) -> Vec<Encapsulation> {
        if let Remote::HostName(name, _) = remote {
            let lookup = self.lookups.entry((port, name.clone())).or_default();
            if let Some(thread) = lookup.host_resolver_thread.take_if(|thread| thread.is_finished()) {
                lookup.update_addresses(thread.join().unwrap_or_default());
            }
            if lookup.last_query_time.is_none_or(|time| now - time >= QUERY_INTERVAL)
                && !link.view.addresses.is_empty()
            {
                lookup.send_queries(now, name, link);
            }
        }
        self.get_addresses(port, remote)
            .into_iter()
            .filter_map(|address| link.find_encapsulation(address))
            .collect()
    }

    /// Why `port` has no route to `remote`, or `None` if it has one.
    pub fn get_unreachable_reason(&self, port: PortId, link: &Link, remote: &Remote) -> Option<String> {
        let addresses = self.get_addresses(port, remote);
        match remote {
            _ if addresses.iter().any(|&address| link.find_encapsulation(address).is_some()) => None,
            Remote::HostName(name, _) if addresses.is_empty() && !link.view.addresses.is_empty() => {
                Some(format!("no address: {name} does not resolve"))
            }
            _ => Some(link.get_unreachable_reason(addresses.first().map(SocketAddr::ip)).into()),
        }
    }

    /// Handles a datagram received on the WAN `port`. Returns `None` unless it responds to a pending query.
    pub fn handle_datagram(&mut self, port: PortId, endpoints: UdpEndpoints, payload: &[u8]) -> Option<()> {
        if endpoints.source.port() != DNS_PORT {
            return None;
        }
        self.lookups.iter_mut().filter(|((lookup_port, _), _)| *lookup_port == port).find_map(
            |((_, name), lookup)| {
                let (_, transaction_id) =
                    lookup.pending_query.filter(|(query, _)| *query == endpoints.reversed())?;
                dns::parse_response(payload, transaction_id, name)
                    .map(|resolved| lookup.update_addresses(resolved))
            },
        )
    }

    fn get_addresses(&self, port: PortId, remote: &Remote) -> Vec<SocketAddr> {
        match remote {
            Remote::Address(address) => vec![*address],
            Remote::HostName(name, udp_port) => {
                let addresses =
                    self.lookups.get(&(port, name.clone())).into_iter().flat_map(|lookup| &lookup.addresses);
                addresses.map(|&address| (address, *udp_port).into()).collect()
            }
        }
    }
}
