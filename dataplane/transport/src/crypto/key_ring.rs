//! A path's AES-256-GCM keys, and their rotation and expiry.
//!
//! The nonce is the packet number, which a path never repeats, under any of its keys. The header needs
//! no authentication of its own: it only picks the key and the nonce, so any change to it fails.

use std::fmt;

use arrayvec::ArrayVec;
use dpdk_gcm::Key;
use dpdk_prefetch::prefetch_value;

use crate::wire::{HEADER_LEN, KeyId, PathId, Payload, TAG_LEN};
use crate::{Duration, Instant};

/// Age at which a path asks for new keys, and at which keys are discarded. Both are WireGuard's.
const REKEY_AFTER_TIME: Duration = Duration::from_secs(120);
const REJECT_AFTER_TIME: Duration = Duration::from_secs(180);
/// The same limits in datagrams, sent and received together. 2^29 datagrams of the maximum size keep
/// an attacker's advantage against AES-GCM below 2^-49 (RFC 9001, appendix B.1.1).
const REKEY_AFTER_MESSAGES: u64 = 1 << 28;
const REJECT_AFTER_MESSAGES: u64 = 1 << 29;
/// How long replaced keys still decrypt datagrams that were in flight.
const OLD_KEY_LIFETIME: Duration = Duration::from_secs(10);

/// The keys from one handshake, one for each direction.
pub struct PathKeys {
    local: KeyId,
    remote: KeyId,
    seal: Key,
    open: Key,
    installed_at: Instant,
    message_count: u64,
}

impl PathKeys {
    /// Creates keys that seal for the peer's `remote` id and open what is sent to our `local` id.
    pub fn new(local: KeyId, remote: KeyId, seal: &[u8; 32], open: &[u8; 32]) -> Self {
        let (seal, open) = (Key::new(seal), Key::new(open));
        Self { local, remote, seal, open, installed_at: Instant::ZERO, message_count: 0 }
    }

    /// The id that the peer sends to.
    pub fn local_id(&self) -> KeyId {
        self.local
    }

    /// The path that the keys are for.
    pub fn path(&self) -> PathId {
        self.local.path()
    }

    #[inline]
    fn is_expired(&self, now: Instant) -> bool {
        now - self.installed_at >= REJECT_AFTER_TIME || self.message_count >= REJECT_AFTER_MESSAGES
    }
}

impl fmt::Debug for PathKeys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PathKeys").field("local", &self.local).finish_non_exhaustive()
    }
}

#[inline]
fn make_nonce(number: u64) -> [u8; 12] {
    let mut nonce = [0; 12];
    nonce[4..].copy_from_slice(&number.to_be_bytes());
    nonce
}

/// The keys that a path holds, oldest first. It sends under the newest that the peer is known to
/// have, and opens with any, so a rekey loses nothing.
#[derive(Debug, Default)]
pub(crate) struct KeyRing {
    keys: ArrayVec<PathKeys, 4>,
    send_index: Option<usize>,
    switched_at: Instant,
    /// Whether the send keys have expired with no successor.
    has_expired: bool,
}

impl KeyRing {
    /// Adds keys. Unless `is_confirmed`, they are used for sending only after the peer has used them.
    pub fn install(&mut self, now: Instant, keys: PathKeys, is_confirmed: bool) {
        if self.keys.is_full() {
            self.remove(usize::from(self.send_index == Some(0)));
        }
        self.keys.push(PathKeys { installed_at: now, ..keys });
        if is_confirmed {
            self.switch_send_keys(now, self.keys.len() - 1);
        }
    }

    fn switch_send_keys(&mut self, now: Instant, index: usize) {
        (self.send_index, self.switched_at, self.has_expired) = (Some(index), now, false);
    }

    fn remove(&mut self, index: usize) {
        self.keys.remove(index);
        self.send_index = self
            .send_index
            .filter(|&send_index| send_index != index)
            .map(|send_index| send_index - usize::from(index < send_index));
    }

    pub fn can_send(&self) -> bool {
        self.send_index.is_some()
    }

    /// Whether the path has had keys, and has not been closed since.
    pub fn is_open(&self) -> bool {
        self.can_send() || self.has_expired
    }

    /// Whether the send keys are due for replacement.
    pub fn needs_rekey(&self, now: Instant) -> bool {
        self.send_index.map(|index| &self.keys[index]).is_some_and(|keys| {
            now - keys.installed_at >= REKEY_AFTER_TIME || keys.message_count >= REKEY_AFTER_MESSAGES
        })
    }

    /// When the oldest keys expire.
    #[inline]
    pub fn next_timeout(&self) -> Instant {
        self.keys.first().map_or(Instant::NEVER, |keys| keys.installed_at + REJECT_AFTER_TIME)
    }

