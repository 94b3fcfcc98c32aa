//! The payloads of the Noise messages: a version byte, then type-length-value parameters.
//!
//! Unknown parameters are skipped. An optional setting that is absent, or has an unknown value, takes its default.

use std::ops::BitAnd;

use crate::{
    ControllerKind, Coupling, Group, KeyId, PathRole, PathSettings, Rate, SchedulerKind, SessionSettings,
    ShardId, TailLoss,
};

/// The version of the whole wire protocol, datagrams included.
pub const VERSION: u8 = 2;

const SESSION_ID: u8 = 1;
const KEY_ID: u8 = 2;
const FEATURES: u8 = 3;
const OPEN_PATHS: u8 = 4;
const PURPOSE: u8 = 5;
const RETURN_ROUTE: u8 = 6;
const PATH_NAME: u8 = 7;
const SCHEDULER: u8 = 8;
const TAIL_LOSS: u8 = 9;
const CLASSES: u8 = 10;
const CONTROLLER: u8 = 11;
const GROUP: u8 = 12;
const ROLE: u8 = 13;
const METERED: u8 = 14;
const RATE_LIMIT: u8 = 15;
const MAX_SHARDS: u8 = 16;

/// A bitmap of optional protocol features. A path may use those that both ends have sent.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Features(pub u64);

impl Features {
    /// The features of this release. No bit is assigned.
    pub const SUPPORTED: Self = Self(0);
}

impl BitAnd for Features {
    type Output = Self;
    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

/// The parameters of a received payload. Of two with the same type, the first counts.
struct ParameterList<'a>(Vec<(u8, &'a [u8])>);

impl<'a> ParameterList<'a> {
    /// Parses the parameters after the version byte.
    fn parse(payload: &'a [u8]) -> Option<Self> {
        let (mut remaining, mut parameters) = (payload.get(1..)?, Vec::new());
        while !remaining.is_empty() {
            let (&[parameter_type, high, low], rest) = remaining.split_first_chunk()?;
            let value;
            (value, remaining) = rest.split_at_checked(u16::from_be_bytes([high, low]).into())?;
            parameters.push((parameter_type, value));
        }
        Some(Self(parameters))
    }

    fn get_bytes(&self, parameter_type: u8) -> Option<&'a [u8]> {
        self.0.iter().find(|(found, _)| *found == parameter_type).map(|(_, value)| *value)
    }

    /// Returns the first `N` bytes of a value, so that a later release can append fields.
    fn get_array<const N: usize>(&self, parameter_type: u8) -> Option<[u8; N]> {
        self.get_bytes(parameter_type)?.first_chunk().copied()
    }

    fn get_enum<T: Default>(&self, parameter_type: u8, from_repr: fn(u8) -> Option<T>) -> T {
        self.get_array::<1>(parameter_type).and_then(|[value]| from_repr(value)).unwrap_or_default()
    }
}

/// Appends a parameter. A `value` too long for the length field also exceeds a Noise message, and is never sent.
fn write_parameter(payload: &mut Vec<u8>, parameter_type: u8, value: &[u8]) {
    payload.push(parameter_type);
    payload.extend((value.len() as u16).to_be_bytes());
    payload.extend(value);
}

/// The return route in a payload of any version that has this version's parameter framing.
pub(super) fn find_return_route(payload: &[u8]) -> Option<&[u8]> {
    ParameterList::parse(payload)?.get_bytes(RETURN_ROUTE)
}

/// The parameters that both ends send. In a response, they are followed only by the proof.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SenderParameters {
    /// Changes whenever the sender has discarded its session.
    pub session_id: u64,
    /// The key id that the sender receives on. It identifies the path.
    pub key_id: KeyId,
    /// The features that the sender supports.
    pub features: Features,
    /// The number of shards that the sender can run in parallel, from 1 to [`ShardId::COUNT`].
    pub max_shards: u8,
}

