//! Checks a machine against a node's file. It opens no device, and changes nothing.

mod cores;
mod drivers;
mod isolation;
mod memory;
mod ports;
mod report;
mod service;

use std::path::Path;

use self::report::Finding;
pub use self::report::Report;
use crate::device_plan::DevicePlan;
use crate::machine::pci::Nic;
use crate::placement::Placement;
use crate::socket::{self, Request};
use crate::usage;
use braid_config::Config;

/// Reports the problems that a start by this user would have.
pub fn check_host(file: &Path) -> anyhow::Result<Report> {
    let config = Config::load(file)?;
    let placement = Placement::from_config(&config);
    let mut report = Report::default();
    let mut nics = Vec::new();
    for (index, port) in config.ports.iter().enumerate() {
        let label = port.label();
        report.add_findings(&label, ports::check_device(port));
        report.add_findings(&label, service::check_unit_settings(&port.hardware, file));
        report.add_findings(&label, isolation::check_port(port));
        report.add_findings(&label, ports::check_captures(port, braid_config::get_base_directory(file)));
        if port.hardware.device.is_physical() {
            let numa_node = Nic::find(port.hardware.device.name()).ok().and_then(|nic| nic.numa_node());
            if let (Some(numa_node), Ok(placement)) = (numa_node, &placement) {
                report.add_findings(&label, cores::check_locality(numa_node, placement, index));
            }
            nics.push(numa_node);
        }
    }
    report.add_findings("cores", [cores::check_placement(&placement, config.startup.dpdk.busy_poll)]);
    let cores = placement.as_ref().map_or(&config.startup.dpdk.cores[..], Placement::worker_cores);
    let needed_mb = DevicePlan::new(&config, cores).compute_megabytes();
    let is_running = socket::send_request(file, &Request::Status).is_ok();
    report
        .add_findings("memory", memory::check_hugepages(needed_mb, &config.startup.dpdk, &nics, is_running));
    report.add_findings("state", usage::diagnose_state_file(file, &config).map(Finding::Warning));
    Ok(report)
}