    /// Discards replaced and expired keys. Returns whether that included the send keys.
    pub fn discard_expired(&mut self, now: Instant) -> bool {
        while self.send_index > Some(0) && now - self.switched_at > OLD_KEY_LIFETIME {
            self.remove(0);
        }
        let could_send = self.can_send();
        while let Some(index) = self.keys.iter().position(|keys| keys.is_expired(now)) {
            self.remove(index);
        }
        let lost_sending_keys = could_send && !self.can_send();
        self.has_expired |= lost_sending_keys;
        lost_sending_keys
    }

    /// Writes the datagram for `payload` to the front of `buffer`, and returns its length.
    #[inline]
    pub fn seal(&mut self, number: u64, payload: Payload, buffer: &mut [u8]) -> usize {
        let datagram = &mut buffer[..HEADER_LEN + payload.len() + TAG_LEN];
        let keys = &mut self.keys[self.send_index.expect("a path sends only once it has keys")];
        keys.message_count += 1;
        let header = (u64::from(keys.remote.to_bits()) << 32 | number & 0xffff_ffff).to_be_bytes();
        datagram[..HEADER_LEN].copy_from_slice(&header);
        let (frames, tag) =
            datagram[HEADER_LEN..].split_last_chunk_mut::<TAG_LEN>().expect("the datagram includes the tag");
        match payload {
            Payload::InPlace(_) => keys.seal.seal(&make_nonce(number), frames, tag),
            Payload::Borrowed(plaintext) => keys.seal.seal_into(&make_nonce(number), plaintext, frames, tag),
        }
        datagram.len()
    }

    /// Prefetches the newest key for opening if `is_receiving`, and otherwise the one for sealing.
    #[inline]
    pub fn prefetch_newest(&self, is_receiving: bool) {
        if let Some(keys) = self.keys.last() {
            prefetch_value(if is_receiving { &keys.open } else { &keys.seal }.as_storage());
        }
    }

    /// Returns the index of the unexpired keys for `id`.
    #[inline]
    pub fn find_keys(&self, now: Instant, id: KeyId) -> Option<usize> {
        self.keys.iter().rposition(|keys| keys.local == id && !keys.is_expired(now))
    }

    /// Authenticates and decrypts in place, and returns the frames.
    #[inline]
    pub fn open<'a>(&mut self, index: usize, number: u64, datagram: &'a mut [u8]) -> Option<&'a [u8]> {
        let (frames, tag) = datagram.get_mut(HEADER_LEN..)?.split_last_chunk_mut::<TAG_LEN>()?;
        let authentic = self.keys[index].open.open(&make_nonce(number), frames, tag);
        self.keys[index].message_count += u64::from(authentic);
        authentic.then_some(frames)
    }

    /// Notes that the peer used the keys at `index`. Returns whether we now send with them too.
    #[inline]
    pub fn on_keys_used(&mut self, now: Instant, index: usize) -> bool {
        let newer = Some(index) > self.send_index;
        if newer {
            self.switch_send_keys(now, index);
        }
        newer
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_keys(generation: u8) -> PathKeys {
        let id = KeyId::new(0, PathId::new(false, 0), generation);
        PathKeys::new(id, id, &[1; 32], &[1; 32])
    }

    #[test]
    fn keys_expire_by_age_and_a_pending_successor_survives() {
        let (mut ring, [old_id, new_id]) = (KeyRing::default(), [0, 1].map(|n| create_keys(n).local));
        ring.install(Instant::ZERO, create_keys(0), true);
        let (rekey_at, reject_at) = (Instant::ZERO + REKEY_AFTER_TIME, Instant::ZERO + REJECT_AFTER_TIME);
        assert!(
            !ring.needs_rekey(Instant::ZERO) && ring.needs_rekey(rekey_at) && !ring.discard_expired(rekey_at)
        );
        ring.install(rekey_at, create_keys(1), false);
        assert_eq!([rekey_at, reject_at].map(|now| ring.find_keys(now, old_id)), [Some(0), None]);
        assert!(ring.discard_expired(reject_at) && !ring.can_send() && ring.is_open());
        assert!(ring.on_keys_used(reject_at, ring.find_keys(reject_at, new_id).unwrap()) && ring.can_send());
    }

    #[test]
    fn keys_expire_by_message_count() {
        let mut ring = KeyRing::default();
        ring.install(
            Instant::ZERO,
            PathKeys { message_count: REJECT_AFTER_MESSAGES - 1, ..create_keys(0) },
            true,
        );
        assert!(ring.needs_rekey(Instant::ZERO) && !ring.discard_expired(Instant::ZERO));
        ring.seal(0, Payload::InPlace(0), &mut [0; HEADER_LEN + TAG_LEN]);
        assert!(ring.discard_expired(Instant::ZERO) && !ring.can_send());
    }
}
