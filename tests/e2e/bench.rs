//! `braid bench`, and the example configurations for generators.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use braid_bench::lab::{Emulator, Host, Node};
use braid_bench::link::LinkConditions;
use braid_bench::speed::results::Trials;
use braid_control::hardware::get_cpu_affinity;
use braid_transport::Duration;

use crate::support::*;

const MEMIF_ARGS: &str = "--tx net_memif0,socket=/braid-in --rx net_memif1,socket=/braid-out";

fn run_generator(host: &Host, arguments: &str) -> Result<Trials> {
    let run = host
        .enter(|| run_braid_with_args(&format!("bench --json {arguments}").split(' ').collect::<Vec<_>>()))?;
    ensure!(run.exit_code == Some(0), "{}", run.stderr);
    Ok(serde_json::from_str(&run.stdout)?)
}

/// Creates a host whose interfaces `a` and `b` are joined by an emulated link.
fn create_link(conditions: LinkConditions) -> Result<(Host, Host, Emulator)> {
    let (host, emulator_host) = (Host::new(false)?, Host::new(false)?);
    host.connect_without_offloads("a", &emulator_host, "near0")?;
    host.connect_without_offloads("b", &emulator_host, "far0")?;
    let emulator = Emulator::start(&emulator_host, &[conditions])?;
    Ok((host, emulator_host, emulator))
}

/// Starts the example configuration `name` on an allowed CPU.
fn start_example(host: &Host, name: &str, peer_key: &str) -> Result<Node> {
    let file = Path::new("/run").join(name).with_extension("toml");
    let rewrite_line = |line: &str| match line.split(' ').next() {
        Some("cores") => Ok(format!("cores = {:?}\n", &get_cpu_affinity()?[..1])),
        Some("public_key") => Ok(format!("public_key = {peer_key:?}\n")),
        _ => Ok(format!("{line}\n")),
    };
    fs::write(
        &file,
        fs::read_to_string(get_repository_path(&format!("configs/bench/{name}.toml")))?
            .lines()
            .map(rewrite_line)
            .collect::<Result<String>>()?,
    )?;
    let mut node = Node::start(get_program_path(), host, &file)?;
    node.wait_until(|_| true).map(|_| node)
}

#[test]
fn generator_measures_loss_latency_and_reordering_of_an_emulated_link() -> Result<()> {
    run_isolated(|| {
        let (host, _emulator_host, emulator) = create_link(LinkConditions {
            loss: 0.1,
            buffer_bytes: 1 << 24,
            ..LinkConditions::new(1000.0, Duration::from_millis(60))
        })?;
        let trial =
            run_generator(&host, "--tx a --rx b --size imix --rate 0.002 --flows 1")?.trials.remove(0);
        let (loss, latency) = (trial.lost as f64 / trial.sent as f64, trial.latency_us.unwrap());
        assert!(trial.sent > 2000 && (0.07..0.13).contains(&loss) && trial.reordered == 0, "{trial:?}");
        // A busy machine can only add to the delay.
        assert!(latency.p50 >= 30_000.0 && latency.p99_99 >= latency.p50, "{trial:?}");

        emulator.update_link(0, |link| (link.loss, link.reorder) = (0.0, 0.05));
        let trial = run_generator(&host, "--tx a --rx b --size 64 --rate 0.002 --flows 1")?.trials.remove(0);
        assert!((0.025..0.075).contains(&(trial.reordered as f64 / trial.sent as f64)), "{trial:?}");
        assert!(trial.latency_us.unwrap().p99 >= 60_000.0, "{trial:?}");
        Ok(())
    })
}

#[test]
fn zero_loss_search_stays_below_the_link_rate() -> Result<()> {
    run_isolated(|| {
        // The link carries 2,000 frames per second, and buffers 200.
        let (host, _emulator_host, _emulator) = create_link(LinkConditions {
            buffer_bytes: 200_000,
            ..LinkConditions::new(16.0, Duration::from_millis(2))
        })?;
        let results = run_generator(
            &host,
            "--tx a --rx b --size 1004 --rate 0.008 --seconds 0.5 --search --pause 0.2 --plot /run/plots",
        )?;
        let zero_loss_trial = &results.zero_loss[0];
        assert!(
            results.trials[0].lost > 0 && zero_loss_trial.lost == 0 && zero_loss_trial.offered_mpps < 0.0026,
            "{results:?}"
        );
        assert!(fs::read_to_string("/run/plots/latency.svg")?.contains("1004 at"));
        Ok(())
    })
}

