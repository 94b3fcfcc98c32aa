//! Metrics, packet capture, `braid top`, systemd notifications and logging.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::Result;
use braid_bench::lab::{Host, Node, RIGHT, Transfer};
use etherparse::SlicedPacket;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::ptrace;
use nix::sys::signal::Signal;
use nix::unistd::Pid;
use pcap_file::pcapng::blocks::enhanced_packet::EnhancedPacketOption::Flags;
use pcap_file::pcapng::{Block, PcapNgReader};

use crate::support::*;

#[test]
fn metrics_pass_promtool_bind_to_loopback_and_cover_the_dashboard() -> Result<()> {
    run_isolated(|| {
        let sites = create_sites(&[(20.0, 4), (20.0, 8)])?;
        replace_in_file(&sites.branch_config, "remote = ", "group_id = 1\ndata_cap_gb = 5\nremote = ")?;
        replace_in_file(&sites.branch_config, "[node]", "[metrics]\n[node]\nstate_file = 'branch.state'")?;
        let _nodes = sites.start_nodes(2)?;
        let transfer = Transfer::start(&sites.left, &sites.right, RIGHT, None)?;
        transfer.wait_for_bytes(MEGABYTE)?;
        let response = send_http_get(&sites.branch, "127.0.0.1:9747", "/metrics")?;
        let metrics_text = response.split_once("\r\n\r\n").unwrap().1;
        fs::write("/run/metrics", metrics_text)?;
        sites.branch.run_script(&format!(
            "{} check metrics < /run/metrics",
            get_repository_path("target/tools/promtool").display()
        ))?;
        let get_metric = |name: &str| {
            metrics_text.lines().find_map(|line| line.strip_prefix(name)?.trim().parse::<f64>().ok())
        };
        assert!(
            get_metric("braid_port_received_bytes_total{port=\"lan.office\"}") > Some(1e6),
            "{metrics_text}"
        );
        assert!(get_metric("braid_path_rtt_seconds{peer=\"hub\",path=\"p1\"}") >= Some(0.008));
        assert_eq!(get_metric("braid_group_paths{peer=\"hub\",group=\"1\"}"), Some(2.0));
        assert_eq!(get_metric("braid_drops_total{cause=\"forged\"}"), Some(0.0));
        assert_eq!(get_metric("braid_round_trip_seconds_bucket{worker=\"0\",le=\"0.002\"}"), Some(0.0));
        assert!(get_metric("braid_round_trip_seconds_count{worker=\"0\"}") > Some(10.0));

        let dashboard = fs::read_to_string(get_repository_path("configs/grafana.json"))?;
        serde_json::from_str::<serde_json::Value>(&dashboard)?;
        let tokens =
            dashboard.split(|character: char| !(character.is_ascii_alphanumeric() || character == '_'));
        let metric_names: Vec<_> = tokens.filter(|token| token.starts_with("braid_")).collect();
        assert!(metric_names.len() > 10);
        metric_names.iter().for_each(|name| assert_contains(metrics_text, &format!("\n{name}{{")));

        assert_contains(&send_http_get(&sites.branch, "127.0.0.1:9747", "/")?, "404");
        sites.branch.run_script("ip addr add 10.9.9.9/32 dev lo")?;
        assert!(send_http_get(&sites.branch, "10.9.9.9:9747", "/metrics").is_err());
        transfer.finish().map(drop)
    })
}

/// Returns each frame, and whether it is outbound.
fn read_pcapng(bytes: &[u8]) -> Result<Vec<(Vec<u8>, bool)>> {
    let (mut reader, mut frames) = (PcapNgReader::new(bytes)?, Vec::new());
    while let Some(block) = reader.next_block() {
        if let (Block::EnhancedPacket(packet), _) = block? {
            frames.push((packet.data.to_vec(), packet.options.contains(&Flags(2))));
        }
    }
    Ok(frames)
}

#[test]
fn capture_writes_a_ports_frames_to_a_file_or_a_pipe() -> Result<()> {
    run_isolated(|| {
        let sites = create_sites(&[(20.0, 4)])?;
        let _nodes = sites.start_nodes(1)?;
        let transfer = Transfer::start(&sites.left, &sites.right, RIGHT, None)?;
        let to_file = ["-p", "lan.office", "-c", "300", "-w", "/run/lan.pcapng"];
        assert_eq!(run_braid("capture", &sites.branch_config, &to_file)?.exit_code, Some(0));
        let frames = read_pcapng(&fs::read("/run/lan.pcapng")?)?;
        let is_tcp = |frame: &[u8]| {
            matches!(
                SlicedPacket::from_ethernet(frame).unwrap().transport,
                Some(etherparse::TransportSlice::Tcp(_))
            )
        };
        let count_frames = |is_sent: bool, min_len: usize| {
            frames
                .iter()
                .filter(|(frame, sent)| *sent == is_sent && frame.len() >= min_len && is_tcp(frame))
                .count()
        };
        assert!(
            frames.len() == 300
                && count_frames(false, 1514) > 0
                && count_frames(true, 0) > 0
                && count_frames(true, 1514) == 0
        );
        assert_eq!(Path::new("/run/lan.pcapng").metadata()?.permissions().mode() & 0o777, 0o600);
        assert_contains(&run_braid("capture", &sites.hub_config, &to_file)?.stderr, "name a new file");
        assert_contains(
            &run_braid("capture", &sites.branch_config, &["-p", "eth0"])?.stderr,
            "choose one of: wan.w0, lan.office",
        );

        let piped = create_command(get_program_path())
            .arg("capture")
            .arg(&sites.branch_config)
            .args(["-p", "w0", "-c", "50", "-s", "42"])
            .output()?;
        let frames = read_pcapng(&piped.stdout)?;
        assert!(frames.len() == 50 && frames.iter().all(|(frame, _)| frame.len() == 42));
        transfer.finish().map(drop)
    })
}

