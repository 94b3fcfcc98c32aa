//! Moves frames through one direction of a link.

use std::collections::VecDeque;

use braid_transport::{Duration, Instant, Rate};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;

use super::codel::Codel;
use super::conditions::{ETHERNET_HEADER_LEN, LinkConditions};

/// What a [`Pipe`] carries.
pub trait Frame: Clone {
    /// Its length on the wire.
    fn size(&self) -> usize;

    /// Corrupts the frame at a position that `random_value` selects.
    fn corrupt(&mut self, random_value: usize);

    /// Sets the ECN field to Congestion Experienced. Returns false if the frame is not ECN-capable.
    fn mark_congested(&mut self) -> bool {
        false
    }
}

impl Frame for Vec<u8> {
    fn size(&self) -> usize {
        self.len()
    }

    fn corrupt(&mut self, random_value: usize) {
        let index = random_value / 8 % self.len();
        self[index] ^= 1 << (random_value % 8);
    }
}

/// One direction of a link.
#[derive(Debug)]
pub struct Pipe<F> {
    conditions: LinkConditions,
    /// Each frame with its arrival time.
    queue: VecDeque<(Instant, F)>,
    queued_bytes: usize,
    /// Bytes of the front frame that had been sent at `served_until`.
    front_sent_bytes: f64,
    served_until: Instant,
    /// Frames past the queue, in order of arrival.
    in_flight: VecDeque<(Instant, F)>,
    last_in_order_arrival: Instant,
    codel: Codel,
    /// When the policer's bucket will be full.
    policer_full_at: Instant,
    is_in_loss_run: bool,
    rng: Pcg64Mcg,
    /// The total size of the delivered frames.
    pub delivered_bytes: u64,
}

impl<F: Frame> Pipe<F> {
    /// An empty pipe.
    pub fn new(conditions: LinkConditions, seed: u64) -> Self {
        Self {
            conditions,
            queue: VecDeque::new(),
            queued_bytes: 0,
            front_sent_bytes: 0.0,
            served_until: Instant::ZERO,
            in_flight: VecDeque::new(),
            last_in_order_arrival: Instant::ZERO,
            codel: Codel::default(),
            policer_full_at: Instant::ZERO,
            is_in_loss_run: false,
            rng: Pcg64Mcg::seed_from_u64(seed),
            delivered_bytes: 0,
        }
    }

    /// The current parameters.
    pub fn conditions(&self) -> &LinkConditions {
        &self.conditions
    }

    /// Applies `change` to the parameters, from `now` on.
    pub fn update_conditions(&mut self, now: Instant, change: impl FnOnce(&mut LinkConditions)) {
        self.advance_queue(now);
        self.front_sent_bytes +=
            (now - self.served_until).as_secs_f64() * self.conditions.rate.as_mbps() * 125_000.0;
        self.served_until = now;
        change(&mut self.conditions);
    }

    /// Frames and bytes in the queue.
    pub fn get_queue_depth(&mut self, now: Instant) -> (usize, usize) {
        self.advance_queue(now);
        (self.queue.len(), self.queued_bytes)
    }

    /// Queues a frame, unless it is too large or the queue is full.
    pub fn push(&mut self, now: Instant, frame: F) {
        self.advance_queue(now);
        if self.queue.is_empty() {
            (self.served_until, self.front_sent_bytes) = (now, 0.0);
        }
        if frame.size() > self.conditions.mtu + ETHERNET_HEADER_LEN {
            return;
        }
        if let Some(burst) = self.conditions.policer_burst {
            let full_at = self.policer_full_at.max(now) + self.conditions.rate.transfer_time(frame.size());
            if full_at - now <= self.conditions.rate.transfer_time(burst) {
                self.policer_full_at = full_at;
                self.propagate_frame(now, frame);
            }
            return;
        }
        self.queued_bytes += frame.size();
        self.queue.push_back((now, frame));
        while self.queued_bytes > self.conditions.buffer_bytes {
            // The front frame is being serialized, and cannot be dropped.
            let last = self.queue.len() - 1;
            let drop_index =
                if self.conditions.random_drop { self.rng.random_range(last.min(1)..=last) } else { last };
            self.queued_bytes -= self.queue.remove(drop_index).map_or(0, |(_, frame)| frame.size());
        }
    }

    /// When the front frame will have left the queue.
    fn get_next_departure(&self) -> Instant {
        match self.queue.front() {
            Some((_, frame)) if self.conditions.rate > Rate::ZERO => {
                self.served_until
                    + self
                        .conditions
                        .rate
                        .transfer_time((frame.size() as f64 - self.front_sent_bytes) as usize)
            }
            _ => Instant::NEVER,
        }
    }

    fn advance_queue(&mut self, now: Instant) {
        while let departure = self.get_next_departure()
            && departure <= now
            && let Some((queued_at, mut frame)) = self.queue.pop_front()
        {
            self.queued_bytes -= frame.size();
            let LinkConditions { codel_target, marks_ecn, .. } = self.conditions;
            let dequeued_at = self.served_until;
            if codel_target
                .is_some_and(|target| self.codel.on_dequeue(dequeued_at, dequeued_at - queued_at, target))
                && !(marks_ecn && frame.mark_congested())
            {
                continue;
            }
            (self.served_until, self.front_sent_bytes) = (departure, 0.0);
            self.propagate_frame(departure, frame);
        }
    }

