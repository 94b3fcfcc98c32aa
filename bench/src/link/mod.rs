//! One direction of a link: a queue or a policer, a rate, a delay and impairments. The simulator and the emulator
//! both use it.

mod codel;
mod conditions;
mod pipe;

pub use conditions::{ETHERNET_HEADER_LEN, LinkConditions};
pub use pipe::{Frame, Pipe};