#[test]
fn learning_frames_teach_a_router_the_destinations() -> Result<()> {
    run_isolated(|| {
        let (host, router) = (Host::new(false)?, Host::new(true)?);
        host.connect_without_offloads("a", &router, "in")?;
        host.connect_without_offloads("b", &router, "out")?;
        router.run_script(
            "ip link set in address 02:00:00:00:00:01
             echo 1 | tee /proc/sys/net/ipv4/ip_forward /proc/sys/net/ipv6/conf/all/forwarding
             ip addr add 198.18.0.1/24 dev in; ip addr add 198.18.1.1/24 dev out
             ip addr add 2001:2::1/64 dev in; ip addr add 2001:2:0:1::1/64 dev out",
        )?;
        // The generator answers no solicitation, so the router can forward only to neighbors that it has learned.
        for prefixes in ["--from 198.18.0.0/24 --to 198.18.1.0/24", "--from 2001:2::/64 --to 2001:2:0:1::/64"]
        {
            let arguments =
                "--tx a --rx b --size 128 --flows 8 --rate 0.001 --seconds 0.1 --search --pause 0.1";
            let trial = run_generator(&host, &format!("{arguments} {prefixes}"))?.trials.remove(0);
            assert!(trial.sent > 0 && trial.lost == 0, "{prefixes}: {trial:?}");
        }
        Ok(())
    })
}

#[test]
fn example_configs_forward_generated_traffic() -> Result<()> {
    run_isolated(|| {
        let (host, lipsin) = (Host::new(false)?, format!("--lipsin 001f{}", "00".repeat(30)));
        let check_traffic = |extra: &str| {
            let trials = run_generator(
                &host,
                format!("{MEMIF_ARGS} --size 64,imix --rate 0.002 --seconds 0.5 {extra}").trim(),
            )?
            .trials;
            assert!(
                trials.len() == 2
                    && trials.iter().all(|trial| trial.sent > 0 && trial.lost + trial.reordered == 0),
                "{trials:?}"
            );
            anyhow::Ok(())
        };
        let forwarder = start_example(&host, "forwarder", "")?;
        check_traffic(&lipsin)?;
        drop(forwarder);
        let [near_key, far_key] =
            [generate_key(Path::new("/run/near.key"))?, generate_key(Path::new("/run/far.key"))?];
        let mut nodes = [start_example(&host, "far", &near_key)?, start_example(&host, "near", &far_key)?];
        nodes.iter_mut().try_for_each(|node| node.wait_for_paths(1).map(drop))?;
        check_traffic("")
    })
}

#[test]
fn exported_capture_has_the_requested_flows_and_sizes_and_overwrites_nothing() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let file = directory.path().join("imix.pcap");
    let export_capture = || {
        run_braid_with_args(&[
            "bench",
            "--write-pcap",
            &file.to_string_lossy(),
            "--size",
            "IMIX",
            "--flows",
            "2400",
        ])
    };
    assert_eq!((export_capture()?.exit_code, export_capture()?.exit_code), (Some(0), Some(1)));
    let frames = read_capture(&file)?;
    let flows: std::collections::HashSet<_> = frames.iter().map(|frame| &frame[26..38]).collect();
    let sizes = [60, 590, 1396].map(|len| frames.iter().filter(|frame| frame.len() == len).count());
    assert_eq!((flows.len(), sizes), (2400, [1400, 800, 200]));
    Ok(())
}

#[test]
fn bench_without_ports_measures_a_forwarder_and_a_tunnel() -> Result<()> {
    let run = run_braid_with_args(&["bench", "--size", "imix", "--seconds", "0.2", "--json"])?;
    let rows: Vec<serde_json::Value> =
        serde_json::from_str(&run.stdout).map_err(|_| anyhow::anyhow!(run.stderr))?;
    assert!(rows.len() == 2 && rows.iter().all(|row| row["mpps"].as_f64() > Some(0.0)), "{rows:?}");
    Ok(())
}