    fn propagate_frame(&mut self, departure: Instant, mut frame: F) {
        let LinkConditions { delay, jitter, slot, reorder, reorder_delay, duplicate, corrupt, .. } =
            self.conditions;
        let due = (departure + delay + jitter.mul_f64(self.rng.random()) - Instant::ZERO).as_nanos();
        let due = due.next_multiple_of(slot.map_or(1, |slot| slot.as_nanos().max(1)));
        self.last_in_order_arrival =
            self.last_in_order_arrival.max(Instant::ZERO + Duration::from_nanos(due));
        let arrival = self.last_in_order_arrival + reorder_delay * self.sample_event(reorder).into();
        if self.sample_event(duplicate) {
            self.schedule_arrival(arrival + delay, frame.clone());
        }
        if self.sample_event(corrupt) {
            frame.corrupt(self.rng.random::<u32>() as usize);
        }
        self.schedule_arrival(arrival, frame);
    }

    fn sample_loss(&mut self) -> bool {
        let LinkConditions { loss, loss_run, .. } = self.conditions;
        self.is_in_loss_run = self.sample_event(match self.is_in_loss_run {
            _ if loss_run <= 1.0 || loss >= 1.0 => loss,
            true => 1.0 - loss_run.recip(),
            false => loss / (1.0 - loss) / loss_run,
        });
        self.is_in_loss_run
    }

    fn sample_event(&mut self, probability: f64) -> bool {
        probability > 0.0 && self.rng.random::<f64>() < probability
    }

    fn schedule_arrival(&mut self, arrival: Instant, frame: F) {
        let overtaken_count = self.in_flight.iter().rev().take_while(|(other, _)| *other > arrival).count();
        self.in_flight.insert(self.in_flight.len() - overtaken_count, (arrival, frame));
    }

    /// The earliest time at which [`Pipe::pop`] can return a frame.
    pub fn next_arrival(&self) -> Instant {
        self.in_flight
            .front()
            .map_or(Instant::NEVER, |(arrival, _)| *arrival)
            .min(self.get_next_departure() + self.conditions.delay)
    }

    /// The next frame that has arrived.
    pub fn pop(&mut self, now: Instant) -> Option<F> {
        self.advance_queue(now);
        loop {
            let (_, frame) = self.in_flight.pop_front_if(|(arrival, _)| *arrival <= now)?;
            if !self.sample_loss() {
                self.delivered_bytes += frame.size() as u64;
                return Some(frame);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn to_instant(micros: u64) -> Instant {
        Instant::ZERO + Duration::from_micros(micros)
    }

    #[test]
    fn frames_arrive_after_serialization_and_propagation_delay() {
        let mut pipe = Pipe::new(
            LinkConditions { buffer_bytes: 2000, ..LinkConditions::new(8.0, Duration::from_millis(20)) },
            0,
        );
        for size in [1000, 1600, 1000, 1000] {
            pipe.push(to_instant(0), vec![0; size]);
        }
        // Half way through the second frame, the rate halves.
        pipe.update_conditions(to_instant(1500), |link| link.rate = Rate::from_mbps(4.0));
        for arrival in [11_000, 12_500] {
            assert_eq!(pipe.next_arrival(), to_instant(arrival));
            assert!(pipe.pop(to_instant(arrival - 1)).is_none() && pipe.pop(to_instant(arrival)).is_some());
        }
        assert_eq!(
            pipe.next_arrival(),
            Instant::NEVER,
            "one frame was over the MTU, and one over the buffer"
        );
    }

    /// Offers a frame of 1000 bytes every 0.5 ms for a second, to a link of half that rate. Returns the arrival times.
    fn collect_arrivals(change: impl FnOnce(&mut LinkConditions)) -> Vec<u64> {
        let mut pipe = Pipe::new(
            LinkConditions { buffer_bytes: 1 << 24, ..LinkConditions::new(8.0, Duration::ZERO) },
            0,
        );
        pipe.update_conditions(Instant::ZERO, change);
        let mut arrivals = Vec::new();
        for micros in (0..3_000_000).step_by(500) {
            if micros < 1_000_000 {
                pipe.push(to_instant(micros), vec![0; 1000]);
            }
            arrivals.extend(std::iter::from_fn(|| pipe.pop(to_instant(micros)).map(|_| micros)));
        }
        arrivals
    }

    #[test]
    fn policer_passes_its_burst_and_rate_without_delay() {
        let arrivals = collect_arrivals(|link| link.policer_burst = Some(50_000));
        assert_eq!((arrivals.len(), arrivals[90]), (1049, 45_000));
    }

    #[test]
    fn slots_release_frames_together() {
        let arrivals = collect_arrivals(|link| link.slot = Some(Duration::from_millis(10)));
        assert!(arrivals.len() == 2000 && arrivals.iter().all(|micros| micros % 10_000 == 0));
    }

    #[test]
    fn codel_drops_with_the_square_of_time() {
        // The nth drop comes after about `2 sqrt(n)` intervals, and the queue stands for 19.
        let arrivals = collect_arrivals(|link| link.codel_target = Some(Duration::from_millis(5)));
        assert!((85..105).contains(&(2000 - arrivals.len())), "{}", arrivals.len());
    }

    #[test]
    fn losses_come_in_runs_of_the_given_mean_length() {
        let arrivals = collect_arrivals(|link| (link.loss, link.loss_run) = (0.3, 10.0));
        let run_count = arrivals.windows(2).filter(|pair| pair[1] - pair[0] > 1000).count();
        assert!((7..14).contains(&((2000 - arrivals.len()) / run_count)));
    }
}