impl SenderParameters {
    /// Encodes the version and these parameters.
    pub fn encode(&self) -> Vec<u8> {
        let mut payload = vec![VERSION];
        write_parameter(&mut payload, SESSION_ID, &self.session_id.to_be_bytes());
        write_parameter(&mut payload, KEY_ID, &self.key_id.to_bits().to_be_bytes());
        write_parameter(&mut payload, FEATURES, &self.features.0.to_be_bytes());
        if self.max_shards > 1 {
            write_parameter(&mut payload, MAX_SHARDS, &[self.max_shards]);
        }
        payload
    }

    /// Returns `None` if `payload` is malformed, or of another version.
    pub fn parse(payload: &[u8]) -> Option<Self> {
        let list = ParameterList::parse(payload).filter(|_| payload.starts_with(&[VERSION]))?;
        Some(Self {
            session_id: u64::from_be_bytes(list.get_array(SESSION_ID)?),
            key_id: KeyId::from_bits(u32::from_be_bytes(list.get_array(KEY_ID)?)),
            features: Features(list.get_array(FEATURES).map_or(0, u64::from_be_bytes)),
            max_shards: list
                .get_array(MAX_SHARDS)
                .map_or(1, |[count]: [u8; 1]| count.clamp(1, ShardId::COUNT as u8)),
        })
    }
}

/// The initiator's configuration of a path and its session.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct PathParameters {
    /// The path's name.
    pub name: String,
    /// The path's settings.
    pub settings: PathSettings,
    /// The session's settings.
    pub session: SessionSettings,
    /// The session's traffic classes, in the caller's encoding.
    pub classes: Vec<u8>,
    /// On a source-routed network, the route from the responder to the initiator, in the caller's encoding.
    pub return_route: Vec<u8>,
}

/// The payload of an initiation.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct InitiationPayload {
    /// The initiator's ids and features.
    pub sender: SenderParameters,
    /// A bit for each path number that the initiator uses. The responder closes the others.
    pub open_paths: u16,
    /// Selects one of the sessions between the two keys.
    pub purpose: u8,
    /// The path's configuration.
    pub path: PathParameters,
}

impl InitiationPayload {
    /// The wire encoding.
    pub fn encode(&self) -> Vec<u8> {
        let PathParameters { name, settings, session, classes, return_route } = &self.path;
        let mut payload = self.sender.encode();
        let mut write = |parameter_type, value: &[u8]| write_parameter(&mut payload, parameter_type, value);
        write(OPEN_PATHS, &self.open_paths.to_be_bytes());
        for (parameter_type, value) in [
            (PURPOSE, self.purpose),
            (SCHEDULER, session.scheduler as u8),
            (TAIL_LOSS, session.tail_loss as u8),
            (CONTROLLER, settings.controller as u8),
            (ROLE, settings.role as u8),
            (METERED, settings.metered.into()),
        ] {
            if value != 0 {
                write(parameter_type, &[value]);
            }
        }
        for (parameter_type, value) in
            [(PATH_NAME, name.as_bytes()), (RETURN_ROUTE, &return_route[..]), (CLASSES, &classes[..])]
        {
            if !value.is_empty() {
                write(parameter_type, value);
            }
        }
        if let Some(Group { id, coupling, friendly_slow_start, weight }) = settings.group {
            write(
                GROUP,
                &[&id.to_be_bytes()[..], &[coupling as u8, friendly_slow_start.into(), weight]].concat(),
            );
        }
        if let Some(rate) = settings.rate_limit {
            write(RATE_LIMIT, &rate.as_bytes_per_second().to_be_bytes());
        }
        payload
    }

