//! Session and path settings. The initiator sends them in its handshake, so they apply in both directions.

use strum::{Display, EnumString, FromRepr, VariantArray, VariantNames};

use crate::{Duration, Rate};

/// Declares an enum that is a keyword in files and an integer on the wire. The first variant is the default.
macro_rules! choice {
    ($(#[$doc:meta])* $name:ident { $($body:tt)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Display, EnumString, FromRepr)]
        #[derive(VariantArray, VariantNames, serde::Serialize, serde::Deserialize)]
        #[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
        #[serde(rename_all = "kebab-case")]
        #[repr(u8)]
        pub enum $name { #[default] $($body)* }
    };
}

choice! {
    /// How a session picks the path for its next datagram.
    SchedulerKind {
        /// The earliest predicted arrival, from one-way delays and queues.
        QueueAware,
        /// The rule of the QueueAware paper: the least device queue times service time.
        QueueAwarePaper,
        /// The lowest smoothed round trip that has window.
        MinRtt,
        /// Earliest Completion First.
        Ecf,
        /// Each path in turn.
        RoundRobin,
    }
}

choice! {
    /// What happens at a path's probe timeout.
    TailLoss {
        /// Probe the path, and reinject its packets in flight on another path.
        Reinject,
        /// Only probe, and reinject after a second timeout.
        Probe,
    }
}

choice! {
    /// A path's congestion controller.
    ControllerKind {
        /// `Rate`, except that the paths of one group in a fetch use `Eln`.
        Auto,
        /// The delivery-rate model.
        Rate,
        /// NewReno.
        Reno,
        /// CUBIC.
        Cubic,
        /// Reno that keeps its window when a loss comes without queueing delay.
        Eln,
    }
}

choice! {
    /// How the congestion controllers of one group are coupled.
    Coupling {
        /// Multi-flow congestion control with network assistance.
        Nmcc,
        /// Linked increases, RFC 6356.
        Lia,
        /// Each path competes as a flow of its own.
        None,
    }
}

choice! {
    /// When a path carries data.
    PathRole {
        /// Whenever it is up.
        Primary,
        /// While the primary paths are full or down.
        Overflow,
        /// While all others are down.
        Backup,
    }
}

/// How the packets of a traffic class are sent.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct ClassPolicy {
    /// Whether each is sent on two paths at once.
    pub duplicate: bool,
    /// How long a packet may be queued, and then how long it is retransmitted.
    pub deadline: Option<Duration>,
    /// Whether they are kept off metered paths.
    pub unmetered: bool,
    /// The DSCP of the datagrams that carry them.
    pub outer_dscp: u8,
}

/// Paths that share a bottleneck.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Group {
    /// Paths of one session with the same id are members.
    pub id: u32,
    /// The coupling rule.
    pub coupling: Coupling,
    /// Whether slow start is coupled too.
    pub friendly_slow_start: bool,
    /// How many TCP flows' share the group takes.
    pub weight: u8,
}

impl Group {
    /// A group on default settings.
    pub fn new(id: u32) -> Self {
        Self { id, coupling: Coupling::Nmcc, friendly_slow_start: true, weight: 1 }
    }

    /// Whether its members together start like one flow. Only NMCC provides for that.
    pub(crate) fn has_friendly_slow_start(&self) -> bool {
        self.coupling == Coupling::Nmcc && self.friendly_slow_start
    }
}

/// The settings of one path.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct PathSettings {
    /// Its congestion controller.
    pub controller: ControllerKind,
    /// The bottleneck it shares, if any.
    pub group: Option<Group>,
    /// When it carries data.
    pub role: PathRole,
    /// The most that it sends, with IP and UDP headers.
    pub rate_limit: Option<Rate>,
    /// Whether its bytes cost money.
    pub metered: bool,
}

/// The settings of a whole session.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct SessionSettings {
    /// Its scheduler.
    pub scheduler: SchedulerKind,
    /// Its response to a probe timeout.
    pub tail_loss: TailLoss,
}
