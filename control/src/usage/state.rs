//! The state file's contents, and which record belongs to which path.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::counter::Counter;
use braid_config::{Config, DataCap};

/// A path that has a data cap.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct CappedPath {
    /// `PEER/PATH`.
    pub key: String,
    pub identity: Identity,
    pub cap: DataCap,
}

impl CappedPath {
    pub fn list_configured(config: &Config) -> Vec<Self> {
        let paths =
            config.runtime.peers.iter().flat_map(|peer| peer.paths.iter().map(move |path| (peer, path)));
        paths
            .filter_map(|(peer, path)| {
                let (cap, port) = (path.data_cap?, &config.ports[path.port.index()]);
                let device = port.hardware.device.name().into();
                let identity =
                    Identity { device, vlan: port.attachment.vlan, peer_key: peer.public_key.to_string() };
                Some(Self { key: format!("{}/{}", peer.name, path.name), identity, cap })
            })
            .collect()
    }
}

/// What identifies a path after it, its peer or its port has been renamed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Identity {
    device: String,
    vlan: Option<u16>,
    peer_key: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Record {
    #[serde(flatten)]
    pub counter: Counter,
    /// Absent from the first version of the format.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    identity: Option<Identity>,
}

/// How well a record matches a path, best first.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum MatchQuality {
    NameAndIdentity,
    Identity,
    Name,
    Uplink,
    /// A record without an identity may be any renamed path's.
    Unidentified,
}

impl Record {
    fn match_path(&self, key: &str, path: &CappedPath) -> Option<MatchQuality> {
        let expected = &path.identity;
        match &self.identity {
            Some(identity) if identity == expected && key == path.key => Some(MatchQuality::NameAndIdentity),
            Some(identity) if identity == expected => Some(MatchQuality::Identity),
            _ if key == path.key => Some(MatchQuality::Name),
            Some(Identity { device, vlan, .. }) => {
                (*device == expected.device && *vlan == expected.vlan).then_some(MatchQuality::Uplink)
            }
            None => Some(MatchQuality::Unidentified),
        }
    }
}

/// The state file.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct State {
    /// By [`CappedPath::key`].
    #[serde(rename = "usage")]
    pub records: BTreeMap<String, Record>,
}

impl State {
    /// Files the best matching record under each path's key, or a new one with `initial_counter`.
    /// Records that match no path are kept, since their paths may return.
    pub fn assign_records(&mut self, paths: &[CappedPath], initial_counter: &Counter) {
        let mut unassigned = std::mem::take(&mut self.records);
        let mut matches = Vec::new();
        for (index, path) in paths.iter().enumerate() {
            for (key, record) in &unassigned {
                matches.extend(record.match_path(key, path).map(|quality| (quality, index, key.clone())));
            }
        }
        matches.sort();
        let mut counters = vec![None; paths.len()];
        for (_, index, key) in matches {
            if counters[index].is_none() {
                counters[index] = unassigned.remove(&key).map(|record| record.counter);
            }
        }
        for (path, counter) in paths.iter().zip(counters) {
            let counter = counter.unwrap_or_else(|| initial_counter.clone());
            self.records.insert(path.key.clone(), Record { counter, identity: Some(path.identity.clone()) });
        }
        for (mut key, record) in unassigned {
            // No name contains a tilde, so this key cannot be a path's.
            while self.records.contains_key(&key) {
                key.push('~');
            }
            self.records.insert(key, record);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Assigns records to paths given as key, device and peer key, and returns their counts.
    fn assign_paths(state: &mut State, paths: &[[&str; 3]]) -> Vec<u64> {
        let build_path = |&[key, device, peer_key]: &[&str; 3]| CappedPath {
            key: key.into(),
            identity: Identity { device: device.into(), vlan: None, peer_key: peer_key.into() },
            cap: DataCap { bytes: 1000, reset_day: 1 },
        };
        state.assign_records(&Vec::from_iter(paths.iter().map(build_path)), &Counter::default());
        paths.iter().map(|[key, ..]| state.records[*key].counter.usage().bytes).collect()
    }

    #[test]
    fn counts_of_the_first_format_follow_their_paths_through_every_rename() {
        let text = r#"{"usage": {"hub/a": {"since": "2027-01-01", "bytes": 1}, "hub/b": {"since": "2027-01-01", "bytes": 2}}}"#;
        let state = &mut serde_json::from_str(text).unwrap();
        for (change, paths, expected) in [
            ("renamed at the upgrade", &[["hub/c", "eth1", "K"], ["hub/b", "eth2", "K"]][..], &[1, 2][..]),
            ("names swapped", &[["hub/b", "eth1", "K"], ["hub/c", "eth2", "K"]], &[1, 2]),
            ("peer renamed, with a new key", &[["x/b", "eth1", "L"], ["x/c", "eth2", "L"]], &[1, 2]),
            ("device renamed", &[["x/b", "usb0", "L"], ["x/c", "eth2", "L"]], &[1, 2]),
            ("path removed and its name reused", &[["x/b", "eth2", "L"]], &[2]),
            ("path restored", &[["x/b", "eth2", "L"], ["x/d", "usb0", "L"]], &[2, 1]),
            ("peer added", &[["a/b", "eth2", "M"], ["x/b", "eth2", "L"]], &[0, 2]),
        ] {
            assert_eq!(assign_paths(state, paths), expected, "{change}");
            *state = serde_json::from_str(&serde_json::to_string(state).unwrap()).unwrap();
        }
    }
}
