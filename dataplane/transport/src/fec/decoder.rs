//! Recovers lost source symbols. Any symbol that does not fit the window is ignored: retransmission still applies.

use std::fmt;

use cu_fec::{EncodingSymbolId, RepairPayloadId, RlcDecoder};

use super::{SYMBOL_LEN, WINDOW_LEN, create_config, pad_symbol};

/// The repair symbols that can wait for more.
const MAX_EQUATIONS: usize = 16;

pub(crate) struct FecDecoder {
    code: RlcDecoder<SYMBOL_LEN, WINDOW_LEN, MAX_EQUATIONS>,
    /// The ids of the symbols that have arrived or been recovered, each at its index modulo the window.
    delivered_ids: [Option<u32>; WINDOW_LEN],
}

impl FecDecoder {
    pub fn new() -> Box<Self> {
        let code =
            RlcDecoder::new(create_config(), MAX_EQUATIONS).expect("the capacities are the configured sizes");
        Box::new(Self { code, delivered_ids: [None; _] })
    }

    /// Calls `on_recovered` with each symbol that this one completes.
    pub fn on_source(&mut self, id: u32, frames: &[u8], on_recovered: impl FnMut(&[u8])) {
        let report = pad_symbol(frames)
            .and_then(|symbol| self.code.receive_source(EncodingSymbolId::new(id), &symbol).ok());
        let Some(report) = report else { return };
        self.delivered_ids[id as usize % WINDOW_LEN] = Some(id);
        if report.recovered() > 0 {
            self.deliver_recovered(on_recovered);
        }
    }

    /// Calls `on_recovered` with each symbol that this one completes.
    pub fn on_repair(&mut self, id: [u8; 8], symbol: &[u8], on_recovered: impl FnMut(&[u8])) {
        let input = RepairPayloadId::from_bytes(id).ok().zip(pad_symbol(symbol));
        if input
            .and_then(|(id, symbol)| self.code.receive_repair(id, &symbol).ok())
            .is_some_and(|report| report.recovered() > 0)
        {
            self.deliver_recovered(on_recovered);
        }
    }

    fn deliver_recovered(&mut self, mut on_recovered: impl FnMut(&[u8])) {
        for (id, symbol) in self.code.known_symbols() {
            if self.delivered_ids[id.get() as usize % WINDOW_LEN].replace(id.get()) != Some(id.get()) {
                on_recovered(symbol);
            }
        }
    }
}

impl fmt::Debug for FecDecoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FecDecoder").field("window", &self.code.window()).finish_non_exhaustive()
    }
}
