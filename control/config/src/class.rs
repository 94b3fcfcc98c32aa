//! Parses and validates the `[peer.NAME.class.NAME]` tables.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use braid_dataplane::TrafficClass;
use braid_dataplane::packet::{ICMP, ICMPV6, SCTP, TCP, UDP};
use braid_syntax::{BoundedU32, ConfigDiagnostic, Name, Text, Value, require};
use braid_transport::{ClassPolicy, Duration, MAX_CLASSES};
use ipnet::IpNet;
use serde::de::{Deserialize, Deserializer, Error, IntoDeserializer};
use toml::Spanned;

/// The bytes available for a peer's encoded classes in a handshake message, at the minimum IPv6 MTU.
const MAX_ENCODED_LEN: usize = 900;

#[derive(Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ClassTable {
    dscp: Vec<NumberOr<Dscp>>,
    protocols: Vec<NumberOr<Protocol>>,
    ports: Vec<NumberOr<PortRange>>,
    prefixes: Vec<Text<IpNet>>,
    duplicate: bool,
    deadline_ms: Option<BoundedU32<1, 2000>>,
    avoid_metered: bool,
    outer_dscp: Option<NumberOr<Dscp>>,
}

/// A [`Value`] that may be written without quotes if it is a number.
struct NumberOr<T>(T);

impl<'de, T: Value> Deserialize<'de> for NumberOr<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = toml::Value::deserialize(deserializer)?;
        let text = value.as_str().map_or_else(|| value.to_string(), Into::into);
        Text::deserialize(text.into_deserializer())
            .map(|Text(value)| Self(value))
            .map_err(|error: D::Error| Error::custom(error))
    }
}

struct Dscp(u8);

impl Value for Dscp {
    const DESCRIPTION: &str = "a DSCP";

    fn format_hint() -> String {
        "use a number from 0 to 63, or a name like \"ef\", \"af41\" or \"cs5\"".into()
    }

    fn parse(text: &str) -> Option<Self> {
        Some(Self(match *text.to_ascii_lowercase().as_bytes() {
            [b'e', b'f'] => 46,
            [b'c', b's', class @ b'0'..=b'7'] => 8 * (class - b'0'),
            [b'a', b'f', class @ b'1'..=b'4', drop_precedence @ b'1'..=b'3'] => {
                8 * (class - b'0') + 2 * (drop_precedence - b'0')
            }
            _ => text.parse().ok().filter(|&number| number < 64)?,
        }))
    }
}

struct Protocol(Vec<u8>);

impl Value for Protocol {
    const DESCRIPTION: &str = "an IP protocol";

    fn format_hint() -> String {
        "use \"tcp\", \"udp\", \"sctp\", \"icmp\" or a number up to 255".into()
    }

    fn parse(text: &str) -> Option<Self> {
        Some(Self(match &*text.to_ascii_lowercase() {
            "tcp" => vec![TCP],
            "udp" => vec![UDP],
            "sctp" => vec![SCTP],
            "icmp" => vec![ICMP, ICMPV6],
            number => vec![number.parse().ok()?],
        }))
    }
}

struct PortRange(RangeInclusive<u16>);

impl Value for PortRange {
    const DESCRIPTION: &str = "a port or a range of ports";

    fn format_hint() -> String {
        "write it like 5060 or \"10000-20000\"".into()
    }

    fn parse(text: &str) -> Option<Self> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some(Self(first.trim().parse().ok()?..=last.trim().parse().ok()?)).filter(|ports| !ports.0.is_empty())
    }
}

/// Returns the classes in file order, which is the order in which packets are matched.
pub(crate) fn validate_classes(
    tables: &BTreeMap<Spanned<Text<Name>>, Spanned<ClassTable>>,
) -> Result<Vec<TrafficClass>, ConfigDiagnostic> {
    let (mut tables, mut classes) = (Vec::from_iter(tables), Vec::new());
    tables.sort_by_key(|(name, _)| name.span().start);
    for (name, table) in tables {
        let ClassTable {
            dscp,
            protocols,
            ports,
            prefixes,
            duplicate,
            deadline_ms,
            avoid_metered,
            outer_dscp,
        } = table.get_ref();
        let deadline = deadline_ms.map(|millis| Duration::from_millis(millis.0.into()));
        classes.push(TrafficClass {
            dscp: dscp.iter().map(|dscp| dscp.0.0).collect(),
            protocols: protocols.iter().flat_map(|protocol| protocol.0.0.clone()).collect(),
            ports: ports.iter().map(|ports| ports.0.0.clone()).collect(),
            prefixes: prefixes.iter().map(|prefix| prefix.0.trunc()).collect(),
            treatment: ClassPolicy {
                duplicate: *duplicate,
                deadline,
                unmetered: *avoid_metered,
                outer_dscp: outer_dscp.as_ref().map_or(0, |dscp| dscp.0.0),
            },
        });
        require(
            classes.len() <= MAX_CLASSES,
            name,
            format!("more than {MAX_CLASSES} classes for one peer"),
            "merge some",
        )?;
        let fits_in_handshake = postcard::to_vec(&classes).is_ok_and(|bytes| bytes.len() <= MAX_ENCODED_LEN);
        require(
            fits_in_handshake,
            name,
            "this peer's classes do not fit a handshake",
            "merge ports into ranges, and prefixes into shorter ones",
        )?;
    }
    Ok(classes)
}
