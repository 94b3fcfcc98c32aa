//! Raw bindings to the installed DPDK, and to the shim that hides its inline functions and the
//! differences between its versions.

#![allow(non_camel_case_types, non_upper_case_globals, clippy::all)]

include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
