//! `braid run`

use braid_control::RunOptions;

use crate::arguments::ConfigFileArg;
use crate::output::print_report;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    node: ConfigFileArg,
    /// Exit once every capture file is delivered, and print counts and drops by cause
    #[arg(long)]
    until_drained: bool,
    /// Print the counts as JSON
    #[arg(long, requires = "until_drained")]
    json: bool,
}

pub fn run(&Args { ref node, until_drained, json }: &Args) -> anyhow::Result<()> {
    let status = braid_control::run_node(&node.file, RunOptions { until_drained })?;
    if until_drained { print_report(&status, json) } else { Ok(()) }
}
