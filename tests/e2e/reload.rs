//! Configuration reloads under traffic.

use std::fs;

use anyhow::Result;
use braid_bench::lab::{HUB, RIGHT, Transfer};
use braid_control::status::Status;
use braid_transport::{ControllerKind, Coupling, SchedulerKind};
use nix::sys::signal::Signal;

use crate::support::*;

/// Each group's id and members.
fn list_groups(status: &Status) -> Vec<(u32, Vec<&str>)> {
    let groups = status.peers.iter().flat_map(|peer| &peer.groups);
    groups.map(|group| (group.group.id, group.windows.keys().map(String::as_str).collect())).collect()
}

fn get_controller(status: &Status, name: &str) -> Option<ControllerKind> {
    Some(find_path(status, name)?.report.as_ref()?.controller)
}

#[test]
fn reload_changes_groups_and_paths_at_both_ends_during_a_transfer() -> Result<()> {
    run_isolated(|| {
        let sites = create_sites(&[(15.0, 10), (15.0, 12), (15.0, 14)])?;
        let (file, third_path) =
            (&sites.branch_config, format!("[peer.hub.path.p2]\nwan = \"w2\"\nremote = \"{HUB}\"\n"));
        replace_in_file(file, &third_path, "")?;
        replace_in_file(file, "wan = \"w0\"", "wan = \"w0\"\ngroup_id = 1")?;
        replace_in_file(file, "wan = \"w1\"", "wan = \"w1\"\ngroup_id = 2")?;
        let mut nodes = sites.start_nodes(2)?;
        let transfer = Transfer::start(&sites.left, &sites.right, RIGHT, None)?;
        let mut reload_and_wait_until = |predicate: &dyn Fn(&Status) -> bool| {
            reload_node(&nodes[0])?;
            nodes.iter_mut().try_for_each(|node| node.wait_until(predicate).map(drop))?;
            transfer.wait_for_bytes(MEGABYTE / 2)
        };
        reload_and_wait_until(&|status| list_groups(status) == [(1, vec!["p0"]), (2, vec!["p1"])])?;

        replace_in_file(file, "group_id = 2", "group_id = 1")?;
        reload_and_wait_until(&|status| list_groups(status) == [(1, vec!["p0", "p1"])])?;
        append_to_file(file, &format!("[group.1]\ncoupling = 'LIA'\n{third_path}controller = 'cubic'\n"))?;
        replace_in_file(file, "[peer.hub]", "[peer.hub]\nscheduler = 'min-rtt'")?;
        reload_and_wait_until(&|status| {
            let peer = &status.peers[0];
            (peer.groups[0].group.coupling, peer.scheduler) == (Coupling::Lia, Some(SchedulerKind::MinRtt))
                && get_controller(status, "p2") == Some(ControllerKind::Cubic)
        })?;
        wait_for_link(&sites.links, 2, &transfer)?;
        replace_in_file(
            file,
            &format!("[peer.hub.path.p0]\nwan = \"w0\"\ngroup_id = 1\nremote = \"{HUB}\"\n"),
            "",
        )?;
        reload_and_wait_until(&|status| {
            find_path(status, "p0").is_none() && get_controller(status, "p1") == Some(ControllerKind::Rate)
        })?;

        // A file that is invalid or needs a restart is rejected whole, including its valid changes.
        let valid_config = fs::read_to_string(file)?;
        for (from, to, message) in [
            ("coupling", "cupling", "did you mean `coupling`?"),
            ("\"lan0\"", "\"lan7\"", "lan.office.device"),
        ] {
            fs::write(file, valid_config.replace(from, to).replace("group_id = 1", "group_id = 5"))?;
            let failed_reload = run_braid("reload", file, &[])?;
            assert_eq!(failed_reload.exit_code, Some(2));
            assert_contains(&failed_reload.stderr, message);
            assert_eq!(list_groups(&nodes[0].get_status()?), [(1, vec!["p1"])]);
        }
        fs::write(file, valid_config.replace("group_id = 1", "group_id = 7"))?;
        nodes[0].send_signal(Signal::SIGHUP)?;
        nodes[1].wait_until(|status| list_groups(status) == [(7, vec!["p1"])])?;

        transfer.wait_for_bytes(MEGABYTE / 2)?;
        transfer.finish()?;
        for node in &nodes {
            let status = node.get_status()?;
            assert_eq!(["expired", "peer_down", "no_route"].map(|reason| status.drops[reason]), [0; 3]);
            assert!(!node.read_log().contains("restarted"), "{}", node.read_log());
        }
        Ok(())
    })
}

#[test]
fn reload_changes_routes_addresses_and_keys() -> Result<()> {
    run_isolated(|| {
        let sites = create_sites(&[(20.0, 4)])?;
        let [mut branch, mut hub] = sites.start_nodes(1)?;
        sites.right.run_script("ip addr add 172.16.0.5/32 dev lo")?;
        assert_contains(&send_ping(&sites.left, "172.16.0.5")?, "Unreachable");
        replace_in_file(&sites.branch_config, "routes = [", "routes = ['172.16.0.0/16', ")?;
        replace_in_file(
            &sites.hub_config,
            "[lan.office]",
            "[lan.office]\nroutes = [{ to = '172.16.0.0/16', via = '192.168.2.2' }]",
        )?;
        replace_in_file(&sites.branch_config, "\"10.1.0.1/24\"", "\"10.1.0.7/24\"")?;
        [&branch, &hub].into_iter().try_for_each(reload_node)?;
        hub.wait_until(|status| {
            status.peers[0].paths.iter().any(|path| path.remote.unwrap().ip().to_string() == "10.1.0.7")
        })?;
        branch.wait_for_paths(1)?;
        assert_contains(&send_ping(&sites.left, "172.16.0.5")?, " 1 received");

        let (old, new) =
            (branch.get_status()?.public_key.unwrap(), generate_key(std::path::Path::new("/run/new.key"))?);
        replace_in_file(&sites.branch_config, "branch.key", "new.key")?;
        replace_in_file(&sites.hub_config, &old, &new)?;
        [&branch, &hub].into_iter().try_for_each(reload_node)?;
        assert_eq!(branch.wait_for_paths(1)?.public_key, Some(new));
        hub.wait_for_paths(1)?;
        assert_contains(&send_ping(&sites.left, RIGHT)?, " 1 received");
        Ok(())
    })
}
