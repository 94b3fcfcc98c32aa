//! Runs [`braid_fuzz::handshakes`] under libFuzzer.

#![no_main]

braid_fuzz::fuzz_target!(|bytes: &[u8]| {
    braid_fuzz::handshakes::run(bytes);
});
