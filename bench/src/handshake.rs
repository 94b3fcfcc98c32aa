//! Runs the real handshake between two endpoints in one process, without loss or delay.

use braid_transport::handshake::{
    Arrival, Endpoint, EndpointConfig, EstablishedPath, Event, PathParameters, PeerConfig,
};
use braid_transport::{Instant, PathId, PathSettings, PrivateKey};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;

/// An initiator and a responder. The initiator has the lower public key, so a path's index equals its number.
#[derive(Debug)]
pub(crate) struct EndpointPair {
    endpoints: [Endpoint<()>; 2],
    peer_index: u16,
}

impl EndpointPair {
    /// Each end has the other at `peer_index`. `seed` determines the key ids.
    pub fn new(seed: u64, peer_index: u16, paths: impl IntoIterator<Item = PathSettings>) -> Self {
        let mut rng = Pcg64Mcg::seed_from_u64(seed);
        let mut keys = [PrivateKey::generate(), PrivateKey::generate()];
        keys.sort_by_key(PrivateKey::public);
        let mut endpoints =
            keys.map(|key| Endpoint::new(Instant::ZERO, EndpointConfig::new(key), rng.random()));
        let [initiator, responder] = &mut endpoints;
        responder.insert_peer(peer_index, PeerConfig::new(initiator.public_key()));
        let peer = initiator.insert_peer(peer_index, PeerConfig::new(responder.public_key()));
        for (number, settings) in (0..).zip(paths) {
            let parameters = PathParameters { settings, ..Default::default() };
            peer.set_path(Instant::ZERO, peer.local_path_id(number), parameters);
        }
        Self { endpoints, peer_index }
    }

    /// Runs one handshake on the path at `path_index`, and returns the initiator's and the responder's result.
    pub fn run_handshake(&mut self, now: Instant, path_index: usize) -> [Box<EstablishedPath<()>>; 2] {
        let path = PathId::new(false, path_index as u8);
        self.endpoints[0].peer_mut(self.peer_index).expect("the peer exists").request_handshakes(now);
        for endpoint in &mut self.endpoints {
            endpoint.handle_timeout(now, |request| (request.path == path).then_some(()));
        }
        let arrival =
            Arrival::Listener { reply_to: (), source: ([192, 0, 2, 1], 1).into(), is_under_load: false };
        let mut sender = 0;
        while let Some(transmit) = self.endpoints[sender].poll_transmit() {
            sender = 1 - sender;
            self.endpoints[sender]
                .handle_message(now, arrival, &transmit.message)
                .expect("the message is valid");
        }
        self.endpoints.each_mut().map(|endpoint| match endpoint.poll_event() {
            Some((_, Event::PathEstablished(path))) => path,
            event => panic!("the handshake on path {path_index} ended with {event:?}"),
        })
    }
}
