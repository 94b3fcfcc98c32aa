//! Sends numbered, timestamped frames through a device under test, and checks the frames that return.
//!
//! One thread sends and receives, so both times come from one clock.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::Context;
use braid_config::DeviceConfig;
use braid_control::hardware::OpenPort;
use dpdk_ffi::{Burst, Lcore, MAX_BURST, Mbuf};
use hdrhistogram::Histogram;

use super::learning::build_learning_frames;
use super::ports;
use super::results::{Latency, Trial};
use super::traffic::{FCS_LEN, STAMP_LEN, Template, Traffic};

/// The width of each field of a stamp: the frame's sequence number, and its creation time in nanoseconds.
const STAMP_FIELD_BITS: u32 = STAMP_LEN as u32 * 4;
const STAMP_FIELD_MASK: u64 = (1 << STAMP_FIELD_BITS) - 1;
const TX_BURST: usize = 32;
/// After sending, the outstanding frames count as lost once none has arrived for this long.
const DRAIN_IDLE_TIMEOUT: Duration = Duration::from_millis(300);
/// The longest wait for outstanding frames.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);
/// The preamble and the gap between frames.
const WIRE_OVERHEAD: usize = 20;
/// The search stops when its bounds differ by this fraction.
const SEARCH_RESOLUTION: f64 = 0.02;
/// The search also stops when its upper bound is below this rate.
const MIN_SEARCH_MPPS: f64 = 0.001;
/// A trial fails if the port accepted less than this fraction of the target rate.
const MIN_OFFERED_FRACTION: f64 = 0.99;

/// The interval between learning frames, which a device handles on its slow path.
const LEARNING_INTERVAL: Duration = Duration::from_millis(1);
/// The time from the last learning frame to the trial (RFC 2544, section 23 b).
const LEARNING_DELAY: Duration = Duration::from_secs(2);

/// The parameters of a search for the highest zero-loss rate.
#[derive(Debug, Clone, Copy)]
pub struct SearchConfig {
    /// The rate of the first trial, or `None` for the port's maximum.
    pub max_mpps: Option<f64>,
    /// The duration of each trial.
    pub trial_duration: Duration,
    /// The time for the device to restabilize after a trial (RFC 2544, section 23 e). It also limits the wait
    /// after the learning frames.
    pub pause: Duration,
}

/// A generator on one port, or on two.
#[derive(Debug)]
pub struct Generator {
    /// The first sends, and the last receives.
    ports: Vec<OpenPort>,
    epoch: Instant,
    /// The next frame's sequence number. It continues across trials, so that none counts another's frames.
    next_number: u64,
    /// When the previous trial ended, if there was one.
    last_trial_end: Option<Instant>,
    /// The sleep after an iteration that has left no work. It is zero unless the CPU is shared.
    idle_sleep: Duration,
    _lcore: Lcore,
}

/// The frames received in one trial.
struct ReceiveStats<'a> {
    templates: &'a [Template],
    first: u64,
    /// For each flow, one more than the newest number that has arrived.
    next_expected: Vec<u64>,
    frames: u64,
    bytes: u64,
    reordered: u64,
    latency: Histogram<u64>,
}

impl ReceiveStats<'_> {
    /// Counts `frame` if it is one of the `sent` frames of this trial.
    #[inline]
    fn record_frame(&mut self, frame: &[u8], now: u64, sent: u64) -> Option<()> {
        let mut stamp = [0; 16];
        stamp[..STAMP_LEN].copy_from_slice(frame.last_chunk::<STAMP_LEN>()?);
        let stamp = u128::from_le_bytes(stamp);
        let number = Some((stamp as u64).wrapping_sub(self.first) & STAMP_FIELD_MASK)
            .filter(|&number| number < sent)?;
        let template = Some(&self.templates[number as usize % self.templates.len()])
            .filter(|template| template.len == frame.len())?;
        let next_expected = &mut self.next_expected[template.flow as usize];
        self.reordered += u64::from(number < *next_expected);
        *next_expected = (number + 1).max(*next_expected);
        self.frames += 1;
        self.bytes += (frame.len() + FCS_LEN) as u64;
        self.latency
            .saturating_record(now.wrapping_sub((stamp >> STAMP_FIELD_BITS) as u64) & STAMP_FIELD_MASK);
        Some(())
    }
}

