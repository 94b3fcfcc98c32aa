//! The command line and its dispatch. Each command has one thin module.

mod bench;
mod capture;
mod check;
mod cleanup;
mod demo;
mod doctor;
mod fetch;
mod init;
mod keygen;
mod manual;
mod publish;
mod reload;
mod run;
mod set_usage;
mod sim;
mod status;
mod top;
mod topo;

use clap::{CommandFactory, Parser};

pub use self::reload::ReloadError;
use crate::arguments::ConfigFileArg;

/// A DPDK multipath gateway: one IP flow gets the sum of your WAN links, encrypted and in order.
#[derive(Parser)]
#[command(version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Write a matching branch and hub, with their keys
    Init(Box<init::Args>),
    /// Write a new private key to a file, and print its public key
    Keygen(keygen::Args),
    /// Check a node's file, without touching a device
    Check(ConfigFileArg),
    /// Check this machine against a node's file, and suggest a fix for each problem
    Doctor(ConfigFileArg),
    /// Run a node in the foreground
    Run(run::Args),
    /// Show a running node's ports, peers and paths, and why any is down
    Status(status::Args),
    /// Watch a running node, with graphs for each path
    Top(ConfigFileArg),
    /// Write a running node's port's frames as pcapng, to a file or a pipe
    Capture(capture::Args),
    /// Apply a node's file to the running node
    Reload(ConfigFileArg),
    /// Set the data usage of a capped path on a running node
    SetUsage(set_usage::Args),
    /// Remove the rules that a stopped node has left in the kernel to prevent leaks
    Cleanup(ConfigFileArg),
    /// Serve a file to the other nodes of a fabric, or list or withdraw such files
    Publish(publish::Args),
    /// Fetch a file from all who publish it, over several paths at once
    Fetch(fetch::Args),
    /// Plan a LIPSIN fabric, and find paths and trees in it
    #[command(subcommand)]
    Topo(topo::Command),
    /// Run real nodes over emulated links, in private namespaces
    Demo(demo::Args),
    /// Measure this machine over virtual ports, or be a packet generator for another
    Bench(Box<bench::Args>),
    /// Run the real transport over modelled links, in virtual time
    Sim(sim::Args),
    #[command(flatten)]
    Manual(manual::Command),
}

impl Cli {
    /// Runs the selected command.
    pub fn run(self) -> anyhow::Result<()> {
        match self.command {
            Command::Init(args) => init::run(&args),
            Command::Keygen(args) => keygen::run(&args),
            Command::Check(node) => check::run(&node.file),
            Command::Doctor(node) => doctor::run(&node.file),
            Command::Run(args) => run::run(&args),
            Command::Status(args) => status::run(&args),
            Command::Top(node) => top::run(&node.file),
            Command::Capture(args) => capture::run(&args),
            Command::Reload(node) => reload::run(&node.file),
            Command::SetUsage(args) => set_usage::run(&args),
            Command::Cleanup(node) => cleanup::run(&node.file),
            Command::Publish(args) => publish::run(args),
            Command::Fetch(args) => fetch::run(args),
            Command::Topo(command) => topo::run(command),
            Command::Demo(args) => demo::run(&args),
            Command::Bench(args) => bench::run(&args),
            Command::Sim(args) => sim::run(&args),
            Command::Manual(command) => manual::run(command, Self::command()),
        }
    }
}
