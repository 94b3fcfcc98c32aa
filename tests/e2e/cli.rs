//! Commands that need no network.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::Result;
use braid_bench::lab::{Host, Node};
use nix::sched::sched_getaffinity;
use nix::sys::signal::Signal;
use nix::unistd::Pid;

use crate::support::*;

#[test]
fn keygen_writes_mode_0600_and_never_overwrites() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let file = directory.path().join("a.key");
    let public = generate_key(&file)?;
    let private = fs::read_to_string(&file)?;
    assert_eq!((public.len(), file.metadata()?.permissions().mode() & 0o777), (44, 0o600));
    assert_ne!(public, private.trim());

    let second_run = run_braid("keygen", &file, &[])?;
    assert_eq!(
        (second_run.exit_code, second_run.stdout.as_str(), fs::read_to_string(&file)?),
        (Some(1), "", private)
    );
    Ok(())
}

#[test]
fn example_configs_are_valid_once_keys_exist() -> Result<()> {
    let directory = tempfile::tempdir()?;
    for name in ["branch", "hub"] {
        let file = directory.path().join(name).with_extension("toml");
        fs::copy(get_repository_path(&format!("configs/{name}.toml")), &file)?;
        let without_key = run_braid("check", &file, &[])?;
        assert_eq!(without_key.exit_code, Some(2));
        assert!(
            without_key.stderr.contains(&format!("{name}.toml:5:20"))
                && without_key.stderr.contains("braid keygen"),
            "{}",
            without_key.stderr
        );

        let key = generate_key(&file.with_extension("key"))?;
        let with_key = run_braid("check", &file, &[])?;
        assert!(with_key.exit_code == Some(0) && with_key.stdout.contains(&key), "{}", with_key.stderr);
    }
    Ok(())
}

#[test]
fn sim_is_deterministic_and_writes_charts() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let (file, plots) = (get_repository_path("configs/sim/fibre-lte.toml"), directory.path().join("plots"));
    let first = run_braid("sim", &file, &["--json", "--plot", &plots.to_string_lossy()])?;
    assert_eq!(first.stdout, run_braid("sim", &file, &["--json"])?.stdout);
    assert_ne!(first.stdout, run_braid("sim", &file, &["--json", "--seed", "2"])?.stdout);
    let outcome: serde_json::Value = serde_json::from_str(&first.stdout)?;
    assert_eq!(outcome["flows"][1]["lost_pct"], 0.0);
    for chart in ["rate", "window", "rtt", "queue"] {
        assert!(fs::read_to_string(plots.join(chart).with_extension("svg"))?.contains("fibre"));
    }
    assert!(
        run_braid("sim", &get_repository_path("configs/sim/shared-bottleneck.toml"), &[])?
            .stdout
            .contains("beside its rivals")
    );
    Ok(())
}

#[test]
fn workers_are_pinned_to_the_cores_in_status() -> Result<()> {
    run_isolated(|| {
        let allowed = sched_getaffinity(Pid::from_raw(0))?;
        let list_cpus = |mask: nix::sched::CpuSet| {
            (0..1024).filter(|&cpu| mask.is_set(cpu) == Ok(true)).collect::<Vec<_>>()
        };
        let (first, last) = (list_cpus(allowed)[0], *list_cpus(allowed).last().unwrap());
        let file = Path::new("/run/null.toml");
        let tuning = format!(
            "[dpdk]\ncontrol_core = {last}\nburst = 16\npool_size = 16384\nbusy_poll = true\neal_args = ['--no-telemetry']"
        );
        fs::write(
            file,
            format!(
                "{TWO_NULL_PORTS}core = {last}\nmtu = 1400\nrx_descriptors = 256\ndevargs = 'size=128'\n{tuning}"
            ),
        )?;
        replace_in_file(file, "[lan.b]", &format!("core = {first}\n[lan.b]"))?;
        let mut node = Node::start(get_program_path(), &Host::new(false)?, file)?;
        let status = node.wait_until(|_| true)?;

        for (port, core) in [("lan.a", first), ("lan.b", last)] {
            let worker = status.workers.iter().find(|worker| worker.ports.contains(&port.into())).unwrap();
            assert_eq!(
                (worker.core, list_cpus(sched_getaffinity(Pid::from_raw(worker.thread))?)),
                (core, vec![core])
            );
        }
        assert_eq!(list_cpus(sched_getaffinity(node.pid())?), [last]);
        assert!(status.free_mbufs <= 16384 && status.ports[1].mtu == 1400);
        assert!(run_braid("status", file, &[])?.stdout.contains("lan.b  net_null1"));

        let duplicate = run_braid("run", file, &[])?;
        assert!(
            duplicate.exit_code == Some(1) && duplicate.stderr.contains("already running"),
            "{}",
            duplicate.stderr
        );
        assert_eq!(Path::new("/run/braid/null.sock").metadata()?.permissions().mode() & 0o777, 0o600);
        assert!(node.terminate(Signal::SIGTERM)?.success());
        let after_exit = run_braid("status", file, &[])?;
        assert!(
            after_exit.exit_code == Some(1) && after_exit.stderr.contains("braid run"),
            "{}",
            after_exit.stderr
        );
        Ok(())
    })
}

#[test]
fn failed_start_reports_its_cause_in_one_line() -> Result<()> {
    run_isolated(|| {
        let file = Path::new("/run/null.toml");
        for (device, reason) in [
            ("net_pcap0,rx_pcap=null.toml", "lan.a: cannot replay null.toml"),
            ("net_nonesuch0,key=1", "lan.a: cannot open net_nonesuch0"),
        ] {
            fs::write(file, TWO_NULL_PORTS.replace("net_null0,no-rx=1", device))?;
            let run = run_braid("run", file, &[])?;
            assert!(
                run.exit_code == Some(1) && run.stderr.lines().count() == 1 && run.stderr.contains(reason),
                "{}",
                run.stderr
            );
        }
        Ok(())
    })
}

#[test]
fn demo_verifies_its_transfer() -> Result<()> {
    let output = create_command(get_program_path()).arg("demo").output()?;
    let text = String::from_utf8([output.stdout, output.stderr].concat())?;
    assert!(
        output.status.success() && text.contains("fibre restored") && text.contains("checksum verified"),
        "{text}"
    );
    Ok(())
}
