//! All paths of a session, and the coupling of those that share a group.

use std::ops::{Deref, DerefMut};

use arrayvec::ArrayVec;

use super::shared_bottlenecks::{BottleneckDetector, QueueSample};
use super::state::Path;
use crate::congestion::{Coordination, CoupledIncrease, PathShare};
use crate::crypto::PathKeys;
use crate::recovery::Liveness;
use crate::settings::{Coupling, PathRole, PathSettings, TailLoss};
use crate::stream::{PagePool, SendStreams};
use crate::wire::PathId;
use crate::{Duration, Instant};

/// How often the paths' controllers exchange their state. It is short against the lowest target queue.
const COORDINATION_INTERVAL: Duration = Duration::from_millis(2);

/// Dereferences to the paths. A closed path keeps its index, so that its packet numbers never restart.
#[derive(Debug, Default)]
pub(crate) struct PathSet {
    paths: Vec<Path>,
    indices: [Option<u8>; PathId::COUNT],
    detector: BottleneckDetector,
    next_coordination_at: Instant,
}

impl PathSet {
    #[inline]
    pub fn find_index(&self, id: PathId) -> Option<usize> {
        self.indices[id.index()].map(usize::from)
    }

    pub fn install_keys(
        &mut self,
        now: Instant,
        keys: PathKeys,
        is_confirmed: bool,
        settings: PathSettings,
        max_datagram_len: usize,
    ) {
        let index = *self.indices[keys.path().index()].get_or_insert_with(|| {
            self.detector.add_path();
            self.paths.reserve_exact(1);
            self.paths.push(Path::new(keys.path(), max_datagram_len));
            self.paths.len() as u8 - 1
        });
        self.paths[usize::from(index)].install_keys(now, keys, is_confirmed, settings, max_datagram_len);
        if is_confirmed {
            self.share_initial_windows();
        }
    }

    pub fn share_path(&mut self, id: PathId, share: Box<PathShare>) {
        if let Some(index) = self.find_index(id) {
            self.paths[index].subflow_mut().set_share(share);
            self.share_initial_windows();
        }
    }

    pub fn close_path(&mut self, now: Instant, id: PathId, streams: &mut SendStreams, pool: &mut PagePool) {
        if let Some(index) = self.find_index(id) {
            self.paths[index].close(now, streams, pool);
            self.share_initial_windows();
        }
    }

    /// Runs every path's key expiry and loss detection.
    #[inline]
    pub fn handle_timeouts(
        &mut self,
        now: Instant,
        tail_loss: TailLoss,
        streams: &mut SendStreams,
        pool: &mut PagePool,
    ) {
        for index in 0..self.len() {
            if self.paths[index].expire_keys(now, streams, pool) {
                self.share_initial_windows();
            }
            self.paths[index].handle_timeout(now, tail_loss, streams, pool);
            self.propagate_congestion(now, index);
        }
        if now >= self.next_coordination_at && self.len() > 1 {
            self.next_coordination_at = now + COORDINATION_INTERVAL;
            self.coordinate_paths(now);
            if self.iter().any(|path| path.settings().role == PathRole::Backup) {
                let replaceable = self.iter_mut().filter(|path| path.settings().role != PathRole::Backup);
                replaceable.for_each(|path| path.update_health(now));
            }
        }
    }

    /// Updates the detected groups, and passes each controller the state of the others.
    #[inline(never)]
    fn coordinate_paths(&mut self, now: Instant) {
        // Without a queue there is nothing to share.
        let congested = self.iter().map(Path::subflow).filter(|subflow| subflow.is_active());
        if !congested.clone().any(|subflow| subflow.estimates().queue_delay > COORDINATION_INTERVAL / 2) {
            return;
        }
        let max_rtt = congested.map(|subflow| subflow.estimates().min_rtt).max().unwrap_or_default();
        let states: ArrayVec<_, { PathId::COUNT }> =
            self.iter().map(|path| path.subflow().coordination()).collect();
        let samples = self.paths.iter().zip(&states).map(|(path, state)| QueueSample {
            delay: path.subflow().estimates().smoothed_queue_delay(),
            is_loaded: path.subflow().is_cwnd_limited() && path.settings().group.is_none(),
            is_perturbing: state.is_perturbing,
        });
        if self.detector.add_samples(now, max_rtt.max(COORDINATION_INTERVAL * 10), samples) {
            for (index, path) in self.paths.iter_mut().enumerate() {
                path.set_detected_group(self.detector.find_group(index).map(|lowest| lowest as u8));
            }
        }
        for index in 0..self.len() {
            let (group, mut merged) = (self[index].group(), Coordination::default());
            for (other, path) in
                self.iter().enumerate().filter(|&(other, path)| other != index && path.subflow().is_active())
            {
                if group.is_some() && path.group() == group {
                    merged = merged.merge(states[other]);
                } else {
                    merged.is_perturbing |= states[other].is_perturbing;
                }
            }
            self.paths[index].subflow_mut().coordinate_with(now, merged);
        }
    }

    /// Whether a path with at most this role is up, and not degraded.
    pub fn has_path_up(&self, max_role: PathRole) -> bool {
        self.iter().any(|path| {
            path.settings().role <= max_role && path.liveness() == Liveness::Up && !path.is_degraded()
        })
    }

    /// The other members of the group of the path at `index`.
    fn group_peers(&self, index: usize) -> impl Iterator<Item = &Path> + Clone {
        let id = self[index].group().map(|group| group.id);
        let others = self.iter().enumerate().filter(move |&(other, _)| other != index && id.is_some());
        others.map(|(_, path)| path).filter(move |path| path.group().map(|group| group.id) == id)
    }

    /// Divides each group's initial window among its members. Call it whenever a path gains or loses its send keys.
    pub fn share_initial_windows(&mut self) {
        for index in 0..self.len() {
            let member_count = 1 + self.group_peers(index).count();
            let path = &mut self.paths[index];
            if path.settings().group.is_some_and(|group| group.has_friendly_slow_start()) {
                path.subflow_mut().share_initial_window(member_count);
            } else if path.subflow().is_sharded() {
                path.subflow_mut().share_initial_window(1);
            }
        }
    }

    /// Under NMCC, applies a path's congestion event to its whole group.
    #[inline]
    fn propagate_congestion(&mut self, now: Instant, index: usize) {
        if let Some(event) = self.paths[index].subflow_mut().take_congestion_event()
            && let Some(group) = self[index].group().filter(|group| group.coupling == Coupling::Nmcc)
        {
            for (other, path) in self.iter_mut().enumerate() {
                if other != index && path.group() == Some(group) {
                    path.subflow_mut().on_group_congestion(now, event);
                }
            }
        }
    }

    #[inline]
    pub fn compute_increase(&self, index: usize) -> CoupledIncrease {
        self[index].group().map_or(CoupledIncrease::UNCOUPLED, |group| {
            let active = self.group_peers(index).map(Path::subflow).filter(|subflow| subflow.is_active());
            CoupledIncrease::compute(
                &group,
                self[index].subflow().to_group_member(),
                active.map(|subflow| subflow.to_group_member()),
            )
        })
    }
}

impl Deref for PathSet {
    type Target = [Path];

    #[inline]
    fn deref(&self) -> &[Path] {
        &self.paths
    }
}

impl DerefMut for PathSet {
    #[inline]
    fn deref_mut(&mut self) -> &mut [Path] {
        &mut self.paths
    }
}
