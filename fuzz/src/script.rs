//! Decodes an input as a list of steps, each an opcode byte followed by its arguments.
//!
//! Steps are separated by a delimiter instead of a length, so a mutation in one leaves the others intact.

use strum::VariantArray;

const STEP_DELIMITER: &[u8] = b"\xf5STEP";
/// Bounds the run time of one input.
const MAX_STEPS: usize = 64;

/// A reader of one step's arguments. Reads past the end return zero.
#[derive(Debug)]
pub(crate) struct Args<'a>(&'a [u8]);

impl<'a> Args<'a> {
    pub fn read_u8(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    pub fn read_bool(&mut self) -> bool {
        self.read_u8() & 1 == 1
    }

    pub fn read_u16(&mut self) -> u16 {
        u16::from_be_bytes([self.read_u8(), self.read_u8()])
    }

    /// Reads a byte and a shift count, giving a number of any magnitude below `2^bits`.
    pub fn read_scaled(&mut self, bits: u8) -> u64 {
        u64::from(self.read_u8()) << (self.read_u8() % (bits - 7))
    }

    pub fn read_variant<T: VariantArray + Copy>(&mut self) -> T {
        T::VARIANTS[usize::from(self.read_u8()) % T::VARIANTS.len()]
    }

    pub fn read_remaining(&mut self) -> &'a [u8] {
        std::mem::take(&mut self.0)
    }
}

pub(crate) fn parse_steps<T: VariantArray + Copy>(mut input: &[u8]) -> impl Iterator<Item = (T, Args<'_>)> {
    let parse_step = move || {
        let end = input.windows(STEP_DELIMITER.len()).position(|window| window == STEP_DELIMITER);
        let mut args = Args(input.get(..end.unwrap_or(input.len())).filter(|_| !input.is_empty())?);
        input = end.map_or(&[], |end| &input[end + STEP_DELIMITER.len()..]);
        Some((args.read_variant(), args))
    };
    std::iter::from_fn(parse_step).take(MAX_STEPS)
}

/// Encodes one step of a seed.
pub(crate) fn encode_step(opcode: u8, args: &[&[u8]]) -> Vec<u8> {
    [&[opcode][..], &args.concat(), STEP_DELIMITER].concat()
}

/// Encodes `value` with postcard, the format of management messages and handshake settings.
pub(crate) fn encode_postcard(value: &impl serde::Serialize) -> Vec<u8> {
    postcard::to_vec(value).expect("serialization into a vector cannot fail")
}
