//! Decides which receive queues a worker polls in an iteration, and how much it reads from each.

mod replay;

use dpdk_ffi::Burst;

use self::replay::EndReporter;
use crate::channel::node_rings::NodeRings;
use crate::id::PortId;
use crate::output::Output;
use crate::port::Rx;
use crate::tables::snapshot::{Role, Snapshot};

/// The bytes to read from one queue per iteration. The busier a worker is, the more packets of one stream then
/// share a stream frame.
const BYTE_BUDGET: usize = 128 << 10;
const MIN_FRAME_LEN: usize = 60;
/// ixgbe's vector code returns at most this many packets, however many are queued.
const MAX_DRIVER_BURST: usize = 32;
/// The iterations for which a queue is skipped when its datagrams are ahead of those in another queue.
/// Resequencing costs far more than reading in order, and an overloaded worker cannot afford it.
const REORDER_BACKOFF: u8 = 8;

struct Source {
    port: PortId,
    queue: Rx,
    /// Whether the last read returned nothing. For a capture file, that is the end of the file.
    is_exhausted: bool,
    /// Whether it had more tunnel traffic than the budget of its last poll.
    is_backlogged: bool,
    backoff_iterations: u8,
}

/// The state of polling one queue within one iteration.
pub(crate) struct QueuePoll {
    queue_index: usize,
    role: Role,
    is_replay: bool,
    frame_count: usize,
    byte_count: usize,
    is_finished: bool,
}

/// A worker's receive queues.
pub(crate) struct Input {
    sources: Vec<Source>,
    burst_size: usize,
    /// Whether any queue was backlogged at the end of the previous iteration.
    has_backlog: bool,
    is_overloaded: bool,
    replay_end: EndReporter,
}

impl Input {
    pub fn new(burst_size: usize) -> Self {
        let (sources, replay_end) = Default::default();
        Self { sources, burst_size, has_backlog: false, is_overloaded: false, replay_end }
    }

    pub fn attach_queue(&mut self, port: PortId, queue: Rx) {
        self.sources.push(Source {
            port,
            queue,
            is_exhausted: false,
            is_backlogged: false,
            backoff_iterations: 0,
        });
    }

    #[inline]
    pub fn queue_count(&self) -> usize {
        self.sources.len()
    }

    /// Returns `None` if the queue is skipped in this iteration.
    #[inline]
    pub fn begin_poll(&mut self, queue_index: usize, snapshot: &Snapshot) -> Option<QueuePoll> {
        let source = &mut self.sources[queue_index];
        source.backoff_iterations =
            if self.has_backlog { source.backoff_iterations.saturating_sub(1) } else { 0 };
        let view = snapshot.get_port(source.port);
        (source.backoff_iterations == 0).then_some(QueuePoll {
            queue_index,
            role: view.role,
            is_replay: view.is_replay,
            frame_count: 0,
            byte_count: 0,
            is_finished: false,
        })
    }

    /// Reads into the empty burst `frames`, and returns their port. Returns `None` once `poll` is complete.
    #[inline(always)]
    pub fn receive_burst(
        &mut self,
        poll: &mut QueuePoll,
        frames: &mut Burst,
        snapshot: &Snapshot,
        output: &mut Output,
    ) -> Option<PortId> {
        if poll.is_finished
            || poll.is_replay && !replay::can_read_burst(poll.role, poll.frame_count == 0, snapshot, output)
        {
            return None;
        }
        let source = &mut self.sources[poll.queue_index];
        let handled_count = source.queue.receive_burst(frames, self.burst_size, output.drops());
        source.is_exhausted = handled_count == 0;
        if source.is_exhausted {
            return None;
        }
        output.rings().get_tap(source.port).record_frames(false, &***frames);
        let frame_lens =
            frames.iter().inspect(|frame| frame.prefetch()).map(|frame| frame.len().max(MIN_FRAME_LEN));
        poll.frame_count += handled_count;
        poll.byte_count += (handled_count - frames.len()) * MIN_FRAME_LEN + frame_lens.sum::<usize>();
        poll.is_finished =
            poll.byte_count >= BYTE_BUDGET || handled_count < self.burst_size.min(MAX_DRIVER_BURST);
        Some(source.port)
    }

    /// Stops `poll`, because its datagrams have overtaken those in another queue.
    #[inline]
    pub fn back_off(&mut self, poll: &mut QueuePoll) {
        self.sources[poll.queue_index].backoff_iterations = REORDER_BACKOFF;
        poll.is_finished = true;
    }

    /// Returns the number of frames that `poll` has handled.
    #[inline]
    pub fn end_poll(&mut self, poll: QueuePoll) -> usize {
        let (source, is_over_budget) = (&mut self.sources[poll.queue_index], poll.byte_count >= BYTE_BUDGET);
        source.is_backlogged = is_over_budget && poll.role != Role::Lan && source.backoff_iterations == 0;
        self.is_overloaded |= is_over_budget;
        poll.frame_count
    }

    /// Returns whether any queue has exhausted its budget in this iteration.
    #[inline]
    pub fn end_iteration(&mut self, snapshot: &Snapshot, rings: &NodeRings) -> bool {
        self.has_backlog = self.sources.iter().any(|source| source.is_backlogged);
        let replays = self.sources.iter().filter(|source| snapshot.get_port(source.port).is_replay);
        self.replay_end.report_if_ended(replays.map(|source| source.is_exhausted), rings);
        std::mem::take(&mut self.is_overloaded)
    }
}
