//! Hellos, which detect whether a fabric link is bidirectional.
//!
//! Any received frame keeps a link up, so a link that drops its hellos under overload does not fail. Only a hello
//! brings a link back up.

use braid_transport::{Duration, Instant};

use crate::id::PortId;
use crate::lipsin::{self, Header, PAYLOAD_OFFSET, Payload, SourceRoute};
use crate::output::Output;
use crate::tables::snapshot::Snapshot;

const HELLO_INTERVAL: Duration = Duration::from_millis(10);
/// A link is down after this long without a frame. It exceeds the time for which a worker should be descheduled.
const DEAD_INTERVAL: Duration = Duration::from_millis(60);
/// A hello is padded to Ethernet's minimum length.
const HELLO_LEN: usize = 60;

#[derive(Debug, Default, Clone)]
struct LinkState {
    /// When the last frame arrived. It is cleared after [`DEAD_INTERVAL`].
    last_receive_time: Option<Instant>,
    /// Whether the neighbor's last hello reported that it receives this node's frames.
    is_bidirectional: bool,
}

pub(crate) struct LinkMonitor {
    /// Indexed by [`PortId`]. It is `None` for the ports that this worker does not poll.
    links: Vec<Option<LinkState>>,
    next_hello_time: Instant,
    hello_count: usize,
}

impl LinkMonitor {
    pub fn new(port_count: usize) -> Self {
        Self { links: vec![None; port_count], next_hello_time: Instant::ZERO, hello_count: 0 }
    }

    pub fn attach_port(&mut self, port: PortId) {
        self.links[port.index()] = Some(LinkState::default());
    }

    #[inline]
    pub(super) fn record_activity(&mut self, port: PortId, now: Instant) {
        if let Some(link) = &mut self.links[port.index()] {
            link.last_receive_time = Some(now);
        }
    }

    pub(super) fn handle_hello(&mut self, port: PortId, frame: &[u8]) {
        if let Some(link) = &mut self.links[port.index()] {
            link.is_bidirectional = frame.get(PAYLOAD_OFFSET) == Some(&1);
        }
        self.hello_count += 1;
    }

    /// Returns the number of hellos received since the previous call.
    #[inline]
    pub fn take_hello_count(&mut self) -> usize {
        std::mem::take(&mut self.hello_count)
    }

    /// Sends hellos and publishes the state of each link, once per [`HELLO_INTERVAL`].
    #[inline]
    pub fn send_hellos(&mut self, snapshot: &Snapshot, output: &mut Output) {
        let now = output.now();
        if now < self.next_hello_time {
            return;
        }
        self.next_hello_time = now + HELLO_INTERVAL;
        for ((port, link), view) in (0..).map(PortId).zip(&mut self.links).zip(&snapshot.ports) {
            let Some(link) = link.as_mut().filter(|_| view.hello_enabled) else { continue };
            if link.last_receive_time.take_if(|time| now - *time > DEAD_INTERVAL).is_some() {
                link.is_bidirectional = false;
            }
            output.rings().set_link_state(port, link.is_bidirectional);
            if let Ok(mut frame) = output.mbufs().allocate_frame(HELLO_LEN) {
                frame.fill(0);
                Header { route: SourceRoute::default(), payload: Payload::HELLO }.write(&mut frame);
                frame[PAYLOAD_OFFSET] = link.last_receive_time.is_some().into();
                lipsin::write_mac_addresses(&mut frame, view.mac);
                output.transmit_urgent_frame(frame, port);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn any_frame_keeps_a_link_up_but_only_a_hello_brings_it_up() {
        let (rings, snapshot, port) = (create_rings(1), create_snapshot(), FABRIC[0]);
        let (mut monitor, mut output) = (LinkMonitor::new(snapshot.ports.len()), create_output(&rings));
        monitor.attach_port(port);
        // Time in milliseconds, whether a frame arrives, whether it is a hello, and the expected link state.
        let steps = [
            (0, true, false, false),
            (10, true, true, true),
            (60, true, false, true),
            (120, false, false, true),
            (130, false, false, false),
            (140, true, false, false),
        ];
        for (time, has_frame, is_hello, expected) in steps {
            output.set_now(Instant::ZERO + Duration::from_millis(time));
            if has_frame {
                monitor.record_activity(port, output.now());
            }
            if is_hello {
                monitor.handle_hello(port, &[1; HELLO_LEN]);
            }
            monitor.send_hellos(&snapshot, &mut output);
            assert_eq!(!rings.live_links().is_empty(), expected, "at {time} ms");
        }
    }
}
