//! Validates link IDs and zFilters, and builds the LIPSIN forwarding table.

use braid_dataplane::lipsin::{BypassRoute, LinkIds, PortMask, SourceRoute, Switch, TABLE_COUNT, ZFilter};
use braid_dataplane::{PortId, Role};
use braid_syntax::{BoundedU32, ConfigDiagnostic, require};
use toml::Spanned;

use crate::port::Port;
use crate::schema::{self, ConfigFile, IdList, SpannedText};

/// Enough for any path that fits in a zFilter without virtual links.
const DEFAULT_HOPS: u8 = 32;
/// Bounds the work per frame, since each virtual link is matched against its zFilter.
const MAX_VIRTUAL_LINKS: usize = 1024;

pub(crate) fn validate_ids(list: &IdList) -> Result<LinkIds, ConfigDiagnostic> {
    let hint = format!("give one for each of up to {TABLE_COUNT} tables");
    require((1..=TABLE_COUNT).contains(&list.get_ref().len()), list, "invalid number of IDs", hint)?;
    list.get_ref().iter().map(validate_zfilter).collect()
}

fn validate_zfilter(value: &SpannedText<ZFilter>) -> Result<ZFilter, ConfigDiagnostic> {
    let (zfilter, hint) = (value.get_ref().0, "take it from `braid topo`");
    require(zfilter.count_ones() > 0, value, "this ID or zFilter has no bits set", hint)?;
    let message =
        format!("more than {} bits are set, which exceeds the zFilter fill limit", ZFilter::MAX_FILL);
    require(zfilter.count_ones() <= ZFilter::MAX_FILL, value, message, hint).map(|()| zfilter)
}

pub(crate) fn validate_source_route(
    table: Option<BoundedU32<0, 7>>,
    hops: Option<BoundedU32<1, 255>>,
    zfilter: &SpannedText<ZFilter>,
) -> Result<SourceRoute, ConfigDiagnostic> {
    let (table, hops) =
        (table.map_or(0, |table| table.0 as u8), hops.map_or(DEFAULT_HOPS, |hops| hops.0 as u8));
    Ok(SourceRoute { table, hop_limit: hops, zfilter: validate_zfilter(zfilter)? })
}

/// Finds the port through which `source_route` leaves this node.
pub(crate) fn find_egress_port(
    switch: &Switch,
    source_route: &SourceRoute,
    zfilter: &SpannedText<ZFilter>,
) -> Result<PortId, ConfigDiagnostic> {
    let message =
        format!("this zFilter contains none of this node's link IDs in table {}", source_route.table);
    let hint = "check `table`, and that the filter is for the direction that leaves this node";
    switch.find_first_port(source_route).ok_or_else(|| ConfigDiagnostic::new(zfilter.span(), message, hint))
}

pub(crate) fn build_switch(file: &ConfigFile, ports: &[Port]) -> Result<Switch, ConfigDiagnostic> {
    let fabric_ports = (0..).map(PortId).zip(ports).filter(|(_, port)| port.role == Role::Fabric);
    let mut entries = Vec::new();
    entries.extend(
        file.node
            .get_ref()
            .node_ids
            .as_ref()
            .map(validate_ids)
            .transpose()?
            .map(|ids| (PortMask::LOCAL, ids)),
    );
    for ((id, port), table) in fabric_ports.clone().zip(file.fabric.values()) {
        entries.push((PortMask::from_port(id), port.link_ids.clone()));
        for list in table.virtual_link_ids.iter().flat_map(Spanned::get_ref) {
            let message = format!("more than {MAX_VIRTUAL_LINKS} virtual links");
            require(entries.len() <= MAX_VIRTUAL_LINKS + ports.len(), list, message, "use fewer")?;
            entries.push((PortMask::from_port(id), validate_ids(list)?));
        }
    }
    let (switch_without_bypasses, mut bypass_routes) =
        (Switch::new(&entries, Vec::new()), Vec::<(PortId, BypassRoute)>::new());
    for ((id, _), table) in fabric_ports.zip(file.fabric.values()) {
        let Some(bypass_table) = &table.detour else { continue };
        let schema::Detour { link, table, hops, zfilter } = bypass_table.get_ref();
        let source_route = validate_source_route(*table, *hops, zfilter)?;
        find_egress_port(&switch_without_bypasses, &source_route, zfilter)?;
        let avoids_link = switch_without_bypasses
            .match_route(&source_route)
            .is_ok_and(|exits| !exits.intersects(PortMask::from_port(id)));
        require(
            avoids_link,
            zfilter,
            "this detour uses the link that it protects",
            "take it from `braid topo plan`",
        )?;
        let is_unique = bypass_routes.iter().all(|(_, other)| other.link_id != *link);
        require(
            is_unique,
            bypass_table,
            "another port's detour has this `link`",
            "give each link a number of its own",
        )?;
        bypass_routes.push((id, BypassRoute { link_id: *link, route: source_route }));
    }
    Ok(Switch::new(&entries, bypass_routes))
}
