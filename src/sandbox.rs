//! Runs a command in private namespaces.

use braid_bench::lab::{Side, enter_sandbox};

/// Re-executes this command in private namespaces. Returns only in the child process.
pub fn rerun_in_sandbox() -> anyhow::Result<()> {
    match enter_sandbox(std::env::args_os().skip(1))? {
        Side::Inside => Ok(()),
        // The child has already printed any error.
        Side::Outside(status) => std::process::exit(status.code().unwrap_or(1)),
    }
}
