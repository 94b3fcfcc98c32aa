//! The two halves of the streams, joined without paths or encryption.

use std::collections::VecDeque;

use rand::{RngExt, SeedableRng};

use super::limits::STREAM_COUNT;
use super::pool::PagePool;
use super::recv::{PacketSink, RecvStreams};
use super::send::{
    Chunk, FrameRange, NewDataRequest, PathConstraint, Priority, RetransmitTarget, SendStreams,
};
use crate::error::SessionError;
use crate::settings::ClassPolicy;
use crate::wire::{FrameReader, FrameWriter, Payload, StreamFrameHeader};
use crate::{Duration, FlowKey, Instant, Rate};

const BEST_PATH: RetransmitTarget = RetransmitTarget::BestPath(PathConstraint::Any);

#[derive(Default)]
struct TestSink {
    capacity: usize,
    packets: Vec<Vec<u8>>,
}

impl PacketSink for TestSink {
    fn has_capacity(&self) -> bool {
        self.packets.len() < self.capacity
    }

    fn deliver_packet(&mut self, len: usize, fill: impl FnOnce(&mut [u8])) {
        fill(self.packets.push_mut(vec![0; len]));
    }
}

struct Datagram {
    payload: Vec<u8>,
    frames: FrameRange,
    chunks: VecDeque<Chunk>,
}

struct Fixture {
    now: Instant,
    send: SendStreams,
    recv: RecvStreams,
    pool: PagePool,
    sink: TestSink,
}

impl Fixture {
    fn new(memory: usize) -> Self {
        let (mut send, sink) =
            (SendStreams::default(), TestSink { capacity: usize::MAX, ..TestSink::default() });
        send.on_max_data(u64::MAX);
        Self {
            now: Instant::ZERO + Duration::from_secs(1),
            send,
            recv: RecvStreams::default(),
            pool: PagePool::new(memory),
            sink,
        }
    }

    /// Each `flow` below 128 gets a set of its own.
    fn enqueue(&mut self, flow: u8, class: Option<usize>, mut packet: Vec<u8>) -> Result<(), SessionError> {
        self.send.enqueue_packet(
            self.now,
            FlowKey::new(flow.into(), 0, false),
            class,
            &mut packet,
            &mut self.pool,
            |_, _| true,
        )
    }

    fn transmit(&mut self, max_len: usize) -> Option<Datagram> {
        let (mut payload, mut chunks) = (vec![0; max_len], VecDeque::new());
        let mut writer = FrameWriter::new(&mut payload);
        self.send.write_retransmissions(self.now, BEST_PATH, &mut writer, &mut chunks, &mut self.pool);
        let request = NewDataRequest {
            sendable: [[true; 2]; 2],
            is_inelastic_only: false,
            shaping: Default::default(),
        };
        let frames = self.send.write_new_data(self.now, &request, &mut None, &mut writer, &mut chunks);
        match self.send.finish_payload(frames, writer) {
            Payload::InPlace(len) => payload.truncate(len),
            Payload::Borrowed(frames) => payload = frames.to_vec(),
        }
        (!payload.is_empty()).then_some(Datagram { payload, frames, chunks })
    }

    fn receive_frame(&mut self, stream: u16, offset: u64, data: &[u8]) -> Result<(), SessionError> {
        let header = StreamFrameHeader { stream, offset, bytes_to_boundary: 0 };
        self.recv.on_stream_frame(header, data, &mut self.pool, &mut self.sink)
    }

    fn deliver_and_ack(&mut self, datagram: Datagram) {
        let mut frames = FrameReader::new(&datagram.payload);
        while let Some((header, data)) = frames.next_stream_frame() {
            self.recv.on_stream_frame(header, data, &mut self.pool, &mut self.sink).unwrap();
        }
        assert!(frames.next().is_none());
        self.send.on_acked(datagram.frames, datagram.chunks, &mut self.pool);
    }

    fn flush(&mut self) {
        while let Some(datagram) = self.transmit(1400) {
            self.deliver_and_ack(datagram);
        }
    }

    fn deliver_buffered(&mut self, capacity: usize) {
        self.sink.capacity = capacity;
        self.recv.deliver_buffered(self.now, Duration::from_secs(4), &mut self.pool, &mut self.sink);
    }
}

