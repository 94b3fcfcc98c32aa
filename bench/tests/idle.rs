//! An idle session frees the memory that its traffic needed.

use std::alloc::System;

use braid_bench::sessions::{CountingSink, create_session_pair};
use braid_transport::{Duration, FlowKey, Instant, PagePool, PortQueue};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

#[test]
fn idle_session_of_two_paths_uses_under_20_kilobytes() {
    let (region, mut pool, mut delivered) =
        (Region::new(HEAP), PagePool::new(1 << 30), CountingSink::default());
    let mut sessions = create_session_pair();
    let (mut buffer, mut datagrams) = ([0; 2000], 0);
    for (millisecond, side) in (1..25_000).flat_map(|millisecond| [(millisecond, 0), (millisecond, 1)]) {
        let now = Instant::ZERO + Duration::from_millis(millisecond);
        for flow in (0..if millisecond < 2000 { 50 } else { 0 })
            .map(|packet| (50 * millisecond + packet) * 0x9e37_79b9)
        {
            // Packets are refused until a path is up.
            let _ = sessions[side].enqueue_packet(
                now,
                FlowKey::from_bits(flow),
                None,
                &mut buffer[..700],
                &mut pool,
                |_, _| true,
            );
        }
        sessions[side].deliver_buffered(now, &mut pool, &mut delivered);
        sessions[side].prepare_transmit(now, &mut pool, |_| PortQueue { queued_frames: 0, free_slots: 1000 });
        while let Some(transmit) = sessions[side].poll_transmit(now, &mut pool, &mut buffer) {
            datagrams += 1;
            if datagrams % 50 > 0 {
                sessions[1 - side]
                    .handle_datagram(now, &mut buffer[..transmit.len], &mut pool, &mut delivered)
                    .unwrap();
            }
        }
    }
    assert!(
        delivered.packet_count() > 190_000 && pool.used_bytes() == 0,
        "{} packets, {} bytes",
        delivered.packet_count(),
        pool.used_bytes()
    );
    drop(pool);
    let bytes_per_session =
        (region.change().bytes_allocated - region.change().bytes_deallocated) / sessions.len();
    println!("{bytes_per_session} bytes");
    assert!(
        bytes_per_session < 17_000,
        "{bytes_per_session} bytes leave too little for the rest of a peer's state"
    );
}
