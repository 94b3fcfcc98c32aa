//! Decides when backup paths take over, and which paths are on standby.

use crate::path::{Path, PathSet};
use crate::settings::PathRole;
use crate::{Duration, Instant};

/// How long no other path must be up before a backup takes over. It exceeds a cellular stall or a delay spike, and
/// leaves the backup time to deliver within a second.
const FAILOVER_DELAY: Duration = Duration::from_millis(600);
/// How long after its last data a path that is not primary enters standby.
const STANDBY_DELAY: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub(super) struct FailoverTimer {
    /// When a path other than a backup was last up.
    covered_at: Option<Instant>,
}

impl FailoverTimer {
    /// Call this before the paths' timeouts, while their liveness is still that of the elapsed interval.
    #[inline]
    pub fn update(&mut self, now: Instant, paths: &PathSet) {
        if self.covered_at.is_none() || paths.has_path_up(PathRole::Overflow) {
            self.covered_at = Some(now);
        }
    }

    /// When backups take over, unless another path is up by then.
    #[inline]
    pub fn deadline(&self) -> Instant {
        self.covered_at.map_or(Instant::NEVER, |at| at + FAILOVER_DELAY)
    }

    /// Whether `path` is a backup that must not carry data yet.
    #[inline]
    pub fn is_unused_backup(&self, now: Instant, path: &Path) -> bool {
        path.settings().role == PathRole::Backup && now < self.deadline()
    }

    #[inline]
    pub fn can_enter_standby(&self, now: Instant, path: &Path, paths: &PathSet) -> bool {
        let is_unneeded = self.is_unused_backup(now, path)
            || path.settings().role == PathRole::Overflow && paths.has_path_up(PathRole::Primary);
        is_unneeded && path.last_data_at().is_none_or(|at| now - at > STANDBY_DELAY)
    }
}