#[test]
fn every_flow_arrives_complete_and_in_order_under_loss_reordering_reinjection_and_mtu_changes() {
    let (mut fast_path_count, mut chunk_count) = (0, 0);
    for seed in 0..40 {
        let (mut rng, mut fixture) = (rand_pcg::Pcg64Mcg::seed_from_u64(seed), Fixture::new(1 << 28));
        let (mut expected, mut in_flight) = (Vec::new(), Vec::<Datagram>::new());
        fixture.send.set_path_limits(Rate::from_mbps(if seed % 2 == 0 { 1000.0 } else { 0.0 }), 1400);
        for _ in 0..3000 {
            match rng.random_range(0..10) {
                0..2 => {
                    let (flow, max_len) = (rng.random_range(0..5), [60, 1500, 9000][rng.random_range(0..3)]);
                    let packet =
                        [vec![flow], (0..rng.random_range(0..max_len)).map(|_| rng.random()).collect()]
                            .concat();
                    fixture.enqueue(flow, None, packet.clone()).unwrap();
                    expected.push(packet);
                }
                2..6 => in_flight.extend(fixture.transmit([500, 1400, 1400][rng.random_range(0..3)])),
                _ if in_flight.is_empty() => {}
                action => {
                    let datagram = in_flight.swap_remove(rng.random_range(0..in_flight.len()));
                    fast_path_count += usize::from(!datagram.frames.is_empty());
                    chunk_count += datagram.chunks.len();
                    if action < 8 {
                        fixture.send.queue_retransmission(datagram.frames, datagram.chunks.clone(), None);
                    }
                    if action != 6 {
                        fixture.deliver_and_ack(datagram);
                    }
                }
            }
        }
        in_flight.into_iter().for_each(|datagram| fixture.deliver_and_ack(datagram));
        fixture.flush();
        fixture.flush();
        [&mut expected, &mut fixture.sink.packets]
            .into_iter()
            .for_each(|packets| packets.sort_by_key(|packet| packet[0]));
        assert!(fixture.sink.packets == expected, "seed {seed}");
        assert!(fixture.send.is_fully_acked() && fixture.pool.used_bytes() == 0, "seed {seed}");
    }
    assert!(
        fast_path_count > 100 && chunk_count > 100,
        "{fast_path_count} frame ranges, {chunk_count} chunks"
    );
}

#[test]
fn sparse_flow_overtakes_a_backlog_and_bulk_flows_share_equally() {
    let mut fixture = Fixture::new(1 << 24);
    (0..100).try_for_each(|_| fixture.enqueue(0, None, vec![0; 1400])).unwrap();
    (0..1000).try_for_each(|_| fixture.enqueue(1, None, vec![1; 138])).unwrap();
    for _ in 0..100 {
        let datagram = fixture.transmit(1400).unwrap();
        fixture.deliver_and_ack(datagram);
    }
    let bytes = [0, 1].map(|flow| {
        fixture.sink.packets.iter().filter(|packet| packet[0] == flow).map(Vec::len).sum::<usize>()
    });
    assert!(bytes[0].abs_diff(bytes[1]) < 4000, "{bytes:?}");

    fixture.sink.packets.clear();
    fixture.enqueue(2, None, vec![2; 100]).unwrap();
    fixture.flush();
    assert_eq!(fixture.sink.packets[0][0], 2);
}

#[test]
fn flood_at_the_memory_limit_leaves_capacity_for_a_short_queue() {
    const MEMORY: usize = 1 << 20;
    let mut fixture = Fixture::new(MEMORY);
    assert_eq!(
        (0..1000).try_for_each(|_| fixture.enqueue(0, None, vec![0; 1400])),
        Err(SessionError::NoMemory)
    );
    assert_eq!((0..20).try_for_each(|_| fixture.enqueue(1, None, vec![1; 1400])), Ok(()));
    let used_bytes = fixture.pool.used_bytes();
    while fixture.transmit(1400).is_some() {}
    assert!(
        used_bytes <= MEMORY * 3 / 4 && fixture.pool.used_bytes() == used_bytes,
        "sending must not allocate pages"
    );
}

#[test]
fn flow_control_stops_bulk_streams_before_sparse_ones() {
    let mut fixture = Fixture { send: SendStreams::default(), ..Fixture::new(1 << 24) };
    (0..400).try_for_each(|_| fixture.enqueue(0, None, vec![0; 1400])).unwrap();
    fixture.flush();
    assert!(fixture.send.backlog() > 0 && fixture.send.send_window(Priority::Bulk) == 0);
    fixture.enqueue(1, None, vec![1]).unwrap();
    fixture.flush();
    assert_eq!(fixture.sink.packets.last().unwrap(), &[1]);
    fixture.send.on_max_data(fixture.recv.poll_max_data(fixture.now, &fixture.pool).unwrap());
    fixture.flush();
    assert_eq!(fixture.sink.packets.len(), 401);
}

