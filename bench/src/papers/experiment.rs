//! Result tables, and the setup that experiments share.

use braid_transport::ControllerKind;
use serde::Serialize;

use crate::chart::Chart;
use crate::sim::Scenario;

/// One case of an experiment.
#[derive(Debug, Clone, Serialize)]
pub struct Row {
    /// The name of the case.
    pub case: String,
    /// The published result.
    pub published: String,
    /// The measured values, in the order of the experiment's columns.
    #[serde(rename = "ours")]
    pub measured: Vec<f64>,
}

impl Row {
    pub(super) fn new(
        case: impl ToString,
        published: impl ToString,
        measured: impl IntoIterator<Item = f64>,
    ) -> Self {
        Self {
            case: case.to_string(),
            published: published.to_string(),
            measured: measured.into_iter().collect(),
        }
    }
}

/// One table of results.
#[derive(Debug, Clone, Serialize)]
pub struct Experiment {
    /// The paper, and what is measured in what unit.
    pub title: &'static str,
    /// The column headings.
    pub columns: &'static [&'static str],
    /// The cases.
    pub rows: Vec<Row>,
    /// The charts of the results.
    #[serde(skip)]
    pub charts: Vec<Chart>,
}

pub(super) fn with_controller(mut scenario: Scenario, controller: ControllerKind) -> Scenario {
    scenario.paths.iter_mut().for_each(|path| path.settings.controller = controller);
    scenario
}
