//! Sessions never allocate more than their pool's limit, whatever their packets and flows.
//!
//! The allocator's counters are global, so this file holds only one test.

use std::alloc::System;

use braid_bench::sessions::{CountingSink, create_session_pair};
use braid_transport::{Duration, FlowKey, Instant, PagePool, PortQueue};
use rand::{RngExt, SeedableRng};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const MEMORY_LIMIT: usize = 16 << 20;
/// What a session may take whatever its traffic.
const IDLE_SESSION_BYTES: usize = 17_000;

/// Floods `pair_count` tunnels, which lose a tenth of their datagrams, with packets of `len` bytes in random flows.
/// Returns the peak size of the heap, and the number of packets delivered in the second half of the run.
fn flood_sessions(pair_count: usize, len: usize) -> (usize, u64) {
    let region = Region::new(HEAP);
    let mut pairs = Vec::from_iter((0..pair_count).map(|_| create_session_pair()));
    let (mut rng, mut buffer) = (rand_pcg::Pcg64Mcg::seed_from_u64(1), [0; 2000]);
    let (mut pool, mut sink, mut peak_bytes) = (PagePool::new(MEMORY_LIMIT), CountingSink::default(), 0);
    for step in 0..200 {
        let now = Instant::ZERO + Duration::from_millis(5 * step);
        if step == 100 {
            sink = CountingSink::default();
        }
        for pair in &mut pairs {
            for _ in 0..10_000 / pair_count {
                // Most packets are refused.
                let _ = pair[0].enqueue_packet(
                    now,
                    FlowKey::from_bits(rng.random()),
                    None,
                    &mut buffer[..len],
                    &mut pool,
                    |_, _| true,
                );
            }
            for side in [0, 1] {
                pair[side].deliver_buffered(now, &mut pool, &mut sink);
                pair[side]
                    .prepare_transmit(now, &mut pool, |_| PortQueue { queued_frames: 0, free_slots: 4 });
                while let Some(transmit) = pair[side].poll_transmit(now, &mut pool, &mut buffer) {
                    if rng.random_ratio(9, 10) {
                        let _ = pair[1 - side].handle_datagram(
                            now,
                            &mut buffer[..transmit.len],
                            &mut pool,
                            &mut sink,
                        );
                    }
                }
            }
            let change = region.change();
            peak_bytes = peak_bytes.max(change.bytes_allocated.saturating_sub(change.bytes_deallocated));
        }
    }
    (peak_bytes, sink.packet_count())
}

#[test]
fn flooded_sessions_stay_within_the_limit_and_keep_delivering() {
    for (pair_count, len) in [(1, 28), (1, 1400), (30, 28), (500, 28), (500, 1400)] {
        let (peak_bytes, delivered_count) = flood_sessions(pair_count, len);
        println!("{pair_count} pairs, {len} bytes: {peak_bytes} bytes, {delivered_count} packets");
        assert!(peak_bytes <= MEMORY_LIMIT + 2 * pair_count * IDLE_SESSION_BYTES && delivered_count >= 200);
    }
}
