//! Files that a released version wrote keep their meaning. `tests/fixtures/v1/README.md` describes them.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use braid_bench::lab::{Host, Node, RIGHT, Transfer};
use braid_control::status::Status;
use nix::sys::signal::Signal;
use serde_json::Value;

use crate::support::*;

const FIXTURE_DIRECTORY: &str = "tests/fixtures/v1";

/// Each config file, with the node name, port count, peer count and public key that version 1 reported.
const CONFIG_SUMMARIES: [(&str, &str, usize, usize, &str); 6] = [
    ("every-key/braid.toml", "every-key", 6, 6, "AncvpbtnBALoXgDUaiZjOenfA7Mjha313fMqztEUAls="),
    ("init/branch/braid.toml", "branch", 3, 1, "vUMKF/BRsCPhuOiHKcHsSLmKbAlZE87EBUftTklDmyg="),
    ("init/hub/braid.toml", "hub", 2, 1, "GX4TmsgvAB9zm8Vxivcs1+41L/EFlaA7Ez4tXCIBCg8="),
    ("plan/london.toml", "london", 5, 2, "zDvV0E6CacbirhrVe0DTTAkqduNiElMamkZ4JcHsN0o="),
    ("plan/paris.toml", "paris", 3, 2, "SD4+FJf/7Kyx8GC84PXjJctONP/5nNjUOLqh8QWMzS4="),
    ("plan/vienna.toml", "vienna", 3, 2, "jvFthXZXheodGwKyEkAahQQXbJqOanPvTQdjmVp4zCg="),
];

/// Each capped path of `state/`, with its used bytes and its cap in bytes.
const CAP_USAGE: [(&str, u64, u64); 2] = [("lte", 2_024_514, 2_000_000), ("wan1", 9_597_018, 50_000_000_000)];

/// The size of the published file, and how much of it `download/data.braid-part` holds.
const PUBLISHED_BYTES: usize = 6 * 262_144 + 1000;
const STORED_BYTES: usize = 2 * 262_144;

/// Copies a directory tree. Every file gets mode 0600, which keys need and git does not store.
fn copy_directory(source: &Path, destination: &Path) -> Result<()> {
    fs::create_dir_all(destination)?;
    for entry in fs::read_dir(source)? {
        let entry = entry?;
        let target = destination.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            copy_directory(&entry.path(), &target)?;
        } else {
            fs::copy(entry.path(), &target)?;
            fs::set_permissions(&target, Permissions::from_mode(0o600))?;
        }
    }
    Ok(())
}

/// Copies the fixtures into the sandbox's private `/run`, and returns the directory of the copy.
fn install_fixtures() -> Result<PathBuf> {
    let directory = PathBuf::from("/run/v1");
    copy_directory(&get_repository_path(FIXTURE_DIRECTORY), &directory).map(|()| directory)
}

/// Runs a command that must succeed, and returns its standard output.
fn run_command(arguments: &[&str]) -> Result<String> {
    let run = run_braid_with_args(arguments)?;
    ensure!(run.exit_code == Some(0), "{arguments:?} exited with {:?}: {}", run.exit_code, run.stderr);
    Ok(run.stdout)
}

/// Asserts that `actual` equals `expected`, except that its objects may have additional fields.
fn assert_json_includes(actual: &Value, expected: &Value, location: &str) {
    match (actual, expected) {
        (Value::Object(_), Value::Object(fields)) => {
            for (name, field) in fields {
                assert_json_includes(&actual[name], field, &format!("{location}.{name}"));
            }
        }
        (Value::Array(actual), Value::Array(expected)) if actual.len() == expected.len() => {
            for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
                assert_json_includes(actual, expected, &format!("{location}[{index}]"));
            }
        }
        _ => assert_eq!(actual, expected, "at {location}"),
    }
}

/// Starts the nodes of `plan/` on one host, and waits until every link and management session is up.
fn start_planned_nodes(fixtures: &Path) -> Result<[Node; 3]> {
    let host = Host::new(false)?;
    (0..3).try_for_each(|index| {
        host.connect_without_offloads(&format!("a{index}"), &host, &format!("b{index}"))
    })?;
    let start_node =
        |name| Node::start(get_program_path(), &host, &fixtures.join(format!("plan/{name}.toml")));
    let [mut london, mut paris, mut vienna] =
        [start_node("london")?, start_node("paris")?, start_node("vienna")?];
    london.wait_for_paths(2)?;
    vienna.wait_for_paths(2)?;
    paris.wait_until(|status| {
        status
            .fabric
            .as_ref()
            .is_some_and(|fabric| fabric.silent_nodes.is_empty() && fabric.dead_links.is_empty())
    })?;
    Ok([london, paris, vienna])
}

#[test]
fn v1_configs_and_keys_load_with_the_same_public_keys() -> Result<()> {
    let directory = tempfile::tempdir()?;
    copy_directory(&get_repository_path(FIXTURE_DIRECTORY), directory.path())?;
    for (file, name, port_count, peer_count, public_key) in CONFIG_SUMMARIES {
        let output = run_command(&["check", &directory.path().join(file).to_string_lossy()])?;
        let expected =
            format!("node {name}, ports: {port_count}, peers: {peer_count}, public key {public_key}");
        assert!(output.contains(&expected), "expected {expected:?} in {output:?}");
    }
    Ok(())
}

