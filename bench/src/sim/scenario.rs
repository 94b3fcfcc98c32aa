//! The input of a simulation.

use std::sync::Arc;

use braid_transport::{ClassPolicy, ControllerKind, Duration, PathSettings, Rate, SessionSettings};

use crate::link::LinkConditions;

/// A link between the two sites.
#[derive(Debug, Clone)]
pub struct Link {
    /// The name in reports.
    pub name: String,
    /// The forward direction, which flows use unless they are reversed, and the reverse direction.
    pub directions: [LinkConditions; 2],
    /// (min, max, interval): the forward rate is drawn uniformly from min to max once per interval.
    pub rate_variation: Option<(Rate, Rate, Duration)>,
    /// The number of 1500-byte packets that the forward direction carries in each millisecond, repeated
    /// cyclically.
    pub trace: Option<Arc<[u16]>>,
    /// Whether its queue is the gateway's own device queue, which the scheduler can see.
    pub local: bool,
}

impl Link {
    /// A symmetric link without impairments.
    pub fn new(mbps: f64, rtt_ms: f64) -> Self {
        let direction = LinkConditions::new(mbps, Duration::from_secs_f64(rtt_ms / 1e3));
        Self {
            name: String::new(),
            directions: [direction; 2],
            rate_variation: None,
            trace: None,
            local: false,
        }
    }

    /// Applies `change` to both directions.
    pub fn with_conditions(mut self, change: impl Fn(&mut LinkConditions)) -> Self {
        self.directions.iter_mut().for_each(change);
        self
    }

    /// Sets the loss rate of both directions to `percent`.
    pub fn with_loss_percent(self, percent: f64) -> Self {
        self.with_conditions(|direction| direction.loss = percent / 100.0)
    }

    /// Sets the buffer of both directions to `millis` milliseconds at their rate.
    pub fn with_buffer_millis(self, millis: f64) -> Self {
        self.with_conditions(|direction| {
            direction.buffer_bytes =
                LinkConditions::compute_buffer_size(direction.rate, Duration::from_secs_f64(millis / 1e3))
        })
    }
}

/// A path of the session.
#[derive(Debug, Clone, Default)]
pub struct Path {
    /// The name in reports.
    pub name: String,
    /// The links that it crosses, in order.
    pub links: Vec<usize>,
    /// Its controller and group.
    pub settings: PathSettings,
}

/// A change to a link.
#[derive(Debug, Clone, Copy, Default)]
pub struct Event {
    /// The time of the change.
    pub at: Duration,
    /// The link's index.
    pub link: usize,
    /// The new forward and reverse rates.
    pub rate: [Option<Rate>; 2],
    /// The new forward and reverse loss probabilities.
    pub loss: [Option<f64>; 2],
    /// The new RTT.
    pub rtt: Option<Duration>,
    /// The new MTU.
    pub mtu: Option<usize>,
    /// Specific datagrams to drop in the forward direction.
    pub data_loss: Option<DataLoss>,
}

/// The loss of particular datagrams, counted among those that hold data.
#[derive(Debug, Clone, Copy)]
pub struct DataLoss {
    /// The number that are delivered first.
    pub after: u64,
    /// The number that are then dropped. With `None`, all later traffic is.
    pub count: Option<u64>,
}

impl Event {
    /// Sets the loss rate of `link` to 100 % if `cut`, and otherwise to 0, at `at` seconds.
    pub fn set_link_down(at: f64, link: usize, cut: bool) -> Self {
        Self {
            at: Duration::from_secs_f64(at),
            link,
            loss: [Some(f64::from(u8::from(cut))); 2],
            ..Self::default()
        }
    }

    /// Sets both directions of `link` to `mbps`, at `at` seconds.
    pub fn set_rate(at: f64, link: usize, mbps: f64) -> Self {
        Self {
            at: Duration::from_secs_f64(at),
            link,
            rate: [Some(Rate::from_mbps(mbps)); 2],
            ..Self::default()
        }
    }
}

/// A modelled TCP's congestion control.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum TcpCongestion {
    /// CUBIC with HyStart, as in Linux.
    Cubic,
    /// NewReno.
    Reno,
    /// BBR version 1, as in Linux.
    Bbr,
}

