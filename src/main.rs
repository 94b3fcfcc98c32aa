//! The `braid` command line.

mod arguments;
mod commands;
mod logging;
mod output;
mod sandbox;

use std::alloc::System;
use std::io::ErrorKind;
use std::process::ExitCode;

use braid_syntax::ConfigError;
use clap::Parser;
use zeroizing_alloc::ZeroAlloc;

use crate::commands::{Cli, ReloadError};

/// The exit status for an invalid input file. clap uses the same for an invalid command line.
const EXIT_INVALID_INPUT: u8 = 2;

/// Zeroes all freed memory, because libraries keep copies of keys that they do not zeroize.
#[global_allocator]
static ALLOCATOR: ZeroAlloc<System> = ZeroAlloc(System);

/// Aborts the process on any panic, so that a node with a dead thread does not appear healthy.
fn install_abort_hook() {
    let default_hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        default_hook(panic);
        std::process::abort();
    }));
}

fn main() -> ExitCode {
    logging::init_logger();
    install_abort_hook();
    match Cli::parse().run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<ConfigError>() || error.is::<ReloadError>() => {
            eprintln!("{}", error.chain().rev().map(ToString::to_string).collect::<Vec<_>>().join("\n"));
            EXIT_INVALID_INPUT.into()
        }
        Err(error)
            if error
                .downcast_ref::<std::io::Error>()
                .is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

#[test]
fn panic_in_any_thread_aborts_the_process() {
    use std::os::unix::process::ExitStatusExt;
    if std::env::var_os("BRAID_PANIC").is_some() {
        install_abort_hook();
        return drop(std::thread::spawn(|| panic!("a thread has failed")).join());
    }
    let mut child = std::process::Command::new("sh");
    child.args(["-c", "ulimit -c 0; exec \"$0\" panic_in_any_thread"]).arg(std::env::current_exe().unwrap());
    let status = child.env("BRAID_PANIC", "1").output().unwrap().status;
    assert_eq!(status.signal(), Some(nix::sys::signal::SIGABRT as i32));
}