#[test]
fn top_draws_each_path_in_a_terminal_and_quits() -> Result<()> {
    run_isolated(|| {
        let sites = create_sites(&[(20.0, 4), (20.0, 8)])?;
        sites.links.set_link_down(1, true);
        let _nodes = sites.start_nodes(1)?;
        let transfer = Transfer::start(&sites.left, &sites.right, RIGHT, None)?;
        let size = nix::pty::Winsize { ws_row: 30, ws_col: 100, ws_xpixel: 0, ws_ypixel: 0 };
        let pty = nix::pty::openpty(&size, None)?;
        let mut top = Command::new("setsid")
            .arg("--ctty")
            .arg(get_program_path())
            .arg("top")
            .arg(&sites.branch_config)
            .stdin(pty.slave.try_clone()?)
            .stdout(pty.slave)
            .spawn()?;
        let (mut terminal, mut screen) = (File::from(pty.master), Vec::new());
        fcntl(&terminal, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        wait_until(|| {
            // This appends the available bytes, and then fails with `WouldBlock`.
            let _ = terminal.read_to_end(&mut screen);
            assert!(screen.len() < 1 << 20);
            Ok(["p0", "p1", "RTT", "neighbour", "█"]
                .iter()
                .all(|text| contains_bytes(&screen, text.as_bytes())))
        })?;
        terminal.write_all(b"q")?;
        assert!(wait_for_exit(&mut top)?.success());
        assert_contains(&run_braid("top", &sites.branch_config, &[])?.stderr, "needs a terminal");
        transfer.finish().map(drop)
    })
}

#[test]
fn systemd_gets_readiness_and_no_watchdog_pings_while_a_worker_hangs() -> Result<()> {
    run_isolated(|| {
        let (file, systemd) = (Path::new("/run/null.toml"), UnixDatagram::bind("/run/notify")?);
        fs::write(file, TWO_NULL_PORTS)?;
        let script = format!(
            "NOTIFY_SOCKET=/run/notify WATCHDOG_USEC=400000 WATCHDOG_PID=$$ exec {} run /run/null.toml",
            get_program_path().display()
        );
        let mut node = Command::new("sh").args(["-c", &script]).stderr(Stdio::piped()).spawn()?;
        let receive_notification = || {
            let mut buffer = [0; 64];
            systemd
                .recv(&mut buffer)
                .map(|len| String::from_utf8_lossy(&buffer[..len]).trim().to_owned())
                .ok()
        };
        systemd.set_read_timeout(Some(WAIT_TIMEOUT))?;
        assert_eq!(
            [receive_notification(), receive_notification()],
            ["READY=1", "WATCHDOG=1"].map(|text| Some(text.into()))
        );

        let worker = Pid::from_raw(braid_control::socket::get_status(file)?.workers[0].thread);
        ptrace::seize(worker, ptrace::Options::empty()).and_then(|()| ptrace::interrupt(worker))?;
        nix::sys::wait::waitpid(worker, Some(nix::sys::wait::WaitPidFlag::__WALL))?;
        systemd.set_read_timeout(Some(Duration::from_secs(1)))?;
        // A few notifications may already be queued.
        assert!(std::iter::from_fn(receive_notification).take(20).count() < 20);
        ptrace::detach(worker, None)?;
        systemd.set_read_timeout(Some(WAIT_TIMEOUT))?;
        assert_eq!(receive_notification().as_deref(), Some("WATCHDOG=1"));
        nix::sys::signal::kill(Pid::from_raw(node.id() as i32), Signal::SIGTERM)?;
        wait_until(|| Ok(receive_notification().as_deref() == Some("STOPPING=1")))?;
        assert!(wait_for_exit(&mut node)?.success());
        Ok(())
    })
}

#[test]
fn state_changes_are_logged_once_and_repeated_messages_are_rate_limited() -> Result<()> {
    run_isolated(|| {
        let file = Path::new("/run/null.toml");
        fs::write(file, TWO_NULL_PORTS)?;
        let mut node = Node::start(get_program_path(), &Host::new(false)?, file)?;
        wait_for_ports(&mut node)?;
        wait_until(|| {
            for _ in 0..10 {
                braid_control::socket::send_request(file, &braid_control::socket::Request::Reload)?;
            }
            Ok(node.read_log().contains("such messages were left out"))
        })?;
        assert_eq!(node.read_log().matches("lan.a is up").count(), 1);
        Ok(())
    })
}
