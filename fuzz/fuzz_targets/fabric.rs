//! Runs [`braid_fuzz::fabric`] under libFuzzer.

#![no_main]

braid_fuzz::fuzz_target!(|bytes: &[u8]| {
    braid_fuzz::fabric::run(bytes);
});
