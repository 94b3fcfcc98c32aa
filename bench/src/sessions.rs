//! Bare sessions, for tests that measure the transport's use of memory.

use braid_transport::{Instant, KeyId, PacketSink, PathId, PathKeys, Session};

/// Creates the two ends of a session with two paths.
pub fn create_session_pair() -> Box<[Session; 2]> {
    Box::new([0, 1].map(|side: u8| {
        let mut session = Session::new([side; 32]);
        for id in [0, 1].map(|path| KeyId::new(0, PathId::new(false, path), 0)) {
            let keys = PathKeys::new(id, id, &[side; 32], &[1 - side; 32]);
            session.install_keys(Instant::ZERO, keys, true, Default::default(), 1472);
        }
        session
    }))
}

/// Counts and discards packets of up to 1,500 bytes.
#[derive(Debug, Default)]
pub struct CountingSink(u64);

impl CountingSink {
    /// The number of packets so far.
    pub fn packet_count(&self) -> u64 {
        self.0
    }
}

impl PacketSink for CountingSink {
    fn has_capacity(&self) -> bool {
        true
    }

    fn deliver_packet(&mut self, len: usize, fill: impl FnOnce(&mut [u8])) {
        fill(&mut [0; 1500][..len]);
        self.0 += 1;
    }
}
