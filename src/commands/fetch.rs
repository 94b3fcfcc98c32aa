//! `braid fetch`

use std::fmt;
use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use braid_control::transfer::socket::{self, Event, Request, SourceProgress};
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use nix::fcntl::{AT_FDCWD, OFlag, RenameFlags, renameat2};

use crate::output::print_report;

/// The time allowed for the node to detect that an earlier fetch's client has exited, and release its lock.
const LOCK_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Args {
    /// The node's configuration
    node: PathBuf,
    /// The name that the file is published under, or its BLAKE3 hash
    name: String,
    /// The output file. Until it is complete, it is PATH.braid-part
    #[arg(short, long, value_name = "PATH")]
    out: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(serde::Serialize)]
struct FetchReport {
    size: u64,
    blake3: String,
    seconds: f64,
    sources: Vec<SourceProgress>,
}

impl fmt::Display for FetchReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (fetched_bytes, compute_mbps) =
            (self.sources.iter().map(|source| source.bytes).sum(), |bytes: u64| {
                bytes as f64 * 8e-6 / self.seconds
            });
        writeln!(f, "{} bytes, BLAKE3 {}", self.size, self.blake3)?;
        writeln!(
            f,
            "{fetched_bytes} of them came in {:.1} s, at {:.1} Mbit/s",
            self.seconds,
            compute_mbps(fetched_bytes)
        )?;
        self.sources.iter().try_for_each(|SourceProgress { node, bytes, drop_reason: dropped, .. }| {
            let note = dropped.as_ref().map(|reason| format!("; dropped: {reason}")).unwrap_or_default();
            writeln!(f, "  {node}: {bytes} bytes, {:.1} Mbit/s{note}", compute_mbps(*bytes))
        })
    }
}

fn open_partial_file(partial_path: &Path) -> anyhow::Result<File> {
    let mut options = File::options();
    let file = options
        .read(true)
        .write(true)
        .create(true)
        .custom_flags(OFlag::O_NOFOLLOW.bits())
        .open(partial_path)?;
    let start_time = Instant::now();
    while file.try_lock().is_err() {
        ensure!(start_time.elapsed() < LOCK_TIMEOUT, "another fetch is writing it");
        std::thread::sleep(LOCK_TIMEOUT / 40);
    }
    Ok(file)
}

pub fn run(Args { node, name, out, json }: Args) -> anyhow::Result<()> {
    ensure!(
        out.symlink_metadata().is_err(),
        "{} exists, and is left as it is; choose another name, or remove it first",
        out.display()
    );
    let (partial_path, start_time) = (out.with_added_extension("braid-part"), Instant::now());
    let file = open_partial_file(&partial_path)
        .with_context(|| format!("cannot write {}", partial_path.display()))?;

    let (bars, mut source_bars) = (MultiProgress::new(), Vec::new());
    let style =
        ProgressStyle::with_template("{bar:30} {decimal_bytes} of {decimal_total_bytes}, {eta} left")?;
    let source_style =
        ProgressStyle::with_template("  {prefix:20} {decimal_bytes:>10} {decimal_bytes_per_sec:>12}  {msg}")?;
    let bar = bars.add(ProgressBar::no_length().with_style(style));
    let response = socket::send_request(
        &node,
        &Request::Fetch(name),
        Some(&file),
        |received_bytes, total_bytes, sources| {
            bar.set_length(total_bytes);
            bar.set_position(received_bytes);
            source_bars.resize_with(sources.len(), || {
                bars.add(ProgressBar::no_length().with_style(source_style.clone()))
            });
            for (bar, source) in source_bars.iter().zip(sources) {
                bar.set_prefix(source.node.clone());
                bar.set_message(source.drop_reason.clone().unwrap_or_default());
                bar.set_position(source.bytes);
            }
        },
    );
    source_bars.iter().chain([&bar]).for_each(ProgressBar::finish_and_clear);
    if response.is_err() && file.metadata()?.len() == 0 {
        fs::remove_file(&partial_path)?;
    }
    let Event::Fetched { content, sources } = response? else {
        bail!("unexpected response type from the node")
    };
    renameat2(AT_FDCWD, &partial_path, AT_FDCWD, &out, RenameFlags::RENAME_NOREPLACE).with_context(|| {
        format!("the download is complete, but cannot rename {} to {}", partial_path.display(), out.display())
    })?;
    let seconds = start_time.elapsed().as_secs_f64();
    print_report(
        &FetchReport { size: content.size, blake3: content.hash.to_string(), seconds, sources },
        json,
    )
}
