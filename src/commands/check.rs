//! `braid check`

use std::path::Path;

use braid_config::Config;

use crate::output::print_line;

pub fn run(file: &Path) -> anyhow::Result<()> {
    let config = Config::load(file)?;
    if let Some(warning) = braid_control::usage::check_state_file(file, &config) {
        eprintln!("warning: {warning}");
    }
    let (port_count, peer_count) = (config.ports.len(), config.runtime.peers.len());
    let key =
        config.runtime.private_key.map(|key| format!(", public key {}", key.public())).unwrap_or_default();
    print_line(format_args!(
        "{} is valid: node {}, ports: {port_count}, peers: {peer_count}{key}",
        file.display(),
        config.startup.name
    ))
}
