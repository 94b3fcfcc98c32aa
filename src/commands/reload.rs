//! `braid reload`

use std::path::Path;

use braid_control::socket::{self, Reply, Request};

use crate::output::print_line;

/// The node's reason for rejecting a reload.
#[derive(Debug, thiserror::Error)]
#[error("{0}\nThe old configuration stays in force.")]
pub struct ReloadError(String);

pub fn run(file: &Path) -> anyhow::Result<()> {
    match socket::send_request(file, &Request::Reload)? {
        Reply::Refused(reason) => Err(ReloadError(reason).into()),
        _ => print_line("reloaded"),
    }
}
