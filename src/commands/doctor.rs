//! `braid doctor`

use std::path::Path;

use crate::output::print_line;

pub fn run(file: &Path) -> anyhow::Result<()> {
    let report = braid_control::doctor::check_host(file)?;
    print_line(&report)?;
    anyhow::ensure!(!report.has_errors(), "this machine is not ready for {}", file.display());
    Ok(())
}