#[test]
fn expired_data_is_skipped_whether_it_was_lost_or_never_sent() {
    let mut fixture = Fixture::new(1 << 24);
    fixture
        .send
        .set_classes(&[ClassPolicy { deadline: Some(Duration::from_millis(50)), ..ClassPolicy::default() }]);
    (1..=3).try_for_each(|byte| fixture.enqueue(0, Some(0), vec![byte; 1000])).unwrap();
    let lost = fixture.transmit(1400).unwrap();
    fixture.send.queue_retransmission(lost.frames, lost.chunks, None);
    fixture.now += Duration::from_millis(60);
    fixture.enqueue(0, Some(0), vec![4; 1000]).unwrap();
    fixture.send.handle_timeouts(fixture.now, Duration::MAX, &mut fixture.pool);
    fixture.flush();
    assert_eq!((fixture.sink.packets, fixture.pool.used_bytes()), (vec![vec![4; 1000]], 0));
}

#[test]
fn streams_resume_after_everything_was_abandoned() {
    let mut fixture = Fixture::new(1 << 24);
    (0..6).try_for_each(|index| fixture.enqueue(index % 2, None, vec![0; 1000])).unwrap();
    fixture.transmit(1400).unwrap();
    fixture.send.abandon_all(&mut fixture.pool);
    assert_eq!(fixture.send.take_drop_counts().abandoned, 5);
    (0..2).try_for_each(|flow| fixture.enqueue(flow, None, vec![flow + 1])).unwrap();
    fixture.flush();
    assert_eq!((fixture.sink.packets, fixture.pool.used_bytes()), (vec![vec![1], vec![2]], 0));
}

#[test]
fn receiver_skips_a_gap_that_has_not_moved_for_a_whole_timeout() {
    let mut fixture = Fixture::new(1 << 20);
    fixture.receive_frame(0, 3, b"\0\x01b").unwrap();
    fixture.receive_frame(0, 9000, b"\0\x01c").unwrap();
    fixture.deliver_buffered(usize::MAX);
    assert_eq!(fixture.recv.take_expired_gap_count(), 0);
    fixture.now = fixture.recv.next_timeout();
    fixture.deliver_buffered(usize::MAX);
    assert_eq!(fixture.recv.take_expired_gap_count(), 1);
}

#[test]
fn slow_sink_keeps_the_order_within_a_set_and_does_not_block_other_sets() {
    let mut fixture = Fixture::new(1 << 20);
    // The flow of letters moves from stream 1 to 0 and then to 2. Stream 9 is in another set.
    for (stream, offset, byte, capacity) in
        [(0, 0, b'-', 0), (1, 0, b'a', 0), (0, 3, b'b', 0), (9, 0, b'!', 0), (2, 0, b'c', 1)]
    {
        fixture.sink.capacity = capacity;
        fixture.receive_frame(stream, offset, &[0, 1, byte]).unwrap();
    }
    (1..=5).for_each(|capacity| fixture.deliver_buffered(capacity));
    assert_eq!((fixture.sink.packets.concat(), fixture.pool.used_bytes()), (b"-!abc".into(), 0));
}

#[test]
fn skip_behind_a_slow_sink_leaves_no_stale_bytes() {
    let mut fixture = Fixture::new(1 << 20);
    fixture.sink.capacity = 0;
    let frames: [(u16, u64, &[u8]); 5] =
        [(0, 0, b"\0\x01a"), (1, 3, b"\0\x01x"), (1, 6, b""), (1, 6, b"\0\x01b"), (1, 9, b"\0\x01c")];
    frames
        .into_iter()
        .try_for_each(|(stream, offset, data)| fixture.receive_frame(stream, offset, data))
        .unwrap();
    fixture.deliver_buffered(9);
    assert_eq!(fixture.sink.packets.concat(), b"abc");
}

#[test]
fn incomplete_packets_leave_memory_for_other_sessions() {
    const MEMORY: usize = 1 << 20;
    let mut fixture = Fixture::new(MEMORY);
    (0..STREAM_COUNT as u16).for_each(|stream| _ = fixture.receive_frame(stream, 0, &[0, 1]));
    assert!(fixture.pool.used_bytes() <= MEMORY * 3 / 4 && fixture.enqueue(0, None, vec![0; 16_000]).is_ok());
    fixture.receive_frame(0, 2, b"a").unwrap();
    assert_eq!(fixture.sink.packets, [b"a"]);
}
