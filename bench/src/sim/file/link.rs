//! `[link.NAME]`, and the trace that it may name.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use braid_config::quantity::{Mbps, Millis, Percent, Seconds};
use braid_config::{BoundedU32, ConfigDiagnostic, Mtu, Name};
use braid_transport::Rate;
use serde::Deserialize;
use toml::Spanned;

use crate::link::LinkConditions;
use crate::sim::scenario::Link;

/// A day, in milliseconds.
const MAX_TRACE_MILLIS: usize = 86_400_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct LinkTable {
    rate_mbps: Spanned<Mbps>,
    rtt_ms: Millis,
    pub back_rate_mbps: Option<Spanned<Mbps>>,
    jitter_ms: Option<Millis>,
    loss_pct: Option<Percent>,
    pub back_loss_pct: Option<Percent>,
    loss_run: Option<BoundedU32<1, 10_000>>,
    reorder_pct: Option<Percent>,
    reorder_ms: Option<Millis>,
    slot_ms: Option<Millis>,
    policer_kb: Option<BoundedU32<2, 1_000_000>>,
    codel_ms: Option<Millis>,
    #[serde(default)]
    ecn: bool,
    buffer_ms: Option<Millis>,
    #[serde(default)]
    random_drop: bool,
    mtu: Option<Mtu>,
    swing: Option<Spanned<RateVariationTable>>,
    trace: Option<Spanned<PathBuf>>,
    trace_skip_s: Option<Seconds>,
    #[serde(default)]
    local: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RateVariationTable {
    low_mbps: Mbps,
    high_mbps: Mbps,
    every_ms: Millis,
}

impl LinkTable {
    pub fn check(&self, name: &Name, directory: &Path) -> Result<Link, ConfigDiagnostic> {
        let rates = [&self.rate_mbps, self.back_rate_mbps.as_ref().unwrap_or(&self.rate_mbps)];
        if let Some(rate) = rates.iter().find(|rate| rate.get_ref().0 < 0.001) {
            return Err(ConfigDiagnostic::new(
                rate.span(),
                "a link needs a rate to size its buffer",
                "use `loss_pct = 100` for a dead one",
            ));
        }
        let losses = [self.loss_pct, self.back_loss_pct.or(self.loss_pct)];
        let ways = [0, 1].map(|direction| {
            let defaults = LinkConditions::new(rates[direction].get_ref().0, (&self.rtt_ms).into());
            LinkConditions {
                jitter: self.jitter_ms.as_ref().map_or(defaults.jitter, Into::into),
                loss: losses[direction].map_or(defaults.loss, Percent::as_fraction),
                reorder: self.reorder_pct.map_or(defaults.reorder, Percent::as_fraction),
                loss_run: self.loss_run.map_or(defaults.loss_run, |frames| frames.0.into()),
                reorder_delay: self.reorder_ms.as_ref().map_or(defaults.reorder_delay, Into::into),
                slot: self.slot_ms.as_ref().map(Into::into),
                policer_burst: self.policer_kb.map(|kilobytes| 1000 * kilobytes.0 as usize),
                codel_target: self.codel_ms.as_ref().map(Into::into),
                marks_ecn: self.ecn,
                buffer_bytes: self.buffer_ms.as_ref().map_or(defaults.buffer_bytes, |duration| {
                    LinkConditions::compute_buffer_size(defaults.rate, duration.into())
                }),
                mtu: self.mtu.map_or(defaults.mtu, |mtu| mtu.0 as usize),
                random_drop: self.random_drop,
                ..defaults
            }
        });
        let swing = self.swing.as_ref().map(|spanned| match spanned.get_ref() {
            RateVariationTable { low_mbps, high_mbps, every_ms }
                if low_mbps.0 <= high_mbps.0 && every_ms.0 >= 1.0 && self.trace.is_none() =>
            {
                Ok((Rate::from_mbps(low_mbps.0), Rate::from_mbps(high_mbps.0), every_ms.into()))
            }
            _ => Err(ConfigDiagnostic::new(
                spanned.span(),
                "this swing is impossible",
                "keep low below high, `every_ms` from 1, and no `trace`",
            )),
        });
        let skip = self.trace_skip_s.map_or(0, |seconds| (seconds.0 * 1e3) as usize);
        let trace = self.trace.as_ref().map(|file| {
            let hint = "a Mahimahi trace has a line for each packet, giving its time in milliseconds";
            read_trace(&directory.join(file.get_ref()), skip)
                .map_err(|cause| ConfigDiagnostic::new(file.span(), cause, hint))
        });
        Ok(Link {
            name: name.to_string(),
            directions: ways,
            rate_variation: swing.transpose()?,
            trace: trace.transpose()?,
            local: self.local,
        })
    }
}

/// Reads a Mahimahi trace as a packet count per millisecond, rotated left by `skip` milliseconds.
fn read_trace(file: &Path, skip: usize) -> Result<Arc<[u16]>, String> {
    let text =
        std::fs::read_to_string(file).map_err(|error| format!("cannot read {}: {error}", file.display()))?;
    let mut packets: Vec<u16> = Vec::new();
    for (number, line) in (1..)
        .zip(text.trim_start_matches('\u{feff}').lines().map(str::trim))
        .filter(|(_, line)| !line.is_empty())
    {
        let millis = line.parse::<usize>().ok().filter(|&millis| millis < MAX_TRACE_MILLIS);
        let millis = millis
            .ok_or_else(|| format!("line {number} of {} is not a time within a day", file.display()))?;
        packets.resize(packets.len().max(millis + 1), 0);
        packets[millis] = packets[millis].saturating_add(1);
    }
    // The last timestamp is the period, so its packets belong to the start of the next cycle.
    if packets.len() > 1 {
        packets[0] = packets[0].saturating_add(packets[packets.len() - 1]);
        packets.pop();
    }
    let skip = skip.checked_rem(packets.len()).ok_or_else(|| format!("{} is empty", file.display()))?;
    packets.rotate_left(skip);
    Ok(packets.into())
}
