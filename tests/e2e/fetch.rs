//! `braid publish` and `braid fetch`, on real nodes.

use std::fs;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Result, ensure};
use braid_bench::lab::Fabric;
use braid_bench::link::LinkConditions;
use nix::sys::signal::Signal;
use rand::{Rng, SeedableRng};
use serde_json::Value;

use crate::support::*;

const OUTPUT_FILE: &str = "/run/copy";

/// Starts a star of `left`, `right` and `manager` around `middle`.
fn start_fabric() -> Result<Fabric> {
    let link = LinkConditions::new(50.0, braid_transport::Duration::from_millis(10));
    let links = ["left", "right", "manager"].map(|name| ([name, "middle"], link));
    let mut fabric = Fabric::build(get_program_path(), &links, "manager", "")?;
    fabric.start_all().map(|()| fabric)
}

fn publish_file(fabric: &Fabric, node: &str, name: &str, size: usize) -> Result<Vec<u8>> {
    let (file, mut data) = (format!("/run/{node}-{name}"), vec![0; size]);
    rand_pcg::Pcg64Mcg::seed_from_u64(size as u64).fill_bytes(&mut data);
    fs::write(&file, &data)?;
    let run = run_braid("publish", &fabric.get_config_path(node), &[&file, "--name", name])?;
    ensure!(
        run.exit_code == Some(0) && run.stdout.contains(&*blake3::hash(&data).to_hex()),
        "{}",
        run.stderr
    );
    Ok(data)
}

fn start_fetch(fabric: &Fabric, name: &str) -> Result<Child> {
    let mut command = Command::new(get_program_path());
    command.arg("fetch").arg(fabric.get_config_path("middle")).args([name, "-o", OUTPUT_FILE, "--json"]);
    Ok(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?)
}

/// Waits for `fetch`, verifies and removes its output, and returns the `sources` of its report.
fn finish_fetch(fetch: Child, data: &[u8]) -> Result<Vec<Value>> {
    let output = fetch.wait_with_output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    ensure!(
        fs::read(OUTPUT_FILE)? == data && !Path::new("/run/copy.braid-part").exists(),
        "the output differs from the published file, or the partial file remains"
    );
    fs::remove_file(OUTPUT_FILE)?;
    Ok(serde_json::from_value(serde_json::from_slice::<Value>(&output.stdout)?["sources"].take())?)
}

fn get_source_bytes(source: &Value) -> u64 {
    source["bytes"].as_u64().unwrap_or_default()
}

fn get_fetch_error(fabric: &Fabric, name: &str, out: &str) -> Result<String> {
    let run = run_braid("fetch", &fabric.get_config_path("middle"), &[name, "-o", out])?;
    Ok(if run.exit_code == Some(1) { run.stderr } else { String::new() })
}

#[test]
fn fetch_uses_two_publishers_and_survives_a_crash_or_modified_file() -> Result<()> {
    run_isolated(|| {
        let (mut fabric, size) = (start_fabric()?, 24 << 20);
        publish_file(&fabric, "left", "data", size)?;
        // Publications are matched by content hash, not by name.
        let data = publish_file(&fabric, "right", "other name", size)?;
        let shares: Vec<_> =
            finish_fetch(start_fetch(&fabric, "data")?, &data)?.iter().map(get_source_bytes).collect();
        assert!(shares.len() == 2 && shares.iter().all(|&share| share > size as u64 / 3), "{shares:?}");
        assert!(
            fabric.links.get_forwarded_bytes(0) + fabric.links.get_forwarded_bytes(1) < size as u64 * 5 / 4
        );

        let changed = fs::File::options().write(true).open("/run/right-other name")?;
        changed.write_all_at(&vec![7; size / 2], size as u64 / 2)?;
        let sources = finish_fetch(start_fetch(&fabric, "data")?, &data)?;
        assert!(
            sources[0]["dropped"].is_null() && sources[1]["dropped"].as_str().unwrap().contains("changed"),
            "{sources:?}"
        );
        changed.write_all_at(&data, 0)?;

        let (target, fetch) =
            (fabric.links.get_forwarded_bytes(0) + size as u64 / 4, start_fetch(&fabric, "data")?);
        wait_until(|| Ok(fabric.links.get_forwarded_bytes(0) > target))?;
        fabric.get_node("left")?.terminate(Signal::SIGKILL)?;
        let sources = finish_fetch(fetch, &data)?;
        assert!(
            get_source_bytes(&sources[0]) > 0
                && get_source_bytes(&sources[1]) > get_source_bytes(&sources[0]),
            "{sources:?}"
        );
        wait_until(|| {
            // Until the name expires, it resolves to the same content on the other node.
            let _ = fs::remove_file(OUTPUT_FILE);
            Ok(get_fetch_error(&fabric, "data", OUTPUT_FILE)?.contains("no other node"))
        })
    })
}

