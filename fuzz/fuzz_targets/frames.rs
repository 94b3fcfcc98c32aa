//! Runs [`braid_fuzz::frames`] under libFuzzer.

#![no_main]

braid_fuzz::fuzz_target!(|bytes: &[u8]| {
    braid_fuzz::frames::run(bytes);
});
