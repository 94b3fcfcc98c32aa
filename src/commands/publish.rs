//! `braid publish`

use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, bail};
use braid_control::status::align_columns;
use braid_control::transfer::socket::{self, Event, Request};
use clap::ArgGroup;
use indicatif::{ProgressBar, ProgressStyle};

use crate::output::print_line;

#[derive(clap::Args)]
#[command(group = ArgGroup::new("action").args(["path", "list", "withdraw"]).required(true), override_usage = USAGE)]
pub struct Args {
    /// The node's configuration
    node: PathBuf,
    /// The file to serve, until it is withdrawn or the node stops
    path: Option<PathBuf>,
    /// The name to publish it under [default: the file's]
    #[arg(long, requires = "path")]
    name: Option<String>,
    /// List what the node publishes
    #[arg(long)]
    list: bool,
    /// Stop publishing the file with this name
    #[arg(long, value_name = "NAME")]
    withdraw: Option<String>,
}

const USAGE: &str = "braid publish <NODE> <PATH> [--name <NAME>]
       braid publish <NODE> --list
       braid publish <NODE> --withdraw <NAME>";

pub fn run(Args { node, path, name, withdraw, .. }: Args) -> anyhow::Result<()> {
    let open_regular_file = |path: &PathBuf| {
        // Opening a FIFO would block until it has a writer.
        anyhow::ensure!(path.metadata()?.is_file(), "it is not a regular file; publish an archive of it");
        Ok(File::open(path)?)
    };
    let file = path
        .as_ref()
        .map(|path| open_regular_file(path).with_context(|| format!("cannot publish {}", path.display())))
        .transpose()?;
    let name = name.or(path.and_then(|path| Some(path.file_name()?.to_string_lossy().into())));
    let (request, summary) = match (name, withdraw) {
        (Some(name), _) => (Request::Publish(name.clone()), format!("published {name:?}")),
        (_, Some(name)) => (Request::Withdraw(name.clone()), format!("withdrew {name:?}")),
        _ => (Request::List, String::new()),
    };
    let bar = ProgressBar::no_length().with_style(ProgressStyle::with_template(
        "hashing {bar:30} {decimal_bytes} of {decimal_total_bytes}",
    )?);
    let response = socket::send_request(&node, &request, file.as_ref(), |hashed_bytes, total_bytes, _| {
        bar.set_length(total_bytes);
        bar.set_position(hashed_bytes);
    });
    bar.finish_and_clear();
    match response? {
        Event::PublicationChanged { content, is_registered: listed } => {
            if !listed {
                log::warn!("the rendezvous has not responded; it will be updated once it is reachable");
            }
            print_line(format_args!("{summary}: {} bytes, BLAKE3 {}", content.size, content.hash))
        }
        Event::List(files) => {
            let rows: String = files
                .iter()
                .map(|(name, content)| format!("{name}\t{}\t{}\n", content.size, content.hash))
                .collect();
            print_line(align_columns(&format!("NAME\tBYTES\tBLAKE3\n{rows}")))
        }
        _ => bail!("unexpected response type from the node"),
    }
}