#[test]
fn an_interrupted_fetch_resumes_and_nothing_is_overwritten() -> Result<()> {
    run_isolated(|| {
        let (fabric, size) = (start_fabric()?, 16 << 20);
        let data = publish_file(&fabric, "left", "data", size)?;
        let mut fetch = start_fetch(&fabric, "data")?;
        wait_until(|| Ok(fabric.links.get_forwarded_bytes(0) > size as u64 / 2))?;
        fetch.kill().and_then(|()| fetch.wait())?;
        assert!(!Path::new(OUTPUT_FILE).exists());
        let refetched_bytes = get_source_bytes(&finish_fetch(start_fetch(&fabric, "data")?, &data)?[0]);
        assert!(refetched_bytes < size as u64 * 3 / 4, "{refetched_bytes}");

        fs::write("/run/mine", "mine")?;
        assert!(get_fetch_error(&fabric, "data", "/run/mine")?.contains("exists"));
        assert_eq!(fs::read("/run/mine")?, b"mine");
        fabric.machine.run_script("mkdir /run/small; mount -t tmpfs -o size=1m small /run/small")?;
        assert!(get_fetch_error(&fabric, "data", "/run/small/copy")?.contains("no room"));
        assert_eq!(fs::read_dir("/run/small")?.count(), 0);
        Ok(())
    })
}

#[test]
fn names_are_listed_withdrawn_disambiguated_and_survive_a_manager_restart() -> Result<()> {
    run_isolated(|| {
        let mut fabric = start_fabric()?;
        let sizes = [0, 1, 1368, 262_144, 262_145, 5, 6, 7, 8];
        let files = sizes.map(|size| publish_file(&fabric, "left", &format!("n{size}"), size).unwrap());
        fabric.start_node("manager")?;
        for (size, data) in sizes.iter().zip(&files) {
            finish_fetch(start_fetch(&fabric, &format!("n{size}"))?, data)?;
        }
        let other = publish_file(&fabric, "right", "n1", 2)?;
        let (hashes, reason) = (
            [&files[1], &other].map(|data| blake3::hash(data).to_string()),
            get_fetch_error(&fabric, "n1", OUTPUT_FILE)?,
        );
        assert!(hashes.iter().all(|hash| reason.contains(hash)), "{reason}");
        finish_fetch(start_fetch(&fabric, &hashes[1])?, &other)?;

        let left = fabric.get_config_path("left");
        assert_eq!(run_braid("publish", &left, &["--withdraw", "n1"])?.exit_code, Some(0));
        let list = run_braid("publish", &left, &["--list"])?.stdout;
        assert!(list.lines().count() == sizes.len() && !list.contains(&hashes[0]), "{list}");
        finish_fetch(start_fetch(&fabric, "n1")?, &other)?;
        assert!(get_fetch_error(&fabric, "/run/left-n1", OUTPUT_FILE)?.contains("no other node"));

        let socket = || Ok::<_, anyhow::Error>(fs::metadata("/run/braid-transfer/left.sock")?.mode() & 0o777);
        assert_eq!(socket()?, 0o600);
        replace_in_file(&left, "[node]", "[node]\ntransfer_group = 'root'")?;
        fabric.start_node("left")?;
        fabric.get_node("left")?.wait_until(|_| true)?;
        assert_eq!(socket()?, 0o660);
        Ok(())
    })
}

#[test]
fn fetch_over_two_lossy_paths_survives_the_failure_of_one() -> Result<()> {
    run_isolated(|| {
        let link = |rtt| LinkConditions {
            loss: 0.02,
            ..LinkConditions::new(30.0, braid_transport::Duration::from_millis(rtt))
        };
        let links =
            [(["left", "middle"], link(10)), (["left", "right"], link(6)), (["right", "middle"], link(8))];
        let mut fabric = Fabric::build(get_program_path(), &links, "middle", "")?;
        fabric.start_all()?;
        let data = publish_file(&fabric, "left", "data", 16 << 20)?;
        let fetch = start_fetch(&fabric, "data")?;
        wait_until(|| Ok((0..3).all(|link| fabric.links.get_forwarded_bytes(link) > MEGABYTE)))?;
        fabric.get_node("right")?.terminate(Signal::SIGKILL)?;
        assert_eq!(finish_fetch(fetch, &data)?[0]["paths"], 2);
        Ok(())
    })
}
