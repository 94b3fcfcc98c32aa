//! Validates `[peer.*.path.*]` and `[manager.path.*]`.

use std::collections::HashMap;
use std::path::Path;

use braid_dataplane::lipsin::{PortMask, Switch};
use braid_dataplane::{PortId, Role, find_next_hop, select_source_address};
use braid_syntax::quantity::Gigabytes;
use braid_syntax::{ConfigDiagnostic, Name, find_closest_match, require};
use braid_transport::{Group, PathId, PathSettings, Rate};
use toml::Spanned;

use super::lipsin;
use crate::keys::PublicKey;
use crate::peer::{DataCap, PeerPath, Underlay};
use crate::port::Port;
use crate::remote::Remote;
use crate::schema::{self, NamedTables, SpannedText};

/// The validated settings on which peers and paths depend.
pub(crate) struct Context<'a> {
    pub ports: &'a [Port],
    pub switch: &'a Switch,
    pub groups: &'a HashMap<u32, Group>,
    pub base_directory: &'a Path,
    pub local_key: Option<PublicKey>,
    pub has_node_ids: bool,
}

fn validate_data_cap(table: &schema::Path) -> Result<Option<DataCap>, ConfigDiagnostic> {
    if let Some(day) = &table.cap_reset_day {
        require(table.data_cap_gb.is_some(), day, "this path has no data cap", "add `data_cap_gb`")?;
    }
    let reset_day = table.cap_reset_day.as_ref().map_or(1, |day| day.get_ref().0 as u8);
    let validate_cap = |gigabytes: &Spanned<Gigabytes>| {
        let bytes = (gigabytes.get_ref().0 * 1e9) as u64;
        require(bytes > 0, gigabytes, "`data_cap_gb` must be at least one byte", "remove the key for no cap")
            .map(|()| DataCap { bytes, reset_day })
    };
    table.data_cap_gb.as_ref().map(validate_cap).transpose()
}

pub(crate) fn validate_path_count<T>(path_count: usize, value: &Spanned<T>) -> Result<(), ConfigDiagnostic> {
    require(
        path_count <= PathId::PER_SIDE,
        value,
        format!("more than {} paths to one peer", PathId::PER_SIDE),
        "use fewer",
    )
}

pub(crate) fn validate_paths(
    tables: &NamedTables<Spanned<schema::Path>>,
    context: &Context,
) -> Result<Vec<PeerPath>, ConfigDiagnostic> {
    let validate_path = |(index, (name, table)): (usize, (&SpannedText<Name>, &Spanned<schema::Path>))| {
        validate_path_count(index + 1, name)?;
        let (port, carrier) = validate_underlay(table, context)?;
        let schema::Path { group_id, controller, role, rate_limit_mbps, metered, .. } = table.get_ref();
        let group = group_id.map(|id| context.groups.get(&id.0).copied().unwrap_or(Group::new(id.0)));
        if let Some(limit) = rate_limit_mbps {
            require(
                limit.get_ref().0 >= 0.01,
                limit,
                "`rate_limit_mbps` is too low to keep a path up",
                "use 0.01 or more, or remove the key for no limit",
            )?;
        }
        let (cap, rate_limit) = (
            validate_data_cap(table.get_ref())?,
            rate_limit_mbps.as_ref().map(|limit| Rate::from_mbps(limit.get_ref().0)),
        );
        let metered = metered.unwrap_or(cap.is_some());
        let settings = PathSettings { controller: controller.0, group, role: role.0, rate_limit, metered };
        Ok(PeerPath { name: name.get_ref().0.clone(), port, underlay: carrier, settings, data_cap: cap })
    };
    tables.iter().enumerate().map(validate_path).collect()
}

fn validate_underlay(
    path_table: &Spanned<schema::Path>,
    context: &Context,
) -> Result<(PortId, Underlay), ConfigDiagnostic> {
    let schema::Path { wan, remote, zfilter, return_zfilter, table, hops, .. } = path_table.get_ref();
    match (wan, remote, zfilter, return_zfilter) {
        (Some(wan), Some(remote), None, None) if table.is_none() && hops.is_none() => {
            validate_udp_underlay(wan, remote, context.ports)
        }
        (None, None, Some(zfilter), Some(return_zfilter)) => {
            let (out, back) = (
                lipsin::validate_source_route(*table, *hops, zfilter)?,
                lipsin::validate_source_route(*table, *hops, return_zfilter)?,
            );
            let port = lipsin::find_egress_port(context.switch, &out, zfilter)?;
            let is_delivered_locally =
                context.switch.match_route(&back).is_ok_and(|exits| exits.intersects(PortMask::LOCAL));
            let hint = "check `node_ids` in [node], and that the two filters are not swapped";
            require(
                is_delivered_locally,
                return_zfilter,
                "this zFilter does not contain this node's ID",
                hint,
            )?;
            Ok((port, Underlay::Lipsin { forward: out, reverse: back }))
        }
        _ => Err(ConfigDiagnostic::new(
            path_table.span(),
            "this is neither a UDP path nor a fabric path",
            "give either `wan` and `remote`, or `zfilter`, `return_zfilter` and `table`",
        )),
    }
}

fn validate_udp_underlay(
    wan_key: &SpannedText<Name>,
    remote_key: &SpannedText<Remote>,
    ports: &[Port],
) -> Result<(PortId, Underlay), ConfigDiagnostic> {
    let (wan_name, remote) = (&wan_key.get_ref().0, &remote_key.get_ref().0);
    let mut wans = (0..).zip(ports).filter(|(_, port)| port.role == Role::Wan);
    let names = wans.clone().map(|(_, port)| &*port.name);
    let (id, wan) = wans.find(|(_, port)| port.name == *wan_name).ok_or_else(|| {
        let hint = find_closest_match(wan_name, names)
            .map_or(format!("add [wan.{wan_name}]"), |name| format!("did you mean `{name}`?"));
        ConfigDiagnostic::new(wan_key.span(), format!("there is no WAN port `{wan_name}`"), hint)
    })?;
    require(
        remote.is_usable(),
        remote_key,
        "`remote` needs a unicast address and a nonzero port",
        "give the peer's WAN address and its `listen` port",
    )?;
    if let Remote::Address(address) = remote
        && !(wan.attachment.shared || if address.is_ipv4() { wan.uplink.dhcp } else { wan.uplink.slaac })
    {
        let (address, family) = (address.ip(), if address.is_ipv4() { "IPv4" } else { "IPv6" });
        let message = format!("wan.{wan_name} has no {family} address");
        require(
            select_source_address(&wan.addresses, address).is_some(),
            remote_key,
            message,
            "add one to its `addresses`",
        )?;
        let (message, hint) = (
            format!("wan.{wan_name} has no way to {address}"),
            format!("add its {family} router to its `gateways`"),
        );
        require(find_next_hop(&wan.addresses, &wan.gateways, address).is_some(), remote_key, message, hint)?;
    }
    Ok((PortId(id), Underlay::Udp(remote.clone())))
}
