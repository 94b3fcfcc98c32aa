//! Charges capped paths for their bytes, and decides which of them are closed.

use std::collections::HashSet;
use std::time::Instant;

use crate::peers::{Peer, Peers};
use crate::usage::UsageStore;

/// Adds the bytes since the last call to `usage`. Closes the paths that have reached their cap, and those
/// whose usage is unknown and that their peer does not need.
pub(super) fn enforce_caps(now: Instant, peers: &mut Peers, usage: &mut UsageStore) {
    let mut unneeded_paths = HashSet::new();
    if usage.has_unknown_usage() {
        for peer in peers.iter() {
            let names = list_unneeded_paths(peer, usage).into_iter();
            unneeded_paths.extend(names.map(|path| (peer.config.name.to_string(), path)));
        }
    }
    peers.charge_data_caps(now, |peer, path, cap, bytes| {
        usage.charge_path(peer, path, cap, bytes) || unneeded_paths.contains(&(peer.into(), path.into()))
    });
}

/// The paths of `peer` whose usage is unknown, and that have a substitute which is up. Among such paths only
/// one with a lower name is a substitute, since two of them would otherwise close each other.
fn list_unneeded_paths(peer: &Peer, usage: &UsageStore) -> Vec<String> {
    let is_unknown =
        |name: &str| usage.get_usage(&peer.config.name, name).is_some_and(|usage| usage.is_partial);
    let capped_paths = peer.initiated_paths.iter().filter(|path| path.config.data_cap.is_some());
    let unknown_paths: Vec<(_, &str)> =
        capped_paths.map(|path| (path.id, &*path.config.name)).filter(|(_, name)| is_unknown(name)).collect();
    let has_substitute = |name: &str| {
        let mut up_paths = peer.paths.iter().filter(|(_, path)| path.is_up);
        up_paths.any(|(up_id, _)| unknown_paths.iter().all(|&(id, other)| id != *up_id || other < name))
    };
    unknown_paths.iter().filter(|(_, name)| has_substitute(name)).map(|&(_, name)| name.into()).collect()
}
