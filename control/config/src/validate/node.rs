//! Validates the static keys of `[node]`, `[metrics]` and `[dpdk]`.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::Path;

use braid_syntax::{ConfigDiagnostic, require};
use nix::unistd::geteuid;

use crate::dpdk::Dpdk;
use crate::node::StaticConfig;
use crate::schema::{self, ConfigFile};
use crate::sockets::SocketPaths;

const DEFAULT_METRICS_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 9747);
/// Distributions build DPDK with a limit of 128 lcores.
const MAX_CORES: usize = 120;

pub(crate) fn validate_static_config(file: &ConfigFile) -> Result<StaticConfig, ConfigDiagnostic> {
    let node = file.node.get_ref();
    let state_directory = Path::new(if geteuid().is_root() { "/var/lib/braid" } else { "" });
    Ok(StaticConfig {
        name: node.name.0.clone(),
        sockets: SocketPaths::from_table(node),
        transfer_group: node.transfer_group.clone(),
        state_file: node.state_file.clone().unwrap_or(state_directory.join(format!("{}.state", node.name.0))),
        metrics: file
            .metrics
            .as_ref()
            .map(|table| table.listen.map_or(DEFAULT_METRICS_ADDRESS, |address| address.0)),
        dpdk: validate_dpdk(&file.dpdk)?,
    })
}

fn validate_dpdk(table: &schema::Dpdk) -> Result<Dpdk, ConfigDiagnostic> {
    let mut cores = Vec::new();
    for core in &table.cores {
        let core_id = core.get_ref().0 as usize;
        require(
            !cores.contains(&core_id),
            core,
            format!("core {core_id} is listed twice"),
            "list each core once",
        )?;
        require(cores.len() < MAX_CORES, core, format!("more than {MAX_CORES} cores"), "list fewer")?;
        cores.push(core_id);
    }
    if let Some(burst) = &table.burst {
        let message = "vector drivers receive only multiples of 8 packets";
        require(burst.get_ref().0 % 8 == 0, burst, message, "use 8, 16, 24, 32, 40, 48, 56 or 64")?;
    }
    let default = Dpdk::default();
    Ok(Dpdk {
        cores,
        control_core: table.control_core.map(|core| core.0 as usize),
        burst_size: table.burst.as_ref().map_or(default.burst_size, |burst| burst.get_ref().0 as usize),
        pool_size: table.pool_size.map(|size| size.0 as usize),
        busy_poll: table.busy_poll,
        session_memory_bytes: table
            .session_memory_mb
            .map_or(default.session_memory_bytes, |mb| (mb.0 as usize) << 20),
        eal_args: table.eal_args.clone(),
    })
}