impl Generator {
    /// Opens the ports, and pins the calling thread. This works once in a process.
    pub fn open(devices: &[DeviceConfig], core: usize) -> anyhow::Result<Self> {
        let (_lcore, ports) = ports::open_on_current_thread(devices, core)?;
        // A random initial number keeps foreign frames, which mostly end in zeros, from being counted.
        Ok(Self {
            ports,
            epoch: Instant::now(),
            next_number: rand::random(),
            last_trial_end: None,
            idle_sleep: Duration::ZERO,
            _lcore,
        })
    }

    /// Makes it sleep for `idle_sleep` instead of busy-polling, so that it can share a CPU with the device under test.
    pub fn with_idle_sleep(self, idle_sleep: Duration) -> Self {
        Self { idle_sleep, ..self }
    }

    fn count_missed_frames(&self) -> u64 {
        self.ports
            .iter()
            .map(|open| open.port.stats())
            .map(|stats| stats.rx_missed + stats.rx_errors + stats.tx_errors)
            .sum()
    }

    /// Sends `traffic` for `duration` at `mpps`, or as fast as the port accepts frames.
    pub fn run_trial(&mut self, traffic: &Traffic, mpps: Option<f64>, duration: Duration) -> Trial {
        let templates = &traffic.build_templates(0);
        let latency = Histogram::new_with_bounds(1, STAMP_FIELD_MASK, 3).expect("the bounds are valid");
        let next_expected = vec![0; traffic.flows];
        let mut stats = ReceiveStats {
            templates,
            first: self.next_number,
            next_expected,
            frames: 0,
            bytes: 0,
            reordered: 0,
            latency,
        };
        let (mut tx_queue, mut rx_burst) = (VecDeque::with_capacity(TX_BURST), Burst::default());
        // What the port drops shows as loss.
        let mut drops = braid_dataplane::DropCounters::default();
        let (missed, started_at, mut sent, mut sent_bytes) =
            (self.count_missed_frames(), self.epoch.elapsed(), 0, 0);
        let (end, mut last_received_at, receiver) =
            (started_at + duration, started_at + duration, self.ports.len() - 1);
        loop {
            let received =
                self.ports[receiver].queues[0].0.receive_burst(&mut rx_burst, MAX_BURST, &mut drops);
            let now = self.epoch.elapsed();
            rx_burst.iter().for_each(Mbuf::prefetch);
            if rx_burst
                .iter()
                .filter_map(|frame| stats.record_frame(frame, now.as_nanos() as u64, sent))
                .count()
                > 0
            {
                last_received_at = last_received_at.max(now);
            }
            rx_burst.free();
            if now >= end
                && (stats.frames >= sent
                    || now > (last_received_at + DRAIN_IDLE_TIMEOUT).min(end + DRAIN_TIMEOUT))
            {
                break;
            }
            let sent_before = sent;
            // Receiving has priority, since an RX ring overflow would count as loss in the device under test.
            if now < end && received < MAX_BURST {
                let due_count = mpps
                    .map_or(u64::MAX, |mpps| ((now - started_at).as_secs_f64() * mpps * 1e6).ceil() as u64);
                let count = due_count.saturating_sub(sent).min(TX_BURST as u64) as usize;
                let (frames, bytes) = self.send(templates, sent, count, &mut tx_queue);
                (sent, sent_bytes) = (sent + frames, sent_bytes + bytes);
            }
            if !self.idle_sleep.is_zero() && received < MAX_BURST && sent - sent_before < TX_BURST as u64 {
                std::thread::sleep(self.idle_sleep);
            }
        }
        self.next_number = self.next_number.wrapping_add(sent);
        self.last_trial_end = Some(Instant::now());
        let per_microsecond = |count: u64| count as f64 / duration.as_secs_f64() / 1e6;
        let line_mbps = per_microsecond(8 * (sent_bytes + sent * (FCS_LEN + WIRE_OVERHEAD) as u64));
        Trial {
            size: traffic.size.to_string(),
            target_mpps: mpps,
            offered_mpps: per_microsecond(sent),
            line_rate_pct: self.ports[0].port.speed_mbps().map(|speed| 100.0 * line_mbps / f64::from(speed)),
            received_mpps: per_microsecond(stats.frames),
            received_gbps: per_microsecond(8 * stats.bytes) / 1e3,
            sent,
            lost: sent.saturating_sub(stats.frames),
            reordered: stats.reordered,
            nic_missed: self.count_missed_frames() - missed,
            latency_us: Latency::from_histogram(&stats.latency),
        }
    }

