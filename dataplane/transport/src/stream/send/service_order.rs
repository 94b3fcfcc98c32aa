//! The order in which backlogged streams are served: round robin between hosts, and then between a host's streams, as
//! in CAKE. A host gains nothing by opening more flows.

use std::collections::VecDeque;

use super::round_robin::{Deficit, DeficitRoundRobin, Priority};
use crate::stream::table::StreamTable;

#[derive(Debug, Default)]
struct Host {
    streams: DeficitRoundRobin,
    deficit: Deficit,
    backlog: usize,
}

impl Host {
    fn stream_count(&self) -> usize {
        self.streams.stream_count(Priority::Sparse) + self.streams.stream_count(Priority::Bulk)
    }
}

/// The stream to serve next, and its position in the lists.
#[derive(Debug, Clone, Copy)]
pub(super) struct Turn {
    pub stream: u16,
    host: u16,
    /// The list at whose front the host is. It is `None` for a bulk host that is served out of turn.
    host_priority: Option<Priority>,
    stream_priority: Priority,
}

/// A host's part of the backlog.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct HostLoad {
    pub backlog: usize,
    pub stream_count: usize,
    pub bulk_stream_count: usize,
}

#[derive(Debug, Default)]
pub(super) struct ServiceOrder {
    hosts: StreamTable<Host>,
    host_order: DeficitRoundRobin,
    /// Bulk hosts that have a sparse stream, such as a call beside a download. They may borrow one quantum for it.
    borrowing_hosts: VecDeque<u16>,
    stream_deficits: StreamTable<Deficit>,
    backlog: usize,
    /// The total size of the hosts' lists.
    list_bytes: usize,
}

impl ServiceOrder {
    #[inline(always)]
    pub fn backlog(&self) -> usize {
        self.backlog
    }

    #[inline(always)]
    pub fn prefetch_backlog(&self) {
        dpdk_prefetch::prefetch_value(&self.backlog);
    }

    pub fn bulk_host_count(&self) -> usize {
        self.host_order.stream_count(Priority::Bulk)
    }

    #[inline]
    pub fn has_data(&self, priority: Priority) -> bool {
        self.host_order.stream_count(priority) > 0
            || priority == Priority::Sparse && !self.borrowing_hosts.is_empty()
    }

    pub fn get_host_load(&self, host: u16) -> HostLoad {
        self.hosts.get(host).map_or_else(HostLoad::default, |host| HostLoad {
            backlog: host.backlog,
            stream_count: host.stream_count(),
            bulk_stream_count: host.streams.stream_count(Priority::Bulk),
        })
    }

    #[inline]
    pub fn heap_size(&self) -> usize {
        self.hosts.heap_size()
            + self.stream_deficits.heap_size()
            + self.host_order.heap_size()
            + self.list_bytes
    }

    /// Adds `len` bytes to `stream`.
    #[inline]
    pub fn add_bytes(&mut self, host_index: u16, stream: u16, len: usize, was_empty: bool) {
        let host = self.hosts.get_mut(host_index);
        if was_empty {
            let (list_bytes, was_host_empty) = (host.streams.heap_size(), host.backlog == 0);
            host.streams.insert(stream, self.stream_deficits.get_mut(stream));
            self.list_bytes += host.streams.heap_size() - list_bytes;
            if was_host_empty {
                self.host_order.insert(host_index, &mut host.deficit);
            } else if host.streams.front(Priority::Sparse).is_some()
                && host.deficit.borrow_bytes(0)
                && !self.host_order.contains(Priority::Sparse, host_index)
                && !self.borrowing_hosts.contains(&host_index)
            {
                self.borrowing_hosts.push_back(host_index);
            }
        }
        (host.backlog, self.backlog) = (host.backlog + len, self.backlog + len);
    }

    /// The next turn at this `priority`, unless streams in debt must first skip theirs.
    #[inline]
    pub fn peek_turn(&self, priority: Priority) -> Option<Turn> {
        let (host, host_priority) = match self.host_order.front(priority) {
            Some(host) => (host, Some(priority)),
            None => (*self.borrowing_hosts.front().filter(|_| priority == Priority::Sparse)?, None),
        };
        let streams = &self.hosts.get(host)?.streams;
        // A bulk turn may be on a slow path, so it leaves a borrowing host's sparse streams to the fastest.
        let is_bulk_first = priority == Priority::Bulk && self.borrowing_hosts.contains(&host);
        let order = if is_bulk_first {
            [Priority::Bulk, Priority::Sparse]
        } else {
            [Priority::Sparse, Priority::Bulk]
        };
        order.into_iter().find_map(|stream_priority| {
            Some(Turn { stream: streams.front(stream_priority)?, host, host_priority, stream_priority })
        })
    }

