//! Forward error correction for one path, with RFC 8681's sliding window code over GF(2^8).
//!
//! A source symbol is the stream frames of one datagram, extended with zeros, which are PADDING. A recovered datagram is
//! not acknowledged, so the sender still measures the loss, and congestion control still sees it (RFC 9265).

mod decoder;
mod encoder;

use cu_fec::{Field, RlcConfig};
pub(crate) use decoder::FecDecoder;
pub(crate) use encoder::FecEncoder;

/// Fits a datagram at an MTU of 1500. A jumbo datagram is cut short to be protected.
const SYMBOL_LEN: usize = 1440;
/// The source symbols that one repair symbol covers at most.
const WINDOW_LEN: usize = 64;

fn create_config() -> RlcConfig {
    RlcConfig::new(SYMBOL_LEN, WINDOW_LEN, Field::Gf256).expect("both sizes are within RFC 8681's limits")
}

/// Extends `bytes` with zeros. Returns `None` if they are too long for a symbol.
fn pad_symbol(bytes: &[u8]) -> Option<[u8; SYMBOL_LEN]> {
    let mut symbol = [0; SYMBOL_LEN];
    symbol.get_mut(..bytes.len())?.copy_from_slice(bytes);
    Some(symbol)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::wire::{Frame, FrameReader, FrameWriter};
    use crate::{Duration, Instant};

    #[test]
    fn repair_symbols_recover_random_losses_within_the_window() {
        let (mut rng, rtt, loss_rate) =
            (rand_pcg::Pcg64Mcg::seed_from_u64(1), Duration::from_millis(120), 0.03);
        let (mut encoder, mut decoder) = (FecEncoder::new(0), FecDecoder::new());
        let (mut missing, mut lost_count, mut repair_count) = (BTreeSet::new(), 0, 0);
        for id in 0..3000u32 {
            let (now, symbol) = (
                Instant::ZERO + Duration::from_millis(id.into()),
                id.to_be_bytes().repeat(1 + id as usize % 300),
            );
            encoder.add_source(now, &symbol, loss_rate);
            let mut recovered = Vec::new();
            let mut on_recovered =
                |symbol: &[u8]| recovered.push(u32::from_be_bytes(*symbol.first_chunk().unwrap()));
            if id < 2900 && rng.random_bool(loss_rate) {
                missing.insert(id);
                lost_count += 1;
            } else {
                decoder.on_source(id, &symbol, &mut on_recovered);
            }
            let mut buffer = [0; 1460];
            if encoder.next_repair_time() <= now {
                encoder.write_repair(now, rtt, &mut FrameWriter::new(&mut buffer));
                repair_count += 1;
            }
            if let Some(Ok(Frame::FecRepair(id, symbol))) = FrameReader::new(&buffer).next()
                && !rng.random_bool(loss_rate)
            {
                decoder.on_repair(id, symbol, &mut on_recovered);
            }
            assert!(
                recovered.iter().all(|id| missing.remove(id)),
                "only a missing symbol is recovered, and once"
            );
        }
        assert!(
            missing.is_empty() && lost_count > 60 && (420..480).contains(&repair_count),
            "{missing:?}, {repair_count}"
        );
    }

    #[test]
    fn random_symbols_never_cause_a_panic() {
        let (mut rng, mut decoder, mut recovered_count) =
            (rand_pcg::Pcg64Mcg::seed_from_u64(2), FecDecoder::new(), 0);
        let mut base = 0u32;
        for _ in 0..5000 {
            base = if rng.random_ratio(1, 50) { rng.random() } else { base.wrapping_add(1) };
            let (id, symbol) =
                (base.wrapping_sub(rng.random_range(0..5)), vec![rng.random(); rng.random_range(0..1500)]);
            let [a, b, c, d] = id.to_be_bytes();
            let count = if rng.random() { rng.random_range(0..5) } else { rng.random() };
            match rng.random() {
                true => decoder.on_source(id, &symbol, |_| recovered_count += 1),
                false => decoder.on_repair(
                    [rng.random(), 0, rng.random::<u8>() & 0xf0, count, a, b, c, d],
                    &symbol,
                    |_| recovered_count += 1,
                ),
            }
        }
        assert!(recovered_count > 0);
    }
}
