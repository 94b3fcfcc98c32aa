//! Encodes the handshake parameters that are opaque to the transport: traffic classes and return routes.

use braid_dataplane::TrafficClass;
use braid_dataplane::lipsin::{SourceRoute, ZFilter};
use braid_transport::MAX_CLASSES;
use braid_transport::handshake::PathParameters;

use braid_config::{Name, PeerPath, Underlay};

pub(super) fn create_parameters(peer: &braid_config::Peer, path: &PeerPath) -> PathParameters {
    PathParameters {
        name: path.name.to_string(),
        settings: path.settings,
        session: peer.settings,
        classes: match &*peer.classes {
            [] => Vec::new(),
            classes => postcard::to_vec(&classes).expect("traffic classes are serializable"),
        },
        return_route: match path.underlay {
            Underlay::Lipsin { reverse: back, .. } => {
                [&[back.table, back.hop_limit][..], &back.zfilter.0].concat()
            }
            Underlay::Udp(_) => Vec::new(),
        },
    }
}

/// Returns the path's name and the session's classes, or `None` if either is invalid.
pub(super) fn parse_parameters(parameters: &PathParameters) -> Option<(Name, Vec<TrafficClass>)> {
    let classes: Vec<_> = match &parameters.classes[..] {
        [] => Vec::new(),
        bytes => postcard::from_bytes(bytes).ok()?,
    };
    Name::new(&parameters.name).filter(|_| classes.len() <= MAX_CLASSES).map(|name| (name, classes))
}

pub(super) fn parse_return_route(bytes: &[u8]) -> Option<SourceRoute> {
    let (&[table, hops], zfilter) = bytes.split_first_chunk()?;
    Some(SourceRoute { table, hop_limit: hops, zfilter: ZFilter(*zfilter.first_chunk()?) })
}
