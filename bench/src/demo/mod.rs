//! The demos: real nodes and real traffic over emulated links. Call them inside a [`crate::lab::enter_sandbox`].

pub mod bond;
pub mod fabric;
pub mod fetch;
mod timeline;
