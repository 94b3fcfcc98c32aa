//! Reloads and shutdown when the configuration file is slow to read, or a worker has hung.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use braid_bench::lab::{Host, Node};
use braid_control::socket::{Reply, Request};
use nix::sys::ptrace;
use nix::sys::signal::Signal;
use nix::sys::stat::Mode;
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, mkfifo};

use crate::support::*;

const CONFIG_FILE: &str = "/run/null.toml";
const CONTROL_SOCKET: &str = "/run/null.sock";
const TIMEOUT: Duration = Duration::from_secs(60);

fn format_config(address: &str) -> String {
    format!(
        "node = {{ name = 'null', control_socket = '{CONTROL_SOCKET}' }}
        lan.a = {{ device = 'net_null0,no-rx=1', addresses = ['{address}'] }}"
    )
}

fn start_node() -> Result<Node> {
    fs::write(CONFIG_FILE, format_config("10.0.0.1/24"))?;
    let mut node = Node::start(get_program_path(), &Host::new(false)?, Path::new(CONFIG_FILE))?;
    node.wait_until(|_| true).map(|_| node)
}

/// Polls until `poll` returns a value.
fn wait_for_value<T>(mut poll: impl FnMut() -> Option<T>) -> Result<T> {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        if let Some(value) = poll() {
            return Ok(value);
        }
        ensure!(Instant::now() < deadline, "timed out after {TIMEOUT:?}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Sends `request` without reading the configuration file or waiting for the reply.
fn send_request(request: &Request) -> Result<UnixStream> {
    let mut stream = UnixStream::connect(CONTROL_SOCKET)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    writeln!(stream, "{}", serde_json::to_string(request)?)?;
    Ok(stream)
}

fn get_lan_address() -> Result<String> {
    match serde_json::from_reader(send_request(&Request::Status)?)? {
        Reply::Status(status) => Ok(status.ports[0].addresses[0].to_string()),
        reply => anyhow::bail!("expected a status, got {reply:?}"),
    }
}

#[test]
fn a_blocked_reload_delays_only_later_reloads_and_those_read_the_file_again() -> Result<()> {
    run_isolated(|| {
        let node = start_node()?;
        // The read of a FIFO lasts until its writer closes it.
        fs::remove_file(CONFIG_FILE)?;
        mkfifo(CONFIG_FILE, Mode::S_IRWXU)?;
        let first_client = send_request(&Request::Reload)?;
        let mut options = File::options();
        options.write(true).custom_flags(nix::libc::O_NONBLOCK);
        let mut writer = wait_for_value(|| options.open(CONFIG_FILE).ok())?;

        fs::remove_file(CONFIG_FILE)?;
        fs::write(CONFIG_FILE, format_config("10.0.0.3/24"))?;
        node.send_signal(Signal::SIGHUP)?;
        let later_clients = [send_request(&Request::Reload)?, send_request(&Request::Reload)?];
        assert_eq!(get_lan_address()?, "10.0.0.1/24");

        writer.write_all(b"invalid")?;
        drop(writer);
        assert!(matches!(serde_json::from_reader(first_client)?, Reply::Refused(_)));
        for client in later_clients {
            assert!(matches!(serde_json::from_reader(client)?, Reply::Done));
        }
        assert_eq!(get_lan_address()?, "10.0.0.3/24");
        Ok(())
    })
}

#[test]
fn sigterm_ends_the_process_with_an_error_while_a_worker_has_hung() -> Result<()> {
    run_isolated(|| {
        let node = start_node()?;
        let worker = Pid::from_raw(node.get_status()?.workers[0].thread);
        ptrace::seize(worker, ptrace::Options::empty()).and_then(|()| ptrace::interrupt(worker))?;
        waitpid(worker, Some(WaitPidFlag::__WALL))?;
        node.send_signal(Signal::SIGTERM)?;

        // The tracer must reap the worker before the process can be reaped.
        let status = wait_for_value(|| {
            let status = waitpid(worker, Some(WaitPidFlag::__WALL | WaitPidFlag::WNOHANG));
            status.ok().filter(|status| *status != WaitStatus::StillAlive)
        })?;
        assert_eq!(status, WaitStatus::Exited(worker, 1));
        assert_contains(&node.read_log(), "error: worker 0 on core");
        assert!(!Path::new(CONTROL_SOCKET).exists());
        Ok(())
    })
}
