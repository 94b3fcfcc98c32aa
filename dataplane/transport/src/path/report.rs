//! A path's state as `braid status` shows it.

use crate::recovery::SubflowStats;
use crate::settings::{ControllerKind, Group, PathRole};
use crate::wire::PathId;

/// Whether a path carries data.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display, serde::Serialize, serde::Deserialize,
)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum PathState {
    /// It carries data.
    Up,
    /// It is up, but excluded: it adds too little rate for its delay. It takes over if others fail.
    Spare,
    /// It is up, and is an overflow or backup path that is not needed.
    Standby,
    /// The peer's address has changed, and is being validated.
    Validating,
    /// Two or more probe timeouts have expired.
    Silent,
    /// It has timed out.
    Down,
}

/// A path's state and measurements.
#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
pub struct PathReport {
    /// Its id within the session.
    pub id: PathId,
    /// Whether it carries data.
    pub state: PathState,
    /// Its congestion controller.
    pub controller: ControllerKind,
    /// The controller's state.
    pub phase: std::borrow::Cow<'static, str>,
    /// Its group.
    pub group: Option<Group>,
    /// Without a configured group: a number that it has in common with the paths that share its bottleneck.
    pub detected_group: Option<u8>,
    /// When it carries data.
    pub role: PathRole,
    /// Whether it is alive, but so slow or lossy that a backup replaces it.
    #[serde(rename = "degraded")]
    pub is_degraded: bool,
    /// The factor by which its group inflates its RTT; 1 if it is alone.
    pub friendliness: f64,
    /// The smoothed RTT.
    pub rtt_ms: f64,
    /// The forward queueing delay.
    pub queue_ms: f64,
    /// The estimated sustainable rate. It is measured only under load.
    pub capacity_mbps: f64,
    /// The recent forward loss rate.
    pub loss_pct: f64,
    /// The congestion window in bytes.
    pub window: usize,
    /// Bytes in flight.
    pub in_flight: usize,
    /// Frames waiting for its port.
    pub port_backlog: usize,
    /// The largest UDP payload known to cross it.
    pub max_datagram: usize,
    /// Bytes of authentic datagrams received.
    pub received_bytes: u64,
    /// What it has sent.
    #[serde(flatten)]
    pub totals: SubflowStats,
}
