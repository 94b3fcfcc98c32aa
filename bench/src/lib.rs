//! Benchmark and test tools for braid: a link model, a simulator that runs the real transport over it in
//! virtual time, and a lab that runs real nodes over it in private network namespaces.

pub mod chart;
pub mod demo;
mod handshake;
pub mod lab;
pub mod link;
pub mod map;
pub mod papers;
pub mod sessions;
pub mod sim;
pub mod speed;
