//! Congestion controllers, one file each behind [`Controller`], and the coupling of a group's members and of a
//! path's shards.

mod controller;
mod coordination;
mod coupling;
mod cubic;
mod path_share;
mod rate_model;
mod reno;
mod siblings;

pub use controller::{AckEvent, Controller};
pub use coordination::Coordination;
pub use coupling::{CoupledIncrease, GroupMember};
pub use path_share::PathShare;
pub use siblings::ShardState;

use crate::settings::ControllerKind;

pub fn create_controller(kind: ControllerKind) -> Box<dyn Controller> {
    match kind {
        ControllerKind::Auto | ControllerKind::Rate => Box::new(rate_model::RateModel::default()),
        ControllerKind::Reno => Box::new(reno::Reno::default()),
        ControllerKind::Eln => Box::new(reno::Reno::with_loss_differentiation()),
        ControllerKind::Cubic => Box::new(cubic::Cubic::default()),
    }
}
