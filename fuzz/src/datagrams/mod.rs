//! Tunnel datagrams, before and after decryption, between two sessions that carry traffic.

pub(crate) mod pair;
mod seeds;
mod step;

use braid_transport::wire::{HEADER_LEN, TAG_LEN};
use braid_transport::{
    ClassPolicy, Duration, Group, KeyId, MAX_CLASSES, PathKeys, PathSettings, PortQueue, Rate, SessionError,
    SessionSettings,
};
use dpdk_gcm::Key;

use self::pair::Pair;
pub use self::seeds::seeds;
use self::step::{PATH_COUNT, Step, get_key_id, get_path_id};
use crate::script::{Args, parse_steps};

/// Each endpoint's sending key. A rekey changes only the key IDs.
const SECRETS: [[u8; 32]; 2] = [[1; 32], [2; 32]];

/// Runs one fuzz `input`, and returns whether a packet was delivered.
pub fn run(input: &[u8]) -> bool {
    let (mut pair, mut generations) = (Pair::new(), [0; PATH_COUNT as usize]);
    for (step, mut args) in parse_steps(input) {
        let (side, now) = (usize::from(args.read_bool()), pair.now);
        let [end, peer] = pair.endpoints.get_disjoint_mut([side, 1 - side]).expect("there are two ends");
        match step {
            Step::Open => {
                let number = args.read_u8() % PATH_COUNT;
                generations[usize::from(number)] += 1;
                let id = get_key_id(number, &generations);
                install_path_keys(&mut pair, side, id, read_path_settings(&mut args), args.read_u16().into());
            }
            Step::Close => end.session.close_path(now, get_path_id(args.read_u8()), &mut end.pool),
            Step::Migrate => end.session.on_source_address(
                pair.now,
                get_path_id(args.read_u8()),
                braid_transport::SourceAddress::NewCandidate,
            ),
            Step::Configure => {
                end.session.apply_settings(SessionSettings {
                    scheduler: args.read_variant(),
                    tail_loss: args.read_variant(),
                });
            }
            Step::SetClasses => {
                let count = usize::from(args.read_u8()) % (MAX_CLASSES + 1);
                end.set_classes((0..count).map(|_| read_class_policy(&mut args)).collect());
            }
            Step::Send => {
                let (count, flow, stride, len) =
                    (args.read_u8(), args.read_u16(), args.read_u16(), args.read_u16());
                let (flows, markable) = ((0..count.into()).map(|n| stride.wrapping_mul(n)), args.read_bool());
                flows.for_each(|offset| {
                    end.enqueue_packet(now, flow.wrapping_add(offset), len.into(), markable)
                });
            }
            Step::Poll => end.poll_session(now),
            Step::Exchange => {
                pair.exchange_datagrams(args.read_u8() % 32, Duration::from_micros(args.read_scaled(22)))
            }
            Step::Wait => pair.now += Duration::from_micros(args.read_scaled(34)),
            Step::Block => {
                end.lan.is_blocked = args.read_bool();
                end.port = PortQueue {
                    queued_frames: args.read_u8().into(),
                    free_slots: usize::from(args.read_u8() % 64),
                };
            }
            Step::Shuffle => {
                for &command in args.read_remaining() {
                    let index = usize::from(command >> 2);
                    let taken = if command & 2 == 0 {
                        end.in_flight.remove(index)
                    } else {
                        end.in_flight.get(index).cloned()
                    };
                    _ = taken
                        .filter(|_| command & 1 == 1)
                        .map(|mut datagram| peer.receive(now, &mut datagram));
                }
            }
            Step::SendJunk => {
                let result = peer.receive(now, &mut args.read_remaining().to_vec());
                assert!(matches!(
                    result,
                    Err(SessionError::UnknownKey
                        | SessionError::AuthenticationFailed
                        | SessionError::Replayed)
                ));
            }
            Step::SendForgedFrames => {
                let (id, number) = (get_key_id(args.read_u8(), &generations), args.read_scaled(32) as u32);
                let header = [id.to_bits().to_be_bytes(), number.to_be_bytes()];
                let mut datagram = [header.as_flattened(), args.read_remaining(), &[0; TAG_LEN]].concat();
                let (nonce, frames, tag) = split_datagram(&mut datagram);
                Key::new(&SECRETS[side]).seal(&nonce, frames, tag);
                (end.lan.is_peer_malicious, peer.lan.is_peer_malicious) = (true, true);
                _ = peer.receive(now, &mut datagram);
            }
            Step::Tamper => {
                let Some(datagram) = end.in_flight.get_mut(usize::from(args.read_u8())) else { continue };
                let (key, (nonce, frames, tag)) = (Key::new(&SECRETS[side]), split_datagram(datagram));
                assert!(key.open(&nonce, frames, tag), "a datagram from a session fails authentication");
                let changed = frames.iter_mut().skip(args.read_u8().into());
                changed.zip(args.read_remaining()).for_each(|(byte, change)| *byte ^= change);
                key.seal(&nonce, frames, tag);
                (end.lan.is_peer_malicious, peer.lan.is_peer_malicious) = (true, true);
            }
        }
    }
    pair.close() > 0
}

/// Installs the keys of path `id` at both endpoints, as a completed handshake would.
pub(crate) fn install_path_keys(
    pair: &mut Pair,
    initiator: usize,
    id: KeyId,
    settings: PathSettings,
    max_datagram: usize,
) {
    for (side, end) in pair.endpoints.iter_mut().enumerate() {
        let keys = PathKeys::new(id, id, &SECRETS[side], &SECRETS[1 - side]);
        end.session.install_keys(pair.now, keys, side != initiator, settings, max_datagram);
    }
}

fn read_path_settings(args: &mut Args) -> PathSettings {
    let group = Group {
        id: u32::from(args.read_bool()),
        coupling: args.read_variant(),
        friendly_slow_start: args.read_bool(),
        weight: args.read_u8(),
    };
    PathSettings {
        group: Some(group).filter(|group| group.weight > 0),
        controller: args.read_variant(),
        role: args.read_variant(),
        metered: args.read_bool(),
        rate_limit: args
            .read_bool()
            .then_some(Rate::new(args.read_scaled(64) as usize, Duration::from_secs(1))),
    }
}

fn read_class_policy(args: &mut Args) -> ClassPolicy {
    let (duplicate, unmetered) = (args.read_bool(), args.read_bool());
    ClassPolicy {
        duplicate,
        unmetered,
        outer_dscp: if duplicate { 46 } else { 0 },
        deadline: args.read_bool().then_some(Duration::from_nanos(args.read_scaled(64))),
    }
}

/// Splits `datagram` into its nonce, frames and tag.
fn split_datagram(datagram: &mut [u8]) -> ([u8; 12], &mut [u8], &mut [u8; TAG_LEN]) {
    let (header, rest) = datagram.split_at_mut(HEADER_LEN);
    let (mut nonce, (frames, tag)) = ([0; 12], rest.split_last_chunk_mut().expect("there is a tag"));
    nonce[8..].copy_from_slice(&header[4..]);
    (nonce, frames, tag)
}