/// What kind of traffic a flow is.
#[derive(Debug, Clone, PartialEq)]
pub enum FlowKind {
    /// TCP through the tunnel.
    Tcp(TcpCongestion),
    /// Transfers through the tunnel, each on a new TCP connection, with this pause between them.
    Requests(TcpCongestion, Duration),
    /// Constant-rate UDP through the tunnel.
    Udp {
        /// Packets per second.
        pps: f64,
        /// Bytes of payload in each.
        size: usize,
    },
    /// Data written directly to the transport as fast as it accepts it, as in the papers.
    Transfer,
    /// An unbounded mmTP fetch: its controller, and the link and group ID of each publisher.
    Fetch(ControllerKind, Vec<(usize, u32)>),
    /// TCP that crosses these links outside the tunnel.
    Competing(TcpCongestion, Vec<usize>),
    /// Linux MPTCP with minSRTT and Reno over the scenario's paths, with no tunnel, and a buffer of this many bytes.
    Mptcp(usize),
    /// An application that stripes over one Reno connection per (link, weight), with no tunnel. It blocks
    /// whenever the next connection has the given number of bytes unacknowledged.
    Striped(Vec<(usize, f64)>, usize),
}

/// A flow and its send schedule.
#[derive(Debug, Clone)]
pub struct Flow {
    /// The protocol and its parameters.
    pub kind: FlowKind,
    /// When it starts.
    pub start: Duration,
    /// When it stops offering data.
    pub stop: Duration,
    /// The size of a message. With `None`, the flow is always backlogged.
    pub bytes: Option<u64>,
    /// The interval between messages. With `None`, there is only one.
    pub interval: Option<Duration>,
    /// Whether it sends in the reverse direction.
    pub reverse: bool,
    /// Identifies its host, for fair queueing.
    pub host: u16,
}

impl From<FlowKind> for Flow {
    /// A flow that runs for the whole simulation.
    fn from(kind: FlowKind) -> Self {
        Self {
            kind,
            start: Duration::ZERO,
            stop: Duration::MAX,
            bytes: None,
            interval: None,
            reverse: false,
            host: 0,
        }
    }
}

/// A complete experiment. Its clock starts shortly after the session is established.
#[derive(Debug, Clone)]
pub struct Scenario {
    /// How long it runs.
    pub duration: Duration,
    /// The initial period, which is excluded from the results.
    pub warmup: Duration,
    /// The seed of every random number generator.
    pub seed: u64,
    /// The session's settings.
    pub settings: SessionSettings,
    /// The size of each gateway's page pool, in bytes.
    pub memory_limit: usize,
    /// How much faster the receiving gateway's clock runs, in parts per million.
    pub clock_drift_ppm: f64,
    /// The rate of the receiving gateway's LAN, if that limits the flows.
    pub far_lan_rate: Option<Rate>,
    /// The links.
    pub links: Vec<Link>,
    /// The session's paths.
    pub paths: Vec<Path>,
    /// Changes to links.
    pub events: Vec<Event>,
    /// The traffic.
    pub flows: Vec<Flow>,
    /// The policies of the first flows, each of which is its own traffic class.
    pub class_policies: Vec<ClassPolicy>,
}

impl Scenario {
    /// One CUBIC flow for 15 s, through a tunnel with default settings and one path per link.
    pub fn new(links: impl IntoIterator<Item = Link>) -> Self {
        let mut links: Vec<Link> = links.into_iter().collect();
        for (index, link) in links.iter_mut().enumerate().filter(|(_, link)| link.name.is_empty()) {
            link.name = format!("link {}", index + 1);
        }
        let path = |(index, link): (usize, &Link)| Path {
            name: link.name.clone(),
            links: vec![index],
            ..Path::default()
        };
        Self {
            duration: Duration::from_secs(15),
            warmup: Duration::from_secs(3),
            seed: 1,
            settings: SessionSettings::default(),
            memory_limit: 1 << 30,
            clock_drift_ppm: 0.0,
            far_lan_rate: None,
            paths: links.iter().enumerate().map(path).collect(),
            links,
            events: Vec::new(),
            class_policies: Vec::new(),
            flows: vec![FlowKind::Tcp(TcpCongestion::Cubic).into()],
        }
    }

    /// Sets the duration and the `warmup`, in seconds.
    pub fn with_duration(self, seconds: f64, warmup: f64) -> Self {
        Self { duration: Duration::from_secs_f64(seconds), warmup: Duration::from_secs_f64(warmup), ..self }
    }

    /// Replaces the flows.
    pub fn with_flows(self, flows: impl IntoIterator<Item = impl Into<Flow>>) -> Self {
        Self { flows: flows.into_iter().map(Into::into).collect(), ..self }
    }

    /// Replaces the events.
    pub fn with_events(self, events: impl IntoIterator<Item = Event>) -> Self {
        Self { events: events.into_iter().collect(), ..self }
    }
}