    /// Returns `None` if `payload` is malformed, or of another version.
    pub fn parse(payload: &[u8]) -> Option<Self> {
        let (sender, list) = (SenderParameters::parse(payload)?, ParameterList::parse(payload)?);
        let get_bytes = |parameter_type| list.get_bytes(parameter_type).unwrap_or_default().to_vec();
        let get_byte = |parameter_type| list.get_array::<1>(parameter_type).map_or(0, |[value]| value);
        let group =
            list.get_array(GROUP).map(|[id @ .., coupling, friendly_slow_start, weight]: [u8; 7]| Group {
                id: u32::from_be_bytes(id),
                coupling: Coupling::from_repr(coupling).unwrap_or_default(),
                friendly_slow_start: friendly_slow_start != 0,
                weight: weight.max(1),
            });
        let path = PathParameters {
            name: String::from_utf8(get_bytes(PATH_NAME)).ok()?,
            settings: PathSettings {
                controller: list.get_enum(CONTROLLER, ControllerKind::from_repr),
                group,
                role: list.get_enum(ROLE, PathRole::from_repr),
                rate_limit: list
                    .get_array(RATE_LIMIT)
                    .map(u64::from_be_bytes)
                    .map(Rate::from_bytes_per_second),
                metered: get_byte(METERED) != 0,
            },
            session: SessionSettings {
                scheduler: list.get_enum(SCHEDULER, SchedulerKind::from_repr),
                tail_loss: list.get_enum(TAIL_LOSS, TailLoss::from_repr),
            },
            classes: get_bytes(CLASSES),
            return_route: get_bytes(RETURN_ROUTE),
        };
        let open_paths = u16::from_be_bytes(list.get_array(OPEN_PATHS)?);
        Some(Self { sender, open_paths, purpose: get_byte(PURPOSE), path })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The mandatory parameters, as `docs/protocol.md` specifies them.
    const MINIMAL: &[u8] = &[2, 1, 0, 8, 0, 0, 0, 0, 0, 0, 0, 7, 2, 0, 4, 0x80, 0, 0, 9, 4, 0, 2, 0, 1];

    fn parse_with_suffix(suffix: &[u8]) -> Option<InitiationPayload> {
        InitiationPayload::parse(&[MINIMAL, suffix].concat())
    }

    #[test]
    fn the_largest_payload_round_trips_and_fits_the_minimum_ipv6_mtu() {
        let settings = PathSettings {
            controller: ControllerKind::Cubic,
            group: Some(Group {
                id: 0x0102_0304,
                coupling: Coupling::Lia,
                friendly_slow_start: false,
                weight: 5,
            }),
            role: PathRole::Backup,
            rate_limit: Some(Rate::from_mbps(12.5)),
            metered: true,
        };
        let payload = InitiationPayload {
            sender: SenderParameters {
                session_id: u64::MAX,
                key_id: KeyId::from_bits(77),
                features: Features(5),
                max_shards: 16,
            },
            open_paths: 0x8001,
            purpose: 1,
            path: PathParameters {
                name: "n".repeat(48),
                settings,
                session: SessionSettings { scheduler: SchedulerKind::Ecf, tail_loss: TailLoss::Probe },
                classes: vec![1; 900],
                return_route: vec![2; 34],
            },
        };
        let bytes = payload.encode();
        assert_eq!(InitiationPayload::parse(&bytes), Some(payload));
        // IPv6 and UDP headers, the envelope, and Noise's keys and tags.
        assert!(48 + 33 + 96 + bytes.len() <= 1280);
    }

    #[test]
    fn unknown_parameters_are_skipped_and_unknown_values_take_the_default() {
        let minimal = parse_with_suffix(&[]).unwrap();
        assert_eq!((minimal.sender.session_id, minimal.open_paths), (7, 1));
        assert_eq!(minimal.path, PathParameters::default());
        let unknown = [200, 0, 2, 1, 1, SCHEDULER, 0, 1, 99, ROLE, 0, 1, 99, TAIL_LOSS, 0, 1, 1];
        let mut expected = minimal;
        expected.path.session.tail_loss = TailLoss::Probe;
        assert_eq!(parse_with_suffix(&unknown), Some(expected));
    }

    #[test]
    fn max_shards_is_clamped_to_the_number_of_shard_ids() {
        let parse_max_shards =
            |count| parse_with_suffix(&[MAX_SHARDS, 0, 1, count]).unwrap().sender.max_shards;
        assert_eq!([0, 2, 200].map(parse_max_shards), [1, 2, 16]);
    }

    #[test]
    fn truncated_payloads_and_other_versions_are_rejected() {
        assert!((0..MINIMAL.len()).all(|len| InitiationPayload::parse(&MINIMAL[..len]).is_none()));
        assert_eq!(parse_with_suffix(&[200, 0, 2, 1]), None);
        assert_eq!(InitiationPayload::parse(&[&[VERSION + 1], &MINIMAL[1..]].concat()), None);
    }
}