    /// Offers `count` frames from number `sent` on, and returns the frames and bytes that the port accepted.
    /// The others are rebuilt later, so that their timestamps are accurate.
    #[inline]
    fn send(
        &mut self,
        templates: &[Template],
        sent: u64,
        count: usize,
        tx_queue: &mut VecDeque<Mbuf>,
    ) -> (u64, u64) {
        let (mut allocated, now) = (Burst::default(), self.epoch.elapsed().as_nanos());
        self.ports[0].pool.allocate_bulk(&mut allocated, count);
        let (front, back) = templates.split_at(sent as usize % templates.len());
        let sequence = || back.iter().chain(front);
        for ((mut frame, template), number) in allocated.drain(..).zip(sequence()).zip(sent..) {
            frame.resize(template.len);
            frame[..template.head.len()].copy_from_slice(&template.head);
            let stamp = now << STAMP_FIELD_BITS
                | u128::from(self.next_number.wrapping_add(number) & STAMP_FIELD_MASK);
            frame[template.len - STAMP_LEN..].copy_from_slice(&stamp.to_le_bytes()[..STAMP_LEN]);
            tx_queue.push_back(frame);
        }
        let accepted = self.ports[0].queues[0].1.send_frames(tx_queue);
        tx_queue.clear();
        (accepted as u64, sequence().take(accepted).map(|template| template.len as u64).sum())
    }

    /// Discards the frames that any port receives, so that no ring is full when a trial starts.
    fn discard_frames_until(&mut self, deadline: Instant) {
        let (mut frames, mut drops) = (Burst::default(), braid_dataplane::DropCounters::default());
        while Instant::now() < deadline {
            for port in &mut self.ports {
                port.queues[0].0.receive_burst(&mut frames, MAX_BURST, &mut drops);
                frames.free();
            }
        }
    }

    /// Lets the device recover from the previous trial, and learn where the destinations of `traffic` are.
    fn prepare_trial(&mut self, traffic: &Traffic, pause: Duration) -> anyhow::Result<()> {
        if let Some(end) = self.last_trial_end {
            self.discard_frames_until(end + pause);
        }
        let receiver = self.ports.len() - 1;
        for frame in build_learning_frames(traffic, self.ports[receiver].port.mac()?) {
            let OpenPort { pool, queues, .. } = &mut self.ports[receiver];
            queues[0]
                .1
                .send_or_drop(pool.allocate_copy(&frame).context("there is no mbuf for a learning frame")?);
            self.discard_frames_until(Instant::now() + LEARNING_INTERVAL);
        }
        self.discard_frames_until(Instant::now() + pause.min(LEARNING_DELAY));
        Ok(())
    }

    /// RFC 2544's binary search for the highest zero-loss rate. Returns every trial, and the one at that rate.
    pub fn search_zero_loss_rate(
        &mut self,
        traffic: &Traffic,
        config: SearchConfig,
        mut on_trial: impl FnMut(),
    ) -> anyhow::Result<(Vec<Trial>, Option<Trial>)> {
        let (mut trials, mut best) = (Vec::new(), None);
        let (mut target, mut low, mut high) = (config.max_mpps, 0.0, f64::INFINITY);
        loop {
            self.prepare_trial(traffic, config.pause)?;
            let trial = self.run_trial(traffic, target, config.trial_duration);
            let rate = target.unwrap_or(trial.offered_mpps);
            if trial.lost == 0 && trial.sent > 0 && trial.offered_mpps >= MIN_OFFERED_FRACTION * rate {
                (low, best) = (rate, Some(trial.clone()));
            } else {
                high = rate.min(trial.offered_mpps.max(low));
            }
            // A device that passes nothing will not pass a lower rate either.
            let is_total_loss = trial.lost == trial.sent;
            trials.push(trial);
            on_trial();
            if is_total_loss
                || high.is_infinite()
                || high - low <= SEARCH_RESOLUTION * high
                || high < MIN_SEARCH_MPPS
            {
                return Ok((trials, best));
            }
            target = Some(low.midpoint(high));
        }
    }
}
