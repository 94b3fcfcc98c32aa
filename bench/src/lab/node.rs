//! A `braid run` process.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use braid_control::socket;
use braid_control::status::Status;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::host::Host;

/// Far longer than any wait should take, so that machine load fails no test.
const WAIT_TIMEOUT: Duration = Duration::from_secs(30);

/// A running node, which is killed when this is dropped.
#[derive(Debug)]
pub struct Node {
    /// The configuration file.
    pub config_file: PathBuf,
    process: Child,
}

impl Node {
    /// Starts `program` on `host`. Its output is appended to a `.log` file beside `file`.
    pub fn start(program: &Path, host: &Host, file: &Path) -> anyhow::Result<Self> {
        let log = File::options().create(true).append(true).open(file.with_extension("log"))?;
        let mut command = Command::new(program);
        command.arg("run").arg(file).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        Ok(Self { config_file: file.into(), process: host.enter(|| Ok(command.spawn()?))? })
    }

    /// Reads the log file.
    pub fn read_log(&self) -> String {
        fs::read_to_string(self.config_file.with_extension("log")).unwrap_or_default()
    }

    /// Queries the status through the control socket.
    pub fn get_status(&self) -> anyhow::Result<Status> {
        socket::get_status(&self.config_file)
    }

    /// Polls the status until it satisfies `predicate`, and returns it.
    pub fn wait_until(&mut self, predicate: impl Fn(&Status) -> bool) -> anyhow::Result<Status> {
        let started_at = Instant::now();
        loop {
            match self.get_status() {
                Ok(status) if predicate(&status) => return Ok(status),
                _ if self.process.try_wait()?.is_some() => {
                    bail!("the node has stopped:\n{}", self.read_log())
                }
                last_status if started_at.elapsed() > WAIT_TIMEOUT => {
                    bail!("timed out waiting for the node:\n{}\n{}", self.read_log(), last_status?)
                }
                _ => std::thread::sleep(Duration::from_millis(20)),
            }
        }
    }

    /// Waits until exactly `count` paths are up.
    pub fn wait_for_paths(&mut self, count: usize) -> anyhow::Result<Status> {
        self.wait_until(|status| {
            status.peers.iter().flat_map(|peer| &peer.paths).filter(|path| path.down.is_none()).count()
                == count
        })
    }

    /// The process ID, which is also the control thread's ID.
    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.process.id() as i32)
    }

    /// The resident set size, in bytes.
    pub fn get_resident_bytes(&self) -> anyhow::Result<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid()))?;
        let kilobytes = status
            .lines()
            .find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB")?.trim().parse::<u64>().ok());
        Ok(1024 * kilobytes.context("the node has stopped")?)
    }

    /// The number of free mbufs: the maximum of several samples, which excludes packets in transit.
    pub fn count_free_mbufs(&self) -> anyhow::Result<usize> {
        (0..10).try_fold(0, |max_count, _| Ok(self.get_status()?.free_mbufs.max(max_count)))
    }

    /// Sends `signal` to the process.
    pub fn send_signal(&self, signal: Signal) -> anyhow::Result<()> {
        kill(self.pid(), signal).context("cannot signal the node")
    }

    /// Sends `signal`, and waits for the exit status.
    pub fn terminate(&mut self, signal: Signal) -> anyhow::Result<ExitStatus> {
        self.send_signal(signal)?;
        let deadline = Instant::now() + WAIT_TIMEOUT;
        loop {
            match self.process.try_wait()? {
                Some(status) => return Ok(status),
                None if Instant::now() > deadline => bail!("no exit after {signal}:\n{}", self.read_log()),
                None => std::thread::sleep(Duration::from_millis(1)),
            }
        }
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
