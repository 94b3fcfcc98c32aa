//! Re-executes this program in new user, mount, PID and network namespaces.
//!
//! The child is PID 1 there, so when it exits the kernel kills its descendants and frees its interfaces and
//! files. It exits when its standard input closes, which happens when the parent dies.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus, Stdio};
use std::{env, io, thread};

use anyhow::Context;
use nix::mount::{MsFlags, mount};

const SANDBOX_ENV_VAR: &str = "BRAID_SANDBOX";

/// Which of the two processes this is.
#[derive(Debug)]
pub enum Side {
    /// The child, which has a private, empty `/run`.
    Inside,
    /// The parent, after the child has exited.
    Outside(ExitStatus),
}

/// Re-executes this program with `arguments` in a sandbox, unless it is already in one.
pub fn enter_sandbox(arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> anyhow::Result<Side> {
    if env::var_os(SANDBOX_ENV_VAR).is_some() && std::process::id() == 1 {
        mount(Some("tmpfs"), "/run", Some("tmpfs"), MsFlags::empty(), None::<&str>)
            .context("cannot mount /run")?;
        thread::spawn(|| {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            std::process::exit(1);
        });
        return Ok(Side::Inside);
    }
    let user_args: &[&str] = if nix::unistd::geteuid().is_root() { &[] } else { &["--map-root-user"] };
    let unshare = || {
        let mut command = Command::new("unshare");
        command.args(user_args).args(["--net", "--pid", "--mount-proc", "--fork", "--kill-child"]);
        command
    };
    let probe = unshare().arg("true").output().context("cannot run `unshare`; install util-linux")?;
    let probe_error = String::from_utf8_lossy(&probe.stderr);
    anyhow::ensure!(
        probe.status.success(),
        "cannot make namespaces ({}); run this as root",
        probe_error.trim()
    );

    let path = env::var("PATH").unwrap_or_default() + ":/usr/sbin:/sbin";
    let mut command = unshare();
    command
        .arg(env::current_exe()?)
        .args(arguments)
        .env(SANDBOX_ENV_VAR, "1")
        .env("PATH", path)
        .env_remove("RUNTIME_DIRECTORY");
    // A separate process group keeps the terminal's SIGINT from the nodes, so that all exit together without
    // logging.
    let mut child = command.stdin(Stdio::piped()).process_group(0).spawn()?;
    let _stdin_guard = child.stdin.take();
    Ok(Side::Outside(child.wait()?))
}