    #[inline]
    pub fn next_turn(&mut self, priority: Priority) -> Option<Turn> {
        loop {
            let turn = self.peek_turn(priority)?;
            let host = self.hosts.get_mut(turn.host);
            let is_skipped = turn.host_priority == Some(Priority::Bulk)
                && self.host_order.skip_turn(&mut host.deficit)
                || turn.stream_priority == Priority::Bulk
                    && host.streams.skip_turn(self.stream_deficits.get_mut(turn.stream));
            if !is_skipped {
                return Some(turn);
            }
        }
    }

    /// Removes `len` bytes from the stream of `turn`.
    #[inline]
    pub fn charge_turn(&mut self, turn: Turn, len: usize, is_empty: bool, is_at_boundary: bool) {
        let host = self.hosts.get_mut(turn.host);
        (host.backlog, self.backlog) = (host.backlog - len, self.backlog - len);
        let list_bytes = host.streams.heap_size();
        host.streams.charge_front(
            turn.stream_priority,
            self.stream_deficits.get_mut(turn.stream),
            len,
            is_empty,
            is_at_boundary,
        );
        self.list_bytes += host.streams.heap_size() - list_bytes;
        let may_borrow = match turn.host_priority {
            Some(priority) => {
                self.host_order.charge_front(
                    priority,
                    &mut host.deficit,
                    len,
                    host.backlog == 0,
                    is_at_boundary,
                );
                true
            }
            None if host.backlog == 0 => {
                self.host_order.remove(turn.host);
                false
            }
            None => self.host_order.stream_count(Priority::Bulk) == 1 || host.deficit.borrow_bytes(len),
        };
        if !may_borrow || host.streams.front(Priority::Sparse).is_none() {
            self.borrowing_hosts.retain(|&other| other != turn.host);
        }
    }

    /// Removes `len` bytes from `stream` without serving it.
    pub fn discard_bytes(&mut self, host_index: u16, stream: u16, len: usize, is_empty: bool) {
        let host = self.hosts.get_mut(host_index);
        (host.backlog, self.backlog) = (host.backlog - len, self.backlog - len);
        if is_empty {
            host.streams.remove(stream);
            self.borrowing_hosts.retain(|&other| other != host_index);
        }
        if host.stream_count() == 0 {
            self.host_order.remove(host_index);
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::FlowKey;

    /// A session would poll forever for data that has no turn.
    #[test]
    fn pending_data_always_has_a_turn() {
        const STREAM_COUNT: usize = 24;
        for seed in 0..50 {
            let (mut rng, mut order) = (rand_pcg::Pcg64Mcg::seed_from_u64(seed), ServiceOrder::default());
            let mut backlogs = [0; STREAM_COUNT];
            let hosts = [(); STREAM_COUNT]
                .map(|()| FlowKey::new(0, rng.random::<u16>() & 0xfc03, false).host_index());
            for _ in 0..2000 {
                let (stream, len) = (rng.random_range(0..STREAM_COUNT), rng.random_range(1..3000));
                let priority = if rng.random() { Priority::Sparse } else { Priority::Bulk };
                match rng.random_range(0..20) {
                    0 if backlogs[stream] > 0 => {
                        let len = len.min(backlogs[stream]);
                        backlogs[stream] -= len;
                        order.discard_bytes(hosts[stream], stream as u16, len, backlogs[stream] == 0);
                    }
                    0..4 => {
                        order.add_bytes(hosts[stream], stream as u16, len, backlogs[stream] == 0);
                        backlogs[stream] += len;
                    }
                    _ if order.has_data(priority) => {
                        let turn = order.next_turn(priority).unwrap_or_else(|| panic!("seed {seed}"));
                        let backlog = &mut backlogs[usize::from(turn.stream)];
                        let len = len.min(*backlog);
                        *backlog -= len;
                        assert!(len > 0, "seed {seed}");
                        order.charge_turn(turn, len, *backlog == 0, *backlog == 0 || rng.random());
                    }
                    _ => {}
                }
                assert_eq!(order.backlog(), backlogs.iter().sum::<usize>());
                let has_data = order.has_data(Priority::Sparse) || order.has_data(Priority::Bulk);
                assert_eq!(has_data, order.backlog() > 0, "seed {seed}");
            }
        }
    }

    #[test]
    fn hosts_get_equal_shares_whatever_their_stream_counts() {
        const PACKET_LEN: usize = 1000;
        let (mut order, mut served_counts) = (ServiceOrder::default(), [0_usize; 51]);
        for stream in 0..51 {
            order.add_bytes(u16::from(stream > 0), stream, 1 << 30, true);
        }
        for _ in 0..100_000 {
            let turn = order.next_turn(Priority::Sparse).or_else(|| order.next_turn(Priority::Bulk)).unwrap();
            order.charge_turn(turn, PACKET_LEN, false, true);
            served_counts[usize::from(turn.stream)] += 1;
        }
        assert!(served_counts[0].abs_diff(50_000) < 500, "{served_counts:?}");
        assert!(served_counts[1..].iter().all(|count| count.abs_diff(1000) < 50), "{served_counts:?}");
        assert_eq!(order.backlog(), (51 << 30) - 100_000 * PACKET_LEN);
    }
}
