//! A network namespace.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::process::Command;
use std::thread;

use anyhow::{Context, ensure};
use nix::sched::{CloneFlags, setns, unshare};

/// A host with its own network stack, which initially has only a loopback interface.
#[derive(Debug)]
pub struct Host(File);

fn run_on_new_thread<T: Send>(operation: impl FnOnce() -> anyhow::Result<T> + Send) -> anyhow::Result<T> {
    thread::scope(|scope| {
        scope.spawn(operation).join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

impl Host {
    /// Creates a host. Without `ipv6`, its kernel sends nothing on the interfaces that braid uses.
    pub fn new(ipv6: bool) -> anyhow::Result<Self> {
        let host = run_on_new_thread(|| {
            unshare(CloneFlags::CLONE_NEWNET).context("cannot make a network namespace")?;
            Ok(Self(File::open("/proc/thread-self/ns/net")?))
        })?;
        let setting = if ipv6 { "echo 0 | tee */accept_dad" } else { "echo 1 > default/disable_ipv6" };
        host.run_script(&format!("ip link set lo up; if cd /proc/sys/net/ipv6/conf; then {setting}; fi"))?;
        Ok(host)
    }

    /// Runs `operation` in this namespace. The sockets, threads and processes that it creates stay in it.
    pub fn enter<T: Send>(&self, operation: impl FnOnce() -> anyhow::Result<T> + Send) -> anyhow::Result<T> {
        run_on_new_thread(|| {
            setns(&self.0, CloneFlags::CLONE_NEWNET)?;
            operation()
        })
    }

    /// Runs a shell `script`, and returns its stdout and stderr. An error includes them too.
    pub fn run_script(&self, script: &str) -> anyhow::Result<String> {
        let output = self.enter(|| Ok(Command::new("sh").args(["-ec", script]).output()?))?;
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        ensure!(output.status.code() != Some(127), "{}; install iproute2 and ethtool", text.trim());
        ensure!(output.status.success(), "`{script}` failed: {}", text.trim());
        Ok(text)
    }

    /// The path that identifies the namespace to `ip`.
    pub fn get_namespace_path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd())
    }

    /// Connects two hosts by a veth pair with default offloads, which carries GSO frames with partial
    /// checksums.
    pub fn connect_veth(&self, port: &str, other: &Self, other_port: &str) -> anyhow::Result<()> {
        self.run_script(&format!(
            "ip link add name {port} up type veth peer name {other_port} netns {}",
            other.get_namespace_path()
        ))?;
        other.run_script(&format!("ip link set dev {other_port} up")).map(drop)
    }

    /// Connects two hosts by a veth pair that, like a physical link, carries MTU-sized frames with complete
    /// checksums.
    pub fn connect_without_offloads(&self, port: &str, other: &Self, other_port: &str) -> anyhow::Result<()> {
        self.connect_veth(port, other, other_port)?;
        for (host, port) in [(self, port), (other, other_port)] {
            host.run_script(&format!("ethtool -K {port} tx off tso off gso off gro off"))?;
        }
        Ok(())
    }
}
