//! Runs [`braid_fuzz::files`] under libFuzzer.

#![no_main]

braid_fuzz::fuzz_target!(|bytes: &[u8]| {
    braid_fuzz::files::run(bytes);
});
