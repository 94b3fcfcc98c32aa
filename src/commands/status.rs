//! `braid status`

use crate::arguments::ConfigFileArg;
use crate::output::print_report;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    node: ConfigFileArg,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    print_report(&braid_control::socket::get_status(&args.node.file)?, args.json)
}
