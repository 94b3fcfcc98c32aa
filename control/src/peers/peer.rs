//! The control thread's state for one peer.

use std::collections::BTreeMap;

use braid_dataplane::{Command, PathAddress, PathInstall, PeerId};
use braid_transport::handshake::{EstablishedPath, Event, PeerFault, PeerLimits, PeerState, VERSION};
use braid_transport::{Duration, Instant, PathEvent, PathId, PathShare, ShardId, TokenBucket};

use super::action::{Action, Destination};
use super::parameters::{create_parameters, parse_parameters};
use super::path::{InitiatedPath, InstalledPath};
use braid_config::{DataCap, PeerPath};

const WARNING_INTERVAL: Duration = Duration::from_secs(60);
const WARNING_BURST: u64 = 3;
/// How long a fault is reported after its last occurrence. It spans several retries of a path on standby.
const FAULT_LIFETIME: Duration = Duration::from_secs(60);
/// One of all combinations of the two ends' queues suits a shard, so this many probes for each find it in 98 % of cases.
const PORT_PROBES_PER_COMBINATION: u16 = 4;
/// Each port takes a mapping in any NAT on the path.
const MAX_PORT_PROBES: u16 = 256;

#[derive(Debug)]
pub(crate) struct Peer {
    pub id: PeerId,
    pub config: braid_config::Peer,
    pub paths: BTreeMap<PathId, InstalledPath>,
    /// The paths that this node initiates.
    pub initiated_paths: Vec<InitiatedPath>,
    /// The paths that the manager has granted.
    granted_paths: Vec<PeerPath>,
    /// The last fault, and when it occurred.
    fault: Option<(PeerFault, Instant)>,
    warning_limit: TokenBucket<Instant>,
}

/// Returns the cause of `fault`, and a hint for the operator.
fn describe_fault(fault: PeerFault) -> (String, &'static str) {
    match fault {
        PeerFault::VersionMismatch(version) => (
            format!("it uses protocol version {version}, and this node version {VERSION}"),
            if version < VERSION { "upgrade the peer" } else { "upgrade this node" },
        ),
        PeerFault::PresharedKeyMismatch => {
            ("the pre-shared keys differ".into(), "give both ends the same `preshared_key_file`")
        }
        PeerFault::DuplicateKey(addresses) => {
            let [first, second] = addresses
                .map(|address| address.map_or("an unknown address".into(), |address| address.to_string()));
            (
                format!("two nodes use its key, at {first} and at {second}"),
                "stop one, or give it a key of its own",
            )
        }
    }
}

impl Peer {
    pub(super) fn new(now: Instant, id: PeerId, config: braid_config::Peer) -> Self {
        Self {
            id,
            config,
            paths: BTreeMap::new(),
            initiated_paths: Vec::new(),
            granted_paths: Vec::new(),
            fault: None,
            warning_limit: TokenBucket::new(now),
        }
    }

    pub fn is_up(&self) -> bool {
        self.paths.values().any(|path| path.is_up)
    }

    /// The misconfiguration that recent handshakes have shown, as a reason why the peer or a path is down.
    pub fn get_fault_reason(&self) -> Option<String> {
        self.fault.map(|(fault, _)| describe_fault(fault).0)
    }

    pub(super) fn discard_expired_fault(&mut self, now: Instant) {
        self.fault.take_if(|(_, occurred_at)| now - *occurred_at > FAULT_LIFETIME);
    }

    /// Whether a recurring warning about this peer may be logged now.
    pub(super) fn try_acquire_warning(&mut self, now: Instant) -> bool {
        self.warning_limit.try_acquire(now, WARNING_INTERVAL, WARNING_INTERVAL * WARNING_BURST)
    }

