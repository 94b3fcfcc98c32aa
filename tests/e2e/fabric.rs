//! Kernel TCP over planned fabrics of real nodes.

use anyhow::{Context, Result};
use braid_bench::lab::{Fabric, RIGHT, Transfer};
use braid_bench::link::LinkConditions;
use nix::sys::signal::Signal;

use crate::support::*;

/// Starts a fabric of 20 Mbit/s `links`, each written like `left-a`. Later links have longer delays.
fn start_fabric(links: &str, manager: &str, extra: &str) -> Result<Fabric> {
    let link = |(link_name, index): (&'_ str, u64)| {
        (link_name.split('-').map(String::from).collect::<Vec<_>>(), index)
    };
    let link_ends: Vec<_> = links.split_whitespace().zip(0..).map(link).collect();
    let conditions =
        |index| LinkConditions::new(20.0, braid_transport::Duration::from_micros(4000 + 200 * index));
    let links: Vec<_> =
        link_ends.iter().map(|(ends, index)| ([&*ends[0], &*ends[1]], conditions(*index))).collect();
    let mut fabric = Fabric::build(get_program_path(), &links, manager, extra)?;
    fabric.start_all().map(|()| fabric)
}

fn build_path_request(paths: usize) -> String {
    format!("[node.left.peer.right]\nfabric_paths = {paths}\n")
}

/// Waits until the paths of `left` satisfy `predicate`. Each is its transit nodes and a bitmask of the paths
/// in its group.
fn wait_for_paths(fabric: &mut Fabric, predicate: impl Fn(&[(&str, u8)]) -> bool) -> Result<()> {
    let mut last_seen = String::new();
    wait_until(|| {
        let paths = fabric.list_paths("left")?;
        let compute_group_mask =
            |group| paths.iter().enumerate().map(|(bit, path)| u8::from(path.1 == group) << bit).sum();
        let actual: Vec<_> = paths
            .iter()
            .map(|(nodes, group)| (&nodes[5..nodes.len() - 6], compute_group_mask(*group)))
            .collect();
        last_seen = format!("the paths are {actual:?}");
        Ok(predicate(&actual))
    })
    .context(last_seen)
}

/// Runs a transfer over three paths until each of `used_links` has carried traffic, and then cuts the first.
fn check_three_path_failover(
    links: &str,
    before: impl Fn(&[(&str, u8)]) -> bool,
    used_links: &[usize],
    after: &[(&str, u8)],
) -> Result<()> {
    let mut fabric = start_fabric(links, "right", &build_path_request(3))?;
    wait_for_paths(&mut fabric, before)?;
    let transfer = Transfer::start(&fabric.left, &fabric.right, RIGHT, None)?;
    used_links.iter().try_for_each(|&link| wait_for_link(&fabric.links, link, &transfer))?;
    fabric.links.set_link_down(used_links[0], true);
    wait_for_paths(&mut fabric, |paths| paths == after)?;
    used_links[1..].iter().try_for_each(|&link| wait_for_link(&fabric.links, link, &transfer))?;
    transfer.finish().map(drop)
}

#[test]
fn three_disjoint_paths_are_three_groups() -> Result<()> {
    let (links, before) = ("left-a a-right left-b b-right left-c c-right", [("a", 1), ("b", 2), ("c", 4)]);
    run_isolated(|| {
        check_three_path_failover(links, |paths| paths == before, &[1, 3, 5], &[("b", 1), ("c", 2)])
    })
}

#[test]
fn two_paths_that_share_a_link_are_one_group() -> Result<()> {
    let (links, before) = ("left-x x-right x-b b-right left-c c-right", [("c", 1), ("x b", 6), ("x", 6)]);
    run_isolated(|| {
        check_three_path_failover(links, |paths| paths == before, &[1, 5], &[("c", 1), ("x b", 2)])
    })
}

#[test]
fn path_that_shares_links_with_two_others_merges_their_groups() -> Result<()> {
    let before = |paths: &[(&str, u8)]| paths.len() == 3 && paths.iter().all(|path| path.1 == 7);
    run_isolated(|| {
        check_three_path_failover(
            "left-x x-right left-y y-right x-y",
            before,
            &[1, 3],
            &[("x y", 3), ("y", 3)],
        )
    })
}

