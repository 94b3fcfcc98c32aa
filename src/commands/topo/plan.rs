//! `braid topo plan`: writes each node's key and generated configuration.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, ensure};
use braid_config::Config;
use braid_config::keys::{self, PrivateKey};
use braid_fabric::Topology;
use braid_fabric::plan::{self, Plan};

/// Plans `topology`, loaded from `topology_file`, into `output_directory`. Returns the summary to print.
pub fn write_plan(
    topology: &Topology,
    topology_file: &Path,
    output_directory: &Path,
) -> anyhow::Result<String> {
    let nodes = plan::list_planned_nodes(topology)?;
    let build_path = |node, extension| output_directory.join(format!("{}.{extension}", topology.name(node)));
    nodes.iter().try_for_each(|&node| check_unedited(&build_path(node, "toml")))?;
    fs::create_dir_all(output_directory)
        .with_context(|| format!("cannot create {}", output_directory.display()))?;

    let (mut public_keys, mut new_key_count) = (HashMap::new(), 0);
    for node in nodes {
        let key_file = build_path(node, "key");
        if !key_file.exists() {
            keys::write_key_file(&PrivateKey::generate(), &key_file)
                .with_context(|| format!("cannot write {}", key_file.display()))?;
            new_key_count += 1;
        }
        let key =
            keys::read_key_file(&key_file).with_context(|| format!("cannot use {}", key_file.display()))?;
        public_keys.insert(node, key.public());
    }

    let plan = Plan::new(topology, topology_file, &public_keys)?;
    replace_file(&output_directory.join(plan.topology_file_name), &fs::read(topology_file)?)?;
    for (node, text) in &plan.configs {
        replace_file(&build_path(*node, "toml"), text.as_bytes())?;
    }
    for (node, _) in &plan.configs {
        Config::load(&build_path(*node, "toml"))
            .with_context(|| format!("correct this in {}", topology_file.display()))?;
    }
    for &node in &plan.unreachable_nodes {
        log::warn!("{:?} has no path to the manager", topology[node].label);
    }
    Ok(format!(
        "{} configurations are in {}, and {new_key_count} of their keys are new.\n\
         {} runs the manager. {} of {} links have no detour.",
        plan.configs.len(),
        output_directory.display(),
        topology.name(topology.manager),
        plan.unprotected_link_count,
        topology.links.len(),
    ))
}

fn check_unedited(config_file: &Path) -> anyhow::Result<()> {
    if !config_file.exists() {
        return Ok(());
    }
    let text =
        fs::read_to_string(config_file).with_context(|| format!("cannot read {}", config_file.display()))?;
    ensure!(
        plan::is_unedited(&text),
        "{} is not as a plan left it, so nothing was written; move its changes into the topology, and remove it",
        config_file.display()
    );
    Ok(())
}

/// Replaces `path` atomically, because a running node may be reading it.
fn replace_file(path: &Path, contents: &[u8]) -> anyhow::Result<()> {
    let temporary_path = path.with_added_extension("new");
    fs::write(&temporary_path, contents)
        .and_then(|()| fs::rename(&temporary_path, path))
        .with_context(|| format!("cannot write {}", path.display()))
}
