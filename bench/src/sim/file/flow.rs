//! `[[flow]]`

use braid_config::quantity::{Millis, Seconds};
use braid_config::{BoundedU32, ConfigDiagnostic, Name, Text};
use braid_transport::Duration;
use serde::Deserialize;
use toml::Spanned;

use crate::sim::scenario::{Flow, FlowKind, TcpCongestion};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct FlowTable {
    pub kind: Spanned<Text<FlowKindName>>,
    pub count: Option<BoundedU32<1, 10_000>>,
    start_s: Option<Seconds>,
    stop_s: Option<Seconds>,
    #[serde(default)]
    reverse: bool,
    congestion: Option<Text<TcpCongestion>>,
    bytes: Option<BoundedU32<1, { u32::MAX }>>,
    every_ms: Option<Spanned<Millis>>,
    pause_ms: Option<Millis>,
    host: Option<BoundedU32<0, 65_535>>,
    pps: Option<BoundedU32<1, 10_000_000>>,
    size: Option<BoundedU32<1, 9000>>,
    links: Option<Spanned<Vec<Spanned<Text<Name>>>>>,
}

#[derive(Clone, Copy, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub(super) enum FlowKindName {
    Tcp,
    Udp,
    Burst,
    Requests,
    Transfer,
    Rival,
}

braid_config::choice!(FlowKindName, "a kind of flow");
braid_config::choice!(TcpCongestion, "a TCP congestion control");

impl FlowTable {
    /// Validates the table. `resolve_route` maps link names to link indices.
    pub(super) fn check(
        &self,
        resolve_route: impl Fn(&Spanned<Vec<Spanned<Text<Name>>>>) -> Result<Vec<usize>, ConfigDiagnostic>,
    ) -> Result<Flow, ConfigDiagnostic> {
        let kind = self.kind.get_ref().0;
        let keys = [
            (
                "congestion",
                self.congestion.is_some(),
                ![FlowKindName::Udp, FlowKindName::Transfer].contains(&kind),
                false,
            ),
            (
                "bytes",
                self.bytes.is_some(),
                kind != FlowKindName::Udp,
                [FlowKindName::Burst, FlowKindName::Requests].contains(&kind),
            ),
            ("pause_ms", self.pause_ms.is_some(), kind == FlowKindName::Requests, false),
            (
                "every_ms",
                self.every_ms.is_some(),
                ![FlowKindName::Udp, FlowKindName::Requests].contains(&kind) && self.bytes.is_some(),
                kind == FlowKindName::Burst,
            ),
            ("pps", self.pps.is_some(), kind == FlowKindName::Udp, kind == FlowKindName::Udp),
            ("size", self.size.is_some(), kind == FlowKindName::Udp, kind == FlowKindName::Udp),
            ("links", self.links.is_some(), kind == FlowKindName::Rival, kind == FlowKindName::Rival),
        ];
        for (key, is_present, is_allowed, is_required) in keys {
            if is_present && !is_allowed || is_required && !is_present {
                let (cause, hint) = if is_present { ("has no use for", "remove") } else { ("needs", "add") };
                return Err(ConfigDiagnostic::new(
                    self.kind.span(),
                    format!("this flow {cause} `{key}`"),
                    format!("{hint} that key"),
                ));
            }
        }
        if let Some(interval) = self.every_ms.as_ref().filter(|interval| interval.get_ref().0 < 0.01) {
            return Err(ConfigDiagnostic::new(interval.span(), "that is too often", "use 0.01 or more"));
        }
        let congestion = |default| self.congestion.map_or(default, |congestion| congestion.0);
        let kind = match (&self.links, self.pps.zip(self.size)) {
            (Some(links), _) => FlowKind::Competing(congestion(TcpCongestion::Reno), resolve_route(links)?),
            (_, Some((pps, size))) => FlowKind::Udp { pps: pps.0.into(), size: size.0 as usize },
            _ if kind == FlowKindName::Requests => FlowKind::Requests(
                congestion(TcpCongestion::Cubic),
                self.pause_ms.as_ref().map_or(Duration::ZERO, Into::into),
            ),
            _ if kind == FlowKindName::Transfer => FlowKind::Transfer,
            _ => FlowKind::Tcp(congestion(TcpCongestion::Cubic)),
        };
        Ok(Flow {
            kind,
            start: self.start_s.as_ref().map_or(Duration::ZERO, Into::into),
            stop: self.stop_s.as_ref().map_or(Duration::MAX, Into::into),
            bytes: self.bytes.map(|bytes| bytes.0.into()),
            interval: self.every_ms.as_ref().map(|interval| interval.get_ref().into()),
            reverse: self.reverse,
            host: self.host.map_or(0, |host| host.0 as u16),
        })
    }
}
