//! Data usage survives damaged state files, wrong clocks and renames.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use braid_bench::lab::{Node, RIGHT, Sites, Transfer};
use braid_control::status::Status;
use nix::sys::signal::Signal;

use crate::support::*;

const STATE_FILE: &str = "/run/branch.state";
const GIGABYTE: u64 = 1_000_000_000;

/// Two paths, of which `p1` has a cap of 10 GB.
fn build_sites() -> Result<Sites> {
    let sites = create_sites(&[(20.0, 4), (20.0, 4)])?;
    replace_in_file(&sites.branch_config, "[node]", "[node]\nstate_file = 'branch.state'")?;
    replace_in_file(&sites.branch_config, "wan = \"w1\"", "wan = \"w1\"\ndata_cap_gb = 10")?;
    Ok(sites)
}

fn get_used_gigabytes(node: &mut Node, name: &str) -> Result<u64> {
    let status = node.wait_until(|status| find_path(status, name).is_some())?;
    Ok(find_path(&status, name).unwrap().cap.unwrap().used / GIGABYTE)
}

fn is_usage_unknown(status: &Status) -> bool {
    find_path(status, "p1")
        .and_then(|path| path.down.as_ref())
        .is_some_and(|reason| reason.contains("usage is unknown"))
}

/// The first day of the month that is `offset` months from this one.
fn get_month_start(offset: i32) -> Result<String> {
    let script = format!("date -u +%F -d \"$(date -u +%Y-%m-01) {offset:+} months\"");
    Ok(String::from_utf8(Command::new("sh").args(["-c", &script]).output()?.stdout)?.trim().into())
}

/// Moves every date in the state file by `offset` months, which to the node is a clock step by `-offset`.
fn shift_dates(offset: i32) -> Result<()> {
    let mut text = fs::read_to_string(STATE_FILE)?;
    for month in -2..=2 {
        text = text.replace(&get_month_start(month)?, &format!("<{month}>"));
    }
    for month in -2..=2 {
        text = text.replace(&format!("<{month}>"), &get_month_start(month + offset)?);
    }
    Ok(fs::write(STATE_FILE, text)?)
}

#[test]
fn a_damaged_state_file_is_kept_and_closes_unneeded_capped_paths_until_their_usage_is_set() -> Result<()> {
    run_isolated(|| {
        let (sites, truncated) = (build_sites()?, "{\"usage\": {\"hub/p1\": {\"si");
        let expect_warnings = |expected_text| -> Result<()> {
            for command in ["check", "doctor"] {
                let run = sites.branch.enter(|| run_braid(command, &sites.branch_config, &[]))?;
                assert_eq!(run.exit_code, Some(0), "{}{}", run.stdout, run.stderr);
                assert_contains(&(run.stdout + &run.stderr), expected_text);
            }
            Ok(())
        };
        fs::write(STATE_FILE, truncated)?;
        expect_warnings("branch.state is damaged")?;
        assert_eq!(fs::read_to_string(STATE_FILE)?, truncated);

        let [mut branch, _hub] = sites.start_nodes(1)?;
        let backup = Path::new("/run/branch.state.damaged");
        branch.wait_until(|status| {
            is_usage_unknown(status) && fs::read_to_string(backup).is_ok_and(|text| text == truncated)
        })?;
        assert_contains(&branch.read_log(), "branch.state.damaged");
        branch.terminate(Signal::SIGKILL)?;
        branch = sites.start_branch()?;
        branch.wait_until(is_usage_unknown)?;
        assert_contains(&run_braid("status", &sites.branch_config, &[])?.stdout, "braid set-usage");
        expect_warnings("the usage of hub/p1 is unknown")?;

        assert_contains(
            &run_braid("set-usage", &sites.branch_config, &["hub/p0", "1"])?.stderr,
            "choose one of: hub/p1",
        );
        assert_eq!(run_braid("set-usage", &sites.branch_config, &["hub/p1", "-1"])?.exit_code, Some(2));
        assert_eq!(run_braid("set-usage", &sites.branch_config, &["hub/p1", "3.5"])?.exit_code, Some(0));
        assert_eq!(branch.wait_for_paths(2)?.state_file_error, None);
        branch.terminate(Signal::SIGTERM)?;
        branch = sites.start_branch()?;
        assert_eq!(get_used_gigabytes(&mut branch, "p1")?, 3);
        branch.terminate(Signal::SIGTERM)?;

        // Without a cap nothing is closed, and a second damaged file does not replace the first.
        replace_in_file(&sites.branch_config, "data_cap_gb = 10", "")?;
        fs::write(STATE_FILE, "")?;
        branch = sites.start_branch()?;
        assert_contains(&branch.wait_for_paths(2)?.state_file_error.unwrap(), "is damaged");
        branch.terminate(Signal::SIGTERM)?;
        assert_eq!(fs::read_to_string(backup)?, truncated);
        assert_eq!(fs::read_to_string("/run/branch.state.damaged.1")?, "");
        Ok(())
    })
}

