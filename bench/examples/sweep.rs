//! Simulates seeded random bonds, and lists those with the lowest goodput relative to their best link.
//!
//! Usage: `cargo run --release -p braid-bench --example sweep [COUNT [FIRST_SEED]]`

use braid_bench::sim::{Comparison, create_random_scenario};
use rayon::prelude::*;

/// The minimum goodput of a bond, as a fraction of its best link's.
const MIN_RATIO: f64 = 0.95;
/// One run over a lossy or variable-rate link can be 10 % off, so a failing case is repeated with this many
/// seeds.
const RETRY_SEED_COUNT: u64 = 6;
const LISTED_COUNT: usize = 8;

type Metric = fn(&Comparison) -> f64;

fn main() -> anyhow::Result<()> {
    let parse_argument =
        |index, default| std::env::args().nth(index).map_or(Ok(default), |text| text.parse::<u64>());
    let (count, first) = (parse_argument(1, 200)?.max(1), parse_argument(2, 0)?);
    let compare = |seed| (seed, Comparison::measure(&create_random_scenario(seed)));
    let mut results: Vec<_> = (first..first + count).into_par_iter().map(compare).collect();
    let metrics: [(&str, Metric); 2] = [
        ("all links' capacity", |result| result.bond_mbps / result.capacity_mbps),
        ("the best link alone", Comparison::ratio),
    ];
    for (name, metric) in metrics {
        results.sort_by(|a, b| metric(&a.1).total_cmp(&metric(&b.1)));
        let [minimum, tenth, median] =
            [0, results.len() / 10, results.len() / 2].map(|index| 100.0 * metric(&results[index].1));
        println!("against {name}: least {minimum:.1} %, tenth percentile {tenth:.1} %, median {median:.1} %");
        for (seed, Comparison { bond_mbps, best_mbps, capacity_mbps }) in results.iter().take(LISTED_COUNT) {
            println!(
                "  seed {seed:5}: bond {bond_mbps:7.2}, best link {best_mbps:7.2}, capacity {capacity_mbps:7.2} Mbit/s"
            );
        }
    }
    results.retain(|(_, result)| result.ratio() < MIN_RATIO);
    println!(
        "{} of {count} gave less than 95 % of their best link. Over {RETRY_SEED_COUNT} draws:",
        results.len()
    );
    let means: Vec<_> = results
        .par_iter()
        .map(|&(seed, _)| {
            (seed, Comparison::measure_mean(&create_random_scenario(seed), RETRY_SEED_COUNT).ratio())
        })
        .collect();
    means.iter().for_each(|(seed, ratio)| println!("  seed {seed:5}: {:.1} %", 100.0 * ratio));
    anyhow::ensure!(
        means.iter().all(|(_, ratio)| *ratio >= MIN_RATIO),
        "a bond is slower than its best link"
    );
    Ok(())
}
