//! `braid set-usage`

use std::path::PathBuf;

use anyhow::bail;
use braid_control::socket::{self, Reply, Request};

use crate::output::print_line;

/// The largest `data_cap_gb`.
const MAX_GIGABYTES: f64 = 1e9;

#[derive(clap::Args)]
pub struct Args {
    /// The node's configuration
    file: PathBuf,
    /// The capped path
    #[arg(value_name = "PEER/PATH")]
    path: String,
    /// Its usage since its last reset day, in units of 10^9 bytes
    #[arg(value_parser = parse_gigabytes, allow_negative_numbers = true)]
    gigabytes: f64,
}

fn parse_gigabytes(text: &str) -> Result<f64, String> {
    let gigabytes = text.trim().parse().ok().filter(|number| (0.0..=MAX_GIGABYTES).contains(number));
    gigabytes.ok_or_else(|| format!("give a number from 0 to {MAX_GIGABYTES} without a unit, like 12.5"))
}

pub fn run(Args { file, path, gigabytes }: &Args) -> anyhow::Result<()> {
    let bytes = (gigabytes * 1e9).round() as u64;
    match socket::send_request(file, &Request::SetUsage { path: path.clone(), bytes })? {
        Reply::Refused(reason) => bail!(reason),
        _ => print_line(format_args!("{path} has used {gigabytes} GB")),
    }
}