#[test]
fn bypass_route_carries_the_path_until_the_manager_returns() -> Result<()> {
    run_isolated(|| {
        let mut fabric = start_fabric("left-a a-right a-b b-right left-m m-a", "m", &build_path_request(1))?;
        wait_for_paths(&mut fabric, |paths| paths == [("a", 1)])?;
        let transfer = Transfer::start(&fabric.left, &fabric.right, RIGHT, None)?;
        fabric.get_node("m")?.terminate(Signal::SIGKILL)?;
        wait_for_link(&fabric.links, 1, &transfer)?;
        fabric.links.set_link_down(1, true);
        fabric
            .get_node("a")?
            .wait_until(|status| status.ports.iter().any(|port| port.name == "right" && port.is_bypassed))?;
        wait_for_link(&fabric.links, 3, &transfer)?;
        wait_for_paths(&mut fabric, |paths| paths == [("a", 1)])?;

        fabric.start_node("m")?;
        wait_for_paths(&mut fabric, |paths| paths == [("a b", 1)])?;
        let dead_links = fabric.get_node("m")?.get_status()?.fabric.unwrap().dead_links;
        assert!(dead_links.iter().any(|link| link.contains("right")), "{dead_links:?}");
        wait_for_link(&fabric.links, 3, &transfer)?;
        transfer.finish().map(drop)
    })
}

#[test]
fn static_paths_need_no_manager_and_reload_beside_a_udp_path() -> Result<()> {
    run_isolated(|| {
        let mut fabric = start_fabric("left-a a-right left-b b-right a-m", "m", &build_path_request(0))?;
        fabric.get_node("m")?.terminate(Signal::SIGKILL)?;
        let paths_output = run_braid_with_args(&[
            "topo",
            "paths",
            &fabric.topology_file().to_string_lossy(),
            "left",
            "right",
        ])?
        .stdout;
        let tables: Vec<_> = paths_output.split("\n\n").collect();
        let (left, right) = (fabric.get_config_path("left"), fabric.get_config_path("right"));
        append_to_file(&left, &format!("[peer.right.path.first]\n{}\n", tables[0]))?;
        assert_eq!(run_braid("reload", &left, &[])?.exit_code, Some(0));
        wait_for_paths(&mut fabric, |paths| paths == [("a", 1)])?;
        let transfer = Transfer::start(&fabric.left, &fabric.right, RIGHT, None)?;
        wait_for_link(&fabric.links, 1, &transfer)?;
        replace_in_file(&left, tables[0], tables[1])?;
        assert_eq!(run_braid("reload", &left, &[])?.exit_code, Some(0));
        wait_for_link(&fabric.links, 3, &transfer)?;

        fabric.machine.connect_without_offloads("wan0", &fabric.machine, "wan1")?;
        append_to_file(
            &right,
            "[wan.w]\ndevice = \"wan1\"\naddresses = [\"10.0.0.2/24\"]\nlisten = 47200\n",
        )?;
        append_to_file(&left, "[wan.w]\ndevice = \"wan0\"\naddresses = [\"10.0.0.1/24\"]\n")?;
        append_to_file(&left, "[peer.right.path.udp]\nwan = \"w\"\nremote = \"10.0.0.2:47200\"\n")?;
        ["left", "right"].into_iter().try_for_each(|name| fabric.start_node(name))?;
        let status = fabric.get_node("right")?.wait_for_paths(2)?;
        assert!(
            find_path(&status, "udp").unwrap().remote.is_some()
                && find_path(&status, "first").unwrap().zfilter.is_some()
        );
        transfer.wait_for_bytes(MEGABYTE)?;
        fabric.machine.run_script("ip link set wan0 down")?;
        wait_for_link(&fabric.links, 3, &transfer)?;
        transfer.finish().map(drop)
    })
}

#[test]
fn new_session_avoids_a_loaded_link() -> Result<()> {
    run_isolated(|| {
        let extra = build_path_request(1) + "[node.c.peer.right]\nfabric_paths = 0\n";
        let mut fabric = start_fabric("left-a a-right c-a c-b b-right", "b", &extra)?;
        wait_for_paths(&mut fabric, |paths| paths == [("a", 1)])?;
        let transfer = Transfer::start(&fabric.left, &fabric.right, RIGHT, None)?;
        transfer.wait_for_bytes(5 * MEGABYTE)?;
        let unloaded_paths = run_braid_with_args(&[
            "topo",
            "paths",
            &fabric.topology_file().to_string_lossy(),
            "c",
            "right",
            "--count",
            "1",
        ])?;
        assert!(unloaded_paths.stdout.starts_with("# c > a > right"), "{}", unloaded_paths.stdout);
        replace_in_file(&fabric.get_config_path("c"), "fabric_paths = 0", "fabric_paths = 1")?;
        assert_eq!(run_braid("reload", &fabric.get_config_path("c"), &[])?.exit_code, Some(0));
        fabric.get_node("c")?.wait_for_paths(1)?;
        assert_eq!(fabric.list_paths("c")?[0].0, "c b right");
        transfer.finish().map(drop)
    })
}