#[test]
fn v1_init_configs_carry_traffic_over_both_paths() -> Result<()> {
    run_isolated(|| {
        let fixtures = install_fixtures()?;
        let mut sites = create_sites(&[(20.0, 10), (20.0, 10)])?;
        sites.branch_config = fixtures.join("init/branch/braid.toml");
        sites.hub_config = fixtures.join("init/hub/braid.toml");
        let _nodes = sites.start_nodes(2)?;
        let transfer = Transfer::start(&sites.left, &sites.right, RIGHT, None)?;
        (0..2).try_for_each(|link| wait_for_link(&sites.links, link, &transfer))?;
        transfer.finish().map(drop)
    })
}

#[test]
fn v1_topologies_yield_the_same_link_ids_and_paths() -> Result<()> {
    let directory = get_repository_path(FIXTURE_DIRECTORY).join("topology");
    for format in ["toml", "graphml"] {
        let topology = directory.join(format!("network.{format}"));
        for (query, arguments) in [("links", &[][..]), ("paths", &["london", "vienna", "--count", "3"])] {
            let output =
                run_command(&[&["topo", query, &topology.to_string_lossy(), "--json"], arguments].concat())?;
            let expected_file = format!("{format}-{query}.json");
            let expected = serde_json::from_slice(&fs::read(directory.join(&expected_file))?)?;
            assert_json_includes(&serde_json::from_str(&output)?, &expected, &expected_file);
        }
    }
    Ok(())
}

#[test]
fn replanning_a_v1_plan_accepts_its_checksums_and_keeps_its_keys() -> Result<()> {
    let directory = tempfile::tempdir()?;
    copy_directory(&get_repository_path(FIXTURE_DIRECTORY), directory.path())?;
    let resolve_path = |file: &str| directory.path().join(file).to_string_lossy().into_owned();
    run_command(&["topo", "plan", &resolve_path("topology/network.toml"), "--out", &resolve_path("plan")])?;
    for (file, .., public_key) in CONFIG_SUMMARIES.iter().filter(|(file, ..)| file.starts_with("plan/")) {
        let output = run_command(&["check", &resolve_path(file)])?;
        assert!(output.contains(public_key), "expected {public_key:?} in {output:?}");
    }
    Ok(())
}

/// The stored billing periods start in the year 2200, so no reset day has passed when this runs.
#[test]
fn v1_state_file_keeps_the_usage_of_capped_paths() -> Result<()> {
    run_isolated(|| {
        let config = install_fixtures()?.join("state/braid.toml");
        // Handshakes count as usage. `lte` has reached its cap and `wan1` gets no lease, so none is sent.
        replace_in_file(&config, "addresses = [\"10.1.0.1/24\"]\ngateways = [\"10.1.0.2\"]", "dhcp = true")?;
        let host = Host::new(false)?;
        host.run_script(
            "for port in lan0 wan0 wan1; do ip link add $port up type veth peer name $port-peer; done",
        )?;
        let is_cap_reached = |status: &Status| {
            find_path(status, "lte")
                .is_some_and(|path| path.down.as_deref() == Some("its data cap is reached"))
        };
        // The second start reads whatever the first one wrote back.
        for start_count in 1..=2 {
            let mut node = Node::start(get_program_path(), &host, &config)?;
            let status = node.wait_until(is_cap_reached)?;
            for (name, used_bytes, cap_bytes) in CAP_USAGE {
                let cap =
                    find_path(&status, name).and_then(|path| path.cap).context("no cap in the status")?;
                assert_eq!(
                    (cap.used, cap.bytes),
                    (used_bytes, cap_bytes),
                    "path {name}, start {start_count}"
                );
            }
            assert_eq!(status.state_file_error, None);
            assert!(node.terminate(Signal::SIGTERM)?.success(), "{}", node.read_log());
        }
        Ok(())
    })
}

#[test]
fn v1_partial_download_resumes_over_a_v1_plan_without_refetching_stored_pieces() -> Result<()> {
    run_isolated(|| {
        let fixtures = install_fixtures()?;
        let [london, _paris, vienna] = start_planned_nodes(&fixtures)?;
        let content: Vec<u8> = (0..PUBLISHED_BYTES).map(|offset| (offset % 251) as u8).collect();
        fs::write("/run/data", &content)?;
        run_command(&["publish", &london.config_file.to_string_lossy(), "/run/data", "--name", "data"])?;

        let output_file = fixtures.join("download/data");
        let (config, output_path) = (vienna.config_file.to_string_lossy(), output_file.to_string_lossy());
        let report: Value =
            serde_json::from_str(&run_command(&["fetch", &config, "data", "-o", &output_path, "--json"])?)?;
        assert_eq!(report["sources"][0]["bytes"], PUBLISHED_BYTES - STORED_BYTES, "{report}");
        assert!(fs::read(&output_file)? == content, "{output_path} differs from the published file");
        assert!(!output_file.with_added_extension("braid-part").exists());
        Ok(())
    })
}
