//! Counts the ECN marks on a path's datagrams, in both directions.

/// A new count is repeated in this many ACKs, so that the loss of some has no effect.
const REPEAT_COUNT: u8 = 8;

#[derive(Debug, Default)]
pub(super) struct EcnCounts {
    received_count: u16,
    pending_repeats: u8,
    /// The highest count that the peer has reported.
    reported_count: u16,
}

impl EcnCounts {
    pub fn on_marked_datagram(&mut self) {
        (self.received_count, self.pending_repeats) = (self.received_count.wrapping_add(1), REPEAT_COUNT);
    }

    /// Returns the count to send with an ACK, if it has changed recently.
    #[inline]
    pub fn poll_count(&mut self) -> Option<u16> {
        self.pending_repeats = self.pending_repeats.checked_sub(1)?;
        Some(self.received_count)
    }

    /// Returns the number of new marks in the peer's `count`, unless it has none or has been overtaken.
    pub fn on_peer_count(&mut self, count: u16) -> Option<u16> {
        let increase =
            Some(count.wrapping_sub(self.reported_count)).filter(|&increase| increase.cast_signed() > 0)?;
        self.reported_count = count;
        Some(increase)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_mark_counts_once_across_repeats_reordering_and_wraparound() {
        let (mut receiver, mut sender, mut total) = (EcnCounts::default(), EcnCounts::default(), 0);
        for _ in 0..70_000 {
            receiver.on_marked_datagram();
            let count = receiver.poll_count().unwrap();
            let reports = [count, count, count.wrapping_sub(1)];
            total += reports.into_iter().filter_map(|count| sender.on_peer_count(count)).sum::<u16>() as u32;
        }
        assert_eq!(total, 70_000);
        assert_eq!(std::iter::from_fn(|| receiver.poll_count()).count(), usize::from(REPEAT_COUNT) - 1);
    }
}
