//! Seed inputs: sessions that carry traffic, and then meet loss, an outage or forged frames.

use braid_transport::Duration;
use braid_transport::wire::{Ack, FrameWriter, StreamFrameHeader};

use super::step::{Step, get_key_id, get_path_id};
use crate::script::encode_step;

fn encode_side_step(kind: Step, side: u8, args: &[u8]) -> Vec<u8> {
    encode_step(kind as u8, &[&[side], args])
}

/// Two paths, with the controller, group and role that `variant` picks.
fn encode_setup(variant: u8) -> Vec<u8> {
    let (coupling, weight, controller) = (variant % 3, variant % 2, variant % 5);
    let open = |number, role, limited| {
        let settings = [0, coupling, 1, weight, controller, role, number, limited, 100, 12];
        encode_side_step(Step::Open, 0, &[&[number][..], &settings, &1472u16.to_be_bytes()].concat())
    };
    let classes = [2, 1, 0, 0, 0, 0, 0, 1, 1, 100, 20];
    [
        encode_side_step(Step::Configure, 0, &[variant % 5, variant % 2]),
        open(0, 0, variant / 4),
        open(1, variant % 3, 0),
        encode_side_step(Step::SetClasses, 0, &classes[..usize::from(variant % 2) * classes.len()]),
        // An RTT of microseconds gives the rate at which packets take the fast path.
        encode_side_step(Step::Exchange, 0, &[12, 5, if variant < 5 { 10 } else { 0 }]),
    ]
    .concat()
}

fn encode_forged_frames() -> Vec<u8> {
    let encode_forged = |number, write: fn(&mut FrameWriter)| {
        let mut buffer = [0; 128];
        let mut writer = FrameWriter::new(&mut buffer);
        write(&mut writer);
        let len = writer.written();
        encode_side_step(Step::SendForgedFrames, 1, &[&[0, number, 1], &buffer[..len]].concat())
    };
    [
        encode_forged(100, |frames| {
            frames.write_stream(StreamFrameHeader { stream: 9, offset: 8, bytes_to_boundary: 0 }, 4).fill(1)
        }),
        encode_forged(101, |frames| {
            frames.write_stream(StreamFrameHeader { stream: 9, offset: 0, bytes_to_boundary: 4 }, 8)[1] = 10
        }),
        encode_forged(102, |frames| {
            frames
                .write_stream(StreamFrameHeader { stream: 10, offset: 5000, bytes_to_boundary: 9 }, 30)
                .fill(0)
        }),
        encode_forged(103, |frames| {
            _ = frames.write_stream(StreamFrameHeader { stream: 10, offset: 4000, bytes_to_boundary: 0 }, 0)
        }),
        encode_forged(104, |frames| {
            let ranges = [9..12, 2..5].into_iter().collect();
            frames.write_ack(get_path_id(0), &Ack { ranges, timestamp: 7, delay: Duration::from_millis(1) });
        }),
        encode_forged(105, |frames| {
            frames.write_ping();
            frames.write_max_data(1 << 30);
            frames.write_path_challenge(1);
            frames.write_path_response(2);
        }),
    ]
    .concat()
}

/// The initial corpus.
pub fn seeds() -> Vec<Vec<u8>> {
    let traffic = [
        encode_side_step(Step::Send, 0, &[20, 0, 1, 0, 0, 5, 220, 0]),
        encode_side_step(Step::Send, 0, &[12, 1, 0, 0, 1, 0, 60, 1]),
        encode_side_step(Step::Send, 1, &[2, 2, 0, 1, 0, 35, 0, 0]),
        encode_side_step(Step::Poll, 0, &[]),
    ]
    .concat();
    let (settle, long_wait) =
        (encode_side_step(Step::Exchange, 0, &[10, 5, 10]), encode_side_step(Step::Wait, 0, &[80, 16]));
    let junk = [&get_key_id(0, &[1]).to_bits().to_be_bytes()[..], &[0, 0, 1, 0], &[7; 24]].concat();
    let faults = [
        [encode_side_step(Step::Shuffle, 0, &[0, 9, 4, 3, 3]), encode_side_step(Step::SendJunk, 0, &junk)]
            .concat(),
        [
            encode_side_step(Step::Shuffle, 0, &[0; 4]),
            long_wait.clone(),
            encode_side_step(Step::Poll, 0, &[]),
            long_wait,
        ]
        .concat(),
        [
            encode_side_step(Step::Block, 1, &[1, 9, 2]),
            encode_side_step(Step::Migrate, 0, &[1]),
            settle.clone(),
            encode_side_step(Step::Block, 1, &[0, 0, 9]),
        ]
        .concat(),
        [encode_side_step(Step::Close, 0, &[1]), encode_side_step(Step::Tamper, 0, &[1, 6, 1, 1])].concat(),
        encode_forged_frames(),
    ];
    let seed = |variant, fault: &[u8]| {
        [&encode_setup(variant), &traffic, fault, &settle, &traffic, &settle].concat()
    };
    (0..8).flat_map(|variant| faults.iter().map(move |fault| seed(variant, fault))).collect()
}
