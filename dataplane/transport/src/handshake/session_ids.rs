//! Keeps the two ends' views of their session in agreement.
//!
//! A session is identified by a pair of ids, one from each end. An end that discards its session state
//! always changes its own id, so the other end discards its state too. The high half of an id is
//! constant for a process, which distinguishes a second node with the same key from a restart.

/// The ids that one handshake has exchanged.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct SessionIdPair {
    pub local: u64,
    pub remote: u64,
}

/// What a fresh handshake means for the existing session.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Transition {
    Continued,
    /// The peer has other session state, so ours must be discarded.
    Replaced,
    /// As `Replaced`, by a process that an earlier handshake had displaced: two nodes have the key.
    ReplacedByDisplacedProcess,
}

#[derive(Debug)]
pub(super) struct SessionIds {
    local: u64,
    remote: Option<u64>,
    displaced_process: Option<u32>,
}

fn get_process(id: u64) -> u32 {
    (id >> 32) as u32
}

impl SessionIds {
    /// `process` must be random.
    pub fn new(process: u32) -> Self {
        Self { local: u64::from(process) << 32, remote: None, displaced_process: None }
    }

    /// The id for an initiation.
    pub fn local(&self) -> u64 {
        self.local
    }

    /// The ids for the response to an initiation from `remote`.
    pub fn propose_ids(&self, remote: u64) -> SessionIdPair {
        let is_new_session = self.remote.is_some_and(|known| known != remote);
        SessionIdPair { local: self.local.wrapping_add(is_new_session.into()), remote }
    }

    /// Whether a proposal belongs to the current session, and so may still be confirmed.
    pub fn is_current(&self, pair: SessionIdPair) -> bool {
        pair.local == self.local && self.remote.is_none_or(|known| known == pair.remote)
    }

    /// Adopts a proposal that the initiator has confirmed.
    pub fn on_confirmation(&mut self, pair: SessionIdPair) -> Transition {
        self.local = pair.local;
        let Some(known) = self.remote.replace(pair.remote).filter(|&known| known != pair.remote) else {
            return Transition::Continued;
        };
        let (old_process, new_process) = (get_process(known), get_process(pair.remote));
        if old_process != new_process && self.displaced_process.replace(old_process) == Some(new_process) {
            Transition::ReplacedByDisplacedProcess
        } else {
            Transition::Replaced
        }
    }

    /// Takes the responder's id. Unless the session is continued, the handshake must be repeated,
    /// because the responder has not seen our new id.
    pub fn on_response(&mut self, remote: u64) -> Transition {
        if *self.remote.get_or_insert(remote) == remote {
            return Transition::Continued;
        }
        (self.local, self.remote) = (self.local.wrapping_add(1), None);
        Transition::Replaced
    }
}
