//! Fuzz targets for braid's parsers and the state machines behind them. See `docs/fuzzing.md`.
//!
//! Each target's `run` panics if an input violates an invariant, and otherwise returns whether the input
//! was accepted by the code under test. Every seed must be, so a format change cannot silently reduce coverage.

pub mod datagrams;
pub mod fabric;
pub mod files;
pub mod frames;
pub mod handshakes;
pub use libfuzzer_sys::fuzz_target;

mod scratch;
mod script;
pub mod sockets;

/// A fuzz target.
#[derive(Debug)]
pub struct Target {
    /// The target's name in `cargo fuzz`.
    pub name: &'static str,
    /// Runs one input, and returns whether the code under test accepted it.
    pub run: fn(&[u8]) -> bool,
    /// Builds the seed corpus.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

macro_rules! targets {
    ($($name:ident),*) => {
        /// Every target.
        pub const TARGETS: &[Target] =
            &[$(Target { name: stringify!($name), run: $name::run, seeds: $name::seeds }),*];

        #[cfg(test)]
        mod seeds_are_accepted_and_zero_bytes_are_rejected {
            $(#[test]
            fn $name() {
                let seeds = crate::$name::seeds();
                let rejected_indexes = (0..seeds.len()).filter(|&index| !crate::$name::run(&seeds[index]));
                assert_eq!(Vec::from_iter(rejected_indexes), [0; 0]);
                assert!(!crate::$name::run(&[0; 9]));
            })*
        }
    };
}

targets!(datagrams, fabric, files, frames, handshakes, sockets);
