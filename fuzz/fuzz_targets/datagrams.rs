//! Runs [`braid_fuzz::datagrams`] under libFuzzer.

#![no_main]

braid_fuzz::fuzz_target!(|bytes: &[u8]| {
    braid_fuzz::datagrams::run(bytes);
});
