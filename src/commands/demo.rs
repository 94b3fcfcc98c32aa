//! `braid demo`

use std::{env, io};

use braid_bench::demo;

use crate::sandbox::rerun_in_sandbox;

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Demo {
    /// Two gateways bond two unequal links, one of which is cut
    #[default]
    Bond,
    /// Two gateways get their paths over a LIPSIN fabric from its manager, and one is cut
    Fabric,
    /// A file comes from one publisher, from two, and from two of which one is killed
    Fetch,
}

#[derive(clap::Args)]
pub struct Args {
    /// Which demo
    #[arg(value_enum, default_value_t)]
    demo: Demo,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    rerun_in_sandbox()?;
    let (program, stdout) = (&env::current_exe()?, &mut io::stdout());
    match args.demo {
        Demo::Bond => demo::bond::run_demo(program, stdout),
        Demo::Fabric => demo::fabric::run_demo(program, stdout),
        Demo::Fetch => demo::fetch::run_demo(program, stdout),
    }
}
