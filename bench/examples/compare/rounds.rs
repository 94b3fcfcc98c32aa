//! Repeats a measurement, as often as the environment variable `ROUNDS` says.

const DEFAULT_ROUND_COUNT: usize = 3;

/// Returns the median of each of the values that `run_round` measures.
pub fn compute_medians<const N: usize>(
    mut run_round: impl FnMut() -> anyhow::Result<[f64; N]>,
) -> anyhow::Result<[f64; N]> {
    let round_count = std::env::var("ROUNDS").map_or(Ok(DEFAULT_ROUND_COUNT), |text| text.parse())?.max(1);
    let rounds = (0..round_count).map(|_| run_round()).collect::<anyhow::Result<Vec<_>>>()?;
    Ok(std::array::from_fn(|column| {
        let mut values = Vec::from_iter(rounds.iter().map(|round| round[column]));
        values.sort_by(f64::total_cmp);
        values[round_count / 2]
    }))
}
