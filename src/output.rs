//! Writes command results to standard output, and charts to files.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;

use braid_bench::chart::Chart;
use serde::Serialize;

/// Prints `text` and a newline. Unlike `println!`, returns an error if standard output is a closed pipe.
pub fn print_line(text: impl Display) -> anyhow::Result<()> {
    Ok(writeln!(io::stdout(), "{}", text.to_string().trim_end())?)
}

/// Prints `report` as JSON if `use_json` is set, and as text otherwise.
pub fn print_report(report: &(impl Display + Serialize), use_json: bool) -> anyhow::Result<()> {
    if use_json { print_line(serde_json::to_string_pretty(report)?) } else { print_line(report) }
}

/// Saves `charts` as SVG files in `output_directory`, if one is given.
pub fn save_charts(charts: &[Chart], output_directory: Option<&Path>) -> anyhow::Result<()> {
    output_directory.map_or(Ok(()), |directory| charts.iter().try_for_each(|chart| chart.save(directory)))
}
