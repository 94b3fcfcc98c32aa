//! `braid sim`

use std::path::PathBuf;

use braid_bench::papers::{self, Paper};
use braid_bench::sim::{self, Scenario};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use strum::{VariantArray, VariantNames};

use crate::output::{print_report, save_charts};

#[derive(clap::Args)]
pub struct Args {
    /// The scenario
    #[arg(required_unless_present = "papers", conflicts_with = "papers")]
    file: Option<PathBuf>,
    /// Run the experiments of these papers, or of all, beside the published figures
    #[arg(long, num_args = 0.., value_name = "PAPER", ignore_case = true)]
    #[arg(value_parser = PossibleValuesParser::new(<Paper as VariantNames>::VARIANTS).try_map(|name| name.parse::<Paper>()))]
    papers: Option<Vec<Paper>>,
    /// Use this seed instead of the file's
    #[arg(long, conflicts_with = "papers")]
    seed: Option<u64>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Draw SVG charts into this directory
    #[arg(long, value_name = "DIR")]
    plot: Option<PathBuf>,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let charts: Vec<_> = if let Some(file) = &args.file {
        let scenario = sim::load_scenario(file)?;
        let outcome = sim::run_scenario(&Scenario { seed: args.seed.unwrap_or(scenario.seed), ..scenario });
        print_report(&outcome, args.json)?;
        outcome.create_charts().into()
    } else {
        let selected_papers = args.papers.as_deref().filter(|papers| !papers.is_empty());
        let results = papers::run_experiments(selected_papers.unwrap_or(<Paper as VariantArray>::VARIANTS));
        print_report(&results, args.json)?;
        results.0.into_iter().flat_map(|experiment| experiment.charts).collect()
    };
    save_charts(&charts, args.plot.as_deref())
}
