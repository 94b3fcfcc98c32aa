//! The experiments of the papers behind braid, run on its own transport and topology manager.
//!
//! Where a paper omits a parameter, the value here was chosen without fitting it to the published result.

mod experiment;
pub mod lipsin;
mod nmcc;
mod ptcp;
mod queue_aware;
mod tail_loss;

use std::fmt::{self, Write};

use braid_control::status::align_columns;
use serde::Serialize;

pub use self::experiment::{Experiment, Row};

/// The papers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumString, strum::VariantArray, strum::VariantNames)]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
pub enum Paper {
    /// Hsieh and Sivakumar's pTCP.
    Ptcp,
    /// Shreedhar, Mohan, Kaul and Kangasharju's QueueAware.
    QueueAware,
    /// Yedugundla, Hurtig and Brunstrom's "Probe or Wait".
    ProbeOrWait,
    /// Thomas, Xylomenos, Tsilopoulos and Polyzos's NMCC.
    Nmcc,
    /// Jokela, Zahemszky, Esteve Rothenberg, Arianfar and Nikander's LIPSIN.
    Lipsin,
}

/// The results of the selected papers' experiments.
#[derive(Debug, Clone, Serialize)]
pub struct Results(pub Vec<Experiment>);

/// Runs the experiments of `papers`, on all CPUs.
pub fn run_experiments(papers: &[Paper]) -> Results {
    let experiments = |paper: &Paper| match paper {
        Paper::Ptcp => ptcp::run_experiments(),
        Paper::QueueAware => queue_aware::run_experiments(),
        Paper::ProbeOrWait => tail_loss::run_experiments(),
        Paper::Nmcc => nmcc::run_experiments(),
        Paper::Lipsin => lipsin::run_experiments(),
    };
    Results(papers.iter().flat_map(experiments).collect())
}

impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut out = String::new();
        for Experiment { title, columns, rows, .. } in &self.0 {
            writeln!(out, "{title}\n  CASE\tPUBLISHED\t{}", columns.join("\t").to_uppercase())?;
            for Row { case, published, measured } in rows {
                let measured: Vec<_> = measured.iter().map(|metric| format!("{metric:.1}")).collect();
                writeln!(out, "  {case}\t{published}\t{}", measured.join("\t"))?;
            }
            writeln!(out)?;
        }
        f.write_str(&align_columns(&out))
    }
}
