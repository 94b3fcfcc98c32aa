//! Two sessions in lock step, on a virtual clock, never call the allocator in steady state.
//!
//! The allocator's counters are global, so this file holds only one test.

use std::alloc::System;

use braid_bench::sessions::{CountingSink, create_session_pair};
use braid_transport::{Duration, FlowKey, Instant, PagePool, PortQueue, Session};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const FLOW_COUNT: u64 = 1020;
/// The IP packet lengths of IMIX.
const PACKET_LENS: [usize; 12] = [46, 46, 576, 46, 46, 576, 46, 1382, 576, 46, 46, 576];
const BURST_LEN: u64 = 32;

/// A tunnel of two lossless paths, whose first session sends packets to the second.
struct Tunnel {
    sessions: Box<[Session; 2]>,
    pool: PagePool,
    sink: CountingSink,
    now: Instant,
    offered_count: u64,
}

impl Tunnel {
    fn new() -> Self {
        Self {
            sessions: create_session_pair(),
            pool: PagePool::new(1 << 30),
            sink: CountingSink::default(),
            now: Instant::ZERO,
            offered_count: 0,
        }
    }

    /// Runs one iteration per `interval`. Each offers `burst_len` packets and polls both sessions as a worker does.
    fn run_iterations(&mut self, iteration_count: u64, interval: Duration, burst_len: u64) {
        let (mut buffer, pool) = ([0; 2000], &mut self.pool);
        for _ in 0..iteration_count {
            self.now += interval;
            let now = self.now;
            for number in self.offered_count..self.offered_count + burst_len {
                let flow = (number % FLOW_COUNT).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
                let packet = &mut buffer[..PACKET_LENS[number as usize % PACKET_LENS.len()]];
                // A refused packet is missing from the sink's count.
                let _ = self.sessions[0].enqueue_packet(
                    now,
                    FlowKey::from_bits(flow),
                    None,
                    packet,
                    pool,
                    |_, _| true,
                );
            }
            self.offered_count += burst_len;
            for side in [0, 1] {
                let [session, peer] =
                    self.sessions.get_disjoint_mut([side, 1 - side]).expect("the indices differ");
                session.deliver_buffered(now, pool, &mut self.sink);
                session.prepare_transmit(now, pool, |_| PortQueue { queued_frames: 0, free_slots: 1024 });
                while let Some(transmit) = session.poll_transmit(now, pool, &mut buffer) {
                    peer.handle_datagram(now, &mut buffer[..transmit.len], pool, &mut self.sink)
                        .expect("the session accepts its input");
                }
                while session.poll_event(now).is_some() {}
                let _ = (session.take_drop_counts(), session.next_timeout(now));
            }
        }
    }
}

#[test]
fn sessions_do_not_allocate_in_steady_state() {
    const ITERATION_COUNT: u64 = 8000;
    // The packets are queued fairly at the lower rate, and take the fast path at the higher one.
    for interval in [Duration::from_millis(1), Duration::from_micros(50)] {
        let mut tunnel = Tunnel::new();
        // The warm-up brings the paths up, and grows every buffer with twice the measured load and one large burst.
        tunnel.run_iterations(1000, interval, 0);
        tunnel.run_iterations(ITERATION_COUNT / 4, interval, 2 * BURST_LEN);
        tunnel.run_iterations(1, interval, 64 * BURST_LEN);
        tunnel.run_iterations(ITERATION_COUNT / 8, interval, BURST_LEN);

        let (delivered_before, region) = (tunnel.sink.packet_count(), Region::new(HEAP));
        tunnel.run_iterations(ITERATION_COUNT, interval, BURST_LEN);
        let calls = region.change();
        assert_eq!([calls.allocations, calls.reallocations, calls.deallocations], [0; 3], "{interval:?}");
        let delivered_count = tunnel.sink.packet_count() - delivered_before;
        assert!(
            delivered_count >= (ITERATION_COUNT - 1) * BURST_LEN,
            "{delivered_count} packets at {interval:?}"
        );
    }
}
