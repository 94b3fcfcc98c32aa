//! The queues of a DPDK device that is opened after the workers have started.

use std::sync::Arc;

use crossbeam::queue::ArrayQueue;
use dpdk_ffi::{RxQueue, TxQueue};

use super::queue::{QueueSlot, Rx, Tx};

/// The control thread's end of a pair of queues whose device is not open yet.
#[derive(Debug)]
pub struct DeferredQueues {
    rx: QueueSlot<RxQueue>,
    tx: QueueSlot<TxQueue>,
}

impl DeferredQueues {
    /// Also returns the worker's queues, which receive and accept nothing until [`Self::install_queues`].
    pub fn new() -> (Self, (Rx, Tx)) {
        let (rx, tx) = (Arc::new(ArrayQueue::new(1)), Arc::new(ArrayQueue::new(1)));
        (Self { rx: rx.clone(), tx: tx.clone() }, (Rx::Deferred(rx), Tx::Deferred(tx)))
    }

    /// Has the worker use these queues from its next poll on.
    pub fn install_queues(self, (rx, tx): (RxQueue, TxQueue)) {
        self.rx.force_push(rx);
        self.tx.force_push(tx);
    }
}
