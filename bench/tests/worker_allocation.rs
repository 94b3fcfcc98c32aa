//! The poll loop of real workers makes no allocation per packet, datagram or iteration.
//!
//! The allocator's counters are global, so this file holds only one test.

use std::alloc::System;
use std::time::{Duration, Instant};

use anyhow::ensure;
use braid_bench::speed::pair;
use braid_bench::speed::traffic::FrameSize;
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const PACKET_COUNT: u64 = 500_000;
const STALL_TIMEOUT: Duration = Duration::from_secs(30);

/// Machine load decides when a queue reaches a new maximum, so growth is not counted: `allocation.rs` shows
/// that it ends. Growth frees next to nothing, whereas every temporary allocation is freed.
#[test]
fn workers_make_no_temporary_allocations() -> anyhow::Result<()> {
    let calls = pair::run_with_pair(FrameSize::Imix, 2, pair::Layout::WorkerPerGateway, |pair| {
        let wait_for_packets = |count| {
            let (target, mut progress) = (pair.count_delivered_packets() + count, (0, Instant::now()));
            while let delivered = pair.count_delivered_packets()
                && delivered < target
            {
                if delivered > progress.0 {
                    progress = (delivered, Instant::now());
                }
                ensure!(progress.1.elapsed() < STALL_TIMEOUT, "delivery stalled at {delivered} packets");
                std::thread::sleep(Duration::from_millis(1));
            }
            Ok(())
        };
        pair.open_sessions(2);
        pair.start_traffic(true);
        wait_for_packets(PACKET_COUNT / 10)?;
        let region = Region::new(HEAP);
        wait_for_packets(PACKET_COUNT).map(|()| region.change())
    })??;
    // Every 30 s a worker frees its spare pages, each of which is larger than this.
    let page_count = calls.bytes_deallocated / 4096;
    // One per burst of 64 packets would be 7,800. The allowance is for hash tables, which free as they grow.
    assert!(calls.deallocations < page_count + 100, "{calls:?}");
    Ok(())
}
