//! The link model between pairs of DPDK ports, for rates that the lab's emulator cannot reach.

use std::collections::VecDeque;

use braid_config::DeviceConfig;
use braid_transport::{Duration, Instant};
use dpdk_ffi::{Burst, MAX_BURST};

use super::ports;
use crate::link::{LinkConditions, Pipe};

/// The emulator shares its CPU with a node, so it sleeps between iterations.
const POLL_INTERVAL: Duration = Duration::from_micros(50);

/// Joins the first port to the second, the third to the fourth and so on, until the process ends.
pub fn run(devices: &[DeviceConfig], conditions: LinkConditions, core: usize) -> anyhow::Result<()> {
    let (_lcore, mut ports) = ports::open_on_current_thread(devices, core)?;
    let mut pipes: Vec<_> = (0..ports.len() as u64)
        .map(|seed| (Pipe::<Vec<u8>>::new(conditions, seed), VecDeque::new()))
        .collect();
    let (started_at, mut rx_burst, mut free_buffers) =
        (std::time::Instant::now(), Burst::default(), Vec::<Vec<u8>>::new());
    let mut drops = braid_dataplane::DropCounters::default();
    loop {
        let now = Instant::ZERO + started_at.elapsed().into();
        for (index, (pipe, tx_queue)) in pipes.iter_mut().enumerate() {
            for _ in 0..16 {
                ports[index].queues[0].0.receive_burst(&mut rx_burst, MAX_BURST, &mut drops);
                for frame in rx_burst.iter() {
                    let mut copy = free_buffers.pop().unwrap_or_default();
                    frame[..].clone_into(&mut copy);
                    pipe.push(now, copy);
                }
                rx_burst.free();
            }
            let out = &mut ports[index ^ 1];
            while tx_queue.len() < MAX_BURST
                && let Some(frame) = pipe.pop(now)
            {
                tx_queue.extend(out.pool.allocate_copy(&frame));
                free_buffers.push(frame);
                if tx_queue.len() == MAX_BURST {
                    out.queues[0].1.send_frames(tx_queue);
                }
            }
            out.queues[0].1.send_frames(tx_queue);
        }
        std::thread::sleep(POLL_INTERVAL.into());
    }
}
