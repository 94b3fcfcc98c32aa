//! Lists the differences between two configurations that a reload cannot apply.
//!
//! Every struct is destructured without `..`, so a new field does not compile until it is compared here
//! or marked as dynamic with `_`.

use crate::config::Config;
use crate::dpdk::Dpdk;
use crate::node::StaticConfig;
use crate::port::{Attachment, DeviceConfig, Port};
use crate::sockets::SocketPaths;

/// Lists the static keys that differ between `old` and `new`, and the ports that were added or removed.
pub fn list_static_changes(old: &Config, new: &Config) -> Vec<String> {
    let Config { startup, runtime: _, ports } = old;
    let StaticConfig {
        name,
        sockets: SocketPaths { control, transfer },
        transfer_group,
        state_file,
        metrics,
        dpdk,
    } = startup;
    // The default paths contain the node's name, so a rename is reported alone.
    let has_same_name = *name == new.startup.name;
    let mut changes = filter_changed_keys(
        "",
        [
            ("node.name", !has_same_name),
            ("node.control_socket", has_same_name && *control != new.startup.sockets.control),
            ("node.transfer_socket", has_same_name && *transfer != new.startup.sockets.transfer),
            ("node.transfer_group", *transfer_group != new.startup.transfer_group),
            ("adding or removing [manager]", old.is_managed() != new.is_managed()),
            ("node.state_file", has_same_name && *state_file != new.startup.state_file),
            ("[metrics]", *metrics != new.startup.metrics),
        ],
    );
    changes.extend(diff_dpdk(dpdk, &new.startup.dpdk));
    for old_port in ports {
        match find_matching_port(&new.ports, old_port) {
            Some(new_port) => changes.extend(diff_port(old_port, new_port)),
            None => changes.push(format!("removing {}", old_port.label())),
        }
    }
    let added_ports = new.ports.iter().filter(|port| find_matching_port(ports, port).is_none());
    changes.extend(added_ports.map(|port| format!("adding {}", port.label())));
    changes
}

fn find_matching_port<'a>(ports: &'a [Port], port: &Port) -> Option<&'a Port> {
    ports.iter().find(|other| other.role == port.role && other.name == port.name)
}

fn diff_dpdk(old: &Dpdk, new: &Dpdk) -> Vec<String> {
    let Dpdk {
        cores,
        control_core,
        burst_size: burst,
        pool_size,
        busy_poll,
        session_memory_bytes: session_memory,
        eal_args,
    } = old;
    filter_changed_keys(
        "dpdk.",
        [
            ("cores", *cores != new.cores),
            ("control_core", *control_core != new.control_core),
            ("burst", *burst != new.burst_size),
            ("pool_size", *pool_size != new.pool_size),
            ("busy_poll", *busy_poll != new.busy_poll),
            ("session_memory_mb", *session_memory != new.session_memory_bytes),
            ("eal_args", *eal_args != new.eal_args),
        ],
    )
}

fn diff_port(old: &Port, new: &Port) -> Vec<String> {
    let Port {
        name: _,
        role: _,
        hardware,
        attachment,
        listen,
        addresses: _,
        routes: _,
        gateways: _,
        neighbors: _,
        link_ids: _,
        uplink: _,
    } = old;
    let DeviceConfig {
        device,
        driver,
        devargs,
        core,
        queue_count: queues,
        mtu,
        rx_descriptors,
        tx_descriptors,
    } = hardware;
    let Attachment { vlan, shared } = attachment;
    filter_changed_keys(
        &format!("{}.", old.label()),
        [
            ("device", *device != new.hardware.device),
            ("driver", *driver != new.hardware.driver),
            ("vlan", *vlan != new.attachment.vlan),
            ("shared", *shared != new.attachment.shared),
            // A shared port reserves its UDP port on the host at startup.
            ("listen", *shared && *listen != new.listen),
            ("devargs", *devargs != new.hardware.devargs),
            ("core", *core != new.hardware.core),
            ("queues", *queues != new.hardware.queue_count),
            ("mtu", *mtu != new.hardware.mtu),
            ("rx_descriptors", *rx_descriptors != new.hardware.rx_descriptors),
            ("tx_descriptors", *tx_descriptors != new.hardware.tx_descriptors),
        ],
    )
}

/// Returns `prefix` + key for each `(key, has_changed)` pair that has changed.
fn filter_changed_keys<const N: usize>(prefix: &str, keys: [(&str, bool); N]) -> Vec<String> {
    keys.into_iter()
        .filter(|(_, has_changed)| *has_changed)
        .map(|(key, _)| format!("{prefix}{key}"))
        .collect()
}
