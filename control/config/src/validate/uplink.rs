//! Validates a port's driver, VLAN, interface sharing and autoconfiguration.

use braid_dataplane::Role;
use braid_syntax::{ConfigDiagnostic, Device, require};
use toml::Spanned;

use crate::port::{Attachment, Driver, Port, Uplink};
use crate::schema;

pub(crate) fn validate_uplink(
    role: Role,
    table: &schema::Port,
) -> Result<(Uplink, Attachment), ConfigDiagnostic> {
    let is_set = |key: &Option<Spanned<bool>>| key.as_ref().is_some_and(|key| *key.get_ref());
    let wan_key_spans = [&table.dhcp, &table.slaac, &table.shared].into_iter().flatten().map(Spanned::span);
    if let Some(span) =
        wan_key_spans.chain(table.dns.as_ref().map(Spanned::span)).next().filter(|_| role != Role::Wan)
    {
        return Err(ConfigDiagnostic::new(
            span,
            "this key is valid only for WAN ports",
            "remove it, or make the port a [wan.NAME]",
        ));
    }
    let dns = table.dns.iter().flat_map(|list| list.get_ref()).map(|server| server.0).collect();
    let uplink = Uplink { dhcp: is_set(&table.dhcp), slaac: is_set(&table.slaac), dns };
    let attachment = Attachment { vlan: table.vlan.map(|id| id.0 as u16), shared: is_set(&table.shared) };
    if let Some(shared) = table.shared.as_ref().filter(|_| attachment.shared) {
        let is_packet_socket = matches!(table.device.get_ref().0, Device::Kernel(_))
            && validate_driver(table)? == Driver::Socket;
        require(
            is_packet_socket,
            shared,
            "only a kernel interface on the default driver can be shared",
            "name one, like eth0",
        )?;
        let has_ip_config = uplink.dhcp
            || uplink.slaac
            || table.addresses.is_some()
            || table.gateways.is_some()
            || table.dns.is_some();
        let hint = "remove `addresses`, `gateways`, `dns`, `dhcp` and `slaac`";
        require(!has_ip_config, shared, "a shared port takes its settings from the host", hint)?;
        require(
            table.vlan.is_none(),
            shared,
            "a shared port has no VLAN of its own",
            "name the host's VLAN interface",
        )?;
    }
    Ok((uplink, attachment))
}

pub(crate) fn validate_driver(table: &schema::Port) -> Result<Driver, ConfigDiagnostic> {
    let is_kernel_interface = matches!(table.device.get_ref().0, Device::Kernel(_));
    if let Some(value) = &table.driver {
        require(is_kernel_interface, value, "`driver` is for kernel interfaces", "remove it")?;
    }
    let driver = table.driver.as_ref().map(|driver| driver.get_ref().0).unwrap_or_default();
    if let Some(value) = table.devargs.as_ref().filter(|_| is_kernel_interface && driver == Driver::Socket) {
        let hint = "remove them; `rx_descriptors` sets the size of its ring";
        return Err(ConfigDiagnostic::new(value.span(), "a kernel interface takes no `devargs`", hint));
    }
    Ok(driver)
}

/// Checks that `port` may use the same device as `other_port`.
pub(crate) fn validate_shared_device(
    port: &Port,
    other_port: &Port,
    table: &schema::Port,
) -> Result<(), ConfigDiagnostic> {
    let message = format!("{} is already the device of {}", other_port.hardware.device, other_port.label());
    require(
        port.attachment.vlan != other_port.attachment.vlan,
        &table.device,
        &message,
        "give each port its own, or another `vlan`",
    )?;
    let hint = "name the host's VLAN interface in the other port";
    require(
        !port.attachment.shared && !other_port.attachment.shared,
        &table.device,
        format!("{message}, and the host's"),
        hint,
    )?;
    let hint = "give both the same `device`, `driver`, `devargs`, `core`, `queues`, `mtu` and descriptors";
    require(
        port.hardware == other_port.hardware,
        &table.device,
        format!("{message}, with other settings"),
        hint,
    )
}