    /// Takes a new configuration, and new `granted_paths` if given. Handshakes tell the peer of any change.
    pub(super) fn apply_config(
        &mut self,
        now: Instant,
        config: braid_config::Peer,
        granted_paths: Option<Vec<PeerPath>>,
        handshake: &mut PeerState<Destination>,
        actions: &mut Vec<Action>,
    ) {
        let granted_paths = granted_paths.unwrap_or_else(|| {
            self.granted_paths.iter().take(config.fabric_path_count.into()).cloned().collect()
        });
        let has_changed =
            (&self.config.paths, self.config.settings, &self.config.classes, &self.granted_paths)
                != (&config.paths, config.settings, &config.classes, &granted_paths);
        let paths = [&config.paths[..], &granted_paths].concat();
        handshake.set_limits(PeerLimits { max_paths: config.max_paths, max_weight: config.max_weight });
        (self.config, self.granted_paths) = (config, granted_paths);

        let is_removed = |existing: &mut InitiatedPath| !paths.iter().any(|path| existing.is_same_path(path));
        let removed_ids: Vec<_> =
            self.initiated_paths.extract_if(.., is_removed).map(|path| path.id).collect();
        for &id in &removed_ids {
            handshake.remove_path(id);
            self.close_path(id, actions);
        }
        for path in paths {
            if let Some(existing) =
                self.initiated_paths.iter_mut().find(|existing| existing.is_same_path(&path))
            {
                existing.config = path;
                continue;
            }
            // An id that has just been removed is reused last, so that the peer closes its path too.
            let id = (0..PathId::PER_SIDE as u8)
                .map(|number| handshake.local_path_id(number))
                .filter(|&id| self.find_initiated_path(id).is_none())
                .min_by_key(|id| removed_ids.contains(id))
                .expect("the configuration has no more paths than there are ids");
            self.initiated_paths.push(InitiatedPath::new(id, path));
        }
        for path in &self.initiated_paths {
            handshake.set_path(now, path.id, create_parameters(&self.config, &path.config));
        }
        if has_changed {
            handshake.request_handshakes(now);
        }
    }

    pub(super) fn find_initiated_path(&self, id: PathId) -> Option<&InitiatedPath> {
        self.initiated_paths.iter().find(|path| path.id == id)
    }

    fn close_path(&mut self, id: PathId, actions: &mut Vec<Action>) {
        if let Some(path) = self.paths.remove(&id) {
            log::info!("peer {}: path {} is closed", self.config.name, path.name);
            actions.push(Action::Command(self.id, Command::ClosePath(self.id, id)));
        }
    }

    /// Closes and restarts each initiated path whose address fails `is_valid`.
    pub(super) fn close_invalid_paths(
        &mut self,
        now: Instant,
        is_valid: impl Fn(&PathAddress) -> bool,
        handshake: &mut PeerState<Destination>,
        actions: &mut Vec<Action>,
    ) {
        for index in 0..self.initiated_paths.len() {
            let id = self.initiated_paths[index].id;
            if handshake.established_address(id).is_some_and(|destination| !is_valid(&destination.address)) {
                self.close_path(id, actions);
                handshake.restart_path(now, id);
            }
        }
    }

    /// Passes each capped path's new bytes to `charge`, and suspends the path while that returns true.
    pub(super) fn charge_data_caps(
        &mut self,
        now: Instant,
        mut charge: impl FnMut(&str, &str, DataCap, u64) -> bool,
        handshake: &mut PeerState<Destination>,
        actions: &mut Vec<Action>,
    ) {
        for index in 0..self.initiated_paths.len() {
            let path = &mut self.initiated_paths[index];
            let (id, bytes) = (path.id, path.take_uncharged_bytes());
            let is_reached = path
                .config
                .data_cap
                .is_some_and(|cap| charge(&self.config.name, &path.config.name, cap, bytes));
            handshake.set_suspended(id, is_reached);
            if !std::mem::replace(&mut path.is_cap_reached, is_reached) && is_reached {
                log::warn!("peer {}: path {} has reached its data cap", self.config.name, path.config.name);
                self.close_path(id, actions);
                handshake.restart_path(now, id);
                // Handshakes on the other paths tell the peer.
                handshake.request_handshakes(now);
            }
        }
    }

