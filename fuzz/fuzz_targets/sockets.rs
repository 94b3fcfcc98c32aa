//! Runs [`braid_fuzz::sockets`] under libFuzzer.

#![no_main]

braid_fuzz::fuzz_target!(|bytes: &[u8]| {
    braid_fuzz::sockets::run(bytes);
});