#[test]
fn a_path_with_unknown_usage_is_a_last_resort_and_closes_at_its_cap() -> Result<()> {
    run_isolated(|| {
        let sites = build_sites()?;
        let is_up = |status: &Status, name| find_path(status, name).is_some_and(|path| path.down.is_none());
        fs::write(STATE_FILE, "{")?;
        let [mut branch, _hub] = sites.start_nodes(1)?;
        branch.wait_until(|status| is_up(status, "p0") && is_usage_unknown(status))?;

        sites.branch.run_script("ip link set wan0 down")?;
        branch.wait_until(|status| is_up(status, "p1"))?;
        let transfer = Transfer::start(&sites.left, &sites.right, RIGHT, None)?;
        transfer.wait_for_bytes(MEGABYTE)?;
        sites.branch.run_script("ip link set wan0 up")?;
        branch.wait_until(|status| is_up(status, "p0") && is_usage_unknown(status))?;
        transfer.finish()?;

        // The bytes since the damage survive a restart, and count against the cap of the only path.
        branch.terminate(Signal::SIGTERM)?;
        sites.branch.run_script("ip link set wan0 down")?;
        replace_in_file(&sites.branch_config, "data_cap_gb = 10", "data_cap_gb = 0.001")?;
        branch = sites.start_branch()?;
        let status = branch.wait_until(|status| {
            find_path(status, "p1")
                .is_some_and(|path| path.down.as_deref() == Some("its data cap is reached"))
        })?;
        assert_contains(&status.state_file_error.unwrap(), "the usage of hub/p1 is unknown");
        Ok(())
    })
}

#[test]
fn of_two_paths_with_unknown_usage_only_the_first_stays_open() -> Result<()> {
    run_isolated(|| {
        let sites = build_sites()?;
        replace_in_file(&sites.branch_config, "wan = \"w0\"", "wan = \"w0\"\ndata_cap_gb = 10")?;
        fs::write(STATE_FILE, "{")?;
        let [mut branch, _hub] = sites.start_nodes(1)?;
        branch.wait_until(is_usage_unknown)?;
        let transfer = Transfer::start(&sites.left, &sites.right, RIGHT, None)?;
        transfer.wait_for_bytes(MEGABYTE)?;
        assert!(!branch.read_log().contains("path p0 is closed"), "{}", branch.read_log());
        transfer.finish().map(drop)
    })
}

#[test]
fn usage_in_the_first_file_format_survives_renames_and_wrong_clocks() -> Result<()> {
    run_isolated(|| {
        let (sites, since) = (build_sites()?, get_month_start(0)?);
        fs::write(
            STATE_FILE,
            format!(r#"{{"usage": {{"hub/p1": {{"since": "{since}", "bytes": 7000000000}}}}}}"#),
        )?;
        let mut branch = sites.start_branch()?;
        assert_eq!(get_used_gigabytes(&mut branch, "p1")?, 7);
        replace_in_file(&sites.branch_config, "path.p1", "path.lte")?;
        reload_node(&branch)?;
        assert_eq!(get_used_gigabytes(&mut branch, "lte")?, 7);
        branch.terminate(Signal::SIGTERM)?;
        replace_in_file(&sites.branch_config, "peer.hub", "peer.office")?;

        // The clock is a month behind, right, a month ahead, and right again.
        for (offset, expected) in [(1, 7), (-1, 7), (-1, 0), (1, 7)] {
            shift_dates(offset)?;
            branch = sites.start_branch()?;
            assert_eq!(get_used_gigabytes(&mut branch, "lte")?, expected);
            branch.terminate(Signal::SIGTERM)?;
        }
        Ok(())
    })
}