    pub(super) fn handle_path_event(&mut self, id: PathId, event: PathEvent) {
        if let (Some(path), PathEvent::Up | PathEvent::Down) = (self.paths.get_mut(&id), event) {
            path.is_up = event == PathEvent::Up;
            let state = if path.is_up { "up" } else { "down: no reply" };
            log::info!("peer {}: path {} is {state}", self.config.name, path.name);
        }
    }

    pub(super) fn handle_handshake_event(
        &mut self,
        now: Instant,
        event: Event<Destination>,
        actions: &mut Vec<Action>,
    ) {
        match event {
            Event::PathEstablished(path) => {
                // Each of two nodes with one key completes handshakes, so only that fault outlasts one.
                self.fault.take_if(|(fault, _)| !matches!(fault, PeerFault::DuplicateKey(_)));
                self.install_path(&path, actions);
            }
            Event::PathClosed(id) => self.close_path(id, actions),
            Event::SessionReset => {
                log::info!("peer {} has restarted", self.config.name);
                actions.push(Action::Command(self.id, Command::CloseSession(self.id)));
                self.paths.clear();
            }
            // Anyone can send an invalid confirmation, so it is logged but not recorded.
            Event::InvalidConfirmation => {
                let (_, hint) = describe_fault(PeerFault::PresharedKeyMismatch);
                self.log_warning(now, "its handshake confirmation does not verify", hint);
            }
            Event::Fault(fault) => {
                self.fault = Some((fault, now));
                let (cause, hint) = describe_fault(fault);
                self.log_warning(now, &cause, hint);
            }
        }
    }

    fn log_warning(&mut self, now: Instant, cause: &str, hint: &str) {
        if self.try_acquire_warning(now) {
            log::warn!("peer {}: {cause}; {hint}", self.config.name);
        }
    }

    /// Records a path, and queues the commands that open or rekey it in each shard.
    fn install_path(&mut self, path: &EstablishedPath<Destination>, actions: &mut Vec<Action>) {
        let Some((name, classes)) = parse_parameters(&path.parameters) else { return };
        let id = path.keys.local_id.path();
        let Destination { address, has_dynamic_port, .. } = path.address;
        let is_up = self.paths.get(&id).is_some_and(|path| path.is_up);
        let previous = self.paths.insert(id, InstalledPath { name, is_up, address });
        let queue_combinations: u16 = path.max_shards.map(u16::from).iter().product();
        let is_steered = queue_combinations > 1;
        let keeps_address =
            is_steered && is_up && previous.is_some_and(|previous| previous.address == address);
        let port_probe_limit = match is_steered && has_dynamic_port {
            true => (PORT_PROBES_PER_COMBINATION * queue_combinations).min(MAX_PORT_PROBES),
            false => 0,
        };
        // When both ends initiate paths, each keeps its own scheduler and classes.
        let (session, classes) = if self.initiated_paths.is_empty() {
            (path.parameters.session, classes.into())
        } else {
            (self.config.settings, self.config.classes.clone())
        };
        let shards = ShardId::iter(path.shard_count()).zip(PathShare::create_all(path.shard_count()));
        let installs = shards.map(|(shard, share)| PathInstall {
            peer: self.id,
            keys: path.keys.derive_shard_keys(shard),
            shard_count: path.shard_count(),
            share,
            address,
            keeps_address,
            port_probe_limit,
            is_responder: path.is_responder,
            settings: path.parameters.settings,
            session,
            classes: classes.clone(),
            usage_counter: self.find_initiated_path(id).and_then(InitiatedPath::byte_counter),
            seed: rand::random(),
        });
        actions.extend(
            installs.map(|install| Action::Command(self.id, Command::InstallPath(Box::new(install)))),
        );
    }
}
