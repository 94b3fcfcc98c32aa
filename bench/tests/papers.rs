//! The papers' experiments meet their thresholds, and the manual shows their current results.

use std::path::Path;

use braid_bench::papers::{self, Paper, Row};
use strum::VariantArray;

#[test]
fn results_meet_their_thresholds_and_match_the_manual() -> anyhow::Result<()> {
    let results = papers::run_experiments(Paper::VARIANTS);
    let assert_rows = |title: &str, predicate: &dyn Fn(&str, &[f64]) -> bool| {
        let experiment = results.0.iter().find(|experiment| experiment.title.starts_with(title));
        for Row { case, measured, .. } in &experiment.expect("the experiment exists").rows {
            assert!(predicate(case, measured), "{title}, {case}: {measured:?}");
        }
    };
    assert_rows("pTCP", &|_, measured| measured[0] >= 90.0);
    assert_rows("QueueAware: goodput", &|case, measured| {
        measured[2..4].iter().all(|rate| *rate > 0.98 * measured[1])
            && (case.contains("loss") || measured[4] > 25.0)
    });
    assert_rows("Probe or Wait", &|case, measured| {
        measured[3] <= if case.starts_with("120/") || case.ends_with("path") { -10.0 } else { 1.0 }
    });
    assert_rows("NMCC: share of one link", &|_, measured| {
        measured[1..5].iter().all(|share| (share - measured[0]).abs() <= 3.0)
    });
    assert_rows("NMCC: share of the rates", &|_, measured| (measured[1] - measured[0]).abs() <= 3.0);
    assert_rows("NMCC with 10 ms", &|_, measured| measured[0] > 95.0);
    assert_rows("mmTP: a fetch over", &|case, measured| {
        measured[0] > if case == "one source" { 10.6 } else { 21.3 }
    });
    assert_rows("mmTP: share", &|_, measured| {
        (measured[1] - measured[0]).abs() <= 3.0 && measured[2] <= measured[0] + 3.0
    });
    for Row { case, published, measured } in &results.0.last().expect("LIPSIN comes last").rows {
        assert!(measured[0] >= published.parse()?, "LIPSIN, {case}: {measured:?}");
    }

    // Run `braid sim --papers` to update the tables.
    let manual = std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/papers.md"))?;
    for table in results.to_string().split_terminator("\n\n") {
        assert!(manual.contains(table.trim_end()), "docs/papers.md lacks:\n{table}");
    }
    Ok(())
}
