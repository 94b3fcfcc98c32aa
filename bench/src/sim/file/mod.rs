//! Scenario files, which `docs/simulator.md` describes.

mod flow;
mod link;

use std::collections::BTreeMap;
use std::path;

use braid_config::quantity::{Mbps, Millis, Percent, Seconds};
use braid_config::{
    ConfigDiagnostic, ConfigError, GroupTable, Mtu, Name, SourceFile, Text, find_closest_match,
    get_base_directory, require,
};
use braid_transport::{
    ControllerKind, Group, PathId, PathSettings, Rate, SchedulerKind, SessionSettings, TailLoss,
};
use serde::Deserialize;
use toml::Spanned;

use self::flow::FlowTable;
use self::link::LinkTable;
use crate::sim::scenario::{Event, Path, Scenario};

const MAX_FLOWS: usize = 10_000;
const MAX_LINKS: usize = 64;

type SpannedText<T> = Spanned<Text<T>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ScenarioFile {
    duration_s: Option<Spanned<Seconds>>,
    warmup_s: Option<Spanned<Seconds>>,
    seed: Option<u64>,
    clock_drift_ppm: Option<Spanned<f64>>,
    #[serde(default)]
    scheduler: Text<SchedulerKind>,
    #[serde(default)]
    tail_loss: Text<TailLoss>,
    link: BTreeMap<SpannedText<Name>, LinkTable>,
    #[serde(default)]
    path: BTreeMap<SpannedText<Name>, PathTable>,
    #[serde(default)]
    group: BTreeMap<Spanned<String>, GroupTable>,
    #[serde(default)]
    event: Vec<EventTable>,
    #[serde(default)]
    flow: Vec<FlowTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PathTable {
    links: Spanned<Vec<SpannedText<Name>>>,
    group_id: Option<u32>,
    #[serde(default)]
    controller: Text<ControllerKind>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct EventTable {
    at_s: Seconds,
    link: SpannedText<Name>,
    rate_mbps: Option<Mbps>,
    back_rate_mbps: Option<Mbps>,
    loss_pct: Option<Percent>,
    back_loss_pct: Option<Percent>,
    rtt_ms: Option<Millis>,
    mtu: Option<Mtu>,
}

/// Reads and validates the scenario file at `path`.
pub fn load_scenario(path: &path::Path) -> Result<Scenario, ConfigError> {
    let source = SourceFile::read(path)?;
    source
        .parse::<ScenarioFile>()?
        .check(get_base_directory(path))
        .map_err(|fault| source.render_diagnostic(fault))
}

impl ScenarioFile {
    fn check(&self, directory: &path::Path) -> Result<Scenario, ConfigDiagnostic> {
        if let Some((name, _)) =
            self.link.iter().nth(if self.path.is_empty() { PathId::PER_SIDE } else { MAX_LINKS })
        {
            return Err(ConfigDiagnostic::new(
                name.span(),
                "too many links",
                "use at most 16 paths over 64 links",
            ));
        }
        if let Some((name, _)) = self.path.iter().nth(PathId::PER_SIDE) {
            return Err(ConfigDiagnostic::new(name.span(), "more than 16 paths", "use fewer"));
        }
        let links = self.link.iter().map(|(name, table)| table.check(&name.get_ref().0, directory));
        let mut scenario = Scenario::new(links.collect::<Result<Vec<_>, _>>()?);
        if scenario.links.is_empty() {
            return Err(ConfigDiagnostic::new(0..0, "there is no link", "add a [link.NAME] table"));
        }
        scenario.duration =
            self.duration_s.as_ref().map_or(scenario.duration, |seconds| seconds.get_ref().into());
        scenario.warmup = self
            .warmup_s
            .as_ref()
            .map_or(scenario.warmup.min(scenario.duration / 5), |seconds| seconds.get_ref().into());
        if let Some(spanned) = self
            .warmup_s
            .as_ref()
            .or(self.duration_s.as_ref())
            .filter(|_| scenario.warmup >= scenario.duration)
        {
            return Err(ConfigDiagnostic::new(
                spanned.span(),
                "no time is left to count",
                "make `duration_s` longer than `warmup_s`",
            ));
        }
        scenario.seed = self.seed.unwrap_or(scenario.seed);
        if let Some(drift) = &self.clock_drift_ppm {
            let hint = "use -1000 to 1000";
            require(drift.get_ref().abs() <= 1000.0, drift, "`clock_drift_ppm` is out of range", hint)?;
            scenario.clock_drift_ppm = *drift.get_ref();
        }
        scenario.settings = SessionSettings { scheduler: self.scheduler.0, tail_loss: self.tail_loss.0 };
        if !self.path.is_empty() {
            let groups = GroupTable::validate_all(&self.group)?;
            let path = |(name, table): (&SpannedText<Name>, &PathTable)| {
                let group = table.group_id.map(|id| groups.get(&id).copied().unwrap_or(Group::new(id)));
                let settings =
                    PathSettings { controller: table.controller.0, group, ..PathSettings::default() };
                Ok(Path {
                    name: name.get_ref().0.to_string(),
                    links: self.resolve_route(&table.links)?,
                    settings,
                })
            };
            scenario.paths = self.path.iter().map(path).collect::<Result<_, ConfigDiagnostic>>()?;
        }
        scenario.events = self.event.iter().map(|table| self.build_event(table)).collect::<Result<_, _>>()?;
        if !self.flow.is_empty() {
            scenario.flows.clear();
        }
        for table in &self.flow {
            scenario.flows.extend(std::iter::repeat_n(
                table.check(|links| self.resolve_route(links))?,
                table.count.map_or(1, |count| count.0 as usize),
            ));
            let cause = format!("more than {MAX_FLOWS} flows");
            require(scenario.flows.len() <= MAX_FLOWS, &table.kind, cause, "use fewer")?;
        }
        Ok(scenario)
    }

    fn find_link_index(&self, name: &SpannedText<Name>) -> Result<usize, ConfigDiagnostic> {
        self.link.keys().position(|other| other.get_ref() == name.get_ref()).ok_or_else(|| {
            let nearest =
                find_closest_match(&name.get_ref().0, self.link.keys().map(|name| &*name.get_ref().0))
                    .unwrap_or_default();
            ConfigDiagnostic::new(
                name.span(),
                format!("there is no link `{}`", name.get_ref().0),
                format!("did you mean `{nearest}`?"),
            )
        })
    }

    fn resolve_route(&self, links: &Spanned<Vec<SpannedText<Name>>>) -> Result<Vec<usize>, ConfigDiagnostic> {
        let hint = "name the links that it crosses, in order";
        require(!links.get_ref().is_empty(), links, "a route needs a link", hint)?;
        links.get_ref().iter().map(|name| self.find_link_index(name)).collect()
    }

    fn build_event(&self, table: &EventTable) -> Result<Event, ConfigDiagnostic> {
        let link = self.find_link_index(&table.link)?;
        // An event also changes the reverse direction, unless the link has its own `back_*` value.
        let link_table = &self.link[&table.link];
        let back_rate =
            table.back_rate_mbps.or(table.rate_mbps.filter(|_| link_table.back_rate_mbps.is_none()));
        let back_loss = table.back_loss_pct.or(table.loss_pct.filter(|_| link_table.back_loss_pct.is_none()));
        Ok(Event {
            at: (&table.at_s).into(),
            link,
            rate: [table.rate_mbps, back_rate].map(|rate| rate.map(|rate| Rate::from_mbps(rate.0))),
            loss: [table.loss_pct, back_loss].map(|loss| loss.map(Percent::as_fraction)),
            rtt: table.rtt_ms.as_ref().map(Into::into),
            mtu: table.mtu.map(|mtu| mtu.0 as usize),
            data_loss: None,
        })
    }
}
