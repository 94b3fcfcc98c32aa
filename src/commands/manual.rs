//! `braid man` and `braid completions`, which describe the command line to other programs.

use std::fs;
use std::path::PathBuf;

use anyhow::Context;

use crate::output::print_line;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a script with which a shell completes braid's commands
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Write a man page for each command
    Man {
        /// The output directory, such as /usr/local/share/man/man1
        directory: PathBuf,
    },
}

pub fn run(command: Command, mut cli: clap::Command) -> anyhow::Result<()> {
    match command {
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut cli, "braid", &mut script);
            print_line(String::from_utf8(script)?)
        }
        Command::Man { directory } => fs::create_dir_all(&directory)
            .and_then(|()| clap_mangen::generate_to(cli, &directory))
            .with_context(|| format!("cannot write to {}", directory.display())),
    }
}
